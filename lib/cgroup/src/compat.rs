//! Names from the first release that have since changed. Crane's own code uses none of them.

use std::os::fd::BorrowedFd;
use std::path::Path;

use crane_model::node::{Enforcement, NodeName};
use crane_model::resources::{CgroupLimits, ResourceUsage};
use crane_model::step::StepKey;

use crate::{CgroupOptions, NodeCgroups, StepCgroup};

#[deprecated(note = "use `NodeCgroups`")]
pub type Site = NodeCgroups;
#[deprecated(note = "use `CgroupOptions`")]
pub type Choices = CgroupOptions;
#[deprecated(note = "use `CgroupParent`")]
pub use crate::CgroupParent as Home;
#[deprecated(note = "use `StepCgroup`")]
pub type Group = StepCgroup;

impl NodeCgroups {
    #[deprecated(note = "use `move_to_jobs_cgroup`")]
    pub fn take_shelter(&self) -> anyhow::Result<()> {
        self.move_to_jobs_cgroup()
    }

    #[deprecated(note = "use `create_step_cgroup`")]
    pub fn fence_in(
        &self,
        step: StepKey,
        fence: &CgroupLimits,
        complain: impl FnMut(&Path, anyhow::Error),
    ) -> anyhow::Result<StepCgroup> {
        self.create_step_cgroup(step, fence, complain)
    }

    #[deprecated(note = "use `parents_exist`")]
    pub fn stands(&self) -> bool {
        self.parents_exist()
    }

    #[deprecated(note = "use `probe`")]
    pub fn survey(node: &NodeName, spool: &Path, choices: &CgroupOptions) -> (Self, Enforcement) {
        Self::probe(node, spool, choices)
    }
}

impl StepCgroup {
    #[deprecated(note = "use `directory_fd`")]
    pub fn birthplace(&self) -> Option<BorrowedFd<'_>> {
        self.directory_fd()
    }

    #[deprecated(note = "use `usage`")]
    pub fn consumption(&self, reaped: Option<ResourceUsage>) -> Option<ResourceUsage> {
        self.usage(reaped)
    }
}
