//! A node: craned's real ledger, with its effects carried out on an imaginary spool.

use std::collections::BTreeMap;
use std::time::Duration;

use crane_craned::testing::{Effect, Event, Reconciler};
use crane_model::{
    Allegiance, Cause, Enforcement, FromNode, HookKey, NodeName, Order, StepKey, StepStatus,
};

use super::Bug;
use super::supervisor::Supervisor;
use super::world::World;

const ROLL_CALL: Duration = Duration::from_secs(2);

pub(super) struct Node {
    pub name: NodeName,
    pub boots: u32,
    pub cut_until: Duration,
    pub wire: Option<usize>,
    pub spool: BTreeMap<StepKey, Folder>,
    /// Each step that has processes here.
    pub steps: BTreeMap<StepKey, Supervisor>,
    allegiance: Allegiance,
    craned: Option<Craned>,
    /// How many craneds have died.
    deaths: u64,
    /// When the last frame to a supervisor arrives, and the last from one.
    orders: Duration,
    statuses: Duration,
}

struct Craned {
    ledger: Reconciler,
    has_dialled: bool,
    /// Whether each has ended.
    hooks: BTreeMap<HookKey, bool>,
}

#[derive(Debug, Default)]
pub(super) struct Folder {
    pub has_tasks: bool,
    pub result: Option<StepStatus>,
    is_of_earlier_boot: bool,
}

impl Node {
    pub(super) fn new(name: NodeName) -> Self {
        Self {
            name,
            boots: 0,
            cut_until: Duration::ZERO,
            wire: None,
            spool: BTreeMap::new(),
            steps: BTreeMap::new(),
            allegiance: Allegiance::default(),
            craned: None,
            deaths: 0,
            orders: Duration::ZERO,
            statuses: Duration::ZERO,
        }
    }
}

impl World {
    pub(super) fn start_craned(&mut self, node: usize) {
        let host = &mut self.nodes[node];
        if self.bug == Some(Bug::CranedForgetsItsSpool) {
            host.spool.clear();
        }
        let boot = if self.bug == Some(Bug::RebootKeepsTheBootId) { 0 } else { host.boots };
        let held: Vec<StepKey> = host.spool.keys().copied().collect();
        let (name, boot, enforcement) =
            (host.name.clone(), boot.to_string(), Enforcement::default());
        let ledger = Reconciler::new(name, boot, host.deaths, host.allegiance, enforcement, &held);
        host.craned = Some(Craned { ledger, has_dialled: false, hooks: BTreeMap::new() });
        self.note("starts of craned", (self.nodes[node].name.clone(), &held));

        let roll_call = if held.is_empty() { Duration::ZERO } else { ROLL_CALL };
        self.in_this_craned(node, roll_call, Self::end_roll_call);
        held.into_iter().for_each(|step| self.look_for(node, step));
    }

    fn end_roll_call(&mut self, node: usize) {
        if let Some(craned) = self.nodes[node].craned.as_mut().filter(|it| !it.has_dialled) {
            craned.has_dialled = true;
            self.dial(node);
        }
    }

    pub(super) fn kill_craned(&mut self, node: usize) {
        if self.nodes[node].craned.take().is_some() {
            self.note("kills of craned", self.nodes[node].name.clone());
            self.nodes[node].deaths += 1;
            self.hang_up(node);
            let outage = self.outage();
            self.after(outage, move |world| world.start_craned(node));
        }
    }

    /// Nothing in the spool was synced, so any part of it may be gone.
    pub(super) fn reboot(&mut self, node: usize) {
        self.note("reboots", self.nodes[node].name.clone());
        self.break_wire(node);
        self.kill_craned(node);
        let (host, dice) = (&mut self.nodes[node], &mut self.dice);
        self.truth.failed_nodes.insert(host.name.clone());
        host.boots += 1;
        host.steps.clear();
        host.spool.retain(|_, folder| {
            folder.is_of_earlier_boot = true;
            folder.has_tasks &= dice.one_in(2);
            folder.result.take_if(|_| dice.one_in(2));
            dice.one_in(2)
        });
        if dice.one_in(2) {
            host.allegiance = Allegiance::default();
        }
    }

    /// It does not happen if craned has died by then.
    pub(super) fn in_this_craned(
        &mut self,
        node: usize,
        wait: Duration,
        happening: impl FnOnce(&mut Self, usize) + 'static,
    ) {
        let deaths = self.nodes[node].deaths;
        self.after(wait, move |world| {
            if world.nodes[node].deaths == deaths {
                happening(world, node);
            }
        });
    }

    pub(super) fn tell_ledger(&mut self, node: usize, event: Event) {
        let Some(craned) = &mut self.nodes[node].craned else { return };
        let effects = craned.ledger.handle(event, self.now);
        let has_heard_from_all = craned.ledger.has_status_of_every_step();
        effects.into_iter().for_each(|effect| self.carry_out(node, effect));
        if has_heard_from_all {
            self.end_roll_call(node);
        }
    }

    fn carry_out(&mut self, node: usize, effect: Effect) {
        let is_spool_full = matches!(effect, Effect::Spawn(_)) && self.mischance(40);
        let host = &mut self.nodes[node];
        let Some(Craned { hooks, .. }) = &mut host.craned else { return };
        match effect {
            Effect::Send(frame) => host.wire.into_iter().for_each(|wire| {
                self.send_up(wire, Some(frame.clone()));
            }),
            Effect::Disconnect(why) => {
                self.note("hang-ups by craned", why);
                self.redial(node);
            }
            Effect::PersistEpoch(allegiance) => {
                host.allegiance = allegiance;
                let ended = hooks.clone().into_iter().filter(|(_, has_ended)| *has_ended);
                ended.for_each(|(key, _)| self.end_hook_soon(node, key));
            }
            Effect::Spawn(frame) if is_spool_full => {
                let step = frame.body.order.step;
                self.truth.failed_nodes.insert(host.name.clone());
                self.note("launches that met a full spool", step);
                self.tell_craned(
                    node,
                    Event::NeverStarted(step, Cause::NodeFailure, String::new()),
                );
            }
            Effect::Spawn(frame) => {
                host.spool.insert(frame.body.order.step, Folder::default());
                self.pass_on(node, frame.body.order);
            }
            Effect::Relay(frame) => self.pass_on(node, frame.body.order),
            Effect::Remove(step) => drop(host.spool.remove(&step)),
            Effect::Configure(_) => {}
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
                world.tell_ledger(
                    node,
                    Event::ForController(FromNode::HookEnded { key, failure: None }),
                );
            }
        });
    }

    /// A craned that dies on the way may or may not have written the order to the socket.
    fn pass_on(&mut self, node: usize, order: Order) {
        let (Node { deaths, boots, .. }, received) = (&self.nodes[node], self.now);
        let (deaths, boots) = (*deaths, *boots);
        let arrive = move |world: &mut Self| {
            let host = &world.nodes[node];
            if host.boots == boots && (host.deaths == deaths || world.dice.one_in(2)) {
                world.obey(node, order, received);
            }
        };
        self.in_turn(|world| &mut world.nodes[node].orders, arrive);
    }

    /// From a supervisor, or about one. It is lost unless the craned that is there now lives to hear.
    pub(super) fn tell_craned(&mut self, node: usize, event: Event) {
        let (is_there, deaths) = (self.nodes[node].craned.is_some(), self.nodes[node].deaths);
        let arrive = move |world: &mut Self| {
            if is_there && world.nodes[node].deaths == deaths {
                world.tell_ledger(node, event);
            }
        };
        self.in_turn(|world| &mut world.nodes[node].statuses, arrive);
    }

    /// craned connects to the step's supervisor or, failing that, sees what it has left.
    pub(super) fn look_for(&mut self, node: usize, step: StepKey) {
        let (is_there, deaths) = (self.nodes[node].craned.is_some(), self.nodes[node].deaths);
        let arrive = move |world: &mut Self| {
            if is_there && world.nodes[node].deaths == deaths {
                world.hold_inquest(node, step);
            }
        };
        self.in_turn(|world| &mut world.nodes[node].orders, arrive);
    }

    fn hold_inquest(&mut self, node: usize, step: StepKey) {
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
            Some(Folder { result: Some(status), .. }) => Event::Status(step, status.clone()),
            Some(Folder { has_tasks: false, .. }) => {
                Event::NeverStarted(step, Cause::LaunchFailure, String::new())
            }
            Some(Folder { is_of_earlier_boot: true, .. }) => failed(Cause::NodeFailure),
            Some(_) => failed(Cause::SupervisorLost),
        };
        self.tell_craned(node, event);
    }
}
