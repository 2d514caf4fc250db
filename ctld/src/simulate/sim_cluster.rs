//! The real core with imaginary nodes and an imaginary clock, for `crane simulate` and for tests.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use crane_model::{
    Action, Cause, Config, Digest, Exit, Job, JobId, JobSpec, NodeName, Order, PayloadRef,
    Progress, Refusal, StepKey, StepReport, Terms, Timing, User, Verdict, earliest,
};
use jiff::Timestamp;

use crate::core::{Cluster, Dispatch, Now, Packed, Snapshot};

pub(crate) struct SimCluster {
    pub cluster: Cluster,
    /// Since the rig began.
    pub clock: Duration,
    /// The last record of each run that has ended.
    pub ended: Vec<Packed<Job>>,
    /// How long each submission would run, given the time.
    work: BTreeMap<JobId, Duration>,
    scripts: BTreeMap<StepKey, Script>,
    exits: BTreeSet<(Duration, StepKey)>,
}

/// A running batch script. It exits at its SIGTERM.
struct Script {
    node: NodeName,
    started: Duration,
    work: Duration,
    terms: Terms,
}

impl Script {
    fn exit(&self) -> (Duration, Cause) {
        match self.terms.end() {
            Some(end) if end < self.work => (self.started + end, self.terms.cause()),
            _ => (self.started + self.work, Cause::Exited),
        }
    }
}

impl SimCluster {
    pub(crate) fn new(config: Config) -> Self {
        // Nothing would read them.
        let config = Config { trace_records: 0, ..config };
        let now = Now { wall: Timestamp::UNIX_EPOCH, monotonic: Duration::ZERO };
        let nodes = config.nodes.clone();
        let no_jobs = std::iter::empty::<Result<_, Infallible>>();
        let Ok(cluster) = Cluster::restore(config, 0, Snapshot::default(), no_jobs, now);
        let mut rig = Self {
            cluster,
            clock: Duration::ZERO,
            ended: Vec::new(),
            work: BTreeMap::new(),
            scripts: BTreeMap::new(),
            exits: BTreeSet::new(),
        };
        nodes.iter().for_each(|node| rig.connect(&node.name));
        rig
    }

    /// As a node that holds no step.
    pub(crate) fn connect(&mut self, node: &NodeName) {
        self.cluster.node_connected(node, "boot".to_owned(), &[], Vec::new(), self.now());
    }

    pub(crate) fn now(&self) -> Now {
        Now { wall: Timestamp::UNIX_EPOCH + self.clock, monotonic: self.clock }
    }

    /// The job is seen by the next [`Self::settle`].
    pub(crate) fn submit(
        &mut self,
        uid: u32,
        spec: JobSpec,
        work: Duration,
    ) -> Result<JobId, Refusal> {
        let nothing = PayloadRef { script: Digest([0; 32]), environment: Digest([0; 32]) };
        let accepted = self.cluster.submit_job(
            User { uid, gid: uid }.into(),
            spec,
            nothing,
            Vec::new(),
            self.now(),
        )?;
        self.work.insert(accepted.step.job, work);
        Ok(accepted.step.job)
    }

    /// When something next happens by itself.
    pub(crate) fn next_event(&self) -> Option<Duration> {
        let wake = self.cluster.next_wake().map(|wake| wake.as_duration().unsigned_abs());
        earliest(self.exits.first().map(|(at, _)| *at), wake)
    }

    /// Moves the clock on, to no later than the next event, and reports the scripts that exit then.
    pub(crate) fn advance(&mut self, to: Duration) {
        self.clock = self.clock.max(to);
        while let Some(&(_, step)) = self.exits.first().filter(|(at, _)| *at <= to) {
            self.finish(step, self.scripts[&step].exit().1);
        }
    }

    /// Lets the core and the nodes talk until neither has more to say.
    pub(crate) fn settle(&mut self) {
        loop {
            let effects = self.cluster.finish_batch(self.now());
            self.ended.extend(effects.jobs.into_iter().filter(|job| job.outcome().is_some()));
            if effects.orders.is_empty() {
                return;
            }
            effects.orders.into_iter().for_each(|dispatch| self.obey(dispatch));
        }
    }

    fn obey(&mut self, Dispatch { node, order: Order { step, action }, .. }: Dispatch) {
        let script = match action {
            Action::Launch(launch) => {
                let work = self.work[&launch.job.array_task.map_or(step.job, |part| part.job)];
                Script { node, started: self.clock, work, terms: launch.terms }
            }
            Action::Revise { terms, .. } => match self.stop(step) {
                Some(script) => Script { terms, ..script },
                None => return,
            },
            Action::End(cause) => return self.finish(step, cause),
            Action::Signal { .. } | Action::Forget => return,
        };
        self.report(step, &script, Progress::Running);
        self.exits.insert((script.exit().0, step));
        self.scripts.insert(step, script);
    }

    fn stop(&mut self, step: StepKey) -> Option<Script> {
        let script = self.scripts.remove(&step)?;
        self.exits.remove(&(script.exit().0, step));
        Some(script)
    }

    fn finish(&mut self, step: StepKey, cause: Cause) {
        if let Some(script) = self.stop(step) {
            self.report(
                step,
                &script,
                Progress::Finished(Verdict {
                    cause,
                    exit: Exit::default(),
                    detail: String::new(),
                    used: None,
                }),
            );
        }
    }

    fn report(&mut self, step: StepKey, script: &Script, progress: Progress) {
        let elapsed = self.clock - script.started;
        let end_began = progress.cause().map(|_| elapsed);
        let timing = Timing {
            liftoff: None,
            terms: script.terms,
            elapsed,
            end_began,
            origin: Duration::ZERO,
            warnings: Vec::new(),
            deliveries: Vec::new(),
        };
        self.cluster.step_reported(
            &script.node,
            StepReport { step, progress, timing: Some(timing), age: Duration::ZERO },
            self.now(),
        );
    }
}
