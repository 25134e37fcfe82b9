//! Why something could not be done in a guest.

use std::io;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FaultCode {
    BadRequest,
    /// The token does not name the operation.
    Forbidden,
    /// While the request was under way.
    TokenExpired,
    NotFound,
    CommandNotFound,
    NotExecutable,
    NotADirectory,
    IsADirectory,
    AlreadyExists,
    NotEmpty,
    PermissionDenied,
    DiskFull,
    BrokenUpload,
    InputClosed,
    TooMany,
    NotListening,
    /// The microVM has ended, or is not allowed to wake.
    NotRunning,
    /// By a suspend, a fork, a checkpoint, a rollback or a stop.
    Interrupted,
    Failed,
}

impl FaultCode {
    pub fn status(self) -> u16 {
        match self {
            Self::BadRequest | Self::BrokenUpload => 400,
            Self::Forbidden | Self::TokenExpired | Self::PermissionDenied => 403,
            Self::NotFound => 404,
            Self::NotADirectory
            | Self::IsADirectory
            | Self::AlreadyExists
            | Self::NotEmpty
            | Self::InputClosed
            | Self::NotRunning => 409,
            Self::CommandNotFound | Self::NotExecutable => 422,
            Self::TooMany => 429,
            Self::Failed => 500,
            Self::NotListening => 502,
            Self::Interrupted => 503,
            Self::DiskFull => 507,
        }
    }

    pub fn because(self, message: impl Into<String>) -> Fault {
        Fault { code: self, message: message.into() }
    }
}

impl From<io::ErrorKind> for FaultCode {
    fn from(kind: io::ErrorKind) -> Self {
        use io::ErrorKind as Kind;
        match kind {
            Kind::InvalidInput | Kind::InvalidFilename | Kind::ArgumentListTooLong => {
                Self::BadRequest
            }
            Kind::NotFound => Self::NotFound,
            Kind::NotADirectory => Self::NotADirectory,
            Kind::IsADirectory => Self::IsADirectory,
            Kind::AlreadyExists => Self::AlreadyExists,
            Kind::DirectoryNotEmpty => Self::NotEmpty,
            Kind::PermissionDenied | Kind::ReadOnlyFilesystem | Kind::ResourceBusy => {
                Self::PermissionDenied
            }
            Kind::StorageFull | Kind::QuotaExceeded => Self::DiskFull,
            Kind::UnexpectedEof | Kind::InvalidData => Self::BrokenUpload,
            _ => Self::Failed,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: FaultCode,
    pub message: String,
}
