//! Refusals as gRPC status codes.

use std::error::Error;

use crane_model::api::Refusal;
use crane_model::text::truncate_middle;
use tonic::metadata::MetadataValue;
use tonic::{Code, ConnectError, Status};

/// Marks the failure of a call that never left for the controller.
pub(crate) const UNSENT: &str = "crane-unsent";

/// The message travels in a header, and one that is too long would pass for a lost connection.
pub fn to_status(refusal: Refusal) -> Status {
    let code = match refusal {
        Refusal::Invalid(_) => Code::InvalidArgument,
        Refusal::NotFound(_) => Code::NotFound,
        Refusal::Forbidden(_) => Code::PermissionDenied,
        Refusal::WrongState(_) => Code::FailedPrecondition,
        Refusal::TooLate(_) => Code::Aborted,
        Refusal::Failed(_) => Code::DataLoss,
    };
    Status::new(code, truncate_middle(refusal.to_string()))
}

/// What craned answers when it cannot pass a call on.
pub fn undelivered(error: &(dyn Error + 'static)) -> Status {
    let mut status = Status::unavailable(root_cause(error));
    if causes(error).any(<dyn Error>::is::<ConnectError>) {
        status.metadata_mut().insert(UNSENT, MetadataValue::from(1));
    }
    status
}

/// The layers above it say only that there was a transport error.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// `None` for a status that came from the transport and not from the controller.
pub(crate) fn from_status(status: &Status) -> Option<Refusal> {
    let message = status.message().to_owned();
    Some(match status.code() {
        Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => Refusal::Invalid(message),
        Code::NotFound => Refusal::NotFound(message),
        Code::PermissionDenied => Refusal::Forbidden(message),
        Code::FailedPrecondition => Refusal::WrongState(message),
        Code::Aborted => Refusal::TooLate(message),
        Code::DataLoss => Refusal::Failed(message),
        _ => return None,
    })
}
