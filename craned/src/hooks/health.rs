//! Heartbeats and health checks. A node that cannot launch a step fails its health check.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crane_model::node::Hook;
use crane_model::wire::FromNode;
use tokio::time::{sleep, timeout};

use super::devices::INSPECTION_HANGS;
use super::runner::Runner;
use crate::node::Node;
use crate::spool;
use crate::steps::supervisors::Supervisors;

/// How soon a node that could not launch a step is checked again.
pub(super) const RETRY: Duration = Duration::from_secs(2);

pub(super) async fn send_heartbeats(node: Arc<Node>, interval: Duration) {
    loop {
        node.tell_controller(FromNode::Heartbeat);
        sleep(interval).await;
    }
}

/// Makes craned's own checks, and then runs the site's program. Every failure is reported, since an
/// admin may have resumed the node. Of several passes in a row, only the first is reported.
pub(super) async fn check_periodically(
    runner: Arc<Runner>,
    supervisors: Arc<Supervisors>,
    program: Option<Hook>,
    interval: Duration,
) {
    let (node, retry, mut had_passed) = (&runner.node, interval.min(RETRY), false);
    loop {
        let (failure, pause) = match check_launches(node, &supervisors).await {
            Ok(()) => {
                let outcome = runner.run(program.as_ref(), "health_check", None).await;
                (outcome.err().map(|failure| failure.how), interval)
            }
            Err(failure) => (Some(failure), retry),
        };
        // A launch may have failed while the program ran.
        let passed = failure.is_none() && !node.needs_trial.load(Ordering::Relaxed);
        if failure.is_some() || (passed && !had_passed) {
            node.tell_controller(FromNode::HealthChecked { failure });
        }
        had_passed = passed;
        if timeout(pause, node.launch_failed.notified()).await.is_ok() {
            had_passed = false;
            sleep(retry).await;
        }
    }
}

/// A trial launch is made only after a real one has failed.
async fn check_launches(node: &Node, supervisors: &Supervisors) -> Result<(), String> {
    if node.is_inspection_hung.load(Ordering::Relaxed) {
        return Err(INSPECTION_HANGS.to_owned());
    }
    if !node.needs_trial.load(Ordering::Relaxed) {
        return node.spool.probe().map_err(spool::describe_failure);
    }
    supervisors.check_recovery().await?;
    node.needs_trial.store(false, Ordering::Relaxed);
    Ok(())
}
