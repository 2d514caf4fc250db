//! `ccontrol show config`: what tools ask about a cluster, under Slurm's names.

use crane_model::{LocalTime, bounds};
use serde_json::json;

use crate::tool::{Invocation, SLURM_RELEASE, say};

pub(super) async fn show(invocation: &Invocation, as_json: bool) -> anyhow::Result<u8> {
    let cluster = invocation.controller()?.cluster().await?;
    let settings = [
        ("ClusterName", cluster.name),
        ("MaxArraySize", bounds::ARRAY_TASKS.most.to_string()),
        // This is how Slurm says that it never forgets a finished job.
        ("MinJobAge", "0 sec".to_owned()),
        ("SLURM_VERSION", SLURM_RELEASE.to_owned()),
    ];
    if as_json {
        let pairs = settings.into_iter().map(|(key, value)| (key, json!(value)));
        say!("{:#}", pairs.collect::<serde_json::Value>())?;
        return Ok(0);
    }
    say!("Configuration data as of {}", LocalTime(cluster.now))?;
    settings.iter().try_for_each(|(key, value)| say!("{key:<23} = {value}"))?;
    Ok(0)
}
