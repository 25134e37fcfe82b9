//! What can go wrong for a client.

use std::io;

use hearth_protocol::MicrovmId;
use hearth_protocol::api::{ApiError, ErrorKind};
use hearth_protocol::inside::{Fault, FaultCode};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not set; run `eval \"$(sudo hearth env)\"`")]
    Unconfigured(&'static str),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Guest(#[from] Fault),
    #[error("nothing answers at {0}; is `hearth serve` running?")]
    Unreachable(String, #[source] reqwest::Error),
    #[error("the server answered {status}: {body}")]
    Unexpected { status: u16, body: String },
    #[error(transparent)]
    Http(#[from] reqwest::Error),
    #[error("signing the request")]
    Signing(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    BuildFailed(String),
    #[error("{id} has ended: {reason}")]
    Ended { id: MicrovmId, reason: String },
}

impl Error {
    pub fn code(&self) -> Option<FaultCode> {
        if let Self::Guest(fault) = self { Some(fault.code) } else { None }
    }

    pub fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Api(error) => Some(error.kind),
            _ => None,
        }
    }
}

/// `None` in place of the server's or a guest's word that there is no such thing.
pub fn if_present<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == Some(ErrorKind::NotFound) => Ok(None),
        Err(error) if error.code() == Some(FaultCode::NotFound) => Ok(None),
        result => result.map(Some),
    }
}
