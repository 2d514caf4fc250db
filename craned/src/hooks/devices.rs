//! Tells the controller when a configured device file cannot be denied to a step, as when it is missing.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crane_model::node::{Enforcement, EnforcementGap};
use crane_model::text::Printable;
use crane_model::wire::FromNode;

use crate::node::Node;

/// A driver may create its files long after craned has started.
const INTERVAL: Duration = Duration::from_secs(5);

/// `with_all_files` is what the node enforces when every file exists.
pub(super) async fn check_periodically(
    node: Arc<Node>,
    with_all_files: Enforcement,
    files: Vec<PathBuf>,
) {
    let mut reported = None;
    loop {
        let mut enforcement = with_all_files.clone();
        enforcement.gaps.extend(gap(&files));
        if reported.as_ref() != Some(&enforcement) {
            node.tell_controller(FromNode::Enforces(reported.insert(enforcement).clone()));
        }
        if files.is_empty() {
            return;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn gap(files: &[PathBuf]) -> Option<EnforcementGap> {
    let mut faults =
        files.iter().filter_map(|file| Some((file, crane_cgroup::check_deniable(file).err()?)));
    let (first, why) = faults.next()?;
    let why = match faults.count() {
        0 => format!("{}: {why}", Printable(first)),
        more => format!("{} and {more} more: {why}", Printable(first)),
    };
    Some(EnforcementGap { what: Enforcement::DEVICE_ISOLATION.to_owned(), why })
}
