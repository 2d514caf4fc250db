//! Sends each part of each step to its node.

use std::time::Duration;

use crane_model::{
    Action, Config, Fence, Job, JobFacts, Order, Payload, Plan, Progress, Step, StepLaunch,
};

use super::clock::owns_clock;
use super::fence::fence;
use super::journal::{Dispatch, Journal};
use super::nodes::Nodes;
use super::{Live, Now};

impl Live {
    /// Launches every part that can go. The one that starts the job's clock goes first and alone.
    pub(super) fn dispatch(
        &mut self,
        config: &Config,
        nodes: &Nodes,
        journal: &mut Journal,
        now: Now,
    ) {
        if !self.job.is_ticking() {
            return;
        }
        let clock = self.launch_clock(now);
        for step in self.steps.values_mut().filter(|step| step.ending.is_none()) {
            for index in 0..step.parts.len() {
                let part = &step.parts[index];
                let starts_clock = owns_clock(step, index);
                let is_ready = part.boot.is_none()
                    && part.progress == Progress::Running
                    && (starts_clock || clock.is_some());
                let Some(boot) = nodes.boot(&part.share.node).filter(|_| is_ready) else {
                    continue;
                };

                let fence = nodes
                    .id(&part.share.node)
                    .map(|id| fence(&nodes[id], &self.job, step, &part.share));
                let elapsed = clock.filter(|_| !starts_clock);
                let mut launch =
                    launch(config, &self.job, step, fence.unwrap_or_default(), elapsed);
                launch.node = Some(part.share.node.clone());
                journal.dispatch(Dispatch {
                    node: part.share.node.clone(),
                    order: Order { step: step.key, action: Action::Launch(Box::new(launch)) },
                    payload: Some(step.payload),
                });
                step.parts[index].boot = Some(boot.clone());
                journal.step_changed(step.key);
            }
        }
    }
}

fn launch(
    config: &Config,
    job: &Job,
    step: &Step,
    fence: Fence,
    elapsed: Option<Duration>,
) -> StepLaunch {
    let spec = &job.spec;
    let spent = job.warnings().into_iter().filter(|(_, plan)| *plan == Plan::Spent);
    StepLaunch {
        node: None,
        role: step.role,
        user: job.owner,
        job: JobFacts {
            cluster: config.cluster_name.clone(),
            name: spec.name.clone(),
            partition: job.partition().to_owned(),
            array_task: job.array.clone(),
            array: spec.array.clone(),
            reservation: spec.reservation.clone(),
            account: spec.account.clone(),
            qos: spec.qos.clone(),
            started_at: job.run().map(|run| run.started_at),
            shape: spec.shape,
            memory: spec.memory,
            gres: spec.gres.clone(),
            shares: job.shares().to_vec(),
            submit_dir: spec.submit_dir.clone(),
            submit_host: spec.submit_host.clone(),
        },
        signals: spec.signals.clone(),
        full_limit: job.run().and_then(|run| run.full_limit),
        spent_signals: spent.map(|(warning, _)| warning.spec).collect(),
        own_signals: step.spec.signals.clone(),
        own_limit: step.spec.limit,
        terms: job.terms,
        patience: config.patience,
        elapsed,
        layout: step.parts.iter().map(|part| part.share.clone()).collect(),
        cpus_per_task: step.spec.shape.cpus_per_task,
        gres: step.spec.gres.clone(),
        fence,
        program: step.spec.program.clone(),
        payload: Payload::default(),
    }
}
