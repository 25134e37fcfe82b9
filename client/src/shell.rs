//! A microVM's shell.

use hearth_protocol::api::Microvm;
use hearth_protocol::token::SHELL_PATH;
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{StatusCode, Upgraded};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::endpoint::with_token;
use crate::{Client, Error, Result};

impl Client {
    /// Its text messages are [`ShellMessage`](hearth_protocol::token::ShellMessage)s.
    pub async fn shell(&self, microvm: &Microvm) -> Result<WebSocketStream<Upgraded>> {
        let token = self.shell_token(microvm.summary.microvm_id, 1).await?;
        let handshake = with_token(self.http.get(microvm.endpoint.url() + SHELL_PATH), &token)
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, 13)
            .header(SEC_WEBSOCKET_KEY, generate_key());
        let response = handshake.send().await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Error::Unexpected {
                status: response.status().as_u16(),
                body: response.text().await?,
            });
        }
        Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await)
    }
}
