//! A microVM's `http://` endpoint. It adds TLS and no more: the real proxy decides all else.

use std::sync::Arc;

use anyhow::Result;
use hearth_protocol::api::ErrorKind;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::Session;
use super::loopback::{self, Body};
use super::microvm::Launched;

pub(super) async fn serve(listener: TcpListener, session: Arc<Session>, microvm: Arc<Launched>) {
    loopback::serve(listener, move |request| {
        answer(Arc::clone(&session), Arc::clone(&microvm), request)
    })
    .await;
}

async fn answer(
    session: Arc<Session>,
    microvm: Arc<Launched>,
    mut request: Request<Incoming>,
) -> Response<Body> {
    if !loopback::is_local(&request) {
        return loopback::failure(
            &ErrorKind::AccessDenied.because("The Host or the Origin is not this machine."),
        );
    }
    let (asked, client) = (
        format!("{} {}", request.method(), request.uri().path()),
        hyper::upgrade::on(&mut request),
    );
    let response = match session.relay.send(&microvm.real_endpoint, request).await {
        Ok(mut response) => {
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                tokio::spawn(splice(client, hyper::upgrade::on(&mut response)));
            }
            response.map(BodyExt::boxed)
        }
        Err(error) => {
            let mut response =
                Response::new(loopback::whole(format!("{:#}", anyhow::Error::from(error))));
            *response.status_mut() = StatusCode::BAD_GATEWAY;
            response
        }
    };
    (session.say)(&format!("← {}  {}  {asked}", microvm.short, response.status().as_u16()));
    response
}

async fn splice(client: OnUpgrade, app: OnUpgrade) -> Result<()> {
    let (client, app) = tokio::try_join!(client, app)?;
    Ok(tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(app))
        .await
        .map(drop)?)
}
