//! Maps model types to the messages of `trace.proto`.

use crane_model::api::{PendingReason, Trace, TraceKind, TraceRecord, TraceRequest};
use crane_model::wire::{FrameKey, LaunchTiming};

use crate::released::replies;
use crate::wire::{Field, map_oneof, map_struct};
use crate::{Malformed, pb};

map_struct!(FrameKey = pb::FrameKey: session, sequence);
map_struct!(LaunchTiming = pb::Liftoff: frame, relay, setup, since);
map_oneof!(TraceKind = pb::TraceKind in trace_kind: Waiting { obstacle },
    Dispatched { step, node, frame, took }, Launched { step, node, liftoff },
    Revised { step, node, terms }, Finished { step, node, verdict, lasted },
    HookEnded { hook, node, failure });
map_struct!(TraceRecord = pb::TraceRecord: job, run, at, kind);
map_struct!(TraceRequest = pb::TraceRequest: job);
map_struct!(Trace = pb::Trace, then replies::trace: controller, records, notices);

impl Field<i32> for PendingReason {
    fn put(&self) -> i32 {
        *self as i32
    }

    fn take(number: i32) -> Result<Self, Malformed> {
        let reason = Self::ALL.iter().find(|reason| reason.put() == number);
        reason.copied().ok_or_else(|| Malformed::new(format_args!("no pending reason is {number}")))
    }
}
