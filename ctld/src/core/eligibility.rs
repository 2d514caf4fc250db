//! Whether a pending job is free to start: holds, dependencies, begin times, deadlines and quotas.

use crane_model::{Cause, ConditionState, Job, JobId, Obstacle, Phase, Verdict};
use jiff::Timestamp;

use super::queue::Ticket;
use super::{Cluster, Now};

impl Cluster {
    /// Puts a pending job in the queue, takes it out, or ends it, as its circumstances now say.
    pub(super) fn review(&mut self, id: JobId, now: Now) {
        self.review_dependency(id, now);
        let Some(live) = self.jobs.get_mut(&id) else { return };
        let job = &mut live.job;
        let dependency = job.spec.dependency.state();
        let last_start = last_start(job);
        if last_start.is_some_and(|last| last <= now.wall) {
            let why = "it could no longer have ended by its deadline";
            self.retire(id, Verdict::without_exit(Cause::Deadline, why), now.wall, now);
            return;
        }
        if dependency == ConditionState::Failed && job.spec.kill_on_invalid_dependency {
            let why = "its dependency can never be met";
            self.retire(id, Verdict::without_exit(Cause::Cancelled, why), now.wall, now);
            return;
        }
        let begin = job.spec.begin.filter(|begin| *begin > now.wall);
        self.alarms.extend(last_start.into_iter().chain(begin).map(|at| (at, id)));

        let is_free = job.phase == Phase::Pending { hold: None }
            && dependency == ConditionState::Met
            && begin.is_none();
        let queued_at = is_free.then(|| job.queued_at.unwrap_or(now.wall));
        if job.queued_at != queued_at {
            job.queued_at = queued_at;
            self.journal.job_changed(id);
        }
        let ticket = live
            .ticket
            .filter(|_| is_free)
            .or(queued_at.map(|at| Ticket::new(&self.config, job, at)));
        self.needs_pass |= ticket != live.ticket;
        self.set_ticket(id, ticket);
    }

    pub(super) fn set_ticket(&mut self, id: JobId, ticket: Option<Ticket>) {
        if let Some(live) = self.jobs.get_mut(&id).filter(|live| live.ticket != ticket) {
            self.queue.update(
                &live.job,
                &self.nodes,
                std::mem::replace(&mut live.ticket, ticket),
                ticket,
            );
        }
    }

    /// The job, if it is in the queue.
    pub(super) fn queued(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id).filter(|live| live.ticket.is_some()).map(|live| &*live.job)
    }

    pub(super) fn is_at_job_limit(&self, uid: u32) -> bool {
        self.user_quota(uid) == 0
    }

    pub(super) fn quota_obstacle(&self, job: &Job) -> Option<Obstacle> {
        // The reservation may have changed hands since the job was accepted.
        if self.is_shut_out(job.owner, &job.spec) {
            return Some(Obstacle::Reservation);
        }
        let obstacle = if self.is_at_job_limit(job.owner.uid) {
            Obstacle::UserJobLimit
        } else {
            Obstacle::ArrayTaskLimit
        };
        (self.quota(job) == 0).then_some(obstacle)
    }

    /// How many more of the record's jobs may run.
    pub(super) fn quota(&self, job: &Job) -> u32 {
        let throttle = job.spec.array.as_ref().and_then(|array| array.throttle);
        let of_array = throttle
            .map_or(u32::MAX, |most| most.saturating_sub(self.census.running_tasks(job.family())));
        of_array.min(self.user_quota(job.owner.uid))
    }

    fn user_quota(&self, uid: u32) -> u32 {
        let most = self.config.policy.max_jobs_per_user;
        most.map_or(u32::MAX, |most| {
            u64::from(most).saturating_sub(self.census.of_user(uid).running) as u32
        })
    }

    /// For a job that asked for the reservation `name`, or for none if that is empty.
    pub(super) fn reservation_obstacle(&self, name: &str, now: Timestamp) -> Option<Obstacle> {
        match self.nodes.reservation(name) {
            None => (!name.is_empty()).then_some(Obstacle::ReservationGone),
            Some(reservation) => (!reservation.is_active(now)).then_some(Obstacle::Reservation),
        }
    }
}

/// The moment from which the job could no longer end by its deadline.
pub(super) fn last_start(job: &Job) -> Option<Timestamp> {
    let length = job.limit().duration().unwrap_or(std::time::Duration::from_secs(1));
    Some(job.spec.deadline?.checked_sub(length).unwrap_or(Timestamp::MIN))
}
