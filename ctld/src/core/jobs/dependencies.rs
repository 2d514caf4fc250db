//! Keeps the conditions of `--dependency` up to date.
//!
//! A job leaves memory when it ends, so at that moment its result is written into its dependents'
//! conditions. Whether any task of a target is still unfinished is looked up at each review.

use crane_model::job::{
    Condition, ConditionKind, ConditionState, Dependency, Job, JobId, JobState,
};
use jiff::Timestamp;

use super::arrays;
use super::table::JobTable;

/// Writes the result of a job that has ended for good into the conditions that name it. With
/// `only`, just the records of that submission are updated.
pub(crate) fn job_ended(jobs: &mut JobTable, ended: &Job, only: Option<JobId>) {
    let succeeded = ended.state() == JobState::Completed;
    // A job that never started counts from its cancellation.
    let start = ended.run().map(|run| run.started_at).or(ended.outcome().map(|it| it.at));
    let names_it = |condition: &Condition| {
        condition.state == ConditionState::Open
            && condition.target.as_ref().is_some_and(|target| ended.is_among(target))
    };
    for id in jobs.dependents(ended) {
        let Some(job) = jobs.job(id).filter(|job| only.is_none_or(|it| job.array_job_id() == it))
        else {
            continue;
        };
        // `aftercorr` between two arrays pairs their tasks by number.
        let paired_tasks = ended.array.as_ref().filter(|_| job.array.is_some());
        let is_paired = |condition: &Condition| {
            paired_tasks.is_some() && condition.kind == ConditionKind::AfterCorr
        };
        let has_pair =
            job.spec.dependency.conditions.iter().any(|it| names_it(it) && is_paired(it));

        jobs.request_review(id);
        update_conditions(jobs, id, |condition| {
            if names_it(condition) && !is_paired(condition) {
                condition.saw_failure |= !succeeded;
                // A requeue does not restart a delay that is already running.
                if let Some(start) =
                    start.filter(|_| ended.restarts == 0 || condition.due.is_none())
                {
                    condition.due = condition.due_after(start);
                }
            }
        });
        let paired = paired_tasks.filter(|_| has_pair);
        if let Some(paired) = paired.and_then(|slice| arrays::split(jobs, id, &slice.tasks)) {
            let state = if succeeded { ConditionState::Met } else { ConditionState::Failed };
            update_conditions(jobs, paired, |condition| {
                if names_it(condition) && is_paired(condition) {
                    condition.state = state;
                }
            });
        }
    }
}

/// `gone` has ended or been renamed, so the next job with its name may satisfy `singleton`.
pub(crate) fn name_released(jobs: &mut JobTable, gone: &Job) {
    if let Some(next) = jobs.oldest_with_name(gone).filter(|it| *it > gone.array_job_id()) {
        let records: Vec<JobId> = jobs.array_records(next).collect();
        records.into_iter().for_each(|id| jobs.request_review(id));
    }
}

/// Decides those of a pending job's conditions that can now be decided.
pub(crate) fn review(jobs: &mut JobTable, id: JobId, now: Timestamp) {
    let is_open = |job: &&Job| job.spec.dependency.state() == ConditionState::Open;
    let Some(job) = jobs.job(id).filter(is_open) else { return };
    let (mut dependency, mut delays) = (job.spec.dependency.clone(), Vec::new());
    for condition in &mut dependency.conditions {
        if condition.state == ConditionState::Open
            && let Some(is_met) = is_met(jobs, job, condition)
        {
            condition.due = end_of_delay(jobs, condition, now);
            match condition.due.filter(|due| *due > now) {
                Some(due) => delays.push(due),
                None if is_met => condition.state = ConditionState::Met,
                None => condition.state = ConditionState::Failed,
            }
        }
    }
    delays.into_iter().for_each(|due| jobs.request_review_at(id, due));
    set_dependency(jobs, id, dependency);
}

fn update_conditions(jobs: &mut JobTable, id: JobId, change: impl Fn(&mut Condition)) {
    if let Some(mut dependency) = jobs.job(id).map(|job| job.spec.dependency.clone()) {
        dependency.conditions.iter_mut().for_each(change);
        set_dependency(jobs, id, dependency);
    }
}

/// The job is written to the store only if its dependency has changed.
fn set_dependency(jobs: &mut JobTable, id: JobId, dependency: Dependency) {
    if jobs.job(id).is_some_and(|job| job.spec.dependency != dependency) {
        jobs.update(id, |active| active.job_mut().spec.dependency = dependency);
    }
}

/// When the `+MINUTES` of a condition run out. Every task of its target has started.
fn end_of_delay(jobs: &JobTable, condition: &Condition, now: Timestamp) -> Option<Timestamp> {
    let target = condition.target.as_ref().filter(|_| condition.delay_minutes > 0)?;
    let counted = jobs.matching(target).filter(|job| job.restarts == 0 || condition.due.is_none());
    let last_start = counted.map(|job| job.run().map_or(now, |run| run.started_at)).max();
    last_start.map_or(condition.due, |start| condition.due_after(start))
}

/// Whether the condition holds, apart from any delay. `None` while that is not yet known.
fn is_met(jobs: &JobTable, job: &Job, condition: &Condition) -> Option<bool> {
    let Some(target) = &condition.target else {
        return (jobs.oldest_with_name(job) == Some(job.array_job_id())).then_some(true);
    };
    let all_ended = jobs.matching(target).next().is_none();
    let has_started = |job: &Job| job.run().is_some() || job.restarts > 0;
    match condition.kind {
        ConditionKind::After => jobs.matching(target).all(has_started).then_some(true),
        ConditionKind::AfterOk | ConditionKind::AfterCorr if condition.saw_failure => Some(false),
        ConditionKind::AfterNotOk => all_ended.then_some(condition.saw_failure),
        _ => all_ended.then_some(true),
    }
}
