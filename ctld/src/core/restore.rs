//! Starts the core from what the store holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crane_model::{Config, Invitation, Job, MailTypes, Member, NodeRecord, Reservation, Step};
use jiff::Timestamp;

use super::census::Census;
use super::fair_share::{FairShare, Usage};
use super::journal::Journal;
use super::membership::Membership;
use super::nodes::Nodes;
use super::queue::Queue;
use super::schedule::Findings;
use super::{Cluster, Live, Now, Packed, QueueSnapshot};

/// What the store holds of unfinished work, apart from the jobs themselves.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The highest job id ever given.
    pub last_job: u64,
    pub steps: Vec<Step>,
    pub usage: Vec<Usage>,
    pub reservations: Vec<Reservation>,
    pub members: Vec<Member>,
    pub invitations: Vec<Invitation>,
    pub nodes: Vec<NodeRecord>,
}

impl Cluster {
    /// Takes up the stored work. Every node starts out disconnected. Each of `jobs` is folded
    /// before the next is taken, so a long queue is never all unfolded.
    pub(crate) fn restore<E>(
        declared: Config,
        operator: u32,
        snapshot: Snapshot,
        jobs: impl Iterator<Item = Result<Packed<Job>, E>>,
        now: Now,
    ) -> Result<Self, E> {
        let membership = Membership::new(snapshot.members, snapshot.invitations);
        let config = declared.with_joined(membership.hardware());
        let mut cluster = Self {
            nodes: Nodes::new(&config),
            fair_share: Arc::default(),
            last_job: snapshot.last_job.max(u64::from(config.policy.first_job) - 1),
            config: Arc::new(config),
            declared: Arc::new(declared),
            membership,
            operator,
            jobs: BTreeMap::new(),
            census: Census::default(),
            queue: Queue::default(),
            alarms: BTreeSet::new(),
            needs_pass: true,
            findings: Findings::default(),
            dawn: now.dawn(),
            restored_at: now.wall,
            settled_at: now.wall,
            next_write_off: None,
            journal: Journal::default(),
        };
        for record in snapshot.nodes {
            if let Some(id) = cluster.nodes.id(&record.name) {
                cluster.nodes.set_status(id, |status| status.record = record);
            }
        }
        for reservation in snapshot.reservations {
            cluster.nodes.set_reservation(&reservation.name.clone(), Some(reservation));
        }
        let outlook = cluster.queue_snapshot(false, now.wall);
        for job in jobs {
            cluster.take_up(job?, &outlook, now);
        }
        let running = cluster.running().map(|live| &*live.job);
        let half_life = cluster.config.policy.half_life;
        cluster.fair_share =
            Arc::new(FairShare::restore(half_life, snapshot.usage, running, now.wall));
        for step in snapshot.steps {
            if let Some(live) = cluster.jobs.get_mut(&step.key.job) {
                live.steps.insert(step.key.step, step.into());
            }
        }
        cluster.abandon_unknown_nodes(now);
        cluster.expect_nodes(now);
        Ok(cluster)
    }

    fn take_up(&mut self, job: Packed<Job>, outlook: &QueueSnapshot, now: Now) {
        let (id, spec, is_running) = (job.id, &job.spec, job.run().is_some());
        // What becomes of it neither depends on other jobs nor touches them, so it need not wait
        // for them to be read.
        let stands_alone = !is_running
            && spec.dependency.conditions.is_empty()
            && spec.deadline.is_none()
            && spec.mail_types == MailTypes::NONE;
        if is_running {
            self.nodes.allocate(&job, Timestamp::MAX);
        }
        self.census.set(&job, true);
        self.jobs.insert(id, Live::new(job));
        if stands_alone {
            self.review(id, now);
            self.note_wait(id, outlook, now.wall);
        } else {
            self.journal.stirred.insert(id);
        }
        self.fold(id);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crane_model::{JobId, JobSpec};

    use super::*;
    use crate::core::MOST_UNFOLDED;
    use crate::simulate::SimCluster;

    fn unfolded(cluster: &Cluster) -> usize {
        cluster.jobs.values().filter(|live| !live.job.is_folded()).count()
    }

    #[test]
    fn a_long_queue_stays_folded_and_unsearched_while_its_nodes_are_away_and_then_all_runs_in_order()
     {
        let text = "Nodes: {name: n1, cpu: 64, memory: 4G}\nBackfillDepth: 20";
        let config = Config::parse(text, "/config.yaml".as_ref()).unwrap();
        let (mut rig, node) = (SimCluster::new(config.clone()), "n1".parse().unwrap());
        let (now, count) = (rig.now(), MOST_UNFOLDED + 500);
        rig.cluster.node_disconnected(&node, now);
        for _ in 0..count {
            rig.submit(0, JobSpec::default(), Duration::from_secs(1)).unwrap();
        }
        let stored = rig.cluster.finish_batch(now).jobs;
        assert_eq!((stored.len(), unfolded(&rig.cluster)), (count, 21));

        let jobs = stored.iter().map(|job| Packed::from_bytes(job.to_bytes().into()));
        rig.cluster = Cluster::restore(config, 0, Snapshot::default(), jobs, now).unwrap();
        assert!(rig.cluster.finish_batch(now).jobs.is_empty());
        assert_eq!(unfolded(&rig.cluster), 21);

        rig.connect(&node);
        rig.settle();
        while let Some(moment) = rig.next_event() {
            rig.advance(moment);
            rig.settle();
        }
        let ended: Vec<JobId> = rig.ended.iter().map(|job| job.id).collect();
        assert_eq!(ended, Vec::from_iter((1..=count as u64).map(JobId)));
    }

    #[test]
    fn many_jobs_that_wait_a_while_after_one_start_are_written_once_and_folded() {
        let text = "Nodes: {name: n1, cpu: 1, memory: 4G}";
        let mut rig = SimCluster::new(Config::parse(text, "/config.yaml".as_ref()).unwrap());
        // A folded job has its times to the microsecond.
        rig.advance(Duration::from_nanos(1500));
        rig.submit(0, JobSpec::default(), Duration::MAX).unwrap();
        for minutes in [1, u32::MAX].into_iter().cycle().take(MOST_UNFOLDED + 500) {
            let dependency = format!("after:1+{minutes}").parse().unwrap();
            rig.submit(0, JobSpec { dependency, ..JobSpec::default() }, Duration::MAX).unwrap();
        }
        rig.cluster.finish_batch(rig.now());
        rig.cluster.journal.stirred.extend(rig.cluster.jobs.keys());
        assert!(rig.cluster.finish_batch(rig.now()).jobs.is_empty());
        assert_eq!(unfolded(&rig.cluster), 1);
    }
}
