//! Refusals as gRPC status codes.

use crane_model::Refusal;
use tonic::{Code, Status};

pub fn to_status(refusal: Refusal) -> Status {
    match refusal {
        Refusal::Invalid(message) => Status::invalid_argument(message),
        Refusal::NotFound(message) => Status::not_found(message),
        Refusal::Forbidden(message) => Status::permission_denied(message),
        Refusal::WrongState(message) => Status::failed_precondition(message),
        Refusal::TooLate(message) => Status::aborted(message),
        Refusal::Failed(message) => Status::data_loss(message),
    }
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
