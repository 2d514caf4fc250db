//! Errors as gRPC statuses. The status code gives the error's class, and two metadata entries give its
//! code and the options at fault.

mod legacy_messages;

use std::error::Error;

use crane_model::api::{ApiError, ErrorClass, ErrorCode};
use crane_model::text::truncate_middle;
use tonic::metadata::MetadataValue;
use tonic::{Code, ConnectError, Status};

use crate::pb;

/// The name of the [`ErrorCode`].
const CODE: &str = "crane-error-code";
/// Long option names without dashes, separated by commas.
const OPTIONS: &str = "crane-error-options";
/// Marks the failure of a call that never left for the controller.
pub(crate) const UNSENT: &str = "crane-unsent";

/// Everything travels in headers, and a client would take headers that are too long for a lost
/// connection. So the message is abridged, and a list of options longer than this is left out.
const MAX_OPTIONS_BYTES: usize = 512;

pub fn error_status(ApiError { code, options, message }: ApiError) -> Status {
    let mut status = Status::new(status_code(code.class()), truncate_middle(message));
    status.metadata_mut().insert(CODE, MetadataValue::from_static(code.name()));
    let options = options.join(",");
    if (1..=MAX_OPTIONS_BYTES).contains(&options.len())
        && let Ok(options) = options.parse()
    {
        status.metadata_mut().insert(OPTIONS, options);
    }
    status
}

/// `None` for a status that came from the transport and not from the controller.
pub(crate) fn api_error(status: &Status) -> Option<ApiError> {
    if status.code() == Code::Unimplemented {
        return Some(ApiError::new(ErrorCode::Unsupported, status.message()));
    }
    let class = class_of(status.code())?;
    let entry = |key| status.metadata().get(key)?.to_str().ok();
    let Some(name) = entry(CODE) else {
        return Some(legacy_messages::infer(class, status.message()));
    };
    let options = entry(OPTIONS).into_iter().flat_map(|options| options.split(','));
    Some(ApiError::new(code_named(name, class), status.message()).with_options(options))
}

/// For an error inside a reply.
pub(crate) fn error_to_form(ApiError { code, options, message }: &ApiError) -> pb::ApiError {
    let (status, code) = (status_code(code.class()).into(), code.name().to_owned());
    pb::ApiError { status, code, options: options.clone(), message: message.clone() }
}

pub(crate) fn error_from_form(
    pb::ApiError { status, code, options, message }: pb::ApiError,
) -> ApiError {
    let class = class_of(status.into()).unwrap_or(ErrorClass::Failed);
    ApiError { code: code_named(&code, class), options, message }
}

/// A code from a newer controller becomes the general code of its class.
fn code_named(name: &str, class: ErrorClass) -> ErrorCode {
    let known = ErrorCode::ALL.iter().find(|code| code.name() == name);
    known.copied().unwrap_or(class.general_code())
}

fn status_code(class: ErrorClass) -> Code {
    match class {
        ErrorClass::Invalid => Code::InvalidArgument,
        ErrorClass::NotFound => Code::NotFound,
        ErrorClass::Forbidden => Code::PermissionDenied,
        ErrorClass::WrongState => Code::FailedPrecondition,
        ErrorClass::TooLate => Code::Aborted,
        ErrorClass::Failed => Code::DataLoss,
    }
}

fn class_of(code: Code) -> Option<ErrorClass> {
    Some(match code {
        // tonic answers OUT_OF_RANGE to a message that is too large.
        Code::InvalidArgument | Code::OutOfRange => ErrorClass::Invalid,
        Code::NotFound => ErrorClass::NotFound,
        Code::PermissionDenied => ErrorClass::Forbidden,
        Code::FailedPrecondition => ErrorClass::WrongState,
        Code::Aborted => ErrorClass::TooLate,
        Code::DataLoss => ErrorClass::Failed,
        _ => return None,
    })
}

/// What craned answers when it cannot forward a call.
pub fn undelivered(error: &(dyn Error + 'static)) -> Status {
    let mut status = Status::unavailable(root_cause(error));
    if causes(error).any(<dyn Error>::is::<ConnectError>) {
        status.metadata_mut().insert(UNSENT, MetadataValue::from(1));
    }
    status
}

/// The innermost error's message. The outer ones say only that there was a transport error.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_and_options_arrive_whatever_the_message_says() {
        for &code in ErrorCode::ALL {
            let error = ApiError::new(code, "there is no job 1 (see --time)");
            for error in [error.clone(), error.with_options(["mem", "nodes"])] {
                assert_eq!(error_from_form(error_to_form(&error)), error);
                assert_eq!(api_error(&error_status(error.clone())), Some(error));
            }
        }
    }

    #[test]
    fn a_code_from_a_newer_controller_keeps_its_class_and_options() {
        let mut status = Status::failed_precondition("the QOS is full");
        status.metadata_mut().insert(CODE, MetadataValue::from_static("QosLimitReached"));
        status.metadata_mut().insert(OPTIONS, MetadataValue::from_static("qos"));
        let expected =
            ApiError::new(ErrorCode::WrongState, "the QOS is full").with_options(["qos"]);
        assert_eq!(api_error(&status), Some(expected));
    }

    #[test]
    fn options_that_do_not_fit_in_a_header_are_left_out() {
        for option in ["a\nb", &"a".repeat(100_000)] {
            let error = ApiError::new(ErrorCode::InvalidPartition, "no");
            assert_eq!(api_error(&error_status(error.clone().with_options([option]))), Some(error));
        }
    }

    #[test]
    fn a_missing_rpc_is_an_error_of_the_api_and_a_lost_connection_is_not() {
        let code = |status| api_error(&status).map(|error| error.code);
        assert_eq!(code(Status::unimplemented("")), Some(ErrorCode::Unsupported));
        assert_eq!(code(Status::unavailable("")), None);
    }
}
