//! A supervisor: the real timers, around tasks that only take time.

use std::time::Duration;

use crane_craned::testing::Event;
use crane_model::{
    Action, Alarm, Cause, Order, Progress, StepKey, StepLaunch, StepStatus, Timers, Verdict,
    earliest,
};

use super::Bug;
use super::world::World;

pub(super) struct Supervisor {
    pub timers: Timers,
    /// Otherwise it was killed, and its tasks run on.
    pub is_alive: bool,
    /// When the tasks exit by themselves, on the job's clock.
    done_at: Duration,
    ignores_term: bool,
    wake: Option<Duration>,
}

impl Supervisor {
    fn status(&self, progress: Progress, now: Duration) -> StepStatus {
        StepStatus { progress, timing: Some(self.timers.timing(now)), taken: now }
    }
}

impl World {
    pub(super) fn obey(&mut self, node: usize, Order { step, action }: Order, received: Duration) {
        let supervisor = self.nodes[node].steps.get_mut(&step).filter(|it| it.is_alive);
        match (action, supervisor) {
            (Action::Launch(launch), _) => self.launch(node, step, &launch, received),
            (Action::Revise { .. }, _) if self.bug == Some(Bug::CranedDropsChangesOfTerms) => {}
            (Action::Revise { terms, anchor }, Some(supervisor)) => {
                supervisor.timers.revise(terms, anchor, self.now);
                self.report(node, step);
            }
            (Action::End(cause), Some(supervisor)) => supervisor.timers.end(cause, self.now),
            _ => {}
        }
        self.keep_time(node, step);
    }

    fn launch(&mut self, node: usize, step: StepKey, launch: &StepLaunch, received: Duration) {
        self.note("steps started", (self.nodes[node].name.clone(), step));
        let timers = Timers::launch(launch, received, self.now);
        self.check_start(node, step, timers.elapsed(self.now));
        let most = self.dice.pick(&[20, 5000, 30_000, 300_000]);
        let done_at = timers.elapsed(self.now) + self.dice.millis(1..most);
        let ignores_term = self.dice.one_in(3);
        let host = &mut self.nodes[node];
        host.spool.entry(step).and_modify(|folder| folder.has_tasks = true);
        host.steps
            .insert(step, Supervisor { timers, is_alive: true, done_at, ignores_term, wake: None });
        self.report(node, step);
    }

    pub(super) fn report(&mut self, node: usize, step: StepKey) {
        let supervisor = &self.nodes[node].steps[&step];
        let progress = supervisor.timers.ending().map_or(Progress::Running, Progress::Ending);
        let status = supervisor.status(progress, self.now);
        self.tell_craned(node, Event::Status(step, status));
    }

    fn keep_time(&mut self, node: usize, step: StepKey) {
        let now = self.now;
        while let Some(supervisor) = self.nodes[node].steps.get_mut(&step).filter(|it| it.is_alive)
        {
            let timers = &mut supervisor.timers;
            let left = supervisor.done_at.saturating_sub(timers.elapsed(now));
            if left.is_zero() {
                return self.finish(node, step);
            }
            match timers.take_due(now) {
                Some(Alarm::Warn { index, due, .. }) => {
                    timers.sent(index, due);
                    self.note("warnings", step);
                    self.report(node, step);
                }
                Some(Alarm::EndBegins(_)) => self.report(node, step),
                Some(Alarm::Terminate) if supervisor.ignores_term => {}
                Some(Alarm::Terminate | Alarm::Kill) => return self.finish(node, step),
                None => {
                    let exit = (!timers.terms().suspended).then_some(now + left);
                    let wake = earliest(timers.next_due(), exit);
                    if let Some(wake) = wake.filter(|_| supervisor.wake != wake) {
                        supervisor.wake = Some(wake);
                        self.at(wake, move |world| world.keep_time(node, step));
                    }
                    return;
                }
            }
        }
    }

    fn finish(&mut self, node: usize, step: StepKey) {
        let host = &mut self.nodes[node];
        let Some(supervisor) = host.steps.remove(&step) else { return };
        let cause = supervisor.timers.ending().unwrap_or(Cause::Exited);
        let status =
            supervisor.status(Progress::Finished(Verdict::without_exit(cause, "")), self.now);
        host.spool.entry(step).and_modify(|folder| folder.result = Some(status.clone()));
        if cause == Cause::Exited {
            self.truth.exited.insert(step);
        }
        self.tell_craned(node, Event::Status(step, status));
    }

    pub(super) fn kill_supervisor(&mut self, node: usize) {
        let steps: Vec<StepKey> = self.nodes[node].steps.keys().copied().collect();
        if steps.is_empty() {
            return;
        }
        let step = self.dice.pick(&steps);
        self.note("kills of supervisors", (self.nodes[node].name.clone(), step));
        self.nodes[node].steps.entry(step).and_modify(|supervisor| supervisor.is_alive = false);
        self.truth.orphaned.insert(step);
        self.look_for(node, step);
    }
}
