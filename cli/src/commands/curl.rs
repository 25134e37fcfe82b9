//! `hearth curl`

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result, bail, ensure};
use hearth_client::Client;
use hearth_protocol::MicrovmId;
use hearth_protocol::token::{DEFAULT_PORT, ERROR_HEADER};
use http::{HeaderName, HeaderValue, Method};
use reqwest::{Body, Response};

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmId,
    #[arg(default_value = "/")]
    path: String,
    /// The app's port
    #[arg(long, short, default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The method [default: GET, or POST with --data]
    #[arg(long, short = 'X', value_name = "METHOD")]
    request: Option<Method>,
    /// A header, as 'Name: value'; may be repeated
    #[arg(long, short = 'H', value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The body; @FILE reads it from a file, and @- from standard input
    #[arg(long, short)]
    data: Option<String>,
    /// Print the answer's status and headers too
    #[arg(long, short)]
    include: bool,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let app = client.app(&client.microvm(args.id).await?, args.port).await?;
    let method =
        args.request.unwrap_or(if args.data.is_some() { Method::POST } else { Method::GET });
    let mut request = app.request(method, &args.path).headers(args.header.into_iter().collect());
    if let Some(data) = args.data {
        request = request.body(body(data)?);
    }
    let mut response = request.send().await?;
    if let Some(code) = response.headers().get(ERROR_HEADER).cloned() {
        bail!(explain(client, args.id, args.port, &code, response).await?);
    }

    let mut out = io::stdout();
    if args.include {
        writeln!(out, "{:?} {}", response.version(), response.status())?;
        for (name, value) in response.headers() {
            writeln!(
                out,
                "{name}: {}",
                terminal::inert(&String::from_utf8_lossy(value.as_bytes()))
            )?;
        }
        writeln!(out)?;
    }
    while let Some(chunk) = response.chunk().await? {
        match out.is_terminal() {
            true => out.write_all(terminal::inert(&String::from_utf8_lossy(&chunk)).as_bytes())?,
            false => out.write_all(&chunk)?,
        }
        out.flush()?;
    }
    ensure!(response.status().as_u16() < 400, "the app answered {}", response.status());
    Ok(())
}

/// With a length, since many small servers cannot read a body without one.
fn body(data: String) -> Result<Body> {
    Ok(match data.strip_prefix('@') {
        Some("-") => fs_err::read("/dev/stdin")?.into(),
        Some(file) => fs_err::read(file)?.into(),
        None => data.into(),
    })
}

/// Says why the request did not reach the app.
async fn explain(
    client: &Client,
    id: MicrovmId,
    port: u16,
    code: &HeaderValue,
    response: Response,
) -> Result<String> {
    Ok(match code.as_bytes() {
        b"APP_CONNECT_FAILED" => {
            format!("no HTTP server answers on port {port} of {id}; name its port with --port")
        }
        b"MICROVM_CONNECT_FAILED" => {
            let microvm = client.microvm(id).await?;
            format!(
                "{id} is {}. {}",
                microvm.summary.state,
                microvm.state_reason.unwrap_or_default()
            )
        }
        _ => format!("the endpoint answered {}: {}", response.status(), response.text().await?),
    })
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("it needs the form 'Name: value'")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}
