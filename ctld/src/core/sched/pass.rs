//! One scheduling pass: which jobs of the queue are tried, and in what order.
//!
//! Jobs are chosen in priority order until one is blocked. That job is the top job of its sub-queue,
//! and nodes are set aside for its earliest start. The jobs behind it are then tried, shortest first,
//! and are chosen only where they cannot delay it. A job that may preempt does so instead of waiting.
//!
//! A job that cannot become the top job does not end the search for one, and a queue may hold any
//! number of such jobs. Each is given a [`Blocker`], and later passes skip it while that holds.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::job::{Job, JobId};

use super::overtime::grant_extensions;
use super::pass_result::PassOutput;
use super::planner::{Planner, Scheduler, Tried};
use super::preemption::may_preempt;
use super::priority::{Candidate, Position, PriorityIter};
use crate::core::jobs::{Blocker, BlockerCause, QueueGroup, SubQueue};
use crate::core::partitions::PartitionId;

/// So many of a sub-queue's jobs are cheaper to try in every pass than to give blockers.
pub(crate) const ALWAYS_TRIED: usize = 32;

impl Scheduler<'_> {
    pub(crate) fn run(self) -> PassOutput {
        let mut pass = Pass {
            planner: Planner::new(self),
            passed_over: BTreeMap::new(),
            jobs_behind: BTreeMap::new(),
            starving_top_jobs: BTreeMap::new(),
            holding: BTreeSet::new(),
            blockers: Vec::new(),
        };
        pass.try_queue();
        let Pass { mut planner, blockers, .. } = pass;
        grant_extensions(&mut planner);
        planner.warn_of_idle_nodes();
        PassOutput { blockers, decisions: planner.decisions, result: planner.result }
    }
}

struct Pass<'a> {
    planner: Planner<'a>,
    /// The jobs of each sub-queue that have been reached and not started.
    passed_over: BTreeMap<&'a SubQueue, BTreeSet<JobId>>,
    /// For each sub-queue that has a top job, how many jobs behind that have been reached.
    jobs_behind: BTreeMap<&'a SubQueue, u32>,
    /// The top jobs that were reached as starving jobs.
    starving_top_jobs: BTreeMap<&'a SubQueue, Position>,
    /// The groups whose blockers have held since the pass last started or planned anything.
    holding: BTreeSet<&'a QueueGroup>,
    blockers: Vec<(JobId, PartitionId, Option<Blocker>)>,
}

impl<'a> Pass<'a> {
    fn try_queue(&mut self) {
        let mut queue = self.planner.priorities().iter(self.planner.scheduler.jobs.queue());
        let mut behind: Vec<Candidate<'a>> = Vec::new();
        while let Some(candidate) = queue.next(|group| self.is_worth_trying(group)) {
            if behind.last().is_some_and(|last| last.class != candidate.class) {
                self.backfill(std::mem::take(&mut behind), &mut queue);
            }
            let Candidate { job, group: group @ QueueGroup { sub_queue, .. }, .. } = candidate;
            let is_blocked = !self.jobs_behind.contains_key(sub_queue) && self.is_blocked(group);
            // Beyond this depth, the number of jobs passed over decides nothing.
            if is_blocked && self.is_beyond_depth(sub_queue) {
                queue.pause_group();
                continue;
            }
            let was_seen = self.passed_over.get(sub_queue).is_some_and(|seen| seen.contains(&job));
            if was_seen
                || self.planner.has_started(job)
                || self.skip_if_paused_before(candidate, &mut queue)
            {
                continue;
            }
            if let Some(count) = self.jobs_behind.get_mut(sub_queue) {
                *count += 1;
                behind.push(candidate);
            } else if !is_blocked {
                let Tried::Waits(cause) = self.try_and_resume(candidate, &mut queue) else {
                    continue;
                };
                self.set_blocker(candidate, cause);
                if self.planner.has_top_job(sub_queue) {
                    self.jobs_behind.insert(sub_queue, 0);
                    let position = group.owner.is_none().then_some((candidate.key, job));
                    self.starving_top_jobs.extend(position.map(|position| (sub_queue, position)));
                }
            }
            self.passed_over.entry(sub_queue).or_default().insert(job);
        }
        self.backfill(behind, &mut queue);
    }

    fn is_worth_trying(&self, group: &QueueGroup) -> bool {
        let (Scheduler { capacity, allocator, jobs, .. }, sub_queue) =
            (&self.planner.scheduler, &group.sub_queue);
        let depth = capacity.config.policy.backfill_depth;
        let could_start = !allocator.nodes.with_free_cpus(sub_queue.partition).is_empty()
            || may_preempt(sub_queue, capacity, jobs);
        let is_useful = match self.jobs_behind.get(sub_queue) {
            // Backfill goes by priority, so the group of starving jobs has done its part.
            Some(count) => could_start && *count < depth && group.owner.is_some(),
            // While nothing can start, the search for a top job does not go through a long queue.
            None => could_start || !self.is_beyond_depth(sub_queue),
        };
        is_useful && self.planner.rules().allow_group(group)
    }

    fn count_passed_over(&self, sub_queue: &SubQueue) -> usize {
        self.passed_over.get(sub_queue).map_or(0, BTreeSet::len)
    }

    fn is_beyond_depth(&self, sub_queue: &SubQueue) -> bool {
        self.count_passed_over(sub_queue)
            > self.planner.scheduler.capacity.config.policy.backfill_depth as usize
    }

    /// Returns whether the job had its turn as a starving job, while that group was paused. It gets no
    /// second turn by priority, and if the same goes for all of its group, they are skipped together.
    fn skip_if_paused_before(
        &mut self,
        Candidate { job, group, .. }: Candidate<'_>,
        queue: &mut PriorityIter<'a>,
    ) -> bool {
        let QueueGroup { sub_queue, owner: Some(_), blocker: Some(blocker) } = group else {
            return false;
        };
        let last = self.starving_top_jobs.get(sub_queue).copied();
        let last = last.unwrap_or_else(|| self.planner.priorities().last_starving());
        let jobs = self.planner.scheduler.jobs.queue();
        if jobs.blocked().waiting_key(job).is_none_or(|key| (key, job) > last) {
            return false;
        }
        let by_waiting_time = QueueGroup {
            sub_queue: sub_queue.clone(),
            owner: None,
            blocker: Some(blocker.clone()),
        };
        if jobs.groups().get(&by_waiting_time).and_then(BTreeSet::last) <= Some(&last) {
            queue.pause_group();
        } else if !blocker.is_starving {
            let blocker = Blocker { is_starving: true, ..blocker.clone() };
            self.planner.result.blocker_held(&blocker);
            self.blockers.push((job, sub_queue.partition, Some(blocker)));
        }
        true
    }

    /// Whether the group has a blocker that holds.
    fn is_blocked(&mut self, group: &'a QueueGroup) -> bool {
        let Some(blocker) = &group.blocker else { return false };
        if !self.holding.contains(group) && self.planner.blockers(&group.sub_queue).holds(blocker) {
            self.holding.insert(group);
            self.planner.result.blocker_held(blocker);
        }
        self.holding.contains(group)
    }

    fn set_blocker(
        &mut self,
        Candidate { job, group, .. }: Candidate<'_>,
        cause: Option<BlockerCause>,
    ) {
        let revision = self.planner.scheduler.jobs.queue().revisions().capacity;
        let cause = cause.filter(|_| {
            self.count_passed_over(&group.sub_queue) >= self.planner.scheduler.always_tried
        });
        let blocker = cause.map(|cause| Blocker { revision, cause, is_starving: false });
        if blocker == group.blocker {
            return;
        }
        // The next pass must not go through a list of all such jobs.
        if let Some(blocker) = &blocker {
            self.planner.result.examined.remove(&job);
            if blocker.reason().is_some() {
                self.planner.result.reasons.remove(&job);
            }
            self.planner.result.blocker_held(blocker);
        }
        self.blockers.push((job, group.sub_queue.partition, blocker));
    }

    /// Short jobs go first: they fit more gaps, and waiting costs them most in proportion.
    fn backfill(&mut self, mut candidates: Vec<Candidate<'a>>, queue: &mut PriorityIter<'a>) {
        let jobs = self.planner.scheduler.jobs;
        candidates.sort_by_cached_key(|candidate| jobs.job(candidate.job).map(Job::limit));
        for candidate in candidates {
            if !self.is_blocked(candidate.group) {
                self.try_and_resume(candidate, queue);
            }
        }
    }

    /// Tries the job. If that starts or plans anything, every blocker must be checked again.
    fn try_and_resume(&mut self, candidate: Candidate<'a>, queue: &mut PriorityIter<'a>) -> Tried {
        let (before, tried) = (self.planner.progress(), self.planner.try_job(candidate));
        if self.planner.progress() != before {
            self.holding.clear();
            queue.resume_groups();
        }
        tried
    }
}
