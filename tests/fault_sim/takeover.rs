//! A standby takes over from a leader that is still running, and still believes that it leads.
//!
//! Safety must come from the epoch and not from the lease. So the standby takes over after any
//! time, and the deposed leader goes on serving nodes and users until a commit is fenced off, or for
//! up to several seconds.

use std::time::Duration;

use crate::state::ControllerId;
use crate::world::World;

impl World {
    /// As by SIGSTOP, or when its virtual machine is frozen. Its connections stay open.
    pub(crate) fn pause_leader(&mut self) {
        let Some((id, outage)) = self.stall_leader("pauses of the leader") else { return };
        self.controller(id).paused_until = self.now + outage;
        self.stall_wires(id, self.now + outage);
        self.in_controller(id, outage, move |world| world.wake_threads(id));
    }

    /// Its commits and lookups hang, while nodes and users can still reach it.
    pub(crate) fn cut_leader_off_from_store(&mut self) {
        let Some((id, outage)) = self.stall_leader("leaders cut off from the store") else {
            return;
        };
        self.controller(id).cut_off_until = self.now + outage;
    }

    /// Chooses for how long the leader cannot renew its lease, and whether a standby takes over meanwhile.
    fn stall_leader(&mut self, what: &'static str) -> Option<(ControllerId, Duration)> {
        let id = self.leader;
        self.controllers.get(&id).filter(|it| it.paused_until.max(it.cut_off_until) < self.now)?;
        let outage = self.outage();
        self.count(what, (id, outage));
        if !self.rng.one_in(4) {
            let lease_left = Duration::from_micros(self.rng.in_range(0..outage.as_micros() as u64));
            self.after(lease_left, move |world| world.depose(id));
        }
        Some((id, outage))
    }

    fn depose(&mut self, id: ControllerId) {
        let Some(deposed) = self.controllers.get(&id) else { return };
        let paused_for = deposed.paused_until.saturating_sub(self.now);
        if deposed.parts.event_loop.batches_in_flight() > 0 {
            self.count("takeovers from a running leader with batches in flight", id);
        }
        self.count("takeovers from a running leader", id);
        self.start_controller();
        let until_it_notices = paused_for + self.outage();
        self.after(until_it_notices, move |world| world.kill_controller(id));
        self.maybe_interfere_soon();
    }

    /// The controller that a node or a command reaches. It cannot tell a deposed leader from the new one.
    pub(crate) fn some_controller(&mut self) -> Option<ControllerId> {
        let running = Vec::from_iter(self.controllers.keys().copied());
        (!running.is_empty()).then(|| self.rng.pick(&running))
    }

    pub(crate) fn is_paused(&self, id: ControllerId) -> bool {
        self.controllers.get(&id).is_some_and(|controller| self.now < controller.paused_until)
    }
}
