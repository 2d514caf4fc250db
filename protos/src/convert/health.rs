//! Maps model types to the messages of `health.proto`.

use crane_model::api::{NodeChange, NodeUpdate, NodesUpdated};
use crane_model::node::{
    DownKind, DownReason, Hook, HookEnv, HookKey, HookKind, HookRequest, NodeRecord, NodeSettings,
    RestoreMark,
};

use crate::pb;
use crate::wire::{map_enum, map_struct};

map_enum!(DownKind = pb::OutageKind: Drained, Unhealthy, Down, Silent);
map_struct!(DownReason = pb::Outage: kind, reason, by, since);
map_struct!(NodeRecord = pb::NodeRecord: name, last_boot, outage, owed_epilogs, hardware,
    unkillable_steps, restore);
map_struct!(RestoreMark = pb::RestoreMark: last_job, last_reserved, is_awaited);
map_enum!(NodeChange = pb::NodeChange: Drain, Down, Resume, Undrain, Reword, DetectHardware);
map_struct!(NodeUpdate = pb::NodeUpdate: nodes, change, reason);
map_struct!(NodesUpdated = pb::NodesUpdated: notices);
map_struct!(Hook = pb::Hook: program, timeout);
map_struct!(NodeSettings = pb::NodeSettings: timeout, prolog, epilog, health_check,
    health_check_interval, device_files);
map_enum!(HookKind = pb::HookKind: Prolog, Epilog);
map_struct!(HookKey = pb::HookKey: job, run, kind);
map_struct!(HookEnv = pb::JobBrief: uid, variables);
map_struct!(HookRequest = pb::HookOrder: key, job);
