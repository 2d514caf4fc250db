//! Tells an admin what a change to the nodes or the partitions leaves behind.

use crane_model::{HostList, Job, JobState, NodeName};

use super::Cluster;
use super::fit::Fit;

/// How many jobs or reservations a notice names.
const MOST_NAMED: usize = 10;

impl Cluster {
    /// Ask before the nodes go, while their state is known.
    pub(super) fn litter<'a>(&self, leaving: impl Iterator<Item = &'a NodeName>) -> Option<String> {
        let is_littered = |name: &&NodeName| {
            self.nodes.id(name).is_some_and(|id| self.nodes[id].status.may_be_littered())
        };
        let nodes: HostList = leaving.filter(is_littered).cloned().collect();
        (!nodes.0.is_empty()).then(|| {
            format!(
                "jobs may have ended without {nodes}: craned there will kill what is left of them \
                 once it reaches the controller, but will not run their epilogs"
            )
        })
    }

    /// The pending jobs and the reservations that need what the cluster no longer has.
    pub(super) fn stranded(&self) -> Vec<String> {
        let jobs = self
            .unfinished()
            .filter(|job| job.state() == JobState::Pending && !self.could_run(job))
            .map(|job| job.id.to_string());
        let reservations = (self.nodes.reservations())
            .filter(|reservation| !reservation.nodes.0.iter().all(|node| self.knows(node)))
            .map(|reservation| reservation.name.clone());
        let notices = [
            listing("pending jobs that cannot start in the cluster as it now is", jobs),
            listing("reservations with nodes that are gone", reservations),
        ];
        notices.into_iter().flatten().collect()
    }

    fn could_run(&self, job: &Job) -> bool {
        let has_licences = job.spec.licences.iter().all(|licence| {
            self.nodes.licence(&licence.name).is_some_and(|pool| pool.total.cpus >= licence.count)
        });
        let partitions = job.spec.partitions().filter_map(|name| self.nodes.partition_id(name));
        let mut fits = partitions.filter_map(|id| Fit::new(self, &job.spec, job.limit(), id).ok());
        has_licences && fits.any(|fit| self.check_fit(&fit).is_ok())
    }
}

fn listing(what: &str, mut names: impl Iterator<Item = String>) -> Option<String> {
    let named = names.by_ref().take(MOST_NAMED).reduce(|list, name| format!("{list}, {name}"))?;
    Some(match names.count() {
        0 => format!("{what}: {named}"),
        more => format!("{what}: {named} and {more} more"),
    })
}
