//! One scheduling pass.
//!
//! Jobs are chosen in priority order until one is blocked. That job is the top job of its sub-queue,
//! and nodes are set aside for its earliest start. The jobs behind it are then tried, shortest first,
//! and are chosen only where they cannot delay it. A job that may preempt does so instead of waiting.
//!
//! A pass changes no job. It allocates resources tentatively, so that later jobs see them as taken,
//! and returns [`Decision`]s for the caller to carry out.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::api::PendingReason;
use crane_model::job::{Job, JobId, TimeLimit};
use crane_model::resources::NodeAllocation;
use jiff::Timestamp;

use super::backfill::{BackfillPlan, Search};
use super::idle_nodes::IdleNodes;
use super::preemption::{Preemption, Victim};
use super::priority::{Candidate, Priorities};
use super::rules::{StartRules, check_nodes};
use super::select::PlacementRequest;
use crate::core::allocator::Allocator;
use crate::core::authorization::Admins;
use crate::core::capacity::Capacity;
use crate::core::effects::PendingEffects;
use crate::core::fair_share::FairShare;
use crate::core::jobs::{JobTable, QueueGroup, Start, SubQueue};
use crate::core::limits::{Charge, LimitUsage, Limits};
use crate::core::time::ControllerClock;

pub(crate) enum Decision {
    /// The resources are already allocated to `job`. It is the id of the pending `record`, or else
    /// the next unused id, which the record's lowest task is to take.
    Start {
        record: JobId,
        job: JobId,
        start: Start,
    },
    Preempt {
        victim: Victim,
        by_job: JobId,
    },
}

/// What a pass found about the jobs that it did not start, for queries and for the next pass.
#[derive(Debug, Default)]
pub(crate) struct PassResult {
    /// The jobs whose pending reason the pass may have changed.
    pub examined: BTreeSet<JobId>,
    /// The reasons that follow from competition with other jobs, which only a pass can find.
    pub(super) reasons: BTreeMap<JobId, PendingReason>,
    /// The planned start of each job that has nodes set aside.
    pub(super) starts: BTreeMap<JobId, Timestamp>,
    /// The jobs for which others are being preempted.
    pub(super) preempting: BTreeSet<JobId>,
    /// The top jobs whose idle nodes have been logged.
    warned: BTreeSet<JobId>,
}

pub(crate) struct Scheduler<'a> {
    pub capacity: &'a Capacity,
    pub jobs: &'a JobTable,
    pub fair_share: &'a FairShare,
    pub admins: Admins<'a>,
    pub allocator: Allocator<'a>,
    pub effects: &'a mut PendingEffects,
    pub previous: &'a PassResult,
    pub clock: ControllerClock,
    pub now: Timestamp,
}

impl<'a> Scheduler<'a> {
    /// The decisions must be carried out in order, before anything else changes a job.
    pub(crate) fn run(self) -> (Vec<Decision>, PassResult) {
        let mut pass = Pass {
            plan: BackfillPlan::new(self.now),
            result: PassResult::default(),
            decisions: Vec::new(),
            top_jobs: BTreeMap::new(),
            passed_over: BTreeMap::new(),
            without_room: Vec::new(),
            tentative: Tentative::default(),
            scheduler: self,
        };
        pass.try_queue();
        pass.warn_of_idle_nodes();
        (pass.decisions, pass.result)
    }
}

struct Pass<'a> {
    scheduler: Scheduler<'a>,
    plan: BackfillPlan,
    result: PassResult,
    decisions: Vec<Decision>,
    top_jobs: BTreeMap<&'a SubQueue, TopJob>,
    /// The jobs of each sub-queue that have been reached and not started.
    passed_over: BTreeMap<&'a SubQueue, BTreeSet<JobId>>,
    /// Requests that did not fit. Free resources only shrink during a pass, so neither will their like.
    without_room: Vec<PlacementRequest<'a>>,
    tentative: Tentative,
}

/// What the decisions so far will do to the job table.
#[derive(Default)]
struct Tentative {
    /// How many of each record's tasks will start.
    started: BTreeMap<JobId, u32>,
    usage: LimitUsage,
    victims: BTreeSet<JobId>,
    /// How many job ids new records will take.
    new_ids: u64,
}

struct TopJob {
    job: JobId,
    start: Timestamp,
    /// How many jobs behind it have been reached.
    jobs_behind: u32,
    idle_nodes: IdleNodes,
}

impl<'a> Pass<'a> {
    fn try_queue(&mut self) {
        let Scheduler { capacity, jobs, fair_share, now, .. } = self.scheduler;
        let mut queue = Priorities { capacity, fair_share, now }.iter(jobs.queue());
        let mut behind: Vec<Candidate<'a>> = Vec::new();
        while let Some(candidate) = queue.next(|group| self.is_worth_trying(group)) {
            if behind.last().is_some_and(|last| last.class != candidate.class) {
                self.backfill(std::mem::take(&mut behind));
            }
            let Candidate { job, sub_queue, .. } = candidate;
            let was_seen = self.passed_over.get(sub_queue).is_some_and(|seen| seen.contains(&job));
            if was_seen || jobs.job(job).is_none_or(|job| self.tasks_left(job) == 0) {
                continue;
            }
            if let Some(top_job) = self.top_jobs.get_mut(sub_queue) {
                top_job.jobs_behind += 1;
                behind.push(candidate);
            } else if self.try_job(candidate) {
                continue;
            }
            self.passed_over.entry(sub_queue).or_default().insert(job);
        }
        self.backfill(behind);
    }

    fn is_worth_trying(&self, group: &QueueGroup) -> bool {
        let Scheduler { capacity, allocator, .. } = &self.scheduler;
        let SubQueue { partition, reservation } = &group.sub_queue;
        let depth = capacity.config.policy.backfill_depth;
        let could_start = !allocator.nodes.with_free_cpus(*partition).is_empty()
            || capacity.partitions[*partition].can_preempt
            || !reservation.is_empty();
        let passed_over = self.passed_over.get(&group.sub_queue).map_or(0, BTreeSet::len);
        let is_useful = match self.top_jobs.get(&group.sub_queue) {
            // Backfill goes by priority, so the group of starving jobs has done its part.
            Some(top_job) => could_start && top_job.jobs_behind < depth && group.owner.is_some(),
            // While nothing can start, the search for a top job does not go through a long queue.
            None => could_start || passed_over <= depth as usize,
        };
        is_useful && self.rules().allow_group(group)
    }

    /// Short jobs go first: they fit more gaps, and waiting costs them most in proportion.
    fn backfill(&mut self, mut candidates: Vec<Candidate<'a>>) {
        let jobs = self.scheduler.jobs;
        candidates.sort_by_cached_key(|candidate| jobs.job(candidate.job).map(Job::limit));
        for candidate in candidates {
            self.try_job(candidate);
        }
    }

    /// Chooses the job to start, or as many of an array's tasks as fit. Returns whether none is left.
    fn try_job(&mut self, Candidate { job, sub_queue, .. }: Candidate<'a>) -> bool {
        let Scheduler { capacity, jobs, .. } = self.scheduler;
        let Some(job) = jobs.job(job).filter(|job| self.tasks_left(job) > 0) else { return true };
        let partition = &capacity.partitions[sub_queue.partition];
        let Ok(request) = PlacementRequest::new(capacity, &job.spec, job.limit(), partition) else {
            self.result.examined.insert(job.id);
            return false;
        };
        let is_hopeless =
            self.without_room.iter().rev().any(|other| needs_as_much(&request, other));
        while self.tasks_left(job) > 0 {
            if self.rules().check(job).is_err() {
                self.result.examined.insert(job.id);
                return false;
            }
            let search = Search::new(&request, self.scheduler.allocator.pools());
            match (!is_hopeless).then(|| self.plan.allocation_now(search)).flatten() {
                Some(allocations) => self.start(job, &request, allocations),
                None => {
                    self.plan_for_blocked(job, &request, sub_queue);
                    self.without_room.extend((!is_hopeless).then_some(request));
                    return false;
                }
            }
        }
        true
    }

    fn start(
        &mut self,
        job: &Job,
        request: &PlacementRequest<'_>,
        allocations: Vec<NodeAllocation>,
    ) {
        // The last task of an array keeps the record's id.
        let mut id = job.id;
        if self.tasks_left(job) > 1 {
            id = JobId(self.scheduler.jobs.next_id().0 + self.tentative.new_ids);
            self.tentative.new_ids += 1;
        }
        *self.tentative.started.entry(job.id).or_default() += 1;
        self.tentative.usage.charge(Charge::of_start(job));

        let Scheduler { allocator, effects, now, .. } = &mut self.scheduler;
        let (limit, latest_end) = (request.limit_at(*now), request.period(*now).until);
        allocator.allocate(id, &allocations, request.wanted.licenses, latest_end);
        // Nodes that were set aside for the job in another of its partitions are free again.
        if self.result.starts.remove(&job.id).is_some() {
            effects.request_pass();
        }
        let partition = request.partition.config.name.clone();
        let start = Start { partition, allocations, limit, latest_end };
        self.decisions.push(Decision::Start { record: job.id, job: id, start });
    }

    /// Preempts for a job that cannot start now, or sets licenses or nodes aside for it.
    fn plan_for_blocked(
        &mut self,
        job: &Job,
        request: &PlacementRequest<'_>,
        sub_queue: &'a SubQueue,
    ) {
        if self.result.preempting.contains(&job.id) || self.try_preempting(job, request) {
            return;
        }
        // A job has nodes set aside in only one of its partitions.
        if self.result.starts.contains_key(&job.id) {
            return;
        }
        let Scheduler { previous, clock, now, .. } = self.scheduler;
        let search = Search::new(request, self.scheduler.allocator.pools());
        if !self.plan.has_licenses(search, request.period(now)) {
            self.plan.reserve_licenses(search);
            return self.result.set_reason(job.id, PendingReason::Licences);
        }
        // Partitions may share nodes, so the top job of any sub-queue may be what blocks this job.
        for top_job in self.top_jobs.values_mut().filter(|top| !previous.warned.contains(&top.job))
        {
            top_job.idle_nodes.consider(job.id, search, now);
        }
        if self.top_jobs.contains_key(sub_queue) {
            return;
        }
        // Until every node is back after a restart, any of them may be one that was set aside for
        // this job before the restart.
        if clock.is_before_start(job.submitted_at) && self.is_awaiting_nodes(request) {
            let all = request.usable_nodes().map(|id| (id, 1)).collect();
            self.plan.block(request, &all, Timestamp::MAX);
        }
        self.result.examined.insert(job.id);
        if check_nodes(request, now).is_err() {
            return;
        }
        let Some(slot) = self.plan.earliest(search) else {
            return self.result.set_reason(job.id, PendingReason::NodesReserved);
        };
        self.plan.reserve(search, &slot);
        let idle_nodes = IdleNodes::among(&slot.layout, search.pools.nodes);
        let top_job = TopJob { job: job.id, start: slot.start, jobs_behind: 0, idle_nodes };
        self.top_jobs.insert(sub_queue, top_job);
        self.result.starts.insert(job.id, slot.start);
        self.result.set_reason(job.id, PendingReason::Resources);
    }

    /// Returns whether preemption will make room for the job.
    fn try_preempting(&mut self, job: &Job, request: &PlacementRequest<'_>) -> bool {
        let tasks = self.rules().limits.startable(job).min(self.tasks_left(job));
        let preemption = Preemption {
            search: Search::new(request, self.scheduler.allocator.pools()),
            jobs: self.scheduler.jobs,
            chosen: &self.tentative.victims,
            now: self.scheduler.now,
        };
        let Some((victims, start)) = preemption.plan(&mut self.plan, tasks) else { return false };
        self.result.set_reason(job.id, PendingReason::Resources);
        self.result.starts.insert(job.id, start);
        self.result.preempting.insert(job.id);
        // A node that is about to reconnect may have room, or a job that is already ending.
        if !self.is_awaiting_nodes(request) {
            for victim in victims {
                self.tentative.victims.insert(victim.job);
                self.decisions.push(Decision::Preempt { victim, by_job: job.id });
            }
        }
        true
    }

    /// Whether a node that the job may use has yet to reconnect after the controller's start.
    fn is_awaiting_nodes(&self, request: &PlacementRequest<'_>) -> bool {
        let Scheduler { allocator, clock, now, .. } = &self.scheduler;
        let is_awaited =
            |id: &_| request.may_use(*id) && allocator.nodes.status(*id).is_expected_back();
        *now < clock.reconnect_grace_end() && request.partition.nodes.iter().any(is_awaited)
    }

    /// Logs once for each top job, however long it stays the top job.
    fn warn_of_idle_nodes(&mut self) {
        let Scheduler { allocator, effects, previous, .. } = &mut self.scheduler;
        for TopJob { job, start, idle_nodes, .. } in self.top_jobs.values() {
            let warning = idle_nodes.warning(*job, *start, allocator.nodes);
            if warning.is_some() || previous.warned.contains(job) {
                self.result.warned.insert(*job);
            }
            warning.into_iter().for_each(|text| effects.warn(text));
        }
    }

    fn tasks_left(&self, job: &Job) -> u32 {
        job.count() - self.tentative.started.get(&job.id).unwrap_or(&0)
    }

    fn rules(&self) -> StartRules<'_> {
        let Scheduler { capacity, jobs, admins, now, .. } = self.scheduler;
        let limits = Limits::new(&capacity.config.policy, jobs.limit_usage());
        StartRules { capacity, admins, limits: limits.with_tentative(&self.tentative.usage), now }
    }
}

impl PassResult {
    fn set_reason(&mut self, job: JobId, reason: PendingReason) {
        self.examined.insert(job);
        self.reasons.insert(job, reason);
    }
}

/// Whether `request` is the same as `other` in the same partition, for at least as long.
fn needs_as_much(request: &PlacementRequest<'_>, other: &PlacementRequest<'_>) -> bool {
    // With a deadline, a job with no limit gets one that may be the shorter.
    let is_comparable = request.limit != TimeLimit::Unlimited || request.wanted.deadline.is_none();
    request.partition.id == other.partition.id
        && request.wanted == other.wanted
        && (request.limit == other.limit || (request.limit > other.limit && is_comparable))
}
