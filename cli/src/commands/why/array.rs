//! Groups an array's tasks by state, reason and exit code, so that one task of each group is explained.

use std::collections::BTreeMap;

use crane_model::api::JobInfo;
use crane_model::job::JobRef;

use super::phrases::{count, list, state_phrase};
use super::point::Point;

/// No group is empty, and each is sorted by task number.
pub(super) fn groups(mut records: Vec<JobInfo>) -> Vec<Vec<JobInfo>> {
    records.sort_by_key(|record| record.array.as_ref().map(|slice| slice.tasks.first()));
    let mut groups: BTreeMap<_, Vec<JobInfo>> = BTreeMap::new();
    for record in records {
        let exit = record.end.as_ref().map(|end| end.exit.shell_code());
        let key = (record.state.value, record.state.to_string(), record.reason.clone(), exit);
        groups.entry(key).or_default().push(record);
    }
    groups.into_values().collect()
}

/// How many tasks each group has. `None` if there is only one record.
pub(super) fn overview(groups: &[Vec<JobInfo>]) -> Option<Point> {
    let array = groups.iter().flatten().nth(1)?.array_job_id();
    let tasks = |group: &[JobInfo]| group.iter().map(JobInfo::count).sum::<u32>();
    let line = |group: &Vec<JobInfo>| {
        let state = match (state_phrase(&group[0].state), tasks(group)) {
            (state, 1) => state,
            (state, _) => {
                state.replace("is ", "are ").replace("was ", "were ").replace("its", "their")
            }
        };
        format!("{} {state}: {}", tasks(group), list(group.iter().map(JobInfo::reference), 0))
    };
    let total = count(groups.iter().map(|group| tasks(group)).sum(), "task", "tasks");
    let point = Point::new("array", format!("Of {total} of array {array}:"));
    Some(point.with_items(groups.iter().map(line), 0))
}

/// Names the rest of a group, after its first task has been explained.
pub(super) fn other_tasks(alike: &[JobRef]) -> Option<Point> {
    let (next, others) = (alike.first()?, list(alike, 0));
    let text = format!("In the same state: {others}. `crane why {next}` tells of one alone.");
    Some(Point::new("array", text))
}
