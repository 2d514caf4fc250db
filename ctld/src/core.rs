//! The deterministic core: the state of every node and every unfinished job.
//!
//! Each thing that can happen is one method, which takes the time as an argument:
//!
//! | Event | Method | File |
//! |---|---|---|
//! | a job is submitted | `submit_job` | `admission` |
//! | a step is submitted | `submit_step` | `steps` |
//! | a user changes a job | `select`, `change`, `amend` | `arrays`, `changes`, `amendments` |
//! | an admin reserves nodes | `reserve_nodes` | `reservations` |
//! | an admin changes the file | `reconfigure` | `reconfigure` |
//! | a host joins or is removed | `invite`, `join`, `remove_hosts` | `membership` |
//! | a node connects or goes | `node_connected`, `node_disconnected` | `reconcile` |
//! | an admin drains a node, or it falls silent | `update_nodes`, `node_fell_silent` | `health` |
//! | a site's hook ends | `hook_ended`, `health_checked` | `hooks` |
//! | a supervisor reports | `step_reported` | `reports` |
//!
//! After a batch of them, and at [`Cluster::next_wake`], [`Cluster::settle`] starts what can start
//! (see `schedule`) and returns the [`Effects`].

#[cfg(test)]
mod absurdities;
mod admission;
mod amendments;
mod appetite;
mod arrays;
mod blockers;
mod bulk;
mod census;
mod changes;
mod clock;
mod dependencies;
mod device_limits;
mod dispatch;
mod eligibility;
mod endings;
mod fair_share;
mod fence;
mod fit;
mod gpu_spread;
mod health;
mod hooks;
mod idle;
mod journal;
mod mail;
mod membership;
mod nodes;
mod outlook;
mod placement;
mod plan;
mod pool;
mod preemption;
#[cfg(test)]
mod properties;
mod queue;
mod reconcile;
mod reconfigure;
mod reports;
mod requeue;
mod reservations;
mod restore;
mod schedule;
mod shared;
mod step_layout;
mod steps;
mod stock;
mod stranded;
mod waits;
mod wall_clock;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crane_model::{
    Access, ClusterReport, Config, HookKind, Job, JobId, JobState, NodeName, Obstacle, Refusal,
    Step, StepId, User, earliest,
};
use jiff::Timestamp;

pub(crate) use self::bulk::{TargetOutcome, ended_jobs_needed, summarize};
use self::census::Census;
use self::clock::Anchor;
use self::fair_share::FairShare;
pub use self::fair_share::{Association, Usage};
use self::journal::Journal;
pub use self::journal::{Dispatch, Effects};
pub(crate) use self::mail::Mail;
use self::membership::Membership;
use self::nodes::Nodes;
pub(crate) use self::outlook::QueueSnapshot;
use self::queue::{Queue, Ticket};
pub(crate) use self::restore::Snapshot;
use self::schedule::Findings;
pub(crate) use self::shared::Packed;

/// When more pending jobs than this are looked at together, each is folded again at once.
const MOST_UNFOLDED: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    /// For what people see and what is stored.
    pub wall: Timestamp,
    /// For following jobs' clocks. It means nothing after a restart.
    pub monotonic: Duration,
}

/// Who is asking, as a kernel or a host's certificate vouched.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub user: User,
    /// Elsewhere an admin is an ordinary user.
    pub on_admin_host: bool,
    /// For root on a compute node, that node's enrolment. It may act only on the jobs there.
    pub confined_to: Option<u64>,
}

impl From<User> for Caller {
    /// On the controller's own host.
    fn from(user: User) -> Self {
        Self { user, on_admin_host: true, confined_to: None }
    }
}

pub(crate) struct Cluster {
    /// As the file has it.
    declared: Arc<Config>,
    /// With the nodes that have joined.
    config: Arc<Config>,
    membership: Membership,
    /// The user who runs the controller, and is an admin like root.
    operator: u32,
    nodes: Nodes,
    jobs: Jobs,
    last_job: u64,
    census: Census,
    queue: Queue,
    fair_share: Arc<FairShare>,
    /// When to look again at a pending job. One that is no longer needed does no harm.
    alarms: BTreeSet<(Timestamp, JobId)>,
    /// Something has happened that may let a job start.
    needs_pass: bool,
    findings: Findings,
    /// See [`Now::dawn`].
    dawn: Timestamp,
    restored_at: Timestamp,
    settled_at: Timestamp,
    /// When jobs next stop waiting for a node, by the wall clock.
    next_write_off: Option<Timestamp>,
    journal: Journal,
}

/// Boxed, since a tree keeps about half of its slots empty.
type Jobs = BTreeMap<JobId, Box<Live>>;

/// An unfinished job, with its unfinished steps.
struct Live {
    job: Packed<Job>,
    steps: BTreeMap<StepId, Packed<Step>>,
    anchor: Option<Anchor>,
    /// When a step last finished, which may be long before the controller heard of it.
    last_exit: Option<Timestamp>,
    /// Its place in the queue, while it is free to start.
    ticket: Option<Ticket>,
    /// For a running job, what its nodes have been told.
    gone_by: Timestamp,
    is_evicted: bool,
    /// What the trace last said that it waits for, where the inner `None` is a hold.
    waits_for: Option<Option<Obstacle>>,
    /// The last that its nodes were told to run.
    ordered_hook: Option<HookKind>,
}

impl Live {
    fn new(job: Packed<Job>) -> Box<Self> {
        Box::new(Self {
            job,
            steps: BTreeMap::new(),
            anchor: None,
            last_exit: None,
            ticket: None,
            gone_by: Timestamp::MAX,
            is_evicted: false,
            waits_for: None,
            ordered_hook: None,
        })
    }

    /// Only pending jobs are ever folded.
    fn is_running(&self) -> bool {
        !self.job.is_folded() && self.job.run().is_some()
    }
}

impl Cluster {
    /// Ends a batch of events.
    pub(crate) fn finish_batch(&mut self, now: Now) -> Effects {
        self.follow_wall_clock(now);
        while let Some((_, job)) = self.alarms.first().copied().filter(|(at, _)| *at <= now.wall) {
            self.alarms.pop_first();
            self.journal.stirred.insert(job);
        }
        self.write_off_overdue(now);
        self.turn_reservations(now.wall);
        self.needs_pass |= self.end_of_roll_call().is_some_and(|end| end <= now.wall);
        let mut reviewed = self.advance_stirred(now);
        while std::mem::take(&mut self.needs_pass) {
            reviewed.extend(self.findings.obstacles.keys());
            self.schedule(now);
            reviewed.extend(self.findings.obstacles.keys());
            reviewed.extend(self.advance_stirred(now));
        }
        self.note_waits(&reviewed, now.wall);
        self.settled_at = now.wall;
        reviewed.retain(|id| !self.findings.obstacles.contains_key(id));
        // The effects are taken first, so that they keep the records unfolded.
        let effects = Effects { last_job: self.last_job, ..self.journal.take(&self.jobs) };
        reviewed.into_iter().for_each(|id| self.fold(id));
        effects
    }

    /// Makes a pending job small until it is next looked at.
    fn fold(&mut self, id: JobId) {
        if let Some(live) = self.jobs.get_mut(&id).filter(|live| !live.is_running()) {
            live.job.fold();
        }
    }

    /// It unfolds no others.
    fn running(&self) -> impl Iterator<Item = &Live> {
        self.jobs.values().map(Box::as_ref).filter(|live| live.is_running())
    }

    pub(crate) fn unfinished(&self) -> impl ExactSizeIterator<Item = Cow<'_, Job>> {
        self.jobs.values().map(|live| live.job.peek())
    }

    /// When [`Self::settle`] is next needed, if nothing happens before.
    pub(crate) fn next_wake(&self) -> Option<Timestamp> {
        let turn = earliest(self.next_reservation_turn(), self.end_of_roll_call());
        let turn = earliest(turn, self.next_write_off);
        earliest(self.alarms.first().map(|(at, _)| *at), turn)
    }

    pub(crate) fn report(&self, now: Timestamp) -> ClusterReport {
        self.nodes.report(&self.config, now)
    }

    pub(crate) fn keeps_traces(&self) -> bool {
        self.config.trace_records > 0
    }

    pub(crate) fn device_files(&self, node: &NodeName) -> Vec<PathBuf> {
        let devices = self.nodes.id(node).into_iter().flat_map(|id| &self.nodes[id].devices);
        devices.flat_map(|device| device.files.clone()).collect()
    }

    pub(crate) fn access(&self) -> &Access {
        &self.config.access
    }

    /// Takes each job that something has happened to as far as it can now go. Returns those that
    /// were pending, and are still unfolded.
    fn advance_stirred(&mut self, now: Now) -> BTreeSet<JobId> {
        let (mut reviewed, mut outlook) = (BTreeSet::new(), None);
        while let Some(id) = self.journal.stirred.pop_first() {
            let Some(live) = self.jobs.get_mut(&id) else { continue };
            if live.job.state() == JobState::Pending {
                self.review(id, now);
                self.mail_news(id, now);
                if self.journal.stirred.len() < MOST_UNFOLDED {
                    reviewed.insert(id);
                } else if !self.journal.stirred.contains(&id) {
                    let outlook =
                        outlook.get_or_insert_with(|| self.queue_snapshot(false, now.wall));
                    self.note_wait(id, outlook, now.wall);
                    self.fold(id);
                }
                continue;
            }
            live.retire_finished_steps(&mut self.journal, now);
            live.start_waiting_steps(&mut self.journal, now);
            live.dispatch(&self.config, &self.nodes, &mut self.journal, now);
            live.order_hooks(&self.config, &mut self.journal);
            self.mail_news(id, now);
            self.retime(id, now);
            self.retire_if_finished(id, now);
        }
        reviewed
    }

    /// Tells the job's nodes if the moment by which it is gone has moved.
    fn retime(&mut self, id: JobId, now: Now) {
        let Some(live) = self.jobs.get_mut(&id) else { return };
        let (job, patience) = (&live.job, self.config.patience);
        let end = match job.state() {
            JobState::Suspended => None,
            JobState::Completing => job.run().map(|run| run.clock.at),
            _ => job.end_time(now.wall),
        };
        let gone_by = patience.killed_by(end.unwrap_or(Timestamp::MAX));
        let moved =
            std::mem::replace(&mut live.gone_by, gone_by).duration_since(gone_by).unsigned_abs();
        if !moved.is_zero() {
            self.nodes.retime(job, gone_by);
            // Each report moves it by the time that the report took, which changes no plan.
            self.needs_pass |= moved >= Duration::from_millis(500);
        }
    }

    fn killed_by(&self, end: Timestamp) -> Timestamp {
        self.config.patience.killed_by(end)
    }

    pub(crate) fn check_owner(&self, caller: Caller, job: &Job) -> Result<(), Refusal> {
        if self.is_admin(caller) || caller.user.uid == job.owner.uid {
            return self.membership.check_reach(caller, job);
        }
        Err(Refusal::Forbidden(format!("job {} belongs to another user", job.id)))
    }

    fn require_admin(&self, caller: Caller, deed: &str) -> Result<(), Refusal> {
        let hint = match (self.is_among_admins(caller.user), caller.on_admin_host) {
            (true, true) => return Ok(()),
            (true, false) => ", and only from the controller's host or one under AdminHosts",
            (false, _) => "",
        };
        Err(Refusal::Forbidden(format!("only an admin may {deed}{hint}")))
    }

    fn is_admin(&self, caller: Caller) -> bool {
        caller.on_admin_host && self.is_among_admins(caller.user)
    }

    fn is_among_admins(&self, User { uid, .. }: User) -> bool {
        uid == 0 || uid == self.operator || self.config.access.admins.contains(&uid)
    }
}

/// The job, if it is unfinished.
fn find(jobs: &mut Jobs, last_job: u64, id: JobId) -> Result<&mut Live, Refusal> {
    jobs.get_mut(&id).map(Box::as_mut).ok_or_else(|| {
        if (1..=last_job).contains(&id.0) {
            Refusal::TooLate(format!("too late: job {id} has ended"))
        } else {
            Refusal::NotFound(format!("there is no job {id}"))
        }
    })
}
