//! The top-level keys of `config.yaml`, as they are written. An absent key is `None` or empty.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::database::Database;
use super::lenient::{Keys, List, Text};
use super::nodes::NodeEntry;
use super::partitions::PartitionEntry;
use super::values::{
    Addresses, Count, DurationWithUnit, Lifetime, ListenAddress, Name, Period, ProgramPath, Uid,
};
use crate::node::Ports;
use crate::text::HostList;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ConfigFile {
    pub cluster_name: Option<Text<Name>>,
    pub crane_base_dir: Option<PathBuf>,
    pub database: Option<Text<Database>>,
    pub default_partition: Option<Text<Name>>,
    pub kill_wait: Option<Text<Duration>>,
    pub shutdown_grace: Option<Text<Duration>>,
    pub max_overtime_lead: Option<Text<Duration>>,
    pub unkillable_step_timeout: Option<Text<Duration>>,
    pub max_processes: Option<Text<Count>>,
    pub over_time_limit: Option<Text<DurationWithUnit>>,
    pub backfill: Option<Text<bool>>,
    pub backfill_depth: Option<Text<Count>>,
    pub starvation_age: Option<Text<DurationWithUnit>>,
    pub priority_weight_age: Option<Text<u32>>,
    pub priority_weight_fair_share: Option<Text<u32>>,
    pub priority_weight_partition: Option<Text<u32>>,
    pub priority_decay_half_life: Option<Text<DurationWithUnit>>,
    pub max_jobs_per_user: Option<Text<Count>>,
    pub max_submit_jobs_per_user: Option<Text<Count>>,
    pub max_requeues: Option<Text<u32>>,
    pub first_job_id: Option<Text<Count>>,
    pub trace_records: Option<Text<u32>>,
    pub node_timeout: Option<Text<Duration>>,
    pub prolog: Option<Text<ProgramPath>>,
    pub prolog_timeout: Option<Text<Period>>,
    pub epilog: Option<Text<ProgramPath>>,
    pub epilog_timeout: Option<Text<Period>>,
    pub health_check_program: Option<Text<ProgramPath>>,
    pub health_check_interval: Option<Text<Period>>,
    pub health_check_timeout: Option<Text<Period>>,
    pub mail_prog: Option<Text<ProgramPath>>,
    pub mail_timeout: Option<Text<Period>>,
    #[serde(default, alias = "ControlMachine")]
    pub controller_address: Addresses,
    pub metrics_address: Option<Text<ListenAddress>>,
    #[serde(default)]
    pub admins: List<Text<Vec<Uid>>>,
    #[serde(default)]
    pub admin_hosts: List<Text<HostList>>,
    pub certificate_lifetime: Option<Text<Lifetime>>,
    pub crun_port_range: Option<Text<Ports>>,
    #[serde(default)]
    pub licenses: List<Keys<LicenseEntry>>,
    #[serde(default)]
    pub nodes: List<Keys<NodeEntry>>,
    #[serde(default)]
    pub partitions: List<Keys<PartitionEntry>>,
}

#[derive(Deserialize)]
pub(super) struct LicenseEntry {
    pub name: Text<Name>,
    #[serde(alias = "count")]
    pub quantity: Text<Count>,
}
