//! What a user submits: a job or a step, and the program that it runs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use jiff::Timestamp;

use crate::{
    ArraySpec, Binding, Callback, Constraint, Dependency, Digest, Distribution, Gres, HostList,
    Licence, Limit, MailTypes, Memory, MemoryRequest, Mpi, RequeuePolicy, Shape, SignalSpec,
    Ulimit,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobSpec {
    pub name: OsString,
    /// One name, or several separated by commas. Empty for the default partition.
    pub partition: String,
    pub account: String,
    /// Labels that are kept and shown, and decide nothing. Empty for none.
    pub qos: String,
    pub wckey: String,
    pub comment: OsString,
    pub shape: Shape,
    pub memory: MemoryRequest,
    pub gres: Gres,
    /// Nodes that must be among the job's.
    pub required_nodes: HostList,
    /// `None` for the partition's default.
    pub limit: Option<Limit>,
    pub signals: Vec<SignalSpec>,
    pub hold: bool,
    pub excluded_nodes: HostList,
    pub constraint: Option<Constraint>,
    /// The least `TmpDisk` that its nodes must have. It is not used up.
    pub tmp_disk: Memory,
    /// Takes whole nodes.
    pub exclusive: bool,
    pub licences: Vec<Licence>,
    /// Empty for none.
    pub reservation: String,
    /// Taken from the job's priority.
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
    /// It is only checked, and answered with an estimate of its start.
    pub is_trial: bool,
    pub submit_dir: PathBuf,
    pub submit_host: String,
    /// What the primary step runs.
    pub program: Program,
}

impl JobSpec {
    pub fn partitions(&self) -> impl Iterator<Item = &str> {
        self.partition.split(',')
    }

    pub fn longest_lead(&self) -> Option<std::time::Duration> {
        self.signals.iter().map(|spec| spec.lead.duration()).max()
    }

    /// A crun cannot be run again, for its user has gone.
    pub fn may_requeue(&self) -> bool {
        self.is_batch() && !self.requeue.never
    }

    /// Whether it is an array whose mail is about all of its tasks together.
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepSpec {
    pub name: OsString,
    /// What is not stated comes from the job.
    pub shape: Shape,
    pub required_nodes: HostList,
    pub excluded_nodes: HostList,
    /// The step's own limit, counted from its launch.
    pub limit: Option<Limit>,
    /// The step's own warnings. It gets the job's as well.
    pub signals: Vec<SignalSpec>,
    /// Shares CPUs with the job's other steps instead of waiting for them.
    pub overlap: bool,
    /// Is confined to the CPUs that it holds, instead of to all of the job's.
    pub exact: bool,
    /// The step's own limit.
    pub memory: MemoryRequest,
    /// A step that wants nothing sees all of the job's devices, and holds none.
    pub gres: Gres,
    pub program: Program,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// The program and its arguments. For a batch job the first word only records where the
    /// script came from, since the node runs its own copy.
    pub command: Vec<OsString>,
    pub work_dir: PathBuf,
    pub umask: u32,
    /// How its tasks find each other, if they need the scheduler for that.
    pub mpi: Option<Mpi>,
    pub distribution: Distribution,
    pub binding: Binding,
    pub io: Io,
    /// `None` for a script, and for a crun whose input goes to every task.
    pub attachment: Option<Attachment>,
    pub task_files: Option<TaskFiles>,
    /// The submitter's, for the tasks.
    pub ulimits: Vec<Ulimit>,
}

/// Patterns for files that each task opens on its node, in place of its streams to crun.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskFiles {
    pub input: Option<OsString>,
    pub output: Option<OsString>,
    pub error: Option<OsString>,
    pub open_mode: Option<OpenMode>,
}

/// How a step's tasks are joined to the command that waits for them.
#[derive(Clone, Debug, PartialEq)]
pub enum Attachment {
    /// Only this task gets crun's input.
    InputTask(u32),
    /// Task 0 has a terminal of this size, and the others have `/dev/null`.
    Terminal(Window),
    /// calloc runs the command itself.
    NoTasks,
}

/// A terminal's size, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub rows: u16,
    pub columns: u16,
}

/// Where the tasks' standard streams lead.
#[derive(Clone, Debug, PartialEq)]
pub enum Io {
    /// A batch script's files.
    Files(Files),
    /// A crun, listening at [`crate::crun_socket_name`] of this number.
    Crun(u64),
    /// A crun in a cluster of several hosts.
    Callback(Callback),
}

impl Io {
    /// Removes what only the step's supervisors may know.
    pub fn conceal(&mut self) {
        if let Self::Callback(callback) = self {
            callback.token.0.fill(0);
        }
    }
}

impl Default for Io {
    fn default() -> Self {
        Self::Files(Files::default())
    }
}

/// File name patterns, relative to the working directory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// `None` for `/dev/null`.
    pub input: Option<OsString>,
    pub output: OsString,
    /// `None` for the same file as `output`.
    pub error: Option<OsString>,
    pub open_mode: Option<OpenMode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Append,
    Truncate,
}

impl OpenMode {
    /// The flags with which `run` opens its output. By default only the first run truncates.
    pub fn flags(mode: Option<Self>, run: u32) -> i32 {
        if mode.map_or(run == 0, |mode| mode == Self::Truncate) { nix::libc::O_TRUNC } else { 0 }
    }
}

/// The large and private parts of a submission, which no query returns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Payload {
    /// Empty for a crun.
    pub script: OsString,
    /// `NAME=value` entries, each followed by a NUL.
    pub environment: OsString,
}

/// The names and values in an environment that has the form of [`Payload::environment`].
pub fn environment_entries(environment: &OsStr) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    environment.as_bytes().split(|byte| *byte == 0).filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    })
}

/// The inverse of [`environment_entries`].
pub fn join_environment(variables: &BTreeMap<OsString, OsString>) -> OsString {
    let entries =
        variables.iter().map(|(name, value)| [name, OsStr::new("="), value, OsStr::new("\0")]);
    entries.flatten().collect()
}

/// Where the store holds a [`Payload`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PayloadRef {
    pub script: Digest,
    pub environment: Digest,
}
