//! `ccontrol create`, `update` and `delete` for reservations, with Slurm's keys and CraneSched's.

use std::time::Duration;

use crane_model::api::{ReservationMembers, ReservationRequest, ReservationVerb};
use crane_model::job::{Rounding, TimeLimit};
use crane_model::text::{Invalid, suggestions};

use super::key_value::{NO_SPACES, has_key, not_a_pair};
use super::options::{Options, is_reservation_word};
use super::show;
use crate::base::datetime::{self, Day};
use crate::base::invocation::Invocation;
use crate::base::output::outln;
use crate::base::usage::UsageError;
use crate::base::users::uid;
use crate::client::controller::Controller;

const KEYS: [&str; 11] = [
    "ReservationName",
    "StartTime",
    "EndTime",
    "Duration",
    "Nodes",
    "NodeCnt",
    "PartitionName",
    "Users",
    "Accounts",
    "Flags",
    "MaxStartDelay",
];

/// Whether the words of an `update` are about a reservation.
pub(super) fn applies_to(words: &[String]) -> bool {
    has_key(words, is_reservation_word)
}

pub(super) async fn run(
    invocation: &Invocation,
    options: &Options,
    verb: ReservationVerb,
    words: &[String],
) -> anyhow::Result<u8> {
    if !applies_to(words) {
        return Err(UsageError(
            "name what to create or delete (try `create reservation NAME …` or `delete NodeName=HOSTS`)"
                .to_owned(),
        )
        .into());
    }
    let mut request = ReservationRequest { verb, ..ReservationRequest::default() };
    let mut expects_name = false;
    for word in words {
        match word.split_once('=') {
            Some((key, value)) => {
                set(&mut request, key, value.trim(), invocation.dialect.rounding())
                    .map_err(|why| UsageError(format!("{word}: {why}")))?
            }
            None if expects_name => request.name.clone_from(word),
            None if is_reservation_word(word) => {}
            None => return Err(not_a_pair(word, NO_SPACES).into()),
        }
        expects_name = !expects_name && is_reservation_word(word);
    }
    if verb != ReservationVerb::Create && request.name.is_empty() {
        return Err(UsageError("name the reservation, with ReservationName=".to_owned()).into());
    }
    if request.duration.is_some() && request.end.is_some() {
        return Err(UsageError("give a Duration or an EndTime, not both".to_owned()).into());
    }

    let reservation = Controller::find(invocation.config())?.reserve(&request).await?;
    match verb {
        _ if options.json => outln!(
            "{:#}",
            crane_model::text::PrintableJson(
                show::reservation::record(&reservation, jiff::Timestamp::now()).json
            )
        )?,
        ReservationVerb::Create => outln!("Reservation created: {}", reservation.name)?,
        ReservationVerb::Update => outln!("Reservation updated.")?,
        ReservationVerb::Delete => {}
    }
    Ok(0)
}

fn set(
    request: &mut ReservationRequest,
    key: &str,
    value: &str,
    rounding: Rounding,
) -> Result<(), Invalid> {
    let list = || value.split(',').map(str::trim).filter(|item| !item.is_empty());
    match key.to_ascii_lowercase().as_str() {
        key if key == "name" || is_reservation_word(key) => request.name = value.to_owned(),
        "starttime" | "start" => request.start = Some(datetime::parse(value, Day::Next)?),
        "endtime" | "end" => request.end = Some(datetime::parse(value, Day::Next)?),
        "duration" => request.duration = Some(TimeLimit::parse(value, rounding)?),
        "nodes" | "node" => request.nodes = value.parse()?,
        "nodecnt" | "nodecount" => {
            let count = value.parse().ok().filter(|count| *count > 0);
            request.node_count =
                Some(count.ok_or_else(|| Invalid("give a whole number, from 1".to_owned()))?);
        }
        "partitionname" | "partition" => request.partition = Some(value.to_owned()),
        "users" | "user" => {
            let uids = list().map(|name| {
                uid(name)
                    .map(|uid| uid.to_string())
                    .ok_or_else(|| Invalid(format!("unknown user {name:?}")))
            });
            request.users = Some(ReservationMembers { names: uids.collect::<Result<_, _>>()? });
        }
        "accounts" | "account" => match list().find(|name| name.starts_with('-')) {
            Some(name) => {
                return Err(Invalid(format!(
                    "{name:?} would deny an account, which is not supported"
                )));
            }
            None => {
                request.accounts =
                    Some(ReservationMembers { names: list().map(str::to_owned).collect() })
            }
        },
        "flags" | "flag" => {
            let (mut maintenance, mut ignores_jobs) = (false, false);
            for flag in list() {
                match flag.to_ascii_uppercase().as_str() {
                    "MAINT" | "MAINTENANCE" => maintenance = true,
                    "IGNORE_JOBS" => ignores_jobs = true,
                    _ => {
                        return Err(Invalid(format!(
                            "the flag {flag:?} is not supported (try MAINT or IGNORE_JOBS)"
                        )));
                    }
                }
            }
            (request.maintenance, request.ignores_jobs) = (Some(maintenance), Some(ignores_jobs));
        }
        // Zero means no delay here, but parsed as a time limit it would mean unlimited.
        "maxstartdelay"
            if value.starts_with('0') && !value.contains(|digit| matches!(digit, '1'..='9')) =>
        {
            request.max_start_delay = Some(Duration::ZERO)
        }
        "maxstartdelay" => {
            let delay = TimeLimit::parse(value, rounding)?.duration();
            request.max_start_delay =
                Some(delay.ok_or_else(|| Invalid("the delay must have an end".to_owned()))?);
        }
        _ => {
            let similar = suggestions(key, KEYS);
            return Err(Invalid(format!("unknown key {key:?} (try {})", similar.join(", "))));
        }
    }
    Ok(())
}
