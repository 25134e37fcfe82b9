//! `hearth invoke`

use anyhow::{Result, anyhow, ensure};
use hearth_client::Client;
use hearth_protocol::api::Microvm;
use hearth_protocol::host::Change;
use hearth_protocol::token::{DEFAULT_PORT, PORT_HEADER, TOKEN_HEADER};
use http::{HeaderName, HeaderValue, Method};

use super::{Common, Extra, Place};
use crate::commands::curl;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, value_name = "NAME")]
    sandbox: String,
    #[arg(long, short, default_value = "/")]
    path: String,
    #[arg(long, default_value = "GET", value_parser = |text: &str| text.to_uppercase().parse::<Method>())]
    method: Method,
    /// The body. A GET has none
    #[arg(long, short, allow_hyphen_values = true)]
    data: Option<String>,
    /// The app's port
    #[arg(long, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// A header, as 'Name: value'; may be repeated
    #[arg(long, value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The runHookPayload
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    payload: Option<String>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    common: Common,
}

pub(super) async fn run(args: Args, extra: Extra) -> Result<()> {
    let service = args.common.read(extra, Some(&args.sandbox))?;
    let (client, sandbox) = args.place.find(&service, &args.sandbox).await?;
    let stop = terminal::stop_signal()?;
    let microvm = client.run(&sandbox.launch_for_one_request(args.payload.clone())).await?;
    let asked = tokio::select! {
        asked = ask(&client, &microvm, args) => asked,
        () = stop => Err(anyhow!("it was interrupted")),
    };
    if let Err(error) = client.change(microvm.summary.microvm_id, Change::Terminate).await {
        terminal::say(&format!("Warning: {} is still there: {error}", microvm.summary.microvm_id));
    }
    asked
}

/// The endpoint holds the request until the microVM runs, so nothing has to be polled.
async fn ask(client: &Client, microvm: &Microvm, args: Args) -> Result<()> {
    let Args { sandbox, path, method, data, port, header, .. } = args;
    let mut request = client
        .app(microvm, port)
        .await?
        .request(method.clone(), &path)
        .headers(header.into_iter().collect());
    match data {
        Some(_) if method == Method::GET => {
            terminal::say("Warning: a GET has no body; send --data with --method POST")
        }
        Some(data) => request = request.body(data),
        None => {}
    }
    let mut response = curl::send(client, microvm.summary.microvm_id, port, request).await?;
    if curl::print_body(&mut response).await? != Some(b'\n') {
        terminal::print("")?;
    }
    let status = response.status().as_u16();
    ensure!(status < 400, "Sandbox '{sandbox}' returned HTTP {status}");
    Ok(())
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = curl::header(text)?;
    ensure!(
        !["host", TOKEN_HEADER, PORT_HEADER].iter().any(|it| name == *it),
        "{name} cannot be set"
    );
    Ok((name, value))
}
