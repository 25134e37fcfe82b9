//! The one API address. The signature's service name tells whom a request is for.

mod lambda;
mod s3;
mod signature;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use hearth_protocol::api::{AWS_PREFIX, ErrorKind, HEARTH_PREFIX, SIGNING_NAME};
use http::Request;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tower::ServiceExt;
use uuid::Uuid;

use self::signature::Claim;
use crate::ControlPlane;
use crate::error::Result;

/// Room for the most environment variables that an image may have, however they are escaped.
const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a request's head, and again for its body. S3 bodies may take as long as they need.
const READ_PATIENCE: Duration = Duration::from_secs(30);

struct Api {
    plane: Arc<ControlPlane>,
    lambda: axum::Router,
    s3: s3s::service::S3Service,
}

pub(crate) async fn serve(plane: Arc<ControlPlane>, mut listener: TcpListener) {
    let (lambda, s3) = (lambda::router(Arc::clone(&plane)), s3::service(Arc::clone(&plane)));
    let api = Arc::new(Api { plane, lambda, s3 });
    loop {
        // This `accept` retries on errors, and waits out a shortage of descriptors.
        let (client, _) = axum::serve::Listener::accept(&mut listener).await;
        let _ = client.set_nodelay(true);
        let api = Arc::clone(&api);
        let service = service_fn(move |request| Arc::clone(&api).answer(request));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(READ_PATIENCE)
            .max_buf_size(MAX_HEAD_BYTES);
        tokio::spawn(http.serve_connection(TokioIo::new(client), service));
    }
}

impl Api {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Infallible> {
        // On a task of its own, so that a client that hangs up leaves no operation half done.
        let answered = tokio::spawn(async move { self.dispatch(request).await }).await;
        let mut response =
            answered.unwrap_or_else(|panic| Err(anyhow::Error::from(panic).into())).into_response();
        let id = Uuid::new_v4().to_string().parse().expect("a UUID is plain text");
        response.headers_mut().insert("x-amzn-requestid", id);
        Ok(response)
    }

    async fn dispatch(&self, request: Request<Incoming>) -> Result<Response> {
        let is_lambda_path =
            [AWS_PREFIX, HEARTH_PREFIX].iter().any(|it| request.uri().path().starts_with(it));
        let claim = match Claim::read(request.headers()) {
            Ok(claim) if claim.service != "s3" => claim,
            Err(error) if is_lambda_path => return Err(error),
            // S3 has more ways to sign, and checks them all itself.
            _ => return s3::answer(&self.s3, request).await,
        };
        let key = self.plane.store.key(&claim.key_id).await?;
        let unknown = "The security token included in the request is invalid.";
        let key = key.ok_or_else(|| ErrorKind::UnrecognizedClient.because(unknown))?;

        let (head, body) = request.into_parts();
        let body = match timeout(READ_PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await
        {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(_)) => Err(ErrorKind::TooLarge
                .because("The request's body is cut short or larger than 4 MiB."))?,
            Err(_) => Err(ErrorKind::Validation
                .because("The request's body took more than 30 seconds to arrive."))?,
        };
        let caller = claim.verify(&key, &head, &body, std::time::SystemTime::now())?;
        if claim.service != SIGNING_NAME {
            let message = format!("Hearth does not serve the service {:?}.", claim.service);
            return Err(ErrorKind::UnknownOperation.because(message).into());
        }
        let mut request = Request::from_parts(head, Body::from(body));
        request.extensions_mut().insert(caller);
        Ok(self.lambda.clone().oneshot(request).await.into_response())
    }
}
