//! `ccontrol reconfigure`, `delete NodeName=…` and `show members`.

use crane_model::{Done, HostList, Member, Removal};

use super::line::Line;
use crate::base::invocation::Invocation;
use crate::base::usage::UsageError;
use crate::client::controller::Controller;
use crate::format::value::Value;

pub(super) async fn reconfigure(invocation: &Invocation, words: &[String]) -> anyhow::Result<u8> {
    if let Some(word) = words.first() {
        return Err(UsageError(format!(
            "{word}: reconfigure takes no settings, but reads the file"
        ))
        .into());
    }
    let done = Controller::find(invocation.config())?
        .ask(async |client| client.reconfigure().await)
        .await?;
    Ok(conclude(invocation, &done))
}

/// The hosts that the words of a `delete` name, if that is what they are about.
pub(super) fn hosts_among(words: &[String]) -> Option<&str> {
    let (key, hosts) = match words {
        [word] => word.split_once('=')?,
        [key, hosts] => (key.as_str(), hosts.as_str()),
        _ => return None,
    };
    ["nodename", "node", "host"].contains(&key.to_ascii_lowercase().as_str()).then_some(hosts)
}

pub(super) async fn delete(invocation: &Invocation, hosts: &str) -> anyhow::Result<u8> {
    let hosts: HostList = hosts.parse().map_err(|why| UsageError(format!("NodeName: {why}")))?;
    let removal = Removal { hosts };
    let mut controller = Controller::find(invocation.config())?;
    let done = controller.once(async |client| client.remove_hosts(&removal).await).await?;
    Ok(conclude(invocation, &done))
}

pub(super) async fn members(invocation: &Invocation, names: &[&str]) -> anyhow::Result<Vec<Line>> {
    let chosen = names.first().map(|_| names.join(",").parse::<HostList>()).transpose()?;
    let mut roster = Controller::find(invocation.config())?
        .ask(async |client| client.query_hosts().await)
        .await?;
    roster
        .members
        .retain(|member| chosen.iter().all(|hosts| hosts.0.contains(&member.identity.name)));
    let line = |Member { identity, joined_at, .. }: Member| {
        vec![
            ("HostName", Value::shown(identity.name)),
            ("Role", Value::shown(identity.role)),
            ("JoinTime", Value::Moment(joined_at)),
        ]
    };
    Ok(roster.members.into_iter().map(line).collect())
}

fn conclude(invocation: &Invocation, done: &Done) -> u8 {
    done.notices.iter().for_each(|notice| invocation.notice(notice));
    0
}
