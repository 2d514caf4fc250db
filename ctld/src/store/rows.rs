//! The core's records as rows: what a batch writes, and what a new controller reads.

use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result};
use crane_model::{Event, Job, JobId, Step, StepId, StepKey};
use crane_protos::Message;
use jiff::Timestamp;

use super::sql::{Connection, Location, Row, Value, values};
use super::{Digested, Submission};
use crate::core::{Association, Effects, Packed, Snapshot, Usage};

type Write = (&'static str, Vec<Value>);

/// How many jobs pass from one thread to another together.
const LOT: usize = 128;

/// In `usage`, the uid of a row that is an account's.
const NO_USER: i64 = -1;

pub(super) fn writes<'a>(
    effects: &'a Effects,
    submissions: &'a [Submission],
    connection: &Connection,
) -> impl Iterator<Item = Write> + use<'a> {
    let usage_sql = connection.pick(
"INSERT INTO usage VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET cpu_seconds = ?3, at = ?4",
"INSERT INTO usage VALUES (?1, ?2, ?3, ?4) \
         ON CONFLICT (uid, sha256(account)) DO UPDATE SET cpu_seconds = ?3, at = ?4");
    let reservations = effects.reservations.iter().map(|(name, reservation)| match reservation {
        Some(reservation) => (
            "INSERT INTO reservations VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2",
            values![name.as_str(), reservation.to_bytes()],
        ),
        None => ("DELETE FROM reservations WHERE name = ?1", values![name.as_str()]),
    });
    let nodes = effects.nodes.iter().map(|node| {
        let sql = "INSERT INTO nodes VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2";
        (sql, values![node.name.as_str(), node.to_bytes()])
    });
    let members = effects.members.iter().map(|(name, member)| match member {
        Some(member) => (
            "INSERT INTO members VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2",
            values![name.as_str(), member.to_bytes()],
        ),
        None => ("DELETE FROM members WHERE name = ?1", values![name.as_str()]),
    });
    let invitations = effects.invitations.iter().flat_map(|all| {
        let each =
            all.iter().map(|one| ("INSERT INTO invitations VALUES (?1)", values![one.to_bytes()]));
        [("DELETE FROM invitations", values![])].into_iter().chain(each)
    });
    (submissions.iter().flat_map(submission))
        .chain(effects.jobs.iter().map(job))
        .chain(effects.steps.iter().map(|one| step(one)))
        .chain(effects.events.iter().map(event))
        .chain(effects.usage.iter().map(move |one| (usage_sql, usage(one))))
        .chain(reservations)
        .chain(nodes)
        .chain(members)
        .chain(invitations)
}

fn submission(Submission { key, step, payload }: &Submission) -> impl Iterator<Item = Write> {
    let parts = payload.iter().flat_map(|Digested { digests, payload }| {
        [(digests.script, &payload.script), (digests.environment, &payload.environment)]
    });
    let sql = "INSERT INTO payloads VALUES (?1, ?2) ON CONFLICT DO NOTHING";
    let payloads =
        parts.map(move |(digest, bytes)| (sql, values![&digest.0[..], bytes.as_bytes()]));
    payloads
        .chain([("INSERT INTO submissions VALUES (?1, ?2)", values![&key.0[..], step.to_bytes()])])
}

fn job(job: &Packed<Job>) -> Write {
    let array = job.array.as_ref().map(|part| part.job.0);
    let ended_at = job.outcome().map(|outcome| outcome.at.as_microsecond());
    let sql = "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5) \
               ON CONFLICT (id, run) DO UPDATE SET \"array\" = ?3, ended_at = ?4, record = ?5";
    (sql, values![job.id.0, job.restarts, array, ended_at, job.to_bytes()])
}

fn step(step: &Step) -> Write {
    let StepKey { job, run, step: id } = step.key;
    let sql = "INSERT INTO steps VALUES (?1, ?2, ?3, ?4, ?5) \
               ON CONFLICT (job, run, step) DO UPDATE SET finished = ?4, record = ?5";
    (sql, values![job.0, run, position(id), step.outcome.is_some(), step.to_bytes()])
}

fn event((job, event): &(JobId, Event)) -> Write {
    ("INSERT INTO events (job, record) VALUES (?1, ?2)", values![job.0, event.to_bytes()])
}

fn usage(Usage { holder, cpu_seconds, at }: &Usage) -> Vec<Value> {
    let (uid, account) = match holder {
        Association::User(uid) => (i64::from(*uid), ""),
        Association::Account(name) => (NO_USER, name.as_str()),
    };
    values![uid, account.as_bytes(), *cpu_seconds, at.as_microsecond()]
}

fn read_usage(row: Row<'_>) -> Result<Usage> {
    let holder = match row.get(0)? {
        NO_USER => Association::Account(String::from_utf8(row.get(1)?)?),
        uid => Association::User(uid.try_into()?),
    };
    Ok(Usage { holder, cpu_seconds: row.get(2)?, at: Timestamp::from_microsecond(row.get(3)?)? })
}

pub(super) fn snapshot(connection: &mut Connection) -> Result<Snapshot> {
    let steps = "SELECT steps.record FROM jobs CROSS JOIN steps \
                 WHERE job = id AND steps.run = jobs.run AND ended_at IS NULL AND finished = 0";
    let last_job = connection.first("SELECT coalesce(max(id), 0) FROM jobs", values![])?;
    Ok(Snapshot {
        last_job: last_job.unwrap_or_default(),
        steps: connection.records(steps, values![])?,
        usage: connection.rows("SELECT * FROM usage", values![], read_usage)?,
        reservations: connection.records("SELECT record FROM reservations", values![])?,
        members: connection.records("SELECT record FROM members", values![])?,
        invitations: connection.records("SELECT record FROM invitations", values![])?,
        nodes: connection.records("SELECT record FROM nodes", values![])?,
    })
}

/// They are read on another thread, while the caller takes them up. Decoding there too is slower,
/// as the two threads then contend for the allocator.
pub(super) fn unfinished_jobs(location: Location) -> impl Iterator<Item = Result<Packed<Job>>> {
    let (sender, lots) = sync_channel(4);
    std::thread::spawn(move || {
        let mut lot = Vec::new();
        let take = |row: Row<'_>| {
            lot.push(Ok(row.0[0].as_blob()?.into()));
            if lot.len() == LOT {
                sender.send(std::mem::take(&mut lot)).ok().context("nobody wants them")?;
            }
            Ok(())
        };
        let sql = "SELECT record FROM jobs WHERE ended_at IS NULL";
        let read =
            location.connect_to_read().and_then(|mut store| store.each(sql, values![], take));
        lot.extend(read.err().map(Err));
        sender.send(lot).ok();
    });
    lots.into_iter().flatten().map(|record| Ok(Packed::from_bytes(record?)?))
}

/// A job has a script or is held by calloc, never both.
pub(super) fn position(step: StepId) -> i64 {
    match step {
        StepId::Batch | StepId::Extern => -1,
        StepId::Numbered(number) => number.into(),
    }
}
