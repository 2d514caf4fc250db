//! Where the runtime gets the time.

use crane_process::monotonic;
use jiff::Timestamp;

use crate::core::Now;

/// [`system_time`], except in the fault simulation.
pub(super) type Clock = fn() -> Now;

pub(super) fn system_time() -> Now {
    Now { wall: Timestamp::now(), monotonic: monotonic() }
}
