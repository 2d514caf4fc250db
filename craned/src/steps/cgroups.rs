//! Chooses where each step's cgroup goes, and clears the group of a supervisor that died.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use crane_cgroup::Site;
use crane_model::{Consumption, JobId, StepKey};
use crane_protos::StepDir;

use crate::spool::Spool;

const KILL_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Cgroups {
    site: Site,
    /// The sites of runs that an earlier craned started. Their later steps must share the job's group.
    inherited: HashMap<(JobId, u32), Site>,
}

impl Cgroups {
    pub(crate) fn new(site: Site, spool: &Spool, held: &[StepKey]) -> Self {
        site.remove_strays(held);
        let recorded = held.iter().map(|step| (step, spool.dir(*step).cgroup()));
        let inherited = recorded
            .filter(|(_, record)| record.exists())
            .map(|(step, record)| ((step.job, step.run), Site::load(&record)));
        Self { site, inherited: inherited.collect() }
    }

    /// Tells the step's supervisor, and any later craned.
    pub(crate) fn record(&self, step: StepKey, spool: &Spool) -> io::Result<()> {
        let record = spool.dir(step).cgroup();
        match self.inherited.get(&(step.job, step.run)).filter(|site| site.stands()) {
            Some(inherited) => inherited.save(&record),
            None => spool.share(&record, |file| self.site.save(file)),
        }
    }
}

/// Kills until the step's group is empty, removes it, and returns what it had counted.
pub(crate) async fn clear(step: StepKey, dir: &StepDir) -> Option<Consumption> {
    let group = Site::load(&dir.cgroup()).group(step);
    let used = group.consumption(None);
    while !group.remove() {
        group.kill();
        tokio::time::sleep(KILL_POLL).await;
    }
    used
}
