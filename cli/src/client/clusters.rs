//! `--clusters`, which may name only the cluster that the command is already talking to.

use super::controller::Controller;

/// This cluster's name, which must be among those that `--clusters` gave.
pub(crate) async fn check_clusters_option(
    named: &str,
    controller: &mut Controller,
) -> anyhow::Result<String> {
    let own = controller.cluster().await?.name;
    anyhow::ensure!(
        named
            .split(',')
            .any(|name| name.eq_ignore_ascii_case("all") || name.eq_ignore_ascii_case(&own)),
        "this is cluster {own}, and --clusters={named} leaves it out (name another's configuration with --config)"
    );
    Ok(own)
}
