//! The conditions of long dependencies that have changed since their jobs' records were written.
//!
//! Writing the whole record whenever one of thousands of predecessors ends would cost the square of
//! their number.

use anyhow::Result;
use crane_model::job::{Condition, ConditionState, Job, JobId};
use crane_protos::Message;

use super::damage;
use super::sql::Connection;
use super::values::{Value, values};
use crate::core::{ConditionChange, is_long};

pub(super) const ALL: &str = "SELECT record, job, position FROM conditions";

pub(super) fn write(change: &ConditionChange) -> (&'static str, Vec<Value>) {
    match change {
        ConditionChange::Set { job, index, condition } => (
            "INSERT INTO conditions VALUES (?1, ?2, ?3) \
             ON CONFLICT (job, position) DO UPDATE SET record = ?3",
            values![job.0, *index, condition.to_bytes()],
        ),
        ConditionChange::Forget(job) => ("DELETE FROM conditions WHERE job = ?1", values![job.0]),
    }
}

pub(super) fn read_all(connection: &mut Connection) -> Result<Vec<(JobId, u32, Condition)>> {
    let mut all = Vec::new();
    for (id, index, newer) in read(connection, ALL, values![], &mut Vec::new())? {
        let condition = match newer {
            None => as_in_record(connection, id, index)?.map(failed),
            newer => newer,
        };
        all.extend(condition.map(|condition| (id, index, condition)));
    }
    Ok(all)
}

fn as_in_record(connection: &mut Connection, job: JobId, index: u32) -> Result<Option<Condition>> {
    let sql = "SELECT record FROM jobs WHERE id = ?1 AND ended_at IS NULL";
    let job = connection.rows(sql, values![job.0], |row| Ok(row.record::<Job>(0).ok()))?.pop();
    Ok(job.flatten().and_then(|job| job.spec.dependency.conditions.into_iter().nth(index as usize)))
}

/// A damaged row may have recorded a predecessor's failure, so the job must not start on its account.
fn failed(condition: Condition) -> Condition {
    Condition { state: ConditionState::Failed, ..condition }
}

/// Brings a record that has just been read up to date. Damage is described in `found`.
pub(super) fn apply(
    connection: &mut Connection,
    job: &mut Job,
    found: &mut Vec<String>,
) -> Result<()> {
    if job.outcome().is_some() || !is_long(&job.spec.dependency) {
        return Ok(());
    }
    let sql = format!("{ALL} WHERE job = ?1");
    for (_, index, newer) in read(connection, &sql, values![job.id.0], found)? {
        if let Some(condition) = job.spec.dependency.conditions.get_mut(index as usize) {
            *condition = newer.unwrap_or_else(|| failed(condition.clone()));
        }
    }
    Ok(())
}

/// A damaged row is logged, and has no condition.
fn read(
    connection: &mut Connection,
    sql: &str,
    values: Vec<Value>,
    found: &mut Vec<String>,
) -> Result<Vec<(JobId, u32, Option<Condition>)>> {
    let mut conditions = Vec::new();
    connection.each(sql, values, |row| {
        let condition = damage::decode(damage::CONDITION, &row).map_err(|message| {
            damage::log(message.clone());
            found.push(message);
        });
        conditions.push((JobId(row.get(1)?), row.get(2)?, condition.ok()));
        Ok(())
    })?;
    Ok(conditions)
}
