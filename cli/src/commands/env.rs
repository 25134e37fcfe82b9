//! `hearth env`

use anyhow::{Result, ensure};
use hearth_control_plane::{AccessKey, FIRST_ACCOUNT};

use crate::host::data_dir::ForClients;
use crate::host::records::RecordsArgs;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    records: RecordsArgs,
    /// The name or ID of the account whose newest key to print
    #[arg(long, default_value = FIRST_ACCOUNT)]
    account: String,
    /// Print a profile for ~/.aws/config instead, which redirects only the clients that name it
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Print the certificate that a browser must trust instead
    #[arg(long, conflicts_with = "profile")]
    authority: bool,
}

pub(crate) async fn run(args: &Args) -> Result<()> {
    let (clients, store) = args.records.open("env", "read the server's keys").await?;
    if args.authority {
        ensure!(!clients.authority.is_empty(), "the server's certificate is the operator's own");
        return Ok(terminal::print(clients.authority.trim_end())?);
    }
    let key = store.newest_key(&args.account).await?;
    match &args.profile {
        Some(name) => print_profile(name, &clients, key),
        None => print_variables(&clients, key),
    }
}

pub(super) fn print_variables(clients: &ForClients, key: AccessKey) -> Result<()> {
    let account = key.account;
    for (name, value) in clients.settings(key).to_variables() {
        terminal::print(format_args!("export {name}={}", shlex::try_quote(&value)?))?;
    }
    Ok(terminal::print(format_args!("export AWS_ACCOUNT_ID={account}"))?)
}

/// The certificate goes in comments, so that all of this can be appended to the file as it is.
fn print_profile(name: &str, clients: &ForClients, key: AccessKey) -> Result<()> {
    let (account, settings, authority) = (key.account, clients.settings(key), &clients.authority);
    let is_plain =
        !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    ensure!(is_plain, "a profile's name takes letters, digits, '-', '_' and '.'");
    let mut lines = vec![
        format!("[profile {name}]"),
        format!("region = {}", settings.region),
        format!("endpoint_url = {}", settings.url),
        format!("aws_account_id = {account}"),
        format!("aws_access_key_id = {}", settings.key_id),
        format!("aws_secret_access_key = {}", settings.secret.expose()),
        format!("ca_bundle = {}", settings.trust.display()),
        "s3 =\n  addressing_style = path".into(),
    ];
    if authority.is_empty() {
        lines.push("# On another machine, leave ca_bundle out: the server's certificate is the operator's own.".into());
    } else {
        lines.push(
            "# On another machine, save the certificate below and name that file in ca_bundle:"
                .into(),
        );
        lines.push("#   sed -n 's/^#: //p' THIS_TEXT > hearth.pem".into());
        lines.extend(authority.lines().map(|line| format!("#: {line}")));
    }
    Ok(terminal::print(lines.join("\n"))?)
}
