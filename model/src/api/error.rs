//! Why the controller did not do what was asked.

/// Why the controller did not do what was asked. Nothing was changed.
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

/// A refused request. Nothing was changed.
///
/// Programs decide by `code`. The message is for people, and may be reworded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: ErrorCode,
    /// The submission options at fault, by long name without dashes, in the message's order.
    pub options: Vec<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorCode {
    /// A mistake in the request that has no code of its own.
    InvalidRequest,
    InvalidPartition,
    InvalidReservation,
    InvalidNodeName,
    InvalidLicense,
    InvalidDependency,
    /// The time limit is over the partition's, or does not fit the deadline.
    InvalidTimeLimit,
    /// No node has the features that the constraint asks for.
    InvalidFeature,
    /// The job would not fit even if the cluster were empty.
    NodeConfigUnavailable,
    /// The step asks for more memory than its job has.
    StepMemoryUnavailable,
    /// The step asks for more nodes, CPUs or devices than its job has.
    StepResourcesUnavailable,
    NoSuchJob,
    /// There is no such step, node, host or reservation.
    NotFound,
    PermissionDenied,
    AdminRequired,
    ReservationAccessDenied,
    /// The job or node is not in a state that allows the change.
    WrongState,
    /// The job to requeue is already pending.
    AlreadyPending,
    /// The user has as many unfinished jobs as they may have.
    SubmitLimitReached,
    /// The job has ended, or its end has begun.
    TooLate,
    /// The controller could not read or write its store.
    StoreFailure,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, options: Vec::new(), message: message.into() }
    }

    /// Names the options at fault, such as `["mem"]`.
    #[must_use]
    pub fn with_options<'a>(mut self, options: impl IntoIterator<Item = &'a str>) -> Self {
        self.options.extend(options.into_iter().map(str::to_owned));
        self
    }
}

impl From<ApiError> for Refusal {
    fn from(ApiError { code, message, .. }: ApiError) -> Self {
        use ErrorCode::*;
        match code {
            InvalidRequest
            | InvalidPartition
            | InvalidReservation
            | InvalidNodeName
            | InvalidLicense
            | InvalidDependency
            | InvalidTimeLimit
            | InvalidFeature
            | NodeConfigUnavailable
            | StepMemoryUnavailable
            | StepResourcesUnavailable => Self::Invalid(message),
            NoSuchJob | NotFound => Self::NotFound(message),
            PermissionDenied | AdminRequired | ReservationAccessDenied => Self::Forbidden(message),
            WrongState | AlreadyPending | SubmitLimitReached => Self::WrongState(message),
            TooLate => Self::TooLate(message),
            StoreFailure => Self::Failed(message),
        }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(message) => Self::new(ErrorCode::InvalidRequest, message),
            Refusal::NotFound(message) => Self::new(ErrorCode::NotFound, message),
            Refusal::Forbidden(message) => Self::new(ErrorCode::PermissionDenied, message),
            Refusal::WrongState(message) => Self::new(ErrorCode::WrongState, message),
            Refusal::TooLate(message) => Self::new(ErrorCode::TooLate, message),
            Refusal::Failed(message) => Self::new(ErrorCode::StoreFailure, message),
        }
    }
}
