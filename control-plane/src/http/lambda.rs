//! The routes of the Lambda MicroVMs API, and of Hearth's own additions to it.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Extension, OriginalUri, Query, RawPathParams, State};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, on};
use axum::{Json, Router};
use bytes::Bytes;
use hearth_protocol::api::{AWS_PREFIX, ErrorKind, HEARTH_PREFIX};
use http::{Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::model::{Input, inputs};
use crate::operations::{images, microvms, tokens};
use crate::{Caller, ControlPlane};

type Plane = Arc<ControlPlane>;

pub(super) fn router(plane: Plane) -> Router {
    const IMAGE: &str = "/microvm-images/{imageIdentifier}";
    const MICROVM: &str = "/microvms/{microvmIdentifier}";
    let (get, post, put, delete) = (&Method::GET, &Method::POST, &Method::PUT, &Method::DELETE);
    let aws = Routes::default()
        .add(post, "/microvms", &inputs::RUN_MICROVM, microvms::run)
        .add(get, "/microvms", &inputs::LIST_MICROVMS, microvms::list)
        .add(get, MICROVM, &inputs::MICROVM, microvms::get)
        .add(delete, MICROVM, &inputs::MICROVM, microvms::terminate)
        .add(post, &format!("{MICROVM}/suspend"), &inputs::MICROVM, microvms::suspend)
        .add(post, &format!("{MICROVM}/resume"), &inputs::MICROVM, microvms::resume)
        .add(post, &format!("{MICROVM}/auth-token"), &inputs::CREATE_AUTH_TOKEN, tokens::create)
        .add_with_status(
            StatusCode::CREATED,
            post,
            "/microvm-images",
            &inputs::CREATE_IMAGE,
            images::create,
        )
        .add(put, IMAGE, &inputs::UPDATE_IMAGE, images::update)
        .add(get, IMAGE, &inputs::IMAGE, images::get)
        .add(
            get,
            &format!("{IMAGE}/versions/{{imageVersion}}"),
            &inputs::VERSION,
            images::get_version,
        );
    let own = Routes::default()
        .add(post, "/microvms", &inputs::RUN_MICROVM_FREELY, microvms::run)
        .add(post, &format!("{MICROVM}/{{change}}"), &inputs::MICROVM, microvms::change_and_wait);
    Router::new()
        .nest(AWS_PREFIX, aws.0)
        .nest(HEARTH_PREFIX, own.0)
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .layer(DefaultBodyLimit::disable())
        .with_state(plane)
}

async fn unknown(method: Method, OriginalUri(uri): OriginalUri) -> Error {
    ErrorKind::UnknownOperation
        .because(format!("Hearth does not serve {method} {}.", uri.path()))
        .into()
}

#[derive(Default)]
struct Routes(Router<Plane>);

impl Routes {
    fn add<I, O, F>(
        self,
        method: &Method,
        path: &str,
        input: &'static Input,
        operation: fn(Plane, Caller, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + Send + 'static,
        O: Serialize,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        self.add_with_status(StatusCode::OK, method, path, input, operation)
    }

    fn add_with_status<I, O, F>(
        self,
        status: StatusCode,
        method: &Method,
        path: &str,
        input: &'static Input,
        operation: fn(Plane, Caller, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + Send + 'static,
        O: Serialize,
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let handler = move |State(plane),
                            Extension(caller),
                            path: RawPathParams,
                            Query(query): Query<Vec<(String, String)>>,
                            body: Bytes| async move {
            let path = path.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
            let output =
                operation(plane, caller, read(input, query.into_iter().chain(path), &body)?)
                    .await?;
            Ok::<_, Error>((status, Json(output)).into_response())
        };
        let method = MethodFilter::try_from(method.clone()).expect("the method is a standard one");
        Self(self.0.route(path, on(method, handler)))
    }
}

/// Joins the body's members with the parameters, and holds them to the model.
fn read<I: DeserializeOwned>(
    input: &Input,
    parameters: impl Iterator<Item = (String, String)>,
    body: &[u8],
) -> Result<I> {
    let unreadable = |error: serde_json::Error| ErrorKind::Serialization.because(error.to_string());
    let mut members: Map<String, Value> = if body.is_empty() {
        Map::new()
    } else {
        serde_json::from_slice(body).map_err(unreadable)?
    };
    for (name, text) in parameters {
        let value = input.read_parameter(&name, text);
        members.insert(name, value);
    }
    input.check(&members)?;
    Ok(serde_json::from_value(members.into()).map_err(unreadable)?)
}
