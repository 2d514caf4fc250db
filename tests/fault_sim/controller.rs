//! Feeds batches to the real owner, and kills it on either side of their commits.

use std::time::Duration;

use super::disk::Fate;
use super::world::{World, clock};
use crate::runtime::{Batch, Owner, Request};

pub(super) struct Controller {
    pub owner: Owner,
    inbox: Vec<Request>,
    /// When it takes its next batch.
    wake: Option<Duration>,
}

impl World {
    pub(super) fn start_controller(&mut self) {
        self.note("starts of the controller", ());
        let (store, (requests, _)) = (Box::new(self.disk.clone()), std::sync::mpsc::channel());
        let (owner, _) = Owner::new(self.config.clone(), 0, store, requests, clock).unwrap();
        self.controller = Some(Controller { owner, inbox: Vec::new(), wake: None });
        self.set_alarm();
    }

    pub(super) fn kill_controller(&mut self) {
        if self.controller.take().is_some() {
            self.note("kills of the controller", ());
            self.reset_wires();
            self.collect_answers();
            let outage = self.outage();
            self.after(outage, Self::start_controller);
        }
    }

    /// Without a controller, the request is dropped.
    pub(super) fn tell_controller(&mut self, request: Request) {
        let Some(controller) = &mut self.controller else { return };
        controller.inbox.push(request);
        if controller.inbox.len() == 1 {
            let delay = self.delay();
            self.wake_within(delay);
        }
    }

    fn set_alarm(&mut self) {
        if let Some(wake) = self.controller.as_ref().and_then(|it| it.owner.cluster.next_wake()) {
            let wait = Duration::try_from(wake.duration_since(clock().wall)).unwrap_or_default();
            self.wake_within(wait + Duration::from_millis(1));
        }
    }

    fn wake_within(&mut self, wait: Duration) {
        let at = self.now + wait;
        let Some(controller) = &mut self.controller else { return };
        if controller.wake.is_none_or(|wake| at < wake) {
            controller.wake = Some(at);
            self.at(at, Self::take_batch);
        }
    }

    fn take_batch(&mut self) {
        let faults = [Fate::Refused, Fate::WrittenButFailed, Fate::KilledBefore, Fate::KilledAfter];
        let fate = if self.mischance(8) { self.dice.pick(&faults) } else { Fate::Written };
        let Some(controller) = self.controller.as_mut().filter(|it| it.wake == Some(self.now))
        else {
            return;
        };
        self.disk.read().fate = fate;
        let mut batch = Batch::default();
        for request in controller.inbox.drain(..) {
            controller.owner.take(request, &mut batch);
        }
        controller.owner.conclude(batch).unwrap();
        controller.wake = None;

        let was_met = self.disk.read().fate == Fate::Written;
        let fate = if was_met { fate } else { Fate::Written };
        let what = match fate {
            Fate::Written => "batches",
            Fate::Refused | Fate::WrittenButFailed => "commits that failed",
            Fate::KilledBefore | Fate::KilledAfter => "kills at a commit",
        };
        self.note(what, fate);
        self.check_processes();
        self.flush_wires();
        if matches!(fate, Fate::KilledBefore | Fate::KilledAfter) {
            return self.kill_controller();
        }
        self.collect_answers();
        self.set_alarm();
        self.tempt_fate();
    }
}
