//! Maps model types to the messages of `trace.proto`.

use crane_model::api::{PendingReason, Trace, TraceKind, TraceRecord, TraceRequest};
use crane_model::wire::{FrameKey, LaunchTiming};

use crate::pb;
use crate::wire::{map_enum, map_oneof, map_struct};

map_enum!(PendingReason = pb::Obstacle: Priority, Resources, NodeDown, PartitionConfig, Dependency,
    BeginTime, Licences, Reservation, ReservationGone, NodesReserved, UserJobLimit, ArrayTaskLimit);
map_struct!(FrameKey = pb::FrameKey: session, sequence);
map_struct!(LaunchTiming = pb::Liftoff: frame, relay, setup, since);
map_oneof!(TraceKind = pb::TraceKind in trace_kind: Waiting { obstacle },
    Dispatched { step, node, frame, took }, Launched { step, node, liftoff },
    Revised { step, node, terms }, Finished { step, node, verdict, lasted },
    HookEnded { hook, node, failure });
map_struct!(TraceRecord = pb::TraceRecord: job, run, at, kind);
map_struct!(TraceRequest = pb::TraceRequest: job);
map_struct!(Trace = pb::Trace: controller, records, notices);
