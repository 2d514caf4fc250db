//! The environment variables that describe a job both to its tasks and to hooks.

use std::ffi::{OsStr, OsString};

use crate::job::{ArraySlice, JobId, User};
use crate::resources::NodeAllocation;
use crate::text::HostList;

/// The controller fills it from a job's record for a hook, and a supervisor from a launch for a task.
pub struct JobVariables<'a> {
    pub cluster: &'a str,
    pub id: JobId,
    pub owner: User,
    pub name: &'a OsStr,
    pub account: &'a str,
    pub partition: &'a str,
    pub allocations: &'a [NodeAllocation],
    pub array: Option<&'a ArraySlice>,
}

impl JobVariables<'_> {
    /// Each name without its `CRANE_` or `SLURM_` prefix, and its value unless it does not apply.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, Option<OsString>)> {
        fn text(value: impl ToString) -> Option<OsString> {
            Some(value.to_string().into())
        }
        let nodes: HostList = self.allocations.iter().map(|one| one.node.clone()).collect();
        let array_task = self.array.and_then(ArraySlice::task);
        [
            ("CLUSTER_NAME", text(self.cluster)),
            ("JOB_ID", text(self.id)),
            ("JOB_UID", text(self.owner.uid)),
            ("JOB_GID", text(self.owner.gid)),
            ("JOB_NAME", Some(self.name.into())),
            ("JOB_ACCOUNT", text(self.account).filter(|account| !account.is_empty())),
            ("JOB_PARTITION", text(self.partition)),
            ("JOB_NODELIST", text(nodes)),
            ("JOB_NUM_NODES", text(self.allocations.len())),
            ("ARRAY_JOB_ID", self.array.and_then(|slice| text(slice.job))),
            ("ARRAY_TASK_ID", array_task.and_then(|(_, task)| text(task))),
        ]
        .into_iter()
    }
}
