//! First come, first served: no job starts on a partition's nodes while an older one waits there.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::{Job, JobId, JobSpec, Obstacle, Phase, Refusal, Resources, Share};

use super::nodes::{Node, NodeId, Nodes, Partition};
use super::placement::{Appetite, Demand};
use super::{Cluster, Now};

/// The pending jobs that are not held.
#[derive(Default)]
pub(super) struct Queue {
    by_partition: BTreeMap<String, BTreeSet<JobId>>,
    /// Something has happened that may let a job start.
    pub stale: bool,
    outlook: Outlook,
}

/// Why pending jobs wait, as of the last pass.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outlook(BTreeMap<JobId, Obstacle>);

impl Outlook {
    pub(crate) fn obstacle(&self, job: &Job) -> Option<Obstacle> {
        let is_queued = job.phase == Phase::Pending { hold: None };
        is_queued.then(|| self.0.get(&job.id).copied().unwrap_or(Obstacle::Priority))
    }
}

impl Queue {
    /// Does nothing with a job that is held.
    pub(super) fn add(&mut self, job: &Job) {
        if job.phase == (Phase::Pending { hold: None }) {
            self.by_partition.entry(job.spec.partition.clone()).or_default().insert(job.id);
            self.stale = true;
        }
    }

    pub(super) fn remove(&mut self, job: &Job) {
        self.stale |=
            self.by_partition.get_mut(&job.spec.partition).is_some_and(|jobs| jobs.remove(&job.id));
    }
}

impl Cluster {
    pub(crate) fn outlook(&self) -> Outlook {
        self.queue.outlook.clone()
    }

    pub(super) fn schedule(&mut self, now: Now) {
        if !self.queue.stale {
            return;
        }
        let mut outlook = Outlook::default();
        let mut blocked: Vec<String> = Vec::new();
        let mut heads: BTreeSet<JobId> =
            self.queue.by_partition.values().filter_map(|jobs| jobs.first().copied()).collect();
        while let Some(id) = heads.pop_first() {
            let spec = &self.jobs[&id].job.spec;
            let partition = spec.partition.clone();
            match self.find_room(spec, &blocked) {
                Ok(shares) => self.start(id, shares, now),
                Err(obstacle) => {
                    outlook.0.insert(id, obstacle);
                    // A job that no waiting would help holds nobody up.
                    if matches!(obstacle, Obstacle::Resources | Obstacle::Priority) {
                        blocked.push(partition);
                        continue;
                    }
                }
            }
            heads.extend(self.queue.by_partition[&partition].range(JobId(id.0 + 1)..).next());
        }
        self.queue.outlook = outlook;
        self.queue.stale = false;
    }

    fn find_room(&self, spec: &JobSpec, blocked: &[String]) -> Result<Vec<Share>, Obstacle> {
        let partition = self.nodes.partition(&spec.partition).ok_or(Obstacle::PartitionConfig)?;
        let fit = Fit::new(spec, partition, &self.nodes).map_err(|_| Obstacle::PartitionConfig)?;
        let blocked: Vec<&Partition> =
            blocked.iter().filter_map(|name| self.nodes.partition(name)).collect();
        let if_connected = |node: &Node, resources| {
            if node.boot.is_some() { resources } else { Resources::default() }
        };
        let unclaimed = |node: &Node| {
            let is_claimed = self
                .nodes
                .id(&node.name)
                .is_some_and(|id| blocked.iter().any(|other| other.members.contains(&id)));
            if is_claimed { Resources::default() } else { if_connected(node, node.free()) }
        };
        fit.place(&partition.open, unclaimed).ok_or_else(|| {
            if fit.place(&partition.open, |node| if_connected(node, node.free())).is_some() {
                Obstacle::Priority
            } else if fit.place(&partition.members, |node| if_connected(node, node.total)).is_some()
            {
                Obstacle::Resources
            } else if self.check_fit(spec).is_ok() {
                Obstacle::NodeDown
            } else {
                Obstacle::PartitionConfig
            }
        })
    }
}

/// One job's request, set against its partition.
pub(super) struct Fit<'a> {
    pub demand: Demand,
    spec: &'a JobSpec,
    partition: &'a Partition,
    nodes: &'a Nodes,
    required: BTreeSet<NodeId>,
}

impl<'a> Fit<'a> {
    pub(super) fn new(
        spec: &'a JobSpec,
        partition: &'a Partition,
        nodes: &'a Nodes,
    ) -> Result<Self, Refusal> {
        let required = spec.required_nodes.0.iter().map(|name| {
            let outside = || {
                Refusal::Invalid(format!(
                    "there is no node {name} in partition {}",
                    partition.config.name
                ))
            };
            nodes.id(name).filter(|id| partition.members.contains(id)).ok_or_else(outside)
        });
        let required: BTreeSet<NodeId> = required.collect::<Result<_, _>>()?;
        Ok(Self {
            demand: Demand::new(spec.shape, required.len())?,
            spec,
            partition,
            nodes,
            required,
        })
    }

    pub(super) fn appetite(&self, node: &Node) -> Appetite {
        Appetite::new(
            self.demand.task_cpus,
            self.spec.memory,
            self.partition.config.default_memory_per_cpu,
            node.total,
        )
    }

    pub(super) fn place(
        &self,
        candidates: &BTreeSet<NodeId>,
        available: impl Fn(&Node) -> Resources,
    ) -> Option<Vec<Share>> {
        let offer =
            |id: &NodeId| (*id, self.appetite(&self.nodes[*id]).room(available(&self.nodes[*id])));
        let others = candidates.iter().filter(|id| !self.required.contains(id));
        let layout = self.demand.place(self.required.iter().map(offer), others.map(offer))?;
        let share = |(id, tasks)| {
            let node: &Node = &self.nodes[id];
            Share { node: node.name.clone(), tasks, resources: self.appetite(node).of(tasks) }
        };
        Some(layout.into_iter().map(share).collect())
    }
}
