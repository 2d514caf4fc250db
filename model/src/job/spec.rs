//! A job as the user submitted it.

use std::ffi::OsString;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::bounds::{COMMENT, NAME, PATH, check_dependency};
use crate::job::{ArraySpec, Dependency, MailTypes, RequeuePolicy, TimeLimit};
use crate::resources::{Constraint, Gres, License, Memory, MemoryRequest, TaskGeometry};
use crate::step::{Attachment, Io, Program, check_shared_options};
use crate::text::{HostList, Invalid, invalid};
use crate::warnings::SignalSpec;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobSpec {
    pub name: OsString,
    /// One name, or several separated by commas. Empty for the default partition.
    pub partition: String,
    pub account: String,
    /// `qos` and `wckey` are stored and shown, but do not affect scheduling. Empty for none.
    pub qos: String,
    pub wckey: String,
    pub comment: OsString,
    pub shape: TaskGeometry,
    pub memory: MemoryRequest,
    pub gres: Gres,
    /// `--nodelist`: nodes that the allocation must include.
    pub required_nodes: HostList,
    /// `None` for the partition's default.
    pub limit: Option<TimeLimit>,
    pub signals: Vec<SignalSpec>,
    pub hold: bool,
    pub excluded_nodes: HostList,
    pub constraint: Option<Constraint>,
    /// The minimum `TmpDisk` of each node. It is only compared, and never allocated.
    pub tmp_disk: Memory,
    /// Takes whole nodes.
    pub exclusive: bool,
    pub licences: Vec<License>,
    /// Empty for none.
    pub reservation: String,
    /// Subtracted from the job's priority.
    pub nice: i32,
    pub begin: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
    pub array: Option<ArraySpec>,
    /// The controller keeps each condition's state up to date here.
    pub dependency: Dependency,
    pub kill_on_invalid_dependency: bool,
    pub requeue: RequeuePolicy,
    pub mail_types: MailTypes,
    /// Addresses, separated by commas. Empty for the job's owner.
    pub mail_user: String,
    /// `--test-only`: the job is validated and its start time estimated, but it is not queued.
    pub is_trial: bool,
    pub submit_dir: PathBuf,
    pub submit_host: String,
    /// What the primary step runs.
    pub program: Program,
}

impl JobSpec {
    pub fn check_bounds(&self) -> Result<(), Invalid> {
        for (subject, name) in [
            ("--partition", &self.partition),
            ("--account", &self.account),
            ("--qos", &self.qos),
            ("--wckey", &self.wckey),
            ("--reservation", &self.reservation),
            ("--mail-user", &self.mail_user),
            ("the host's name", &self.submit_host),
        ] {
            NAME.check_text(subject, name)?;
        }
        COMMENT.check_text("--comment", &self.comment)?;
        PATH.check_text("the current directory", &self.submit_dir)?;
        if self.array.as_ref().is_some_and(|array| array.tasks.is_empty()) {
            return Err(invalid!("--array has no tasks"));
        }
        let conditions = &self.dependency.conditions;
        let tasks = conditions.iter().map(|condition| condition.named_tasks()).sum();
        check_dependency("--dependency", conditions.len(), tasks)?;
        let hosts = [&self.required_nodes, &self.excluded_nodes];
        check_shared_options(&self.name, &self.signals, hosts, &self.gres, &self.program)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        self.partition.split(',')
    }

    pub fn longest_lead(&self) -> Option<std::time::Duration> {
        self.signals.iter().map(|spec| spec.lead.duration()).max()
    }

    /// Only a batch job can be requeued, because an interactive job's command has exited by then.
    pub fn may_requeue(&self) -> bool {
        self.is_batch() && !self.requeue.never
    }

    /// Whether the job is an array that gets one mail for all of its tasks.
    pub fn mails_as_array(&self) -> bool {
        self.array.is_some() && !self.mail_types.has(MailTypes::ARRAY_TASKS)
    }

    pub fn is_batch(&self) -> bool {
        matches!(self.program.io, Io::Files(_))
    }

    /// Whether calloc made the job.
    pub fn is_allocation(&self) -> bool {
        self.program.attachment == Some(Attachment::NoTasks)
    }
}
