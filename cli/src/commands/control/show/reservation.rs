//! `show reservation`.

use anyhow::ensure;
use crane_model::resources::Reservation;
use jiff::Timestamp;

use super::record::Record;
use crate::base::invocation::Invocation;
use crate::base::users::user_name;
use crate::client::controller::Controller;
use crate::format::value::Value;

pub(super) async fn records(
    invocation: &Invocation,
    names: &[&str],
) -> anyhow::Result<Vec<Record>> {
    let cluster = Controller::find(invocation.config())?.cluster().await?;
    let all = &cluster.reservations;
    for name in names {
        ensure!(all.iter().any(|known| known.name == *name), "there is no reservation {name:?}");
    }
    let selected =
        all.iter().filter(|known| names.is_empty() || names.contains(&known.name.as_str()));
    Ok(selected.map(|reservation| record(reservation, cluster.now)).collect())
}

pub(crate) fn record(reservation: &Reservation, now: Timestamp) -> Record {
    let Reservation { name, start, duration, nodes, users, accounts, .. } = reservation;
    let flags = [("MAINT", reservation.maintenance), ("IGNORE_JOBS", reservation.ignores_jobs)];
    let flags = flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name);
    let end = Some(reservation.end()).filter(|end| *end < Timestamp::MAX);
    let delay = reservation.max_start_delay.map_or(Value::Missing("(null)"), Value::Duration);
    Record::from_lines(vec![
        vec![
            ("ReservationName", Value::display(name)),
            ("StartTime", Value::DateTime(*start)),
            ("EndTime", Value::datetime(end)),
            ("Duration", Value::limit(*duration)),
        ],
        vec![
            ("Nodes", Value::display(nodes)),
            ("NodeCnt", Value::Number(nodes.0.len() as u64)),
            ("Flags", Value::list(flags)),
        ],
        vec![
            ("Users", Value::list(users.iter().map(|uid| user_name(*uid)))),
            ("Accounts", Value::list(accounts)),
            (
                "State",
                Value::display(if reservation.is_active(now) { "ACTIVE" } else { "INACTIVE" }),
            ),
            ("MaxStartDelay", delay),
        ],
    ])
}
