//! Counts each call against its user's quota, and decodes it only in that user's turn. So the owner's
//! queue never holds much of one user's, and another's request is never far from its head.

use std::convert::Infallible;

use crane_model::bounds::REQUEST;
use crane_protos::pb;
use crane_quota::{Call, Quota, Quotas};
use prost::Message;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tower::{Service, ServiceExt};

use super::origin::Origin;

/// A request takes one more of its user's turns for so many bytes of script and environment, which
/// are only hashed and stored,
const PAYLOAD_PER_TURN: usize = 128 << 10;
/// and for so many of the rest, which may grow fiftyfold when decoded.
const REST_PER_TURN: usize = 16 << 10;

pub(super) async fn pass(
    mut request: Request<Body>,
    quotas: Quotas,
    service: impl Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
) -> Result<Response<Body>, Status> {
    let user = request.extensions().get().and_then(Origin::user);
    // Hosts that speak for themselves count as root.
    let quota = quotas.of(user.map_or(0, |user| user.uid));
    request.extensions_mut().insert(quota.clone());
    // A link has no last message, and is refused unread to all but craned.
    if method(&request) == "Link" {
        let Ok(response) = service.oneshot(request).await;
        return Ok(response);
    }
    let call = Call::open(quota.clone(), &mut request).await?;
    let payload = payload_size(method(&request), call.message());
    let rest = call.message().len().saturating_sub(payload);
    let checked = REQUEST.check("apart from any script and environment, the request", rest);
    checked.map_err(|why| Status::invalid_argument(why.0))?;

    let _turn = quota.turn(1 + payload / PAYLOAD_PER_TURN + rest / REST_PER_TURN).await;
    let Ok(response) = service.oneshot(request).await;
    Ok(call.answer(response))
}

/// The quota of a request that has passed.
pub(super) fn quota<T>(request: &tonic::Request<T>) -> Result<Quota, Status> {
    request.extensions().get().cloned().ok_or_else(|| Status::internal("the call has no quota"))
}

fn method(request: &Request<Body>) -> &str {
    request.uri().path().rsplit('/').next().unwrap_or_default()
}

/// Reads a submission's payload, and skips its other fields.
fn payload_size(method: &str, message: &[u8]) -> usize {
    #[derive(Message)]
    struct OfJob(#[prost(message, tag = 3)] Option<pb::Payload>);
    #[derive(Message)]
    struct OfStep(#[prost(message, tag = 5)] Option<pb::Payload>);

    let size = match method {
        _ if message.len() < REST_PER_TURN => Ok(0),
        "SubmitJob" => OfJob::decode(message).map(|part| part.encoded_len()),
        "SubmitStep" => OfStep::decode(message).map(|part| part.encoded_len()),
        _ => Ok(0),
    };
    size.unwrap_or(0)
}
