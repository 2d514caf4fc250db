//! The options that let a new job's size change: `--time-min`, `--time-max` and `--grow`. One that cannot
//! take effect gets a notice.

use crane_model::api::{ApiError, ErrorCode};
use crane_model::job::{Growth, Job, TimeLimit};

use crate::core::capacity::Capacity;

/// Call it once the job's partitions and limit have been chosen.
pub(super) fn check(job: &mut Job, capacity: &Capacity) -> Result<Vec<String>, ApiError> {
    let notices = [check_min_limit(job), check_max_limit(job, capacity)?, check_growth(job)?];
    Ok(notices.into_iter().flatten().collect())
}

fn check_min_limit(job: &mut Job) -> Option<String> {
    let (min, limit) = (job.spec.min_limit?, job.limit());
    if min > limit {
        job.spec.min_limit = None;
        return Some(format!("--time-min={min} has no effect, since the time limit is {limit}"));
    }
    let lead =
        job.spec.longest_lead().filter(|lead| min < limit && Some(*lead) >= min.duration())?;
    Some(format!(
        "with a lead of {} s, a run as short as --time-min={min} is warned as soon as it starts",
        lead.as_secs()
    ))
}

fn check_max_limit(job: &mut Job, capacity: &Capacity) -> Result<Option<String>, ApiError> {
    let Some(max) = job.spec.max_limit else { return Ok(None) };
    let (limit, max_lead) = (job.limit(), capacity.config.policy.max_overtime_lead);
    if max < limit {
        let why =
            format!("--time-max={max} is below the time limit of {limit} (give a shorter --time)");
        return Err(
            ApiError::new(ErrorCode::InvalidTimeLimit, why).with_options(["time-max", "time"])
        );
    }
    let allowing = capacity.partitions.of_job(&job.spec).filter(|it| it.config.allows_overtime);
    let (name, lead) = (&job.spec.partition, job.spec.longest_lead().unwrap_or_default());
    let why = match allowing.map(|partition| partition.config.max_time).max() {
        None => format!("partition {name} allows none"),
        _ if lead > max_lead => format!(
            "its lead of {} s is over MaxOvertimeLead, which is {} s",
            lead.as_secs(),
            max_lead.as_secs()
        ),
        _ if limit.duration().is_some_and(|limit| limit <= lead) => {
            "it is warned before any could be granted (use a lead below --time)".to_owned()
        }
        Some(max_time) if max > max_time => {
            job.spec.max_limit = Some(max_time);
            let is_notable = max != TimeLimit::Unlimited;
            return Ok(is_notable.then(|| {
                format!("--time-max is lowered to the partition's MaxTime of {max_time}")
            }));
        }
        Some(_) => return Ok(None),
    };
    job.spec.max_limit = None;
    Ok(Some(format!("the job gets no overtime, because {why}")))
}

fn check_growth(job: &Job) -> Result<Option<String>, ApiError> {
    let spec = &job.spec;
    if spec.growth == Growth::default() {
        return Ok(None);
    }
    if !spec.may_requeue() {
        let error = ApiError::new(ErrorCode::InvalidRequest, "--grow cannot go with --no-requeue");
        return Err(error.with_options(["grow", "no-requeue"]));
    }
    Ok((!spec.requeue.has_triggers()).then(|| {
        "--grow applies to the job's next run, so add --requeue-on=oom,timeout to have one"
            .to_owned()
    }))
}
