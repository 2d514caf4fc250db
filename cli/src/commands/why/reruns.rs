//! A job's earlier runs, and why another followed each.

use crane_model::{Cause, JobReport};

use super::ended::{cause, requeuer};
use super::warnings;
use super::words::{Point, clock, count, length};

/// The last run comes first.
pub(super) fn point(earlier: &[JobReport]) -> Option<Point> {
    let text = format!("It had {}:", count(earlier.len() as u32, "earlier run", "earlier runs"));
    (!earlier.is_empty())
        .then(|| Point::new("runs", text).listing(earlier.iter().rev().filter_map(run), 0))
}

fn run(report: &JobReport) -> Option<String> {
    let job = &report.job;
    let outcome = job.outcome()?;
    let verdict = &outcome.verdict;
    let sequel = match (verdict.cause, requeuer(report)) {
        (Cause::Requeued, _) => String::new(),
        (_, Some(who)) => format!("; it was requeued by {who}"),
        (Cause::TimeLimit | Cause::Exited, _) => "; --requeue-on requeued it".to_owned(),
        _ => ", so it was requeued".to_owned(),
    };
    let warnings: String = warnings::in_brief(report).map(|text| format!(" {text}")).collect();
    Some(format!(
        "run {} ended at {}, after {} on {}: {}{sequel}.{warnings}",
        job.restarts + 1,
        clock(outcome.at, report.now),
        length(job.elapsed(report.now)),
        job.nodes(),
        cause(report, verdict)
    ))
}
