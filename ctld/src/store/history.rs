//! Reads committed jobs, a page at a time.

use anyhow::Result;
use crane_model::{Event, EventKind, Job, JobId, JobQuery, Step, StepSelection};

use super::cursor::Cursor;
use super::interface::{AsOf, Page};
use super::live;
use super::rows::step_number;
use super::sql::Connection;
use super::values::values;

/// A query holds a read transaction for one page at a time, however slowly its client reads.
const PAGE: usize = 256;

pub(super) fn last_runs(connection: &mut Connection, ids: &[JobId]) -> Result<AsOf<Vec<Job>>> {
    let query = JobQuery { ids: ids.to_vec(), history: true, ..JobQuery::default() };
    let batch = live::counters(connection)?.batch;
    let (mut jobs, mut after) = (Vec::new(), (!ids.is_empty()).then_some(None));
    while let Some(cursor) = after {
        let page = page(connection, &query, cursor.as_ref())?;
        jobs.extend(page.jobs.into_iter().map(|(job, ..)| job));
        after = page.next.map(Some);
    }
    Ok(AsOf { batch, value: jobs })
}

pub(super) fn page(
    connection: &mut Connection,
    query: &JobQuery,
    cursor: Option<&Cursor>,
) -> Result<Page> {
    let (id, run) = cursor.map_or((JobId(0), 0), |cursor| cursor.after);
    let ids: Vec<u64> = query.ids.iter().map(|id| id.0).collect();
    let (index, ended) = match query.history {
        true => ("", "(ended_at IS NULL OR ended_at >= ?3)"),
        false => (connection.pick("INDEXED BY unfinished_jobs", ""), "ended_at IS NULL"),
    };
    let named = connection.pick(
        "SELECT value FROM json_each(?4)",
        "SELECT value::bigint FROM json_array_elements_text(?4::json)",
    );
    let chosen = match (ids.is_empty(), query.exact) {
        (true, _) => "?4 IS NOT NULL".to_owned(),
        (false, true) => format!("id IN ({named})"),
        (false, false) => format!(
            "id IN ({named} UNION SELECT * FROM (SELECT DISTINCT id FROM jobs \
             WHERE \"array\" IN ({named}) AND id >= ?1 AND {ended} ORDER BY id LIMIT {PAGE} + 1) AS tasks)"
        ),
    };
    let runs = if query.all_runs {
        "TRUE"
    } else {
        "NOT EXISTS (SELECT 1 FROM jobs AS later WHERE later.id = jobs.id AND later.run > jobs.run)"
    };
    let sql = format!(
        "SELECT record FROM jobs {index} WHERE (id, run) > (?1, ?2) AND {ended} AND {chosen} AND {runs} \
         ORDER BY id, run LIMIT {PAGE}"
    );
    let since = query.since.map_or(i64::MIN, |since| since.as_microsecond());
    let found: Vec<Job> =
        connection.records(&sql, values![id.0, run, since, format!("{ids:?}").as_str()])?;

    let next =
        found.last().filter(|_| found.len() == PAGE).map(|job| Cursor::after(job.id, job.restarts));
    let mut jobs = Vec::new();
    for job in found.into_iter().filter(|job| query.admits(job)) {
        let steps = read_steps(connection, &job, query.steps)?;
        let events = if query.events { read_events(connection, &job)? } else { Vec::new() };
        jobs.push((job, steps, events));
    }
    Ok(Page { batch: live::counters(connection)?.batch, jobs, next })
}

/// A task's history begins with what was done to its array before it had a record of its own.
fn read_events(connection: &mut Connection, job: &Job) -> Result<Vec<Event>> {
    let sql = "SELECT record FROM events WHERE job = ?1 \
               AND position < (SELECT min(position) FROM events WHERE job = ?2) ORDER BY position";
    let mut history: Vec<Event> = connection.records(sql, values![job.family().0, job.id.0])?;
    let started = history.iter().position(|event| matches!(event.kind, EventKind::Started { .. }));
    history.truncate(started.unwrap_or(usize::MAX));
    let sql = "SELECT record FROM events WHERE job = ?1 ORDER BY position";
    for event in connection.records::<Event>(sql, values![job.id.0])? {
        event.add_to(&mut history);
    }
    Ok(history)
}

fn read_steps(
    connection: &mut Connection,
    job: &Job,
    selection: StepSelection,
) -> Result<Vec<Step>> {
    let (first, last, finished) = match selection {
        _ if job.run().is_none() => return Ok(Vec::new()),
        StepSelection::None => return Ok(Vec::new()),
        StepSelection::Unfinished => (i64::MIN, i64::MAX, false),
        StepSelection::All => (i64::MIN, i64::MAX, true),
        StepSelection::One(step) => (step_number(step), step_number(step), true),
    };
    let sql = "SELECT record FROM steps WHERE job = ?1 AND run = ?2 AND step BETWEEN ?3 AND ?4 \
               AND finished <= ?5 ORDER BY step";
    connection.records(sql, values![job.id.0, job.restarts, first, last, finished])
}
