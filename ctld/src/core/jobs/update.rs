//! `ccontrol update job`: a job's labels can change at any time, and its place in the queue until
//! it starts.

use crane_model::api::{ApiError, ErrorCode, JobPatch};
use crane_model::job::{Dependency, Job, JobState};

/// The job as the patch would leave it, before admission. The fields that apply only to pending
/// jobs are skipped for one that has started.
pub(crate) fn patched(job: &Job, patch: &JobPatch) -> Result<Job, ApiError> {
    let mut new = job.clone();
    let spec = &mut new.spec;
    set(&mut spec.name, &patch.name);
    set(&mut spec.comment, &patch.comment);
    set(&mut spec.qos, &patch.qos);
    set(&mut spec.wckey, &patch.wckey);
    set(&mut spec.nice, &patch.nice);
    if let Some(max) = patch.throttle {
        let no_array =
            || ApiError::new(ErrorCode::InvalidRequest, format!("job {} is not an array", job.id));
        spec.array.as_mut().ok_or_else(no_array)?.throttle = Some(max).filter(|max| *max > 0);
    }
    if job.state() == JobState::Pending {
        set(&mut spec.account, &patch.account);
        set(&mut spec.partition, &patch.partition);
        spec.begin = patch.begin.or(spec.begin);
        if patch.drops_dependency {
            spec.dependency = Dependency::default();
        }
    }
    Ok(new)
}

fn set<T: Clone>(field: &mut T, value: &Option<T>) {
    value.iter().for_each(|value| field.clone_from(value));
}
