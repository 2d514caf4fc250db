//! Buffers and measures each request, and lets it be decoded only when the throttle admits it.

use std::convert::Infallible;

use crane_protos::{error_status, pb};
use crane_quota::Call;
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tower::{Service, ServiceExt};

use super::peer;
use crate::api::throttle::{RequestSize, SMALL_REQUEST, Throttle};

pub(super) async fn call_when_admitted(
    mut request: Request<Body>,
    throttle: &Throttle,
    rpcs: impl Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
) -> Result<Response<Body>, Status> {
    // A node's stream never ends, so it cannot be buffered. Anyone but craned is refused unread.
    if method(&request) == "Link" {
        let Ok(response) = rpcs.oneshot(request).await;
        return Ok(response);
    }
    let identity = peer::identity(request.extensions())?;
    let call = Call::open(throttle.limiter(&identity), &mut request).await?;
    let payload = payload_size(method(&request), call.message());
    let size = RequestSize { total: call.message().len(), payload };

    // A ping must not wait behind the very calls whose delay it asks about.
    let _permit = match method(&request) {
        "Ping" if size.total == 0 => None,
        _ => Some(throttle.admit(&identity, size).await.map_err(error_status)?),
    };
    let Ok(response) = rpcs.oneshot(request).await;
    Ok(call.answer(response))
}

fn method(request: &Request<Body>) -> &str {
    request.uri().path().rsplit('/').next().unwrap_or_default()
}

/// Decodes only a submission's payload, and skips its other fields.
fn payload_size(method: &str, message: &[u8]) -> usize {
    #[derive(Message)]
    struct JobPayload(#[prost(message, tag = 3)] Option<pb::Payload>);
    #[derive(Message)]
    struct StepPayload(#[prost(message, tag = 5)] Option<pb::Payload>);

    let size = match method {
        _ if message.len() < SMALL_REQUEST => Ok(0),
        "SubmitJob" => JobPayload::decode(message).map(|part| part.encoded_len()),
        "SubmitStep" => StepPayload::decode(message).map(|part| part.encoded_len()),
        _ => Ok(0),
    };
    size.unwrap_or(0)
}
