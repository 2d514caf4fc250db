//! Chooses where each step's cgroup is created, and removes the cgroup if its supervisor dies. All steps
//! of one run share their job's cgroup, even across a restart of craned.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use crane_cgroup::NodeCgroups;
use crane_model::job::JobId;
use crane_model::resources::ResourceUsage;
use crane_model::step::StepKey;
use crane_protos::StepDir;

use crate::spool::Spool;

const KILL_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Cgroups {
    own: NodeCgroups,
    /// Where an earlier craned put the runs that it started, by job and run number.
    inherited: HashMap<(JobId, u32), NodeCgroups>,
}

impl Cgroups {
    pub(crate) fn new(own: NodeCgroups, spool: &Spool, in_spool: &[StepKey]) -> Self {
        own.remove_strays(in_spool);
        let inherited = in_spool
            .iter()
            .filter_map(|step| Some(((step.job, step.run), spool.recorded_cgroups(*step)?)));
        Self { own, inherited: inherited.collect() }
    }

    /// Where new runs go.
    pub(super) fn own(&self) -> &NodeCgroups {
        &self.own
    }

    /// Writes the choice to the spool, for the step's supervisor and any later craned.
    pub(crate) fn record(&self, step: StepKey, spool: &Spool) -> io::Result<()> {
        let record = spool.dir(step).cgroup();
        match self.inherited.get(&(step.job, step.run)).filter(|earlier| earlier.parents_exist()) {
            Some(inherited) => inherited.save(&record),
            None => spool.link_shared(&record, |file| self.own.save(file)),
        }
    }
}

/// Kills every process in the step's cgroup, removes the cgroup, and returns the usage that it counted.
pub(super) async fn kill_and_remove(step: StepKey, dir: &StepDir) -> Option<ResourceUsage> {
    let group = NodeCgroups::load(&dir.cgroup()).group(step);
    let used = group.usage(None);
    while !group.remove() {
        group.kill();
        tokio::time::sleep(KILL_POLL).await;
    }
    used
}
