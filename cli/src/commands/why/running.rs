//! What a job that holds its nodes is doing, and when that will end.

use std::collections::BTreeSet;

use crane_model::{
    ClusterReport, EventKind, HostList, JobReport, JobState, NodeName, Part, Run, Step,
};

use super::ended::{intervention, limit_changes};
use super::words::{Point, length, limit, list, step_name, title, when, who};

pub(super) fn points(report: &JobReport, run: &Run, cluster: &ClusterReport) -> Vec<Point> {
    let (job, now) = (&report.job, report.now);
    let (title, nodes, since) = (title(job), job.nodes(), when(run.started_at, now));
    let headline = match job.state() {
        JobState::Completing => {
            format!("{title} is ending on {nodes}, where it started at {since}.")
        }
        JobState::Suspended => {
            let pick = |kind: &EventKind| {
                if let EventKind::Suspended { by } = kind { Some(*by) } else { None }
            };
            let by = who(report, pick).map(|who| format!(" by {who}")).unwrap_or_default();
            format!("{title} was suspended{by}. It has held {nodes} since {since}.")
        }
        _ if !run.prologs.0.is_empty() => format!("{title} was given {nodes} at {since}."),
        _ => format!("{title} has been running on {nodes} since {since}."),
    };
    let mut points = vec![Point::new("state", headline)];
    points.extend(hook(report, run));
    points.push(Point::new("end", end(report, run)));
    points.extend(limit_changes(report));
    points.extend(waiting_steps(report));
    points.extend(lagging_nodes(report, cluster));
    points
}

fn unfinished(report: &JobReport) -> impl Iterator<Item = &Step> + Clone {
    report.steps.iter().filter(|step| step.outcome.is_none())
}

fn nodes_where(report: &JobReport, holds: impl Fn(&Part) -> bool) -> HostList {
    let parts = unfinished(report).flat_map(|step| &step.parts).filter(|part| holds(part));
    parts.map(|part| part.share.node.clone()).collect::<BTreeSet<NodeName>>().into_iter().collect()
}

fn hook(report: &JobReport, run: &Run) -> Option<Point> {
    let text = if !run.prologs.0.is_empty() {
        format!("It waits for the site's prolog on {}, and its clock has not started.", run.prologs)
    } else if !run.epilogs.0.is_empty() && unfinished(report).next().is_none() {
        format!("Its processes are gone, and it waits for the site's epilog on {}.", run.epilogs)
    } else {
        return None;
    };
    Some(Point::new("hook", text))
}

fn end(report: &JobReport, run: &Run) -> String {
    let (job, now) = (&report.job, report.now);
    if let Some(ending) = run.ending {
        let left =
            nodes_where(report, |part| part.boot.is_some() && part.progress.verdict().is_none());
        let left = (!left.0.is_empty()).then(|| {
            format!(" Processes are left on {left}; any that outlast KillWait are killed.")
        });
        let why = intervention(report, ending.cause);
        return format!(
            "Its end began at {}: {why}.{}",
            when(run.clock.at, now),
            left.unwrap_or_default()
        );
    }
    let resume = format!("An admin can resume it: ccontrol resume {}", job.reference());
    let time_left = job.terms.end().map(|end| length(end.saturating_sub(job.elapsed(now))));
    match (job.end_time(now), job.terms.cut, time_left) {
        (_, _, Some(left)) if job.terms.suspended => {
            format!("Its clock is stopped with {left} left. {resume}")
        }
        _ if job.terms.suspended => format!("It has no time limit. {resume}"),
        (None, ..) => "It has no time limit, so it runs until it exits or is cancelled.".to_owned(),
        (Some(end), Some(cut), _) => {
            format!("It will be ended at {}: {}.", when(end, now), intervention(report, cut.cause))
        }
        (Some(end), None, _) => {
            format!("It reaches its time limit of {} at {}.", limit(job.limit()), when(end, now))
        }
    }
}

fn waiting_steps(report: &JobReport) -> Option<Point> {
    let name = |step: &Step| step_name(&report.job, step);
    let waiting: Vec<&Step> = unfinished(report).filter(|step| step.parts.is_empty()).collect();
    let what = if waiting.iter().all(|step| step.spec.gres.is_unstated()) {
        "CPUs"
    } else {
        "CPUs or devices"
    };
    let holders = list(unfinished(report).filter(|step| step.holds_cpus()).map(name), 0);
    let text = match holders.is_empty() {
        true => "These steps start once the job is running:".to_owned(),
        false => format!(
            "These steps wait for {what} held by {holders}; crun --overlap would share them:"
        ),
    };
    let line =
        |step: &&Step| format!("{}, since {}", name(step), when(step.started_at, report.now));
    (!waiting.is_empty()).then(|| Point::new("steps", text).listing(waiting.iter().map(line), 0))
}

fn lagging_nodes(report: &JobReport, cluster: &ClusterReport) -> Vec<Point> {
    let revision = report.job.terms.revision;
    let behind = nodes_where(report, |part| revision > 0 && part.lacks(revision));
    let held: BTreeSet<&NodeName> = report.job.shares().iter().map(|share| &share.node).collect();
    let away = cluster.nodes.iter().filter(|node| !node.connected && held.contains(&node.name));
    let away: HostList = away.map(|node| node.name.clone()).collect();
    let texts = [
        (
            &away,
            format!(
                "The controller has lost touch with {away}, so it may have missed what happened there. Limits and warnings are kept all the same."
            ),
        ),
        (
            &behind,
            format!(
                "Its last change has not reached {behind}; until it does, the old terms hold there."
            ),
        ),
    ];
    let texts = texts.into_iter().filter(|(nodes, _)| !nodes.0.is_empty());
    texts.map(|(_, text)| Point::new("nodes", text)).collect()
}
