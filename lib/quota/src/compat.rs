//! Names from the first release that have since changed. Crane's own code uses none of them.

use crate::{Permit, RpcLimiter, RpcLimiters};

#[deprecated(note = "use `RpcLimiter`")]
pub type Quota = RpcLimiter;
#[deprecated(note = "use `RpcLimiters`")]
pub type Quotas = RpcLimiters;
#[deprecated(note = "use `Permit`")]
pub type Turn = Permit;

impl RpcLimiter {
    #[deprecated(note = "use `acquire`")]
    pub async fn turn(&self, weight: usize) -> Permit {
        self.acquire(weight).await
    }

    #[deprecated(note = "use `acquire_slow`")]
    pub async fn long_turn(&self) -> Permit {
        self.acquire_slow().await
    }

    #[deprecated(note = "use `acquire_listing`")]
    pub async fn listing(&self) -> Permit {
        self.acquire_listing().await
    }
}
