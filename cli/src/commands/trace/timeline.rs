//! A job's spans on one clock, with no effect before its cause.
//!
//! No node's wall clock is ever read. A node says how long ago a thing happened, and the controller
//! counts that back from the report's arrival. What little disorder is left, from reports that took
//! unequal times or from a step of the controller's own clock, is settled here by moving effects later.

use std::collections::BTreeSet;

use crane_model::{HostList, JobReport, Printable, Trace};

use super::span::{Draft, Span};
use super::{history, launches, waits};
use crate::base::users::user_name;

pub(super) struct Timeline {
    pub title: String,
    pub summary: String,
    /// The controller's comes first.
    pub hosts: Vec<String>,
    /// By their starts, and causes before their effects.
    pub spans: Vec<Span>,
    pub notices: Vec<String>,
}

impl Timeline {
    pub(super) fn new(report: &JobReport, Trace { controller, records, notices }: Trace) -> Self {
        let mut draft = Draft { controller, spans: Vec::new() };
        let mut floor = history::submission(&mut draft, report);
        for run in 0..=report.job.restarts {
            let events: Vec<_> = report.events.iter().filter(|event| event.run == run).collect();
            let records: Vec<_> = records.iter().filter(|record| record.run == run).collect();
            let first = draft.spans.len();
            let marks = history::decisions(&mut draft, &events, floor);
            launches::add(&mut draft, &marks, &records, &events, report.now);
            let end = history::close(&mut draft, &marks, first, &events, report.now);
            let waited_until = marks.started.map_or(end, |started| draft.spans[started].start);
            waits::add(&mut draft, &records, floor..waited_until);
            floor = end;
        }

        let job = &report.job;
        let nodes = draft.spans.iter().filter(|span| span.host != draft.controller);
        let nodes: BTreeSet<&str> = nodes.map(|span| span.host.as_str()).collect();
        let mut nodes: HostList = nodes.into_iter().filter_map(|name| name.parse().ok()).collect();
        nodes.0.sort_by_cached_key(crane_model::NodeName::natural_order);
        Self {
            title: format!("job {} ({})", job.reference(), Printable(&job.spec.name)),
            summary: format!("{}, {}", user_name(job.owner.uid), job.state()),
            hosts: std::iter::once(draft.controller)
                .chain(nodes.0.iter().map(ToString::to_string))
                .collect(),
            spans: in_order(draft.spans),
            notices,
        }
    }
}

/// Causes were added before their effects, and the sort is stable.
fn in_order(spans: Vec<Span>) -> Vec<Span> {
    let mut numbered: Vec<(usize, Span)> = spans.into_iter().enumerate().collect();
    numbered.sort_by_key(|(_, span)| span.start);
    let mut places = vec![0; numbered.len()];
    numbered.iter().enumerate().for_each(|(place, (index, _))| places[*index] = place);
    let renumber =
        |(_, span): (usize, Span)| Span { cause: span.cause.map(|cause| places[cause]), ..span };
    numbered.into_iter().map(renumber).collect()
}
