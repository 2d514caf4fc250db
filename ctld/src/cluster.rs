//! The deterministic core: the state of every node and every unfinished job.
//!
//! Each thing that can happen is one method, which takes the time as an argument:
//!
//! | Event | Method | File |
//! |---|---|---|
//! | a job is submitted | `submit_job` | `admission` |
//! | a step is submitted | `submit_step` | `steps` |
//! | a user changes a job | `change` | `changes` |
//! | a node connects or goes | `node_connected`, `node_disconnected` | `reconcile` |
//! | a supervisor reports | `step_reported` | `reports` |
//!
//! After a batch of them, [`Cluster::settle`] starts what can start and returns the [`Effects`].

mod admission;
mod changes;
mod clock;
mod dispatch;
mod endings;
mod journal;
mod nodes;
mod placement;
mod reconcile;
mod reports;
mod schedule;
mod steps;

use std::collections::BTreeMap;
use std::time::Duration;

use crane_model::{ClusterReport, Config, Job, JobId, Phase, Refusal, Step, StepId, User};
use jiff::Timestamp;

use self::clock::Anchor;
use self::journal::Journal;
pub(crate) use self::journal::{Dispatch, Effects};
use self::nodes::Nodes;
pub(crate) use self::schedule::Outlook;
use self::schedule::Queue;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    /// For what people see and what is stored.
    pub wall: Timestamp,
    /// For following jobs' clocks. It means nothing after a restart.
    pub monotonic: Duration,
}

/// What the store holds of unfinished work.
#[derive(Debug, Default)]
pub(crate) struct Snapshot {
    /// The highest job id ever given.
    pub last_job: u64,
    pub jobs: Vec<Job>,
    pub steps: Vec<Step>,
}

pub(crate) struct Cluster {
    config: Config,
    /// The user who runs the controller, and is an admin like root.
    operator: u32,
    nodes: Nodes,
    jobs: BTreeMap<JobId, Live>,
    last_job: u64,
    queue: Queue,
    journal: Journal,
}

/// An unfinished job, with its unfinished steps.
struct Live {
    job: Job,
    steps: BTreeMap<StepId, Step>,
    anchor: Option<Anchor>,
    /// When a step last finished, which may be long before the controller heard of it.
    last_exit: Option<Timestamp>,
}

impl Live {
    fn new(job: Job) -> Self {
        Self { job, steps: BTreeMap::new(), anchor: None, last_exit: None }
    }
}

impl Cluster {
    /// Takes up the stored work. Every node starts out disconnected.
    pub(crate) fn restore(config: Config, operator: u32, snapshot: Snapshot, now: Now) -> Self {
        let mut cluster = Self {
            nodes: Nodes::new(&config),
            config,
            operator,
            jobs: BTreeMap::new(),
            last_job: snapshot.last_job,
            queue: Queue::default(),
            journal: Journal::default(),
        };
        for job in snapshot.jobs {
            match &job.phase {
                Phase::Pending { .. } => cluster.queue.add(&job),
                _ => cluster.nodes.allocate(job.id, job.shares()),
            }
            cluster.jobs.insert(job.id, Live::new(job));
        }
        for step in snapshot.steps {
            if let Some(live) = cluster.jobs.get_mut(&step.key.job) {
                live.steps.insert(step.key.step, step);
            }
        }
        cluster.abandon_unknown_nodes(now);
        cluster
    }

    /// Ends a batch of events.
    pub(crate) fn settle(&mut self, now: Now) -> Effects {
        self.advance_stirred(now);
        self.schedule(now);
        self.advance_stirred(now);
        self.journal.take(&self.jobs)
    }

    pub(crate) fn report(&self) -> ClusterReport {
        self.nodes.report(&self.config)
    }

    /// Takes each job that something has happened to as far as it can now go.
    fn advance_stirred(&mut self, now: Now) {
        while let Some(id) = self.journal.stirred.pop_first() {
            let Some(live) = self.jobs.get_mut(&id) else { continue };
            live.retire_finished_steps(&mut self.journal, now);
            live.start_waiting_steps(&mut self.journal, now);
            live.dispatch(&self.config, &self.nodes, &mut self.journal, now);
            self.retire_if_finished(id, now);
        }
    }

    fn is_admin(&self, user: User) -> bool {
        user.uid == 0 || user.uid == self.operator
    }
}

/// The job, if it is unfinished.
fn find(jobs: &mut BTreeMap<JobId, Live>, last_job: u64, id: JobId) -> Result<&mut Live, Refusal> {
    jobs.get_mut(&id).ok_or_else(|| {
        if (1..=last_job).contains(&id.0) {
            Refusal::TooLate(format!("too late: job {id} has ended"))
        } else {
            Refusal::NotFound(format!("there is no job {id}"))
        }
    })
}
