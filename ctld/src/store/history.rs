//! Lists committed jobs, finished or not, a page at a time.

use std::sync::Arc;

use anyhow::Result;
use crane_model::api::{JobQuery, StepSelection};
use crane_model::job::{Event, EventKind, Job, JobId};
use crane_model::step::Step;

use super::cursor::Cursor;
use super::interface::{AsOf, Page};
use super::live;
use super::rows::step_number;
use super::search::{self, Filters};
use super::sql::Connection;
use super::statement::{List, Parameters};
use super::values::values;

/// A listing holds a read transaction for only one page, however slowly its client reads.
const PAGE_SIZE: usize = 256;

pub(super) fn page(
    connection: &mut Connection,
    query: &JobQuery,
    cursor: Option<&Cursor>,
) -> Result<Page> {
    let Page { batch, jobs: candidates, next } = candidates(connection, query, cursor)?;
    let mut jobs = Vec::new();
    for (job, ..) in candidates.into_iter().filter(|(job, ..)| query.admits(job)) {
        let steps = read_steps(connection, &job, query.steps)?;
        let events = if query.events { read_events(connection, &job)? } else { Vec::new() };
        jobs.push((job, steps, events));
    }
    Ok(Page { batch, jobs, next })
}

pub(super) fn last_runs(connection: &mut Connection, ids: &[JobId]) -> Result<AsOf<Vec<Job>>> {
    let query = JobQuery { ids: ids.to_vec(), history: true, ..JobQuery::default() };
    if ids.is_empty() {
        return Ok(AsOf { batch: live::counters(connection)?.batch, value: Vec::new() });
    }
    let (mut jobs, mut cursor) = (Vec::new(), None);
    loop {
        let page = candidates(connection, &query, cursor.as_ref())?;
        jobs.extend(page.jobs.into_iter().map(|(job, ..)| job));
        cursor = page.next;
        if cursor.is_none() {
            return Ok(AsOf { batch: page.batch, value: jobs });
        }
    }
}

/// Every record that is decoded for one page, without steps or events. Some may yet fail a filter
/// that has no column.
pub fn candidates(
    connection: &mut Connection,
    query: &JobQuery,
    cursor: Option<&Cursor>,
) -> Result<Page> {
    let (counters, filters) = (live::counters(connection)?, Filters::of(query));
    let mut cursor = match cursor {
        Some(cursor) => cursor.clone(),
        None if query.history && query.ids.is_empty() && !filters.is_empty() => {
            let matches = filters.search(connection, counters.last_job)?;
            Cursor { after: (JobId(0), 0), matches: Some(Arc::new(matches)) }
        }
        None => Cursor::after(JobId(0), 0),
    };
    // One more than a page, because the job at the cursor may have no runs left.
    let ids: Option<Vec<u64>> = (cursor.matches.as_ref())
        .map(|matches| matches.starting_at(cursor.after.0.0).take(PAGE_SIZE + 1).collect());
    let jobs = read_jobs(connection, query, &filters, cursor.after, ids.as_deref())?;

    let last_run = jobs.get(PAGE_SIZE - 1).map(|job| (job.id, job.restarts));
    let last_id = ids.and_then(|ids| Some((JobId(*ids.get(PAGE_SIZE)?), u32::MAX)));
    let next = match last_run.or(last_id) {
        Some(after) => Some(Cursor { after, ..cursor }),
        // Jobs created since the search follow, such as tasks split off an array that is listed.
        None => (cursor.matches.take())
            .filter(|matches| matches.last_job < counters.last_job)
            .map(|matches| Cursor::after(JobId(matches.last_job), u32::MAX)),
    };
    let jobs = jobs.into_iter().map(|job| (job, Vec::new(), Vec::new())).collect();
    Ok(Page { batch: counters.batch, jobs, next })
}

/// Reads up to a page of records in order of id and run, from among `matches` if that is given.
fn read_jobs(
    connection: &mut Connection,
    query: &JobQuery,
    filters: &Filters,
    (id, run): (JobId, u32),
    matches: Option<&[u64]>,
) -> Result<Vec<Job>> {
    let mut parameters = Parameters::new(connection);
    let (id, run) = (parameters.bind(id.0), parameters.bind(run));
    let (table, in_time) = match query.history {
        true => ("jobs", filters.not_ended_before(&mut parameters)),
        false => (search::unfinished_jobs(connection), "ended_at IS NULL".to_owned()),
    };
    let mut conditions = vec![format!("(id, run) > ({id}, {run})"), in_time.clone()];
    if query.ids.is_empty() {
        conditions.extend(matches.map(|ids| parameters.is_in("id", &List::of_integers(ids))));
        conditions.push(filters.condition(&mut parameters));
    } else {
        // No other filter is applied here. It would shorten the page after the limit on tasks, and
        // a short page ends the listing.
        let named: Vec<u64> = query.ids.iter().map(|id| id.0).collect();
        let named = parameters.rows(&List::of_integers(&named));
        let ids = match query.exact {
            true => named,
            false => format!(
                "{named} UNION SELECT * FROM (SELECT DISTINCT id FROM jobs WHERE \"array\" IN ({named}) \
                 AND id >= {id} AND {in_time} ORDER BY id LIMIT {PAGE_SIZE} + 1) AS tasks"
            ),
        };
        conditions.push(parameters.is_among("id", &ids));
    }
    // An unfinished run is always its job's last.
    if query.history && !query.all_runs {
        let later = "SELECT 1 FROM jobs AS later WHERE later.id = jobs.id AND later.run > jobs.run";
        conditions.push(format!("NOT EXISTS ({later})"));
    }
    let conditions = conditions.join(" AND ");
    let sql =
        format!("SELECT record FROM {table} WHERE {conditions} ORDER BY id, run LIMIT {PAGE_SIZE}");
    connection.records(&sql, parameters.values)
}

/// An array task's events begin with those of its array from before the task had its own record.
fn read_events(connection: &mut Connection, job: &Job) -> Result<Vec<Event>> {
    let sql = "SELECT record FROM events WHERE job = ?1 \
               AND position < (SELECT min(position) FROM events WHERE job = ?2) ORDER BY position";
    let mut history: Vec<Event> =
        connection.records(sql, values![job.array_job_id().0, job.id.0])?;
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
