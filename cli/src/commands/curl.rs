//! `hearth curl`

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hearth_client::Client;
use hearth_protocol::api::MicrovmState;
use hearth_protocol::token::{DEFAULT_PORT, ERROR_HEADER};
use hearth_protocol::{MicrovmId, MicrovmRef};
use http::{HeaderName, HeaderValue, Method};
use reqwest::{Body, RequestBuilder, Response};

use tokio::time::timeout;

use crate::terminal;

/// A microVM turns requests away a moment before its end has a reason.
const REASON_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmRef,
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
    let microvm = client.microvm(args.id).await?;
    let app = client.app(&microvm, args.port).await?;
    let method =
        args.request.unwrap_or(if args.data.is_some() { Method::POST } else { Method::GET });
    let mut request = app.request(method, &args.path).headers(args.header.into_iter().collect());
    if let Some(data) = args.data {
        request = request.body(body(data)?);
    }
    let mut response = send(client, microvm.summary.microvm_id, args.port, request).await?;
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
    print_body(&mut response).await?;
    ensure!(response.status().as_u16() < 400, "the app answered {}", response.status());
    Ok(())
}

/// Fails unless the answer is the app's own.
pub(super) async fn send(
    client: &Client,
    id: MicrovmId,
    port: u16,
    request: RequestBuilder,
) -> Result<Response> {
    let response = request.send().await?;
    match response.headers().get(ERROR_HEADER).cloned() {
        Some(code) => bail!(explain(client, id, port, &code, response).await?),
        None => Ok(response),
    }
}

/// As it comes. Returns its last byte.
pub(super) async fn print_body(response: &mut Response) -> Result<Option<u8>> {
    let (mut out, mut last) = (io::stdout(), None);
    while let Some(chunk) = response.chunk().await? {
        out.write_all(&terminal::shown(&chunk, out.is_terminal()))?;
        out.flush()?;
        last = chunk.last().copied().or(last);
    }
    Ok(last)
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
            let mut microvm = client.microvm(id).await?;
            if microvm.summary.state != MicrovmState::Suspended {
                let ended = client.wait_for(id, &[MicrovmState::Terminated]);
                microvm = timeout(REASON_PATIENCE, ended).await.unwrap_or(Ok(microvm))?;
            }
            format!(
                "{id} is {}. {}",
                microvm.summary.state,
                microvm.state_reason.unwrap_or_default()
            )
        }
        _ => format!("the endpoint answered {}: {}", response.status(), response.text().await?),
    })
}

pub(super) fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("it needs the form 'Name: value'")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}
