//! An array is told by situation: one task speaks for all that are in the same one.

use std::collections::BTreeMap;

use crane_model::{JobRef, JobReport};

use super::words::{Point, count, list, state};

/// No group is empty, and each is in the order of its tasks.
pub(super) fn groups(mut records: Vec<JobReport>) -> Vec<Vec<JobReport>> {
    records.sort_by_key(|record| record.job.array.as_ref().map(|part| part.tasks.first()));
    let mut groups: BTreeMap<_, Vec<JobReport>> = BTreeMap::new();
    for record in records {
        let exit = record.job.outcome().map(|outcome| outcome.verdict.exit.shell_code());
        groups.entry((record.job.state(), record.reason(), exit)).or_default().push(record);
    }
    groups.into_values().collect()
}

/// `None` for a single record.
pub(super) fn overview(groups: &[Vec<JobReport>]) -> Option<Point> {
    let array = groups.iter().flatten().nth(1)?.job.family();
    let tasks = |group: &[JobReport]| group.iter().map(|record| record.job.count()).sum::<u32>();
    let line = |group: &Vec<JobReport>| {
        let references = group.iter().map(|record| record.job.reference());
        let state = match (state(group[0].job.state()), tasks(group)) {
            (state, 1) => state.to_owned(),
            (state, _) => {
                state.replace("is ", "are ").replace("was ", "were ").replace("its", "their")
            }
        };
        format!("{} {state}: {}", tasks(group), list(references, 0))
    };
    let total = count(groups.iter().map(|group| tasks(group)).sum(), "task", "tasks");
    Some(
        Point::new("array", format!("Of {total} of array {array}:"))
            .listing(groups.iter().map(line), 0),
    )
}

pub(super) fn likewise(alike: &[JobRef]) -> Option<Point> {
    let (next, others) = (alike.first()?, list(alike, 0));
    let text = format!("In the same state: {others}. `crane why {next}` tells of one alone.");
    Some(Point::new("array", text))
}
