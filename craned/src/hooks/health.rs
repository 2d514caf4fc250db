//! Heartbeats and health checks. A node whose spool cannot take a step fails its health check.

use std::sync::Arc;
use std::time::Duration;

use crane_model::node::Hook;
use crane_model::wire::FromNode;
use tokio::time::{sleep, timeout};

use super::runner::Runner;
use crate::node::Node;
use crate::spool;

/// How soon a spool that has failed is checked again.
const SPOOL_RETRY: Duration = Duration::from_secs(2);

pub(super) async fn send_heartbeats(node: Arc<Node>, interval: Duration) {
    loop {
        node.tell_controller(FromNode::Heartbeat);
        sleep(interval).await;
    }
}

/// Checks the spool, and then runs the site's program. Every failure is reported, since an admin may
/// have resumed the node. Of several passes in a row, only the first is reported.
pub(super) async fn check_periodically(
    runner: Arc<Runner>,
    program: Option<Hook>,
    interval: Duration,
) {
    let (node, mut had_passed) = (&runner.node, false);
    loop {
        let (failure, pause) = match node.spool.probe() {
            Ok(()) => (runner.run(program.as_ref(), "health_check", None).await.err(), interval),
            Err(error) => (Some(spool::describe_failure(error)), interval.min(SPOOL_RETRY)),
        };
        let passed = failure.is_none();
        if !(passed && had_passed) {
            node.tell_controller(FromNode::HealthChecked { failure });
        }
        let spool_has_failed = timeout(pause, node.spool_failed.notified()).await.is_ok();
        had_passed = passed && !spool_has_failed;
    }
}
