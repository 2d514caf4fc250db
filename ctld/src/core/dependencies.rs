//! Keeps the conditions of `--dependency` up to date.
//!
//! A job that ends tells its dependents how it ended, since it then leaves memory. Whether any of a
//! target is left, each dependent finds out for itself.

use crane_model::{
    Condition, ConditionKind, ConditionState, Dependency, Job, JobId, JobState, Refusal,
};
use jiff::Timestamp;

use super::{Cluster, Now};

impl Cluster {
    /// Refuses a condition on a job that never was, and clears the states that a client sent.
    pub(super) fn check_dependency(
        &self,
        dependency: &mut Dependency,
        ended: &[Job],
    ) -> Result<(), Refusal> {
        for condition in &mut dependency.conditions {
            (condition.state, condition.saw_failure, condition.due) =
                (ConditionState::Open, false, None);
            let Some(target) = &condition.target else { continue };
            if self.members(target).next().is_none()
                && !ended.iter().any(|job| job.is_among(target))
            {
                return Err(Refusal::Invalid(format!(
                    "--dependency names job {target}, and there is no such job"
                )));
            }
        }
        Ok(())
    }

    /// `among` limits it to the records of one submission.
    pub(super) fn tell_dependents(&mut self, ended: &Job, among: Option<JobId>) {
        let succeeded = ended.state() == JobState::Completed;
        let is_about = |condition: &Condition| {
            condition.state == ConditionState::Open
                && condition.target.as_ref().is_some_and(|target| ended.is_among(target))
        };
        for id in self.census.dependents(ended) {
            let Some(job) = self
                .jobs
                .get_mut(&id)
                .map(|live| &mut live.job)
                .filter(|job| among.is_none_or(|family| job.family() == family))
            else {
                continue;
            };
            let by_task = ended.array.as_ref().filter(|_| job.array.is_some());
            let corresponds = |condition: &Condition| {
                by_task.is_some() && condition.kind == ConditionKind::AfterCorr
            };
            self.journal.stirred.insert(id);
            for condition in job
                .spec
                .dependency
                .conditions
                .iter_mut()
                .filter(|condition| is_about(condition) && !corresponds(condition))
            {
                let before = (condition.saw_failure, condition.due);
                condition.saw_failure |= !succeeded;
                // A job that never started counts from its cancel, and a requeue moves nothing.
                let start = ended.run().map(|run| run.started_at);
                if let Some(start) = start.or(ended.outcome().map(|outcome| outcome.at))
                    && (ended.restarts == 0 || condition.due.is_none())
                {
                    condition.due = condition.due_after(start);
                }
                if (condition.saw_failure, condition.due) != before {
                    self.journal.job_changed(id);
                }
            }
            let any_corresponds = job
                .spec
                .dependency
                .conditions
                .iter()
                .any(|condition| is_about(condition) && corresponds(condition));
            let Some(twin) =
                by_task.filter(|_| any_corresponds).and_then(|part| self.split(id, &part.tasks))
            else {
                continue;
            };
            let conditions = self
                .jobs
                .get_mut(&twin)
                .into_iter()
                .flat_map(|live| &mut live.job.spec.dependency.conditions);
            for condition in
                conditions.filter(|condition| is_about(condition) && corresponds(condition))
            {
                condition.state =
                    if succeeded { ConditionState::Met } else { ConditionState::Failed };
            }
            self.journal.job_changed(twin);
        }
    }

    /// Lets whoever waited for a turn under this job's name have it.
    pub(super) fn wake_namesakes(&mut self, gone: &Job) {
        if let Some(next) = self.census.first_namesake(gone).filter(|next| *next > gone.family()) {
            self.journal.stirred.extend(self.census.kin(next));
        }
    }

    /// Settles the pending job's conditions that can be settled.
    pub(super) fn review_dependency(&mut self, id: JobId, now: Now) {
        let job = &self.jobs[&id].job;
        let conditions = &job.spec.dependency.conditions;
        let is_open = job.spec.dependency.state() == ConditionState::Open;
        let open = conditions
            .iter()
            .enumerate()
            .filter(|(_, condition)| is_open && condition.state == ConditionState::Open);
        let settled: Vec<(usize, bool, Option<Timestamp>)> = open
            .filter_map(|(index, condition)| {
                Some((index, self.is_met(job, condition)?, self.due(condition, now.wall)))
            })
            .collect();

        let Some(job) = self.jobs.get_mut(&id).map(|live| &mut live.job) else { return };
        for (index, is_met, due) in settled {
            let condition = &mut job.spec.dependency.conditions[index];
            let ahead = due.filter(|due| *due > now.wall);
            self.alarms.extend(ahead.map(|due| (due, id)));
            let state = match ahead {
                Some(_) => ConditionState::Open,
                None if is_met => ConditionState::Met,
                None => ConditionState::Failed,
            };
            if (condition.state, condition.due) != (state, due) {
                (condition.state, condition.due) = (state, due);
                self.journal.job_changed(id);
            }
        }
        self.census.set_dependent(job, true);
    }

    /// When the delay runs out, for a condition whose target has all started.
    fn due(&self, condition: &Condition, now: Timestamp) -> Option<Timestamp> {
        let target = condition.target.as_ref().filter(|_| condition.delay_minutes > 0)?;
        let counted =
            self.members(target).filter(|job| job.restarts == 0 || condition.due.is_none());
        let start = counted.map(|job| job.run().map_or(now, |run| run.started_at)).max();
        start.map_or(condition.due, |start| condition.due_after(start))
    }

    /// Leaving any delay aside. `None` while it is too soon to say.
    fn is_met(&self, job: &Job, condition: &Condition) -> Option<bool> {
        let Some(target) = &condition.target else {
            return (self.census.first_namesake(job) == Some(job.family())).then_some(true);
        };
        let all_ended = self.members(target).next().is_none();
        match condition.kind {
            ConditionKind::After => self
                .members(target)
                .all(|job| job.run().is_some() || job.restarts > 0)
                .then_some(true),
            ConditionKind::AfterOk | ConditionKind::AfterCorr if condition.saw_failure => {
                Some(false)
            }
            ConditionKind::AfterNotOk => all_ended.then_some(condition.saw_failure),
            _ => all_ended.then_some(true),
        }
    }
}
