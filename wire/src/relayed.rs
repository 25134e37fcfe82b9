//! Small HTTP messages as part of a call.

use anyhow::Result;
use axum::body::Bytes;
use hearth_protocol::cluster::Relayed;
use http::{HeaderMap, Request, Response};

pub fn pack_request(request: Request<Bytes>) -> Relayed<(String, String)> {
    let start = (request.method().to_string(), request.uri().to_string());
    pack(start, request.headers(), request.body())
}

pub fn pack_response(response: Response<Bytes>) -> Relayed<u16> {
    pack(response.status().as_u16(), response.headers(), response.body())
}

pub fn unpack_request(relayed: Relayed<(String, String)>) -> Result<Request<Bytes>> {
    let ((method, uri), headers, body) = unpack(relayed)?;
    let mut request = Request::builder().method(&*method).uri(uri).body(body)?;
    *request.headers_mut() = headers;
    Ok(request)
}

pub fn unpack_response(relayed: Relayed<u16>) -> Result<Response<Bytes>> {
    let (status, headers, body) = unpack(relayed)?;
    let mut response = Response::builder().status(status).body(body)?;
    *response.headers_mut() = headers;
    Ok(response)
}

fn pack<Start>(start: Start, headers: &HeaderMap, body: &[u8]) -> Relayed<Start> {
    let headers = headers.iter().map(|it| (it.0.to_string(), it.1.as_bytes().to_vec().into()));
    Relayed { start, headers: headers.collect(), body: body.to_vec().into() }
}

fn unpack<Start>(relayed: Relayed<Start>) -> Result<(Start, HeaderMap, Bytes)> {
    let headers = relayed.headers.iter();
    let headers = headers.map(|(name, value)| Ok((name.parse()?, value.expose().try_into()?)));
    Ok((relayed.start, headers.collect::<Result<_>>()?, Vec::from(relayed.body).into()))
}
