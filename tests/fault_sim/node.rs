//! A node: craned's real reconciler, with its effects applied to a simulated spool.

use std::collections::BTreeMap;
use std::time::Duration;

use crane_craned::testing::{Effect, Event, Reconciler};
use crane_model::job::{EndReason, ExitInfo, LaunchFault};
use crane_model::node::{Capabilities, Enforcement, HookKey};
use crane_model::step::StepKey;
use crane_model::wire::{FromNode, StepCommand, StepStatus, StoreEpoch};

use crate::bug::Bug;
use crate::state::{Craned, Node, SpoolEntry};
use crate::world::World;

/// How long a new craned waits to hear from the steps in its spool before it dials the controller.
const ADOPTION_TIMEOUT: Duration = Duration::from_secs(2);

impl World {
    pub(crate) fn start_craned(&mut self, node: usize) {
        let capabilities = self.choose_capabilities(node);
        if self.fault_chance(20) {
            self.count("damaged records of a node's store", self.nodes[node].name.clone());
            let host = &mut self.nodes[node];
            (host.store_epoch, host.newest_controller) = (StoreEpoch::default(), 0);
        }
        let host = &mut self.nodes[node];
        if self.bug == Some(Bug::CranedForgetsItsSpool) {
            host.spool.clear();
        }
        if self.bug == Some(Bug::CranedForgetsTheEpoch) {
            host.store_epoch.epoch = 0;
        }
        let boot = if self.bug == Some(Bug::RebootKeepsTheBootId) { 0 } else { host.boots };
        let held: Vec<StepKey> = host.spool.keys().copied().collect();
        let (name, boot) = (host.name.clone(), boot.to_string());
        let is_honest = self.bug != Some(Bug::CranedReportsNoCapabilities);
        let enforcement = Enforcement {
            capabilities: is_honest.then_some(capabilities),
            hardware: Some(Box::default()),
            ..Enforcement::default()
        };
        let reconciler =
            Reconciler::new(name, boot, host.deaths, host.store_epoch, enforcement.clone(), &held);
        host.craned = Some(Craned {
            reconciler,
            capabilities,
            enforcement,
            has_dialled: false,
            hooks: BTreeMap::new(),
        });
        self.count("starts of craned", (self.nodes[node].name.clone(), &held));

        let timeout = if held.is_empty() { Duration::ZERO } else { ADOPTION_TIMEOUT };
        self.in_this_craned(node, timeout, Self::end_adoption);
        held.into_iter().for_each(|step| self.reconnect_to_step(node, step));
    }

    /// Now and then craned is downgraded for a while, to a version that knows nothing of warnings.
    fn choose_capabilities(&mut self, node: usize) -> Capabilities {
        if !self.fault_chance(12) {
            return Capabilities::ALL;
        }
        self.count("downgrades of craned", self.nodes[node].name.clone());
        self.truth.failed_nodes.insert(self.nodes[node].name.clone());
        let outage = self.outage();
        self.in_this_craned(node, outage, Self::kill_craned);
        Capabilities::ALL.without(Capabilities::from_names(&["warnings"]))
    }

    fn end_adoption(&mut self, node: usize) {
        if let Some(craned) = self.nodes[node].craned.as_mut().filter(|it| !it.has_dialled) {
            craned.has_dialled = true;
            self.dial(node);
        }
    }

    pub(crate) fn kill_craned(&mut self, node: usize) {
        if self.nodes[node].craned.take().is_some() {
            self.count("kills of craned", self.nodes[node].name.clone());
            self.nodes[node].deaths += 1;
            self.hang_up(node);
            let outage = self.outage();
            self.after(outage, move |world| world.start_craned(node));
        }
    }

    /// Unless the spool `is_synced`, any part of it may be gone.
    pub(crate) fn reboot(&mut self, node: usize, is_synced: bool) {
        self.count("reboots", self.nodes[node].name.clone());
        self.break_wire(node);
        self.kill_craned(node);
        let (host, rng) = (&mut self.nodes[node], &mut self.rng);
        self.truth.failed_nodes.insert(host.name.clone());
        host.boots += 1;
        host.newest_controller = 0;
        host.steps.clear();
        host.spool.retain(|_, entry| {
            entry.is_from_earlier_boot = true;
            if is_synced {
                return true;
            }
            entry.has_tasks &= rng.one_in(2);
            entry.result.take_if(|_| rng.one_in(2));
            rng.one_in(2)
        });
        if !is_synced && rng.one_in(2) {
            host.store_epoch = StoreEpoch::default();
        }
        self.maybe_boot_with_defect(node);
    }

    /// The action is skipped if the craned that is running now has died by then.
    pub(crate) fn in_this_craned(
        &mut self,
        node: usize,
        wait: Duration,
        action: impl FnOnce(&mut Self, usize) + 'static,
    ) {
        let deaths = self.nodes[node].deaths;
        self.after(wait, move |world| {
            if world.nodes[node].deaths == deaths {
                action(world, node);
            }
        });
    }

    pub(crate) fn reconcile(&mut self, node: usize, event: Event) {
        let Some(craned) = &mut self.nodes[node].craned else { return };
        let effects = craned.reconciler.handle(event, self.now);
        let has_status_of_every_step = craned.reconciler.has_status_of_every_step();
        effects.into_iter().for_each(|effect| self.apply_effect(node, effect));
        if has_status_of_every_step {
            self.end_adoption(node);
        }
    }

    fn apply_effect(&mut self, node: usize, effect: Effect) {
        if matches!(&effect, Effect::Spawn(frame) if self.maybe_fail_launch(node, &frame.body.order))
        {
            return;
        }
        let host = &mut self.nodes[node];
        let Some(Craned { hooks, .. }) = &mut host.craned else { return };
        match effect {
            Effect::Send(frame) => host.wire.into_iter().for_each(|wire| {
                self.send_to_controller(wire, Some(frame.clone()));
            }),
            Effect::Disconnect(why) => {
                if host.wire.is_some_and(|it| self.wires[it].controller < host.newest_controller) {
                    self.count("deposed leaders refused by a node", ());
                }
                self.count("disconnections by craned", why);
                self.redial(node);
            }
            Effect::PersistEpoch(store_epoch) => {
                host.store_epoch = store_epoch;
                let ended = hooks.clone().into_iter().filter(|(_, has_ended)| *has_ended);
                self.check_registration(node);
                ended.for_each(|(key, _)| self.end_hook_soon(node, key));
            }
            Effect::Spawn(frame) => {
                host.spool.insert(frame.body.order.step, SpoolEntry::default());
                self.send_to_supervisor(node, frame.body.order);
            }
            Effect::Relay(frame) => self.send_to_supervisor(node, frame.body.order),
            Effect::Remove(step) => drop(host.spool.remove(&step)),
            Effect::Configure(_) => self.check_health_soon(node),
            Effect::WriteShared(_) | Effect::ForgetShared(_) => {}
            Effect::LookUpUser(_) => {}
            Effect::RunHook(order) if hooks.contains_key(&order.key) => {}
            Effect::RunHook(order) => {
                hooks.insert(order.key, false);
                self.end_hook_soon(node, order.key);
            }
            Effect::ForgetHook(key) => drop(hooks.remove(&key)),
        }
    }

    fn end_hook_soon(&mut self, node: usize, key: HookKey) {
        let delay = self.delay();
        self.in_this_craned(node, delay, move |world, node| {
            let craned = world.nodes[node].craned.as_mut();
            if let Some(has_ended) = craned.and_then(|craned| craned.hooks.get_mut(&key)) {
                *has_ended = true;
                world.reconcile(
                    node,
                    Event::ForController(FromNode::HookEnded { key, failure: None }),
                );
            }
        });
    }

    /// A craned that dies on the way may or may not have written the order to the socket.
    fn send_to_supervisor(&mut self, node: usize, order: StepCommand) {
        let (Node { deaths, boots, .. }, received) = (&self.nodes[node], self.now);
        let (deaths, boots) = (*deaths, *boots);
        let arrive = move |world: &mut Self| {
            let host = &world.nodes[node];
            if host.boots == boots && (host.deaths == deaths || world.rng.one_in(2)) {
                world.apply_order(node, order, received);
            }
        };
        self.in_order(|world| &mut world.nodes[node].last_order, arrive);
    }

    /// An event from a supervisor, or about one. It is lost if the craned that is running now dies first.
    pub(crate) fn send_to_craned(&mut self, node: usize, event: Event) {
        let (is_there, deaths) = (self.nodes[node].craned.is_some(), self.nodes[node].deaths);
        let arrive = move |world: &mut Self| {
            if is_there && world.nodes[node].deaths == deaths {
                world.reconcile(node, event);
            }
        };
        self.in_order(|world| &mut world.nodes[node].last_status, arrive);
    }

    /// craned connects to the step's supervisor or, failing that, reads what it left in the spool.
    pub(crate) fn reconnect_to_step(&mut self, node: usize, step: StepKey) {
        let (is_there, deaths) = (self.nodes[node].craned.is_some(), self.nodes[node].deaths);
        let arrive = move |world: &mut Self| {
            if is_there && world.nodes[node].deaths == deaths {
                world.recover_step(node, step);
            }
        };
        self.in_order(|world| &mut world.nodes[node].last_order, arrive);
    }

    fn recover_step(&mut self, node: usize, step: StepKey) {
        let (host, now) = (&mut self.nodes[node], self.now);
        if host.steps.get(&step).is_some_and(|supervisor| supervisor.is_alive) {
            return self.report(node, step);
        }
        if self.bug != Some(Bug::CranedSparesOrphans) {
            host.steps.remove(&step);
        }
        let failed = |cause| Event::Status(step, StepStatus::failed(cause, "", now));
        let event = match host.spool.get(&step) {
            None => return,
            Some(SpoolEntry { result: Some(status), .. }) => Event::Status(step, status.clone()),
            Some(SpoolEntry { has_tasks: false, .. }) => {
                Event::NeverStarted(step, ExitInfo::failed_launch(LaunchFault::Unconfirmed, ""))
            }
            Some(SpoolEntry { is_from_earlier_boot: true, .. }) => failed(EndReason::NodeFailure),
            Some(_) => failed(EndReason::SupervisorLost),
        };
        self.send_to_craned(node, event);
    }
}
