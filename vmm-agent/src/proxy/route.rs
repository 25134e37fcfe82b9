//! Sends a request where its credential leads: to the app, to the shell, or to guest-init.

use axum::body::Body;
use hearth_protocol::api::{HEARTH_PREFIX, REQUEST_ID};
use hearth_protocol::token::{Access, Claims, LINK_PATH, TOKEN_HEADER};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use uuid::Uuid;

use super::admission::{Admitted, Credential, Denial, header};
use super::forward::forward;
use super::websocket::{self, Offer};
use super::{Proxy, inside, link, shell};

impl Proxy {
    pub(super) async fn answer(&self, dialled: &str, request: Request<Incoming>) -> Response<Body> {
        let id = HeaderValue::try_from(Uuid::new_v4().to_string()).expect("a UUID is plain text");
        let is_inside = request.uri().path().starts_with(HEARTH_PREFIX);
        let mut response = match self.route(dialled, request, &id).await {
            Ok(response) => response,
            Err(denial) if is_inside => inside::open_to_pages(denial.into_response()),
            Err(denial) => denial.into_response(),
        };
        response.headers_mut().entry(REQUEST_ID).or_insert(id);
        response
    }

    #[tracing::instrument(name = "request", level = "debug", skip_all)]
    async fn route(
        &self,
        dialled: &str,
        request: Request<Incoming>,
        id: &HeaderValue,
    ) -> Result<Response<Body>, Denial> {
        let (mut head, body) = request.into_parts();
        let offer = Offer::take(&mut head.headers);
        let offer =
            offer.ok_or(Denial::BadRequest("The subprotocol lambda-microvms is missing"))?;
        let cookie = link::take_cookie(&mut head.headers);
        let token = header(&head, TOKEN_HEADER).or(offer.token.as_deref());
        let credential = match (token, head.uri.path().strip_prefix(LINK_PATH), cookie) {
            (Some(token), ..) => Credential::Token(self.open(token)?),
            (_, Some(sealed), _) => {
                return link::redeem(self.open(sealed)?, sealed, dialled, &head);
            }
            (.., Some(sealed)) => link::vet(self.open(&sealed)?, &head)?,
            _ => return inside::preflight(&head).ok_or(Denial::NoToken),
        };
        credential.check(dialled, &head)?;
        if let Credential::Token(Claims {
            microvm,
            access: Access::Inside(scope),
            expires_at,
            ..
        }) = credential
        {
            return Ok(inside::answer(self.instance(microvm), scope, expires_at, head, body).await);
        }

        let upgrade = head
            .extensions
            .remove::<OnUpgrade>()
            .filter(|_| websocket::is_handshake(&head.headers));
        let Admitted { pass, endpoint, port } = self.admit(credential, &head, &offer).await?;
        head.headers.insert(REQUEST_ID, id.clone());
        let mut response = match port {
            Some(port) => {
                forward(Request::from_parts(head, body), upgrade, pass, &endpoint.to_string(), port)
                    .await?
            }
            None => shell::open(&head, upgrade, pass).await?,
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            offer.complete(response.headers_mut());
        }
        Ok(response)
    }
}
