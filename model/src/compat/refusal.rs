//! The error type of the first release, which has a class and a message but no code.
#![allow(deprecated)]

use crate::api::{ApiError, ErrorClass};

/// Why the controller did not do what was asked. Nothing was changed.
#[deprecated(note = "use `api::ApiError`")]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    /// The job is not in a state that allows it.
    #[error("{0}")]
    WrongState(String),
    /// The job has ended, or its end has begun.
    #[error("{0}")]
    TooLate(String),
    /// The controller could not read or write its store.
    #[error("{0}")]
    Failed(String),
}

impl From<ApiError> for Refusal {
    fn from(ApiError { code, message, .. }: ApiError) -> Self {
        match code.class() {
            ErrorClass::Invalid => Self::Invalid(message),
            ErrorClass::NotFound => Self::NotFound(message),
            ErrorClass::Forbidden => Self::Forbidden(message),
            ErrorClass::WrongState => Self::WrongState(message),
            ErrorClass::TooLate => Self::TooLate(message),
            ErrorClass::Failed => Self::Failed(message),
        }
    }
}
