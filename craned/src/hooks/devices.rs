//! Tells the controller of configured device files that cannot be denied to a step.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crane_model::{Enforcement, FromNode, Gap, Printable};

use super::runner::Runner;

/// A driver may make its files long after craned has started.
const INTERVAL: Duration = Duration::from_secs(5);

/// `surveyed` is what the node enforces when every file is there.
pub(super) async fn keep_looking(runner: Arc<Runner>, surveyed: Enforcement, files: Vec<PathBuf>) {
    let mut told = None;
    loop {
        let mut enforcement = surveyed.clone();
        enforcement.gaps.extend(gap(&files));
        if told.as_ref() != Some(&enforcement) {
            runner.say(FromNode::Enforces(told.insert(enforcement).clone()));
        }
        if files.is_empty() {
            return;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn gap(files: &[PathBuf]) -> Option<Gap> {
    let mut faults =
        files.iter().filter_map(|file| Some((file, crane_cgroup::check_deniable(file).err()?)));
    let (first, why) = faults.next()?;
    let why = match faults.count() {
        0 => format!("{}: {why}", Printable(first)),
        more => format!("{} and {more} more: {why}", Printable(first)),
    };
    Some(Gap { what: Enforcement::DENIAL.to_owned(), why })
}
