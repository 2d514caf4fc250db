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
use super::{Cluster, Live, Now, Outlook, Shared};

/// What the store holds of unfinished work, apart from the jobs themselves.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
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
        jobs: impl Iterator<Item = Result<Shared<Job>, E>>,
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
        let outlook = cluster.outlook(false, now.wall);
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

    fn take_up(&mut self, job: Shared<Job>, outlook: &Outlook, now: Now) {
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
