//! `ccontrol update NodeName=…`: drains nodes, evicts their jobs, sets them down, resumes them, and
//! accepts a change of their hardware.

use std::time::Duration;

use anyhow::Context;
use crane_model::api::{NodeChange, NodeUpdate};
use crane_model::job::{Rounding, TimeLimit};
use crane_model::text::{HostList, Invalid, parse_seconds, suggestions};

use super::key_value::{Pair, has_key, pairs};
use crate::base::invocation::Invocation;
use crate::base::usage::UsageError;
use crate::client::controller::Controller;

const STATES: [(&str, NodeChange); 8] = [
    ("drain", NodeChange::Drain),
    ("down", NodeChange::Down),
    ("resume", NodeChange::Resume),
    ("undrain", NodeChange::Undrain),
    ("idle", NodeChange::Resume),
    ("drained", NodeChange::Drain),
    ("draining", NodeChange::Drain),
    ("fail", NodeChange::Drain),
];

/// Whether the words of an `update` are about nodes.
pub(super) fn applies_to(words: &[String]) -> bool {
    has_key(words, is_node_key)
}

fn is_node_key(key: &str) -> bool {
    ["nodename", "node", "nodenames"].contains(&key.to_ascii_lowercase().as_str())
}

pub(super) async fn run(invocation: &Invocation, words: &[String]) -> anyhow::Result<u8> {
    let updates = parse(words)?;
    let mut controller = Controller::find(invocation.config())?;
    for update in updates {
        let updated = controller.update_nodes(&update).await;
        let updated = match update.change {
            NodeChange::DetectHardware => updated.context("Hardware=detect")?,
            NodeChange::Evict(_) => updated.context("Evict")?,
            _ => updated?,
        };
        invocation.notices(&updated.notices);
    }
    Ok(0)
}

/// The hardware comes first, since a node that has lost some cannot be resumed.
fn parse(words: &[String]) -> Result<Vec<NodeUpdate>, UsageError> {
    let (mut hardware, mut evict) = (None, None);
    let (mut nodes, mut change, mut reason) = (HostList::default(), None, None);
    for pair in pairs(words, is_node_key, "put quotes around a Reason with spaces") {
        let Pair { key, value, .. } = pair?;
        let located = |Invalid(why)| UsageError(format!("{key}: {why}"));
        match key.to_ascii_lowercase().as_str() {
            _ if is_node_key(key) => nodes.0.extend(value.parse::<HostList>().map_err(located)?.0),
            "state" => change = Some(state(value.trim()).map_err(located)?),
            "reason" => reason = Some(value.trim_matches('"').to_owned()),
            "evict" => evict = Some(time_to_leave(value).map_err(located)?),
            "hardware" if value.trim().eq_ignore_ascii_case("detect") => {
                hardware = Some(NodeChange::DetectHardware);
            }
            "hardware" => {
                return Err(located(Invalid(format!("unknown value {value:?} (try detect)"))));
            }
            _ => {
                let similar =
                    suggestions(key, ["NodeName", "State", "Reason", "Evict", "Hardware"]);
                return Err(UsageError(format!(
                    "unknown key {key:?} (try {})",
                    similar.join(" or ")
                )));
            }
        }
    }
    if nodes.0.is_empty() {
        return Err(UsageError("name the nodes to update, with NodeName=".to_owned()));
    }
    if evict.is_some() && change.is_some_and(|change| change != NodeChange::Drain) {
        return Err(UsageError("Evict= goes with State=drain".to_owned()));
    }
    let change =
        evict.map(NodeChange::Evict).or(change).or(reason.as_ref().map(|_| NodeChange::Reword));
    if hardware.or(change).is_none() {
        let why = "give State=drain, State=down or State=resume, or Hardware=detect";
        return Err(UsageError(why.to_owned()));
    }
    let reason = reason.unwrap_or_default();
    let update = |change| NodeUpdate { nodes: nodes.clone(), change, reason: reason.clone() };
    Ok(hardware.into_iter().chain(change).map(update).collect())
}

/// A plain number is seconds, as in a warning's lead.
fn time_to_leave(text: &str) -> Result<Duration, Invalid> {
    if text.contains(':') {
        return Ok(TimeLimit::parse(text, Rounding::Exact)?.duration().unwrap_or_default());
    }
    Ok(Duration::from_secs(parse_seconds(text)?.into()))
}

fn state(word: &str) -> Result<NodeChange, Invalid> {
    let known = STATES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    known.map(|(_, change)| *change).ok_or_else(|| {
        let similar = suggestions(word, STATES[..4].iter().map(|(name, _)| *name));
        Invalid(format!("unknown state {word:?} (try {})", similar.join(", ")))
    })
}
