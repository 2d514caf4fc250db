//! Limits how many of one user's requests are served at once. The event loop's queue therefore never
//! holds many from one user, and another user's request is never far from its head.

use crane_model::api::{ApiError, ErrorCode};
use crane_model::bounds::REQUEST;
use crane_quota::{Permit, RpcLimiter, RpcLimiters};

use super::authentication::Identity;

/// A request takes one more permit for this many bytes of script and environment, which are only
/// hashed and stored.
const PAYLOAD_BYTES_PER_PERMIT: usize = 128 << 10;
/// The same for all other bytes, which may grow fiftyfold when decoded.
const OTHER_BYTES_PER_PERMIT: usize = 16 << 10;
/// A smaller request takes one permit whatever it holds, so its payload need not be measured.
pub(super) const SMALL_REQUEST: usize = OTHER_BYTES_PER_PERMIT;

/// The size of a request as it arrived, in bytes.
pub(super) struct RequestSize {
    pub total: usize,
    /// The part that is a script and an environment.
    pub payload: usize,
}

#[derive(Default)]
pub(super) struct Throttle(RpcLimiters);

impl Throttle {
    /// A host's own requests count as root's.
    pub(super) fn limiter(&self, identity: &Identity) -> RpcLimiter {
        self.0.of(identity.user().map_or(0, |user| user.uid))
    }

    /// A transport calls this before it decodes a request, and holds the permit until the service
    /// has answered.
    pub(super) async fn admit(
        &self,
        identity: &Identity,
        RequestSize { total, payload }: RequestSize,
    ) -> Result<Permit, ApiError> {
        let other = total.saturating_sub(payload);
        REQUEST
            .check("apart from any script and environment, the request", other)
            .map_err(|why| ApiError::new(ErrorCode::RequestTooLarge, why.0))?;
        let weight = 1 + payload / PAYLOAD_BYTES_PER_PERMIT + other / OTHER_BYTES_PER_PERMIT;
        Ok(self.limiter(identity).acquire(weight).await)
    }

    /// A further permit, for work whose cost grows with the cluster or its history.
    pub(super) async fn expensive(&self, identity: &Identity) -> Permit {
        self.limiter(identity).acquire_slow().await
    }
}
