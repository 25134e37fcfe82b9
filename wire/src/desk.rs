//! The answering side.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use hearth_protocol::cluster::{Call, VERSION};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tower::ServiceExt;

use crate::{CONNECTION_WINDOW, Identity, MOST_BODY_BYTES, MOST_HEAD_BYTES, Party, VERSION_HEADER};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Longer than a [`Line`](crate::Line) keeps a connection that it has no use for.
const IDLE_PATIENCE: Duration = Duration::from_secs(120);

/// A failure that no repeat of the call would mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejection(pub String);

/// The calls that one party answers.
#[derive(Clone)]
pub struct Desk<S> {
    state: S,
    router: Router,
}

impl<S: Clone + Send + Sync + 'static> Desk<S> {
    pub fn new(state: S) -> Self {
        Self { state, router: Router::new() }
    }

    /// `admit` says whether the caller may make this call, and what `answer` is told of the caller.
    #[must_use]
    pub fn on<C: Call, Caller: Send + 'static, F>(
        self,
        admit: fn(Party) -> Option<Caller>,
        answer: fn(S, Caller, C) -> F,
    ) -> Self
    where
        F: Future<Output = Result<C::Reply>> + Send + 'static,
    {
        let handler = move |State(state), Extension(party), Json(call)| async move {
            let Some(caller) = admit(party) else {
                return reject(format!("{party:?} may not call {}", C::PATH));
            };
            // On a task of its own, so that a caller that hangs up leaves nothing half done.
            let answered = tokio::spawn(answer(state, caller, call)).await;
            match answered.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(reply) => Json(reply).into_response(),
                Err(error) if error.is::<Rejection>() => reject(error.to_string()),
                Err(error) => {
                    (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")).into_response()
                }
            }
        };
        let route = post(handler).layer(DefaultBodyLimit::max(MOST_BODY_BYTES));
        let router = self.router.route(C::PATH, route.with_state(self.state.clone()));
        Self { router, ..self }
    }

    pub async fn answer(self, caller: Party, mut request: Request<Incoming>) -> Response {
        let theirs = request.headers().get(VERSION_HEADER).and_then(|it| it.to_str().ok());
        if theirs != Some(&VERSION.to_string()) {
            return reject(format!(
                "it speaks version {VERSION} of the cluster's protocol, and its caller version {}; \
                 run the same release of Hearth on both",
                theirs.unwrap_or("none")
            ));
        }
        request.extensions_mut().insert(caller);
        self.router.oneshot(request).await.into_response()
    }
}

fn reject(words: String) -> Response {
    (StatusCode::FORBIDDEN, words).into_response()
}

/// Serves for as long as this is polled, as whichever of `identities` a caller asks for.
pub async fn serve<F>(
    mut listener: TcpListener,
    identities: Vec<Identity>,
    answer: impl Fn(Party, Request<Incoming>) -> F + Send + Sync + 'static,
) where
    F: Future<Output = Response> + Send + 'static,
{
    let (identities, answer) = (Arc::new(identities), Arc::new(answer));
    loop {
        let (client, address) = axum::serve::Listener::accept(&mut listener).await;
        let (identities, answer) = (Arc::clone(&identities), Arc::clone(&answer));
        tokio::spawn(async move {
            let shaken = timeout(HANDSHAKE_PATIENCE, shake_hands(client, &identities)).await?;
            let (caller, client) =
                shaken.inspect_err(|error| tracing::debug!("turning {address} away: {error:#}"))?;
            let service = service_fn(|request| {
                let response = answer(caller, request);
                async { Ok::<_, Infallible>(response.await) }
            });
            let mut http = auto::Builder::new(TokioExecutor::new());
            http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_PATIENCE);
            http.http2()
                .timer(TokioTimer::new())
                .keep_alive_interval(IDLE_PATIENCE)
                .max_concurrent_streams(None)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_header_list_size(MOST_HEAD_BYTES);
            let served = http.serve_connection_with_upgrades(TokioIo::new(client), service).await;
            served.map_err(anyhow::Error::from_boxed)
        });
    }
}

async fn shake_hands(
    client: TcpStream,
    identities: &[Identity],
) -> Result<(Party, TlsStream<TcpStream>)> {
    client.set_nodelay(true)?;
    let start = LazyConfigAcceptor::new(Default::default(), client).await?;
    let asked = start.client_hello().server_name().map(str::to_owned);
    let own = identities.iter().find(|it| Some(it.party.name()) == asked).or(identities.first());
    let own = own.context("there is no certificate to show")?;
    let client = start.into_stream(Arc::clone(&own.server)).await?;
    let certificate = client.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let caller = certificate.and_then(Party::of).context("its certificate is no member's")?;
    // Whoever has the token can sign any name with the token's authority.
    ensure!((caller == Party::TokenHolder) == (own.party == Party::TokenHolder), "it is no member");
    Ok((caller, client))
}
