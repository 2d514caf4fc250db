//! One scheduling pass.
//!
//! Jobs are chosen in priority order until one is blocked. That job is the top job of its sub-queue,
//! and nodes are set aside for its earliest start. The jobs behind it are then tried, shortest first,
//! and are chosen only where they cannot delay it. A job that may preempt does so instead of waiting.
//!
//! A pass changes no job. It allocates resources tentatively, so that later jobs see them as taken,
//! and returns [`Decision`]s for the caller to carry out.
//!
//! A job that cannot become the top job does not end the search for one, and a queue may hold any
//! number of such jobs. Each is given a [`Blocker`], and later passes skip it while that holds.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::api::PendingReason;
use crane_model::job::{Job, JobId};
use crane_model::resources::NodeAllocation;
use jiff::Timestamp;

use super::backfill::{BackfillPlan, Search};
use super::blockers::Blockers;
use super::idle_nodes::IdleNodes;
use super::no_room::NoRoom;
use super::pass_result::{Decision, PassOutput, PassResult};
use super::preemption::{Preemption, may_preempt};
use super::priority::{Candidate, Position, Priorities, PriorityIter};
use super::rules::{StartRules, check_nodes};
use super::select::PlacementRequest;
use crate::core::allocator::Allocator;
use crate::core::authorization::Admins;
use crate::core::capacity::Capacity;
use crate::core::effects::PendingEffects;
use crate::core::fair_share::FairShare;
use crate::core::jobs::{Blocker, BlockerCause, JobTable, QueueGroup, Start, SubQueue};
use crate::core::limits::{Charge, LimitUsage, Limits};
use crate::core::nodes::NodeId;
use crate::core::partitions::PartitionId;
use crate::core::time::ControllerClock;

/// So many of a sub-queue's jobs are cheaper to try in every pass than to give blockers.
pub(crate) const ALWAYS_TRIED: usize = 32;

pub(crate) struct Scheduler<'a> {
    pub capacity: &'a Capacity,
    pub jobs: &'a JobTable,
    pub fair_share: &'a FairShare,
    pub admins: Admins<'a>,
    pub allocator: Allocator<'a>,
    pub effects: &'a mut PendingEffects,
    pub previous: &'a PassResult,
    /// [`ALWAYS_TRIED`], except in tests.
    pub always_tried: usize,
    pub clock: ControllerClock,
    pub now: Timestamp,
}

impl<'a> Scheduler<'a> {
    pub(crate) fn run(self) -> PassOutput {
        let mut pass = Pass {
            plan: BackfillPlan::new(self.now),
            result: PassResult::default(),
            decisions: Vec::new(),
            top_jobs: BTreeMap::new(),
            passed_over: BTreeMap::new(),
            starving_top_jobs: BTreeMap::new(),
            no_room: NoRoom::default(),
            holding: BTreeSet::new(),
            blockers: Vec::new(),
            kept_nodes: BTreeSet::new(),
            tentative: Tentative::default(),
            scheduler: self,
        };
        pass.try_queue();
        pass.warn_of_idle_nodes();
        PassOutput { blockers: pass.blockers, decisions: pass.decisions, result: pass.result }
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
    /// The top jobs that were reached as starving jobs.
    starving_top_jobs: BTreeMap<&'a SubQueue, Position>,
    no_room: NoRoom<'a>,
    /// The groups whose blockers have held since the pass last started or planned anything.
    holding: BTreeSet<&'a QueueGroup>,
    blockers: Vec<(JobId, PartitionId, Option<Blocker>)>,
    /// The nodes that are kept for jobs from before a restart.
    kept_nodes: BTreeSet<NodeId>,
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

/// What came of trying a job.
enum Tried {
    /// No task of it is left.
    Started,
    Waits(Option<BlockerCause>),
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
        let mut queue = self.priorities().iter(self.scheduler.jobs.queue());
        let mut behind: Vec<Candidate<'a>> = Vec::new();
        while let Some(candidate) = queue.next(|group| self.is_worth_trying(group)) {
            if behind.last().is_some_and(|last| last.class != candidate.class) {
                self.backfill(std::mem::take(&mut behind), &mut queue);
            }
            let Candidate { job, group: group @ QueueGroup { sub_queue, .. }, .. } = candidate;
            let is_searching = !self.top_jobs.contains_key(sub_queue);
            let is_blocked = is_searching && self.is_blocked(group);
            // Beyond this depth, the number of jobs passed over decides nothing.
            if is_blocked && self.is_beyond_depth(sub_queue) {
                queue.pause_group();
                continue;
            }
            if self.was_reached(candidate) || self.has_started(job) {
                continue;
            }
            if let Some(top_job) = self.top_jobs.get_mut(sub_queue) {
                top_job.jobs_behind += 1;
                behind.push(candidate);
            } else if !is_blocked {
                let Tried::Waits(cause) = self.try_and_resume(candidate, &mut queue) else {
                    continue;
                };
                self.set_blocker(candidate, cause);
                if group.owner.is_none() && self.top_jobs.contains_key(sub_queue) {
                    self.starving_top_jobs.insert(sub_queue, (candidate.key, job));
                }
            }
            self.passed_over.entry(sub_queue).or_default().insert(job);
        }
        self.backfill(behind, &mut queue);
    }

    fn is_worth_trying(&self, group: &QueueGroup) -> bool {
        let (Scheduler { capacity, allocator, .. }, sub_queue) =
            (&self.scheduler, &group.sub_queue);
        let depth = capacity.config.policy.backfill_depth;
        let could_start = !allocator.nodes.with_free_cpus(sub_queue.partition).is_empty()
            || may_preempt(sub_queue, capacity);
        let is_useful = match self.top_jobs.get(sub_queue) {
            // Backfill goes by priority, so the group of starving jobs has done its part.
            Some(top_job) => could_start && top_job.jobs_behind < depth && group.owner.is_some(),
            // While nothing can start, the search for a top job does not go through a long queue.
            None => could_start || !self.is_beyond_depth(sub_queue),
        };
        is_useful && self.rules().allow_group(group)
    }

    fn count_passed_over(&self, sub_queue: &SubQueue) -> usize {
        self.passed_over.get(sub_queue).map_or(0, BTreeSet::len)
    }

    fn is_beyond_depth(&self, sub_queue: &SubQueue) -> bool {
        self.count_passed_over(sub_queue)
            > self.scheduler.capacity.config.policy.backfill_depth as usize
    }

    /// Whether the job has already had its turn as a starving job, perhaps while its group was paused.
    fn was_reached(&self, Candidate { job, group, .. }: Candidate<'_>) -> bool {
        let was_starving = || {
            let last = self.starving_top_jobs.get(&group.sub_queue).copied();
            let last = last.unwrap_or_else(|| self.priorities().last_starving());
            let key = self.scheduler.jobs.queue().blocked().waiting_key(job);
            key.is_some_and(|key| (key, job) <= last)
        };
        self.passed_over.get(&group.sub_queue).is_some_and(|seen| seen.contains(&job))
            || (group.owner.is_some() && group.blocker.is_some() && was_starving())
    }

    /// Whether the pass has chosen all of the job's tasks, in another of its groups.
    fn has_started(&self, id: JobId) -> bool {
        self.tentative.started.contains_key(&id)
            && self.scheduler.jobs.job(id).is_none_or(|job| self.tasks_left(job) == 0)
    }

    /// Whether the group has a blocker that holds.
    fn is_blocked(&mut self, group: &'a QueueGroup) -> bool {
        let Some(blocker) = &group.blocker else { return false };
        if !self.holding.contains(group) && self.blockers(&group.sub_queue).holds(blocker) {
            self.holding.insert(group);
            self.result.blocker_held(blocker);
        }
        self.holding.contains(group)
    }

    fn set_blocker(
        &mut self,
        Candidate { job, group, .. }: Candidate<'_>,
        cause: Option<BlockerCause>,
    ) {
        let revision = self.scheduler.jobs.queue().revisions().capacity;
        let cause = cause
            .filter(|_| self.count_passed_over(&group.sub_queue) >= self.scheduler.always_tried);
        let blocker = cause.map(|cause| Blocker { revision, cause });
        if blocker == group.blocker {
            return;
        }
        // The next pass must not go through a list of all such jobs.
        if let Some(blocker) = &blocker {
            self.result.examined.remove(&job);
            if blocker.reason().is_some() {
                self.result.reasons.remove(&job);
            }
            self.result.blocker_held(blocker);
        }
        self.blockers.push((job, group.sub_queue.partition, blocker));
    }

    /// Short jobs go first: they fit more gaps, and waiting costs them most in proportion.
    fn backfill(&mut self, mut candidates: Vec<Candidate<'a>>, queue: &mut PriorityIter<'a>) {
        let jobs = self.scheduler.jobs;
        candidates.sort_by_cached_key(|candidate| jobs.job(candidate.job).map(Job::limit));
        for candidate in candidates {
            if !self.is_blocked(candidate.group) {
                self.try_and_resume(candidate, queue);
            }
        }
    }

    /// Tries the job. If that starts or plans anything, every blocker must be checked again.
    fn try_and_resume(&mut self, candidate: Candidate<'a>, queue: &mut PriorityIter<'a>) -> Tried {
        let progress = |it: &Self| (it.decisions.len(), it.plan.additions(), it.top_jobs.len());
        let (before, tried) = (progress(self), self.try_job(candidate));
        if progress(self) != before {
            self.holding.clear();
            queue.resume_groups();
        }
        tried
    }

    /// Chooses the job to start, or as many of an array's tasks as fit.
    fn try_job(&mut self, Candidate { job, group, .. }: Candidate<'a>) -> Tried {
        let Scheduler { capacity, jobs, .. } = self.scheduler;
        let sub_queue = &group.sub_queue;
        let Some(job) = jobs.job(job).filter(|job| self.tasks_left(job) > 0) else {
            return Tried::Started;
        };
        let partition = &capacity.partitions[sub_queue.partition];
        let Ok(request) = PlacementRequest::new(capacity, &job.spec, job.limit(), partition) else {
            self.result.examined.insert(job.id);
            return Tried::Waits(Some(BlockerCause::Refused));
        };
        let is_hopeless = self.no_room.covers(&request);
        while self.tasks_left(job) > 0 {
            if self.rules().check(job).is_err() {
                self.result.examined.insert(job.id);
                let limit = self.rules().limits.check_start(job).err();
                return Tried::Waits(Some(
                    limit.map_or(BlockerCause::Refused, BlockerCause::Limit),
                ));
            }
            let search = Search::new(&request, self.scheduler.allocator.pools());
            match (!is_hopeless).then(|| self.plan.allocation_now(search)).flatten() {
                Some(allocations) => self.start(job, &request, allocations),
                None => {
                    let cause = self.plan_for_blocked(job, &request, sub_queue);
                    if !is_hopeless {
                        self.no_room.add(request);
                    }
                    return Tried::Waits(cause);
                }
            }
        }
        Tried::Started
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
    ) -> Option<BlockerCause> {
        if self.result.preempting.contains(&job.id) || self.try_preempting(job, request) {
            return None;
        }
        // A job has nodes set aside in only one of its partitions.
        if self.result.starts.contains_key(&job.id) {
            return None;
        }
        let Scheduler { previous, clock, now, .. } = self.scheduler;
        let search = Search::new(request, self.scheduler.allocator.pools());
        if !self.plan.has_licenses(search, request.period(now)) {
            self.plan.reserve_licenses(search);
            self.result.set_reason(job.id, PendingReason::Licences);
            let is_searching = !self.top_jobs.contains_key(sub_queue);
            return is_searching.then(|| self.blockers(sub_queue).of_licenses(request))?;
        }
        // Partitions may share nodes, so the top job of any sub-queue may be what blocks this job.
        for top_job in self.top_jobs.values_mut().filter(|top| !previous.warned.contains(&top.job))
        {
            top_job.idle_nodes.consider(job.id, search, now);
        }
        if self.top_jobs.contains_key(sub_queue) {
            return None;
        }
        // Until every node is back after a restart, any of them may be one that was set aside for
        // this job before the restart.
        let keeps_nodes =
            clock.is_before_start(job.submitted_at) && self.is_awaiting_nodes(request);
        if keeps_nodes {
            let more = request.usable_nodes().filter(|id| self.kept_nodes.insert(*id));
            self.plan.block(request, &more.map(|id| (id, 1)).collect(), Timestamp::MAX);
        }
        self.result.examined.insert(job.id);
        if check_nodes(request, now).is_err() {
            return (!keeps_nodes).then(|| self.blockers(sub_queue).of_nodes(request));
        }
        let Some(slot) = self.plan.earliest(search) else {
            self.result.set_reason(job.id, PendingReason::NodesReserved);
            return (!keeps_nodes).then(|| self.blockers(sub_queue).of_running_jobs(request))?;
        };
        self.plan.reserve(search, &slot);
        let idle_nodes = IdleNodes::among(&slot.layout, search.pools.nodes);
        let top_job = TopJob { job: job.id, start: slot.start, jobs_behind: 0, idle_nodes };
        self.top_jobs.insert(sub_queue, top_job);
        self.result.starts.insert(job.id, slot.start);
        self.result.set_reason(job.id, PendingReason::Resources);
        None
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

    fn priorities(&self) -> Priorities<'a> {
        let Scheduler { capacity, fair_share, now, .. } = self.scheduler;
        Priorities { capacity, fair_share, now }
    }

    fn blockers<'b>(&'b self, sub_queue: &'b SubQueue) -> Blockers<'b> {
        let Scheduler { allocator, jobs, .. } = &self.scheduler;
        let (rules, victims) = (self.rules(), &self.tentative.victims);
        Blockers { sub_queue, rules, plan: &self.plan, pools: allocator.pools(), jobs, victims }
    }
}
