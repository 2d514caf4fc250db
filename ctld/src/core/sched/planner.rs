//! Tries one job of a pass: starts it, preempts for it, or sets licenses or nodes aside for it.
//!
//! It changes no job. It allocates resources tentatively, so that later jobs see them as taken, and
//! collects [`Decision`]s for the pass's caller to carry out.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::api::PendingReason;
use crane_model::job::{Job, JobId};
use crane_model::resources::NodeAllocation;
use jiff::Timestamp;

use super::backfill::{BackfillPlan, Search};
use super::blockers::Blockers;
use super::idle_nodes::IdleNodes;
use super::no_room::NoRoom;
use super::pass_result::{Decision, PassResult};
use super::preemption::Preemption;
use super::priority::{Candidate, Priorities};
use super::rules::{StartRules, check_nodes};
use super::select::PlacementRequest;
use crate::core::allocator::Allocator;
use crate::core::authorization::Admins;
use crate::core::capacity::Capacity;
use crate::core::effects::PendingEffects;
use crate::core::fair_share::FairShare;
use crate::core::jobs::{BlockerCause, JobTable, Start, SubQueue};
use crate::core::limits::{Charge, LimitUsage, Limits};
use crate::core::nodes::NodeId;
use crate::core::time::ControllerClock;

/// What a pass works with.
pub(crate) struct Scheduler<'a> {
    pub capacity: &'a Capacity,
    pub jobs: &'a JobTable,
    pub fair_share: &'a FairShare,
    pub admins: Admins<'a>,
    pub allocator: Allocator<'a>,
    pub effects: &'a mut PendingEffects,
    pub previous: &'a PassResult,
    /// How many of a sub-queue's blocked jobs get no blocker, and so are tried in every pass.
    pub always_tried: usize,
    pub clock: ControllerClock,
    pub now: Timestamp,
}

pub(super) struct Planner<'a> {
    pub scheduler: Scheduler<'a>,
    pub result: PassResult,
    pub decisions: Vec<Decision>,
    plan: BackfillPlan,
    top_jobs: BTreeMap<&'a SubQueue, TopJob>,
    no_room: NoRoom<'a>,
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
pub(super) enum Tried {
    /// No task of it is left.
    Started,
    Waits(Option<BlockerCause>),
}

struct TopJob {
    job: JobId,
    start: Timestamp,
    idle_nodes: IdleNodes,
}

impl<'a> Planner<'a> {
    pub(super) fn new(scheduler: Scheduler<'a>) -> Self {
        Self {
            result: PassResult::default(),
            decisions: Vec::new(),
            plan: BackfillPlan::new(scheduler.now),
            top_jobs: BTreeMap::new(),
            no_room: NoRoom::default(),
            kept_nodes: BTreeSet::new(),
            tentative: Tentative::default(),
            scheduler,
        }
    }

    pub(super) fn has_top_job(&self, sub_queue: &SubQueue) -> bool {
        self.top_jobs.contains_key(sub_queue)
    }

    pub(super) fn plan(&self) -> &BackfillPlan {
        &self.plan
    }

    pub(super) fn is_victim(&self, job: JobId) -> bool {
        self.tentative.victims.contains(&job)
    }

    /// Rises whenever anything is started or planned.
    pub(super) fn progress(&self) -> usize {
        self.decisions.len() + self.plan.additions() + self.top_jobs.len()
    }

    /// Whether the pass has chosen all of the job's tasks, in another of its groups.
    pub(super) fn has_started(&self, id: JobId) -> bool {
        self.tentative.started.contains_key(&id)
            && self.scheduler.jobs.job(id).is_none_or(|job| self.tasks_left(job) == 0)
    }

    /// Chooses the job to start, or as many of an array's tasks as fit.
    pub(super) fn try_job(&mut self, Candidate { job, group, .. }: Candidate<'a>) -> Tried {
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
        let avoided = Vec::from_iter(job.failed_on.0.iter().filter_map(|it| capacity.nodes.id(it)));
        while self.tasks_left(job) > 0 {
            if self.rules().check(job).is_err() {
                self.result.examined.insert(job.id);
                let limit = self.rules().limits.check_start(job).err();
                return Tried::Waits(Some(
                    limit.map_or(BlockerCause::Refused, BlockerCause::Limit),
                ));
            }
            let pools = self.scheduler.allocator.pools();
            match (!is_hopeless)
                .then(|| self.plan.longest_allocation_now(&request, pools, &avoided))
                .flatten()
            {
                Some((longer, allocations)) => {
                    self.start(job, longer.as_ref().unwrap_or(&request), allocations)
                }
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
        let top_job = TopJob { job: job.id, start: slot.start, idle_nodes };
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
    pub(super) fn warn_of_idle_nodes(&mut self) {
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

    pub(super) fn rules(&self) -> StartRules<'_> {
        let Scheduler { capacity, jobs, admins, now, .. } = self.scheduler;
        let limits = Limits::new(&capacity.config.policy, jobs.limit_usage());
        StartRules { capacity, admins, limits: limits.with_tentative(&self.tentative.usage), now }
    }

    pub(super) fn priorities(&self) -> Priorities<'a> {
        let Scheduler { capacity, fair_share, now, .. } = self.scheduler;
        Priorities { capacity, fair_share, now }
    }

    pub(super) fn blockers<'b>(&'b self, sub_queue: &'b SubQueue) -> Blockers<'b> {
        let Scheduler { allocator, jobs, .. } = &self.scheduler;
        let (rules, victims) = (self.rules(), &self.tentative.victims);
        Blockers { sub_queue, rules, plan: &self.plan, pools: allocator.pools(), jobs, victims }
    }
}
