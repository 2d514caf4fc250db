//! What must hold, judged by comparing the store with what really happened.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Duration;

use crane_model::{Cause, Job, JobId, JobState, NodeName, Role, Step, StepKey};

use super::world::{World, clock};

/// Long enough for any order to arrive, when nothing is wrong.
const DELIVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Promise {
    NoJobIsLost,
    ASubmissionMakesOneJob,
    ARunStartsAtMostOnce,
    /// Except on a node that was written off, which then takes no work until it is clear.
    NoProcessOutlivesItsJob,
    /// Changes of terms, and orders to end.
    OrdersArrive,
    /// A step's clock never leads its job's.
    NoWarningIsEarly,
    NoRunFollowsACancel,
    /// A run ends only for something that really befell it.
    ResultsAreTrue,
    /// And leaves nothing in the spool, nor allocated.
    EverythingEnds,
}

pub(super) type Breach = (Promise, String);

#[derive(Default)]
pub(super) struct Truth {
    /// By the name that only its submission has.
    pub acknowledged: Vec<(OsString, StepKey)>,
    /// With the run that the cancel met.
    pub cancelled: BTreeSet<(JobId, u32)>,
    /// It was asked for, and the answer may have been lost.
    pub maybe_cancelled: BTreeSet<JobId>,
    pub maybe_suspended: BTreeSet<JobId>,
    /// Rebooted, or set down.
    pub failed_nodes: BTreeSet<NodeName>,
    pub exited: BTreeSet<StepKey>,
    pub orphaned: BTreeSet<StepKey>,
    started: BTreeSet<(usize, StepKey)>,
}

impl World {
    fn require(&mut self, promise: Promise, holds: bool, how: std::fmt::Arguments<'_>) {
        if !holds {
            self.break_promise(promise, how.to_string());
        }
    }

    fn has_ended(&self, step: StepKey) -> bool {
        self.disk.read().runs.get(&(step.job, step.run)).is_some_and(|job| job.outcome().is_some())
    }

    /// `elapsed` is the step's reading of the job's clock.
    pub(super) fn check_start(&mut self, node: usize, step: StepKey, elapsed: Duration) {
        let is_first = self.truth.started.insert((node, step));
        self.require(
            Promise::ARunStartsAtMostOnce,
            is_first,
            format_args!("{step:?} started again"),
        );

        let stale = self.nodes[node].steps.keys().copied().find(|other| self.has_ended(*other));
        let holds = stale.is_none() || self.has_ended(step);
        self.require(
            Promise::NoProcessOutlivesItsJob,
            holds,
            format_args!("{step:?} met {stale:?}"),
        );

        let owner = self.disk.read().runs.get(&(step.job, step.run)).and_then(|job| {
            let first = self.nodes.iter().find(|node| Some(&node.name) == job.nodes().0.first())?;
            let owner = first.steps.get(&job.step_key(job.primary_step()))?;
            Some(owner.timers.elapsed(self.now))
        });
        let holds = owner.is_none_or(|truth| elapsed <= truth)
            || self.truth.maybe_suspended.contains(&step.job);
        self.require(Promise::NoWarningIsEarly, holds, format_args!("{step:?} leads {owner:?}"));
    }

    pub(super) fn check_processes(&mut self) {
        let is_written_off = |node: &NodeName, step: &StepKey| {
            let records = self.disk.read();
            let mut parts = records.steps.get(step).into_iter().flat_map(|step| &step.parts);
            parts
                .any(|it| it.share.node == *node && it.progress.cause() == Some(Cause::NodeFailure))
        };
        let left = self.nodes.iter().find_map(|node| {
            let mut steps = node.steps.keys().copied();
            steps.find(|step| self.has_ended(*step) && !is_written_off(&node.name, step))
        });
        self.require(
            Promise::NoProcessOutlivesItsJob,
            left.is_none(),
            format_args!("{left:?} is left"),
        );
    }

    /// Every supervisor must soon have all that the store now holds for it.
    pub(super) fn check_that_orders_arrive(&mut self) {
        let steps = self.nodes.iter().enumerate();
        let steps =
            steps.flat_map(|(index, node)| node.steps.keys().map(move |step| (index, *step)));
        for (node, step) in steps.collect::<Vec<_>>() {
            let records = self.disk.read();
            let is_wanted = |step: &Step| step.ending.is_none() && step.outcome.is_none();
            let job = records.runs.get(&(step.job, step.run));
            let job = job.filter(|_| records.steps.get(&step).is_some_and(is_wanted));
            let revision = job.map(|job| job.terms.revision);
            drop(records);
            self.after(DELIVERY, move |world| {
                let holds = world.nodes[node].steps.get(&step).is_none_or(|supervisor| {
                    let timers = &supervisor.timers;
                    timers.ending().is_some()
                        || revision.is_some_and(|revision| revision <= timers.terms().revision)
                });
                world.require(
                    Promise::OrdersArrive,
                    holds,
                    format_args!("{step:?} has missed one"),
                );
            });
        }
    }

    pub(super) fn check_at_rest(&mut self) {
        let (jobs, runs) = (self.disk.jobs(), self.disk.read().runs.clone());
        for (name, step) in std::mem::take(&mut self.truth.acknowledged) {
            self.check_submission(&name, step, &jobs);
        }
        for (job, run) in std::mem::take(&mut self.truth.cancelled) {
            let holds = !runs.contains_key(&(job, run + 1));
            self.require(Promise::NoRunFollowsACancel, holds, format_args!("job {job} ran again"));
        }
        for job in runs.values() {
            self.check_result(job);
        }
        for job in jobs {
            let (id, state) = (job.id, job.state());
            self.require(
                Promise::NoJobIsLost,
                state != JobState::Requeued,
                format_args!("job {id}"),
            );
        }
        let report = self.controller.as_ref().unwrap().owner.cluster.report(clock().wall);
        for (index, node) in report.nodes.into_iter().enumerate() {
            let (spool, steps) = (self.nodes[index].spool.len(), self.nodes[index].steps.len());
            let is_idle = node.connected && node.outage.is_none() && !node.clearing;
            let holds = is_idle && node.allocated.cpus == 0 && spool + steps == 0;
            let how = format_args!("{spool} folders and {steps} steps are left on {node:?}");
            self.require(Promise::EverythingEnds, holds, how);
        }
    }

    fn check_submission(&mut self, name: &OsString, key: StepKey, jobs: &[Job]) {
        let records = self.disk.read();
        let named = || jobs.iter().filter(|job| job.spec.name == *name);
        let steps =
            records.steps.values().filter(|it| it.role == Role::Common && it.spec.name == *name);
        let made: BTreeSet<StepKey> = named()
            .map(|job| StepKey { job: job.family(), ..key })
            .chain(steps.map(|step| step.key))
            .collect();
        drop(records);
        let tasks: u32 = named().map(Job::count).sum();
        let is_whole =
            named().filter_map(|job| job.spec.array.as_ref()).all(|it| it.tasks.len() == tasks);
        self.require(Promise::ASubmissionMakesOneJob, made.len() < 2, format_args!("{made:?}"));
        self.require(
            Promise::NoJobIsLost,
            made.contains(&key) && is_whole,
            format_args!("{key:?}"),
        );
    }

    fn check_result(&mut self, job: &Job) {
        let (step, truth) = (job.step_key(job.primary_step()), &self.truth);
        let Some(outcome) = job.outcome() else {
            return self.break_promise(Promise::EverythingEnds, format!("{job:?} is unfinished"));
        };
        let may_time_out = self.config.node_settings.timeout < Some(Duration::from_secs(60));
        let (what, holds) = match outcome.verdict.cause {
            Cause::Exited => ("runs that exited", truth.exited.contains(&step)),
            Cause::TimeLimit => ("runs that timed out", true),
            Cause::Preempted => ("runs preempted", job.partition() == "low"),
            Cause::Requeued => ("runs requeued", outcome.requeued),
            Cause::Cancelled => ("runs cancelled", truth.maybe_cancelled.contains(&job.id)),
            Cause::SupervisorLost => {
                ("runs that lost a supervisor", truth.orphaned.contains(&step))
            }
            Cause::NodeFailure => (
                "runs that lost a node",
                may_time_out || job.nodes().0.iter().any(|node| truth.failed_nodes.contains(node)),
            ),
            Cause::StepTimeLimit | Cause::LaunchFailure | Cause::Deadline => ("others", false),
        };
        self.note(what, step);
        self.require(Promise::ResultsAreTrue, holds, format_args!("{step:?} has {outcome:?}"));
    }
}
