//! API errors: the kind travels in a header, and the message in the body.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

pub const ERROR_TYPE_HEADER: &str = "x-amzn-errortype";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, EnumString)]
pub enum ErrorKind {
    #[strum(serialize = "ValidationException")]
    Validation,
    /// What the older Lambda APIs, for tags and connectors, call it.
    #[strum(serialize = "InvalidParameterValueException")]
    InvalidParameterValue,
    #[strum(serialize = "ResourceConflictException")]
    ResourceConflict,
    /// CloudWatch Logs'.
    #[strum(serialize = "InvalidParameterException")]
    InvalidParameter,
    /// IAM's.
    NoSuchEntity,
    EntityAlreadyExists,
    #[strum(serialize = "SerializationException")]
    Serialization,
    #[strum(serialize = "IncompleteSignatureException")]
    IncompleteSignature,
    #[strum(serialize = "MissingAuthenticationTokenException")]
    MissingAuthentication,
    #[strum(serialize = "UnrecognizedClientException")]
    UnrecognizedClient,
    #[strum(serialize = "InvalidSignatureException")]
    InvalidSignature,
    #[strum(serialize = "AccessDeniedException")]
    AccessDenied,
    #[strum(serialize = "ResourceNotFoundException")]
    NotFound,
    #[strum(serialize = "UnknownOperationException")]
    UnknownOperation,
    #[strum(serialize = "ConflictException")]
    Conflict,
    #[strum(serialize = "RequestTooLargeException")]
    TooLarge,
    #[strum(serialize = "ServiceQuotaExceededException")]
    QuotaExceeded,
    #[strum(serialize = "ThrottlingException")]
    Throttling,
    #[strum(serialize = "InsufficientCapacityException")]
    InsufficientCapacity,
    #[default]
    #[strum(serialize = "InternalServerException")]
    Internal,
}

impl ErrorKind {
    pub fn status(self) -> u16 {
        match self {
            Self::Validation
            | Self::InvalidParameterValue
            | Self::InvalidParameter
            | Self::Serialization
            | Self::IncompleteSignature => 400,
            Self::MissingAuthentication
            | Self::UnrecognizedClient
            | Self::InvalidSignature
            | Self::AccessDenied => 403,
            Self::NotFound | Self::NoSuchEntity | Self::UnknownOperation => 404,
            Self::Conflict | Self::ResourceConflict | Self::EntityAlreadyExists => 409,
            Self::QuotaExceeded => 402,
            Self::TooLarge => 413,
            Self::Throttling => 429,
            Self::InsufficientCapacity | Self::Internal => 500,
        }
    }

    pub fn because(self, message: impl Into<String>) -> ApiError {
        ApiError { kind: self, message: message.into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct ApiError {
    #[serde(skip)]
    pub kind: ErrorKind,
    #[serde(alias = "Message")]
    pub message: String,
}
