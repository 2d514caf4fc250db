//! Reads the events to list with each run of a job.
//!
//! A job's last run gets its whole history, and an earlier run only its own events. The history is
//! read once for all of the runs, on however many pages they are listed.

use std::sync::Arc;

use anyhow::Result;
use crane_model::job::{Event, EventKind, Job, JobId};

use super::damage;
use super::sql::Connection;
use super::values::values;

/// The history of the job whose earlier run was listed last.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct RunEvents(Option<Arc<(JobId, Vec<Event>)>>);

impl RunEvents {
    /// Damaged events are described in `found`.
    pub(super) fn of(
        &mut self,
        connection: &mut Connection,
        job: &Job,
        found: &mut Vec<String>,
    ) -> Result<Vec<Event>> {
        if let Some(own) = self.of_earlier_run(job) {
            return Ok(own);
        }
        let mut history = read_history(connection, job, found)?;
        // A listing of last runs alone never gets further.
        if job.outcome().is_none() || history.iter().all(|event| event.run <= job.restarts) {
            return Ok(history);
        }
        history.sort_by_key(|event| event.run);
        self.0 = Some(Arc::new((job.id, history)));
        Ok(self.of_earlier_run(job).unwrap_or_default())
    }

    fn of_earlier_run(&self, job: &Job) -> Option<Vec<Event>> {
        let (_, history) = self.0.as_deref().filter(|(id, _)| *id == job.id)?;
        let end = history.partition_point(|event| event.run <= job.restarts);
        let start = history.partition_point(|event| event.run < job.restarts);
        (end < history.len()).then(|| history[start..end].to_vec())
    }
}

/// An array task's events begin with those of its array from before the task had its own record.
fn read_history(
    connection: &mut Connection,
    job: &Job,
    found: &mut Vec<String>,
) -> Result<Vec<Event>> {
    let sql = "SELECT record, job FROM events WHERE job = ?1 \
               AND position < (SELECT min(position) FROM events WHERE job = ?2) ORDER BY position";
    let mut history: Vec<Event> = damage::intact(
        connection,
        damage::EVENT,
        (sql, values![job.array_job_id().0, job.id.0]),
        found,
    )?;
    let started = history.iter().position(|event| matches!(event.kind, EventKind::Started { .. }));
    history.truncate(started.unwrap_or(usize::MAX));
    let sql = "SELECT record, job FROM events WHERE job = ?1 ORDER BY position";
    for event in
        damage::intact::<Event>(connection, damage::EVENT, (sql, values![job.id.0]), found)?
    {
        event.add_to(&mut history);
    }
    Ok(history)
}
