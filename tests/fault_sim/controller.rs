//! Runs the controller's real event loop, committer and lookups, as threads that each take a random
//! time. It makes commits fail, and kills the controller on either side of them.

use std::time::Duration;

use crane_ctld::testing::runtime::{
    Batch, BatchLimits, CommitOutcome, Committer, InDoubt, Lookup, Message, Parts,
};

use crate::bug::Bug;
use crate::state::Controller;
use crate::store::CommitFault;
use crate::world::{World, clock};

impl World {
    pub(crate) fn start_controller(&mut self) {
        // Small limits let a few events fill the pipeline.
        let limits = BatchLimits {
            max_mutations: self.rng.pick(&[1, 1024]),
            max_node_events: self.rng.pick(&[2, 256]),
            max_node_events_before_user: self.rng.pick(&[1, 32]),
            min_pipelined_events: self.rng.pick(&[1, 1, 2, 64]),
            max_in_flight: self.rng.pick(&[2, 4]),
        };
        self.count("starts of the controller", limits);
        let store = Box::new(self.store.clone());
        let parts = Parts::load(self.config.clone(), 0, store, None, limits, clock).unwrap();
        self.controller_starts += 1;
        self.controller =
            Some(Controller { parts, arrived: Vec::new(), wake: None, is_committing: false });
        self.check_authentication();
        self.set_timer();
    }

    pub(crate) fn kill_controller(&mut self) {
        let Some(controller) = self.controller.take() else { return };
        self.count("kills of the controller", ());
        if controller.parts.event_loop.batches_in_flight() > 0 {
            self.count("kills of the controller with batches in flight", ());
        }
        self.reset_wires();
        self.abandon_calls();
        let outage = self.outage();
        self.after(outage, Self::start_controller);
    }

    /// The action is skipped if the controller that is running now has died by then.
    fn in_this_controller(&mut self, wait: Duration, action: impl FnOnce(&mut Self) + 'static) {
        let starts = self.controller_starts;
        self.after(wait, move |world| {
            if world.controller.is_some() && world.controller_starts == starts {
                action(world);
            }
        });
    }

    fn running_controller(&mut self) -> &mut Controller {
        self.controller.as_mut().unwrap()
    }

    /// Delivers answers to their callers, and wakes each thread that has been sent something.
    pub(crate) fn wake_threads(&mut self) {
        self.poll_calls();
        let Some(Controller { parts, arrived, is_committing, .. }) = &mut self.controller else {
            return;
        };
        let lookups =
            Vec::from_iter(parts.key_lookups.try_iter().chain(parts.job_lookups.try_iter()));
        let messages = Vec::from_iter(parts.messages.try_iter());
        let batch = if *is_committing { None } else { parts.batches.try_recv().ok() };
        *is_committing |= batch.is_some();
        if batch.is_some() && self.bug == Some(Bug::EventLoopHearsBeforeTheWrite) {
            arrived.push(Message::Outcome(CommitOutcome::Written));
        }

        messages.into_iter().for_each(|message| self.send_to_event_loop(message));
        for lookup in lookups {
            let delay = self.delay();
            self.in_this_controller(delay, |world| world.run_lookup(lookup));
        }
        if let Some(batch) = batch {
            let delay = self.delay();
            self.in_this_controller(delay, |world| world.commit(batch));
        }
    }

    /// The result is often held up, so that commits overtake it.
    fn run_lookup(&mut self, lookup: Lookup) {
        let (request, seen) = (lookup.run(&self.store).unwrap(), self.store.records().last_batch);
        let delay = if self.fault_chance(4) { self.outage() } else { Duration::ZERO };
        self.in_this_controller(delay, move |world| {
            if world.store.records().last_batch > seen {
                world.count("lookups that went stale", seen);
            }
            world.send_to_event_loop(request);
        });
    }

    fn send_to_event_loop(&mut self, message: Message) {
        let arrived = &mut self.running_controller().arrived;
        arrived.push(message);
        if arrived.len() == 1 || self.running_controller().wake.is_none() {
            let delay = self.delay();
            self.wake_event_loop_within(delay);
        }
    }

    fn set_timer(&mut self) {
        if let Some(timeout) = self.running_controller().parts.event_loop.timeout() {
            self.wake_event_loop_within(timeout + Duration::from_millis(1));
        }
    }

    fn wake_event_loop_within(&mut self, wait: Duration) {
        let at = self.now + wait;
        let wake = &mut self.running_controller().wake;
        if wake.is_none_or(|wake| at < wake) {
            *wake = Some(at);
            self.in_this_controller(wait, Self::run_event_loop);
        }
    }

    fn run_event_loop(&mut self) {
        let now = self.now;
        if self.running_controller().wake.take_if(|wake| *wake == now).is_none() {
            return;
        }
        for message in std::mem::take(&mut self.running_controller().arrived) {
            let is_failure = matches!(message, Message::Outcome(CommitOutcome::NotWritten));
            let event_loop = &mut self.running_controller().parts.event_loop;
            let in_flight = event_loop.batches_in_flight();
            event_loop.receive(message);
            if is_failure {
                self.undid(in_flight);
            }
        }

        let event_loop = &mut self.running_controller().parts.event_loop;
        let in_flight = event_loop.batches_in_flight();
        event_loop.advance();
        if event_loop.batches_in_flight() > in_flight {
            self.count("batches", in_flight);
            if in_flight > 0 {
                self.count("batches decided while others were in flight", in_flight);
            }
            self.maybe_interfere_soon();
        }
        self.check_that_nothing_is_dropped();
        self.set_timer();
        self.wake_threads();
    }

    fn undid(&mut self, batches: usize) {
        self.count(if batches > 1 { "undos of several batches" } else { "undos of one batch" }, ());
        if self.bug == Some(Bug::AFailedCommitClosesLinks) {
            (0..self.wires.len()).for_each(|wire| self.close_link(wire));
        }
        self.check_core_against_store();
    }

    fn commit(&mut self, batch: Batch) {
        use CommitFault::*;
        let faults = [NotWritten, WrittenButFailed];
        let kills = [KilledBeforeWrite, KilledAfterWrite, KilledAfterRelease];
        let fault = match self.fault_chance(8) {
            _ if self.now < self.store_full_until => Some(NotWritten),
            // Only this fault exposes that bug.
            true if self.bug == Some(Bug::StoreAnswersBeforeItWrites) => Some(KilledBeforeWrite),
            true if self.rng.one_in(3) => Some(self.rng.pick(&kills)),
            true => Some(self.rng.pick(&faults)),
            false => None,
        };
        self.store.records().fault = fault;
        self.step_committer(|committer| committer.commit(batch));
    }

    fn resolve(&mut self, batch: InDoubt) {
        self.step_committer(|committer| committer.resolve(batch));
    }

    fn step_committer(
        &mut self,
        step: impl FnOnce(&mut Committer) -> anyhow::Result<Option<InDoubt>>,
    ) {
        let planned = self.store.records().fault;
        let cannot_tell = self.fault_chance(6);
        self.store.records().cannot_tell = cannot_tell;
        let result = step(&mut self.running_controller().parts.committer);
        // A batch with nothing to write leaves the fault where it was.
        let unused = self.store.records().fault.take();
        let fault = planned.filter(|_| unused.is_none());
        let what = match fault {
            None => "commits",
            Some(CommitFault::NotWritten) => "commits that failed and were not written",
            Some(CommitFault::WrittenButFailed) => "commits that failed but were written",
            Some(_) => "kills of the controller at a commit",
        };
        self.count(what, fault);
        self.check_processes();
        self.check_that_nothing_is_dropped();

        match (result, fault) {
            (Ok(Some(batch)), _) => {
                self.count("commits whose outcome was in doubt", ());
                let delay = self.outage();
                self.in_this_controller(delay, |world| world.resolve(batch));
            }
            (Ok(None), None | Some(CommitFault::NotWritten | CommitFault::WrittenButFailed)) => {
                self.check_authentication();
                self.running_controller().is_committing = false;
                self.maybe_interfere_soon();
                self.wake_threads();
            }
            (result, fault) => {
                assert!(fault.is_some(), "the committer stopped: {:?}", result.err());
                self.kill_controller();
            }
        }
    }
}
