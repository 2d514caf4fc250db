//! How long things take: scheduling, commits, the queue, launches and warnings.

use std::collections::HashMap;
use std::time::Duration;

use crane_model::job::{EndReason, EventKind, JobId, JobState};
use crane_model::node::NodeName;
use crane_model::step::StepKey;
use crane_model::warnings::{Delivery, DeliveryFailure, NoRecipientReason};
use crane_model::wire::StepAction;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::core::Effects;
use crate::runtime::BatchTiming;

/// The buckets, in seconds, for the daemons' work and for time in the queue.
const SHORT_BUCKETS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 60.0,
];
const LONG_BUCKETS: [f64; 13] = [
    0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 43_200.0, 86_400.0, 259_200.0,
    604_800.0,
];

pub(super) struct Latencies {
    pass: Histogram,
    commit: Histogram,
    wait: Histogram,
    launch: Histogram,
    lateness: Histogram,
    undelivered: Counter,
    /// When each launch that is still unanswered was decided, by the monotonic clock.
    launches: HashMap<StepKey, HashMap<NodeName, Duration>>,
    /// A requeued job may keep its original queue time, but its wait begins at the requeue.
    requeued_at: HashMap<JobId, Timestamp>,
    /// When a job's end was last moved. A warning that this made overdue is late only from then.
    end_moved_at: HashMap<JobId, Timestamp>,
}

impl Latencies {
    pub(super) fn new() -> Self {
        Self {
            pass: Histogram::new(SHORT_BUCKETS),
            commit: Histogram::new(SHORT_BUCKETS),
            wait: Histogram::new(LONG_BUCKETS),
            launch: Histogram::new(SHORT_BUCKETS),
            lateness: Histogram::new(SHORT_BUCKETS),
            undelivered: Counter::default(),
            launches: HashMap::new(),
            requeued_at: HashMap::new(),
            end_moved_at: HashMap::new(),
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        for (name, help, histogram) in [
            ("scheduling_pass", "Time to decide which jobs start", &self.pass),
            ("commit", "Time to store a batch of changes to jobs", &self.commit),
            ("queue_wait", "From when a job was free to start until it did", &self.wait),
            ("launch", "From deciding on a launch until hearing that its tasks run", &self.launch),
            ("warning_lateness", "From when a warning was due until it was sent", &self.lateness),
        ] {
            registry.register(format!("{name}_seconds"), help, histogram.clone());
        }
        let help = "Warnings that reached nobody";
        registry.register("warnings_unheard", help, self.undelivered.clone());
    }

    pub(super) fn observe(&mut self, effects: &Effects, timing: &BatchTiming) {
        let BatchTiming { decided, finished, committed } = *timing;
        if effects.scheduled {
            record(&self.pass, finished.saturating_sub(decided.monotonic));
        }
        // A batch that changed no job or step is not counted.
        if !(effects.jobs.is_empty() && effects.steps.is_empty()) {
            record(&self.commit, committed.saturating_sub(finished));
        }
        self.observe_launches(effects, decided.monotonic);
        self.observe_events(effects);
    }

    fn observe_launches(&mut self, effects: &Effects, now: Duration) {
        for dispatch in &effects.orders {
            if matches!(dispatch.order.action, StepAction::Launch(_)) {
                let nodes = self.launches.entry(dispatch.order.step).or_default();
                nodes.insert(dispatch.node.clone(), now);
            }
        }
        for step in &effects.steps {
            let Some(unanswered) = self.launches.get_mut(&step.key) else { continue };
            for part in step.parts.iter().filter(|part| part.revision.is_some()) {
                let has_run = part.progress.cause() != Some(EndReason::LaunchFailure);
                if let Some(decided) = unanswered.remove(&part.share.node).filter(|_| has_run) {
                    record(&self.launch, now.saturating_sub(decided));
                }
            }
            if unanswered.is_empty() || step.outcome.is_some() {
                self.launches.remove(&step.key);
            }
        }
    }

    fn observe_events(&mut self, effects: &Effects) {
        let queued_at: HashMap<_, _> =
            effects.jobs.iter().map(|job| ((job.id, job.restarts), job.queued_at)).collect();
        for (job, event) in &effects.events {
            match &event.kind {
                EventKind::Started { .. } => {
                    let queued_at = queued_at.get(&(*job, event.run)).copied().flatten();
                    let free_since = queued_at.max(self.requeued_at.remove(job));
                    record(&self.wait, between(free_since, event.at).unwrap_or_default());
                }
                EventKind::LimitChanged { .. }
                | EventKind::Preempted { .. }
                | EventKind::RequeueAsked { .. }
                | EventKind::Cancelled { .. } => {
                    self.end_moved_at.insert(*job, event.at);
                }
                // This reports that a warning killed a process. The warning has been counted already.
                EventKind::Warned { delivery, .. }
                    if delivery.mishap.is_some_and(DeliveryFailure::is_death) => {}
                EventKind::Warned { delivery, .. } => {
                    self.observe_warning(*job, delivery, event.at)
                }
                EventKind::Ended { state } => {
                    self.end_moved_at.remove(job);
                    match state {
                        JobState::Requeued => self.requeued_at.insert(*job, event.at),
                        _ => self.requeued_at.remove(job),
                    };
                }
                _ => {}
            }
        }
    }

    fn observe_warning(&self, job: JobId, delivery: &Delivery, at: Timestamp) {
        let since_move = between(self.end_moved_at.get(&job).copied(), at);
        let lateness = delivery.sent.saturating_sub(delivery.due);
        record(&self.lateness, lateness.min(since_move.unwrap_or(Duration::MAX)));
        if matches!(delivery.mishap, Some(DeliveryFailure::ReachedNobody(why)) if why != NoRecipientReason::StepsAreRunning)
        {
            self.undelivered.inc();
        }
    }
}

fn record(histogram: &Histogram, time: Duration) {
    histogram.observe(time.as_secs_f64());
}

/// `None` unless there is a `start`, and it came first.
fn between(start: Option<Timestamp>, end: Timestamp) -> Option<Duration> {
    end.duration_since(start?).try_into().ok()
}
