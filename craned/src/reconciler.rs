//! The node's deterministic core: which steps it holds, and what it owes the controller.
//!
//! On each connection the controller says which store it serves, and the node answers with all
//! that it holds. Only then, and only in that session, are orders taken.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crane_model::{
    Action, Allegiance, Base36, Cause, Enforcement, Envelope, Frame, FrameKey, FromNode, HookKey,
    HookOrder, NodeName, NodeSettings, Order, PROTOCOL_VERSION, Relay, StepKey, StepReport,
    StepStatus, ToNode,
};

#[derive(Debug)]
pub enum Event {
    Connected,
    Received(Frame<ToNode>),
    Disconnected,
    /// The controller no longer has this node, so its jobs have ended without it.
    RemovedFromCluster,
    Status(StepKey, StepStatus),
    /// Nothing of the step has run, and nothing will, for this reason.
    NeverStarted(StepKey, Cause, String),
    /// For the controller, if it is listening.
    ForController(FromNode),
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(Frame<FromNode>),
    Disconnect(String),
    /// Must be recorded before the effects that follow it.
    PersistEpoch(Allegiance),
    /// Record the step, then start its supervisor.
    Spawn(Frame<Relay>),
    Relay(Frame<Relay>),
    Remove(StepKey),
    Configure(Box<NodeSettings>),
    RunHook(HookOrder),
    ForgetHook(HookKey),
}

#[derive(Debug)]
enum Link {
    Down,
    Registered,
    /// The controller has another store. The old one's steps must go before job ids can be trusted.
    Purging {
        store: u64,
        envelope: Envelope,
    },
    Open(Envelope),
}

pub struct Reconciler {
    node: NodeName,
    boot: String,
    allegiance: Allegiance,
    enforcement: Enforcement,
    /// Each step in the spool, with the last that was heard from it.
    steps: BTreeMap<StepKey, Option<StepStatus>>,
    /// Those of them that an earlier craned took.
    inherited: BTreeSet<StepKey>,
    link: Link,
    /// For orders to supervisors, other than launches.
    relayed: Envelope,
    effects: Vec<Effect>,
}

impl Reconciler {
    /// `session` is for its own frames to supervisors, whose keys must not be the controller's.
    pub fn new(
        node: NodeName,
        boot: String,
        session: u64,
        allegiance: Allegiance,
        enforcement: Enforcement,
        held: &[StepKey],
    ) -> Self {
        let steps = held.iter().map(|step| (*step, None)).collect();
        let relayed = Envelope::opening(allegiance.epoch, session);
        Self {
            node,
            boot,
            allegiance,
            enforcement,
            steps,
            inherited: held.iter().copied().collect(),
            link: Link::Down,
            relayed,
            effects: Vec::new(),
        }
    }

    pub fn has_status_of_every_step(&self) -> bool {
        self.steps.values().all(Option::is_some)
    }

    /// `now` is the node's monotonic clock.
    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        match event {
            Event::Connected => {
                self.link = Link::Registered;
                let register = FromNode::Register(self.node.clone());
                self.effects
                    .push(Effect::Send(Envelope::opening(self.allegiance.epoch, 0).seal(register)));
            }
            Event::Received(frame) => {
                if let Err(why) = self.received(frame, now) {
                    self.hang_up(why);
                }
            }
            Event::Disconnected => self.link = Link::Down,
            Event::RemovedFromCluster => {
                self.link = Link::Down;
                self.end_all(None, now);
            }
            Event::Status(step, status) => self.heard(step, status, now),
            Event::NeverStarted(step, cause, why) => {
                self.never_started(step, StepStatus::failed(cause, why, now), now)
            }
            Event::ForController(news) => self.say(news),
        }
        self.finish_purge(now);
        std::mem::take(&mut self.effects)
    }

    fn received(
        &mut self,
        Frame { envelope, body }: Frame<ToNode>,
        now: Duration,
    ) -> Result<(), String> {
        let Envelope { version, epoch, session, .. } = envelope;
        if version != PROTOCOL_VERSION {
            return Err(format!(
                "expected protocol version {PROTOCOL_VERSION}, received {version}"
            ));
        }
        match (&self.link, body) {
            (Link::Down, _) => Ok(()),
            (Link::Registered, ToNode::Welcome { store }) => self.welcomed(store, envelope, now),
            (Link::Open(ours), _) if (ours.epoch, ours.session) != (epoch, session) => {
                Err(format!(
                    "expected epoch {} and session {}, received epoch {epoch} and session {}",
                    ours.epoch,
                    Base36(ours.session),
                    Base36(session)
                ))
            }
            (Link::Open(_), ToNode::Order(order)) => {
                self.obey(envelope, order, now);
                Ok(())
            }
            (Link::Open(_) | Link::Purging { .. }, ToNode::Settings(settings)) => {
                self.effects.push(Effect::Configure(settings));
                Ok(())
            }
            (Link::Open(_), ToNode::RunHook(order)) => {
                self.effects.push(Effect::RunHook(order));
                Ok(())
            }
            (Link::Open(_), ToNode::ForgetHook(key)) => {
                self.effects.push(Effect::ForgetHook(key));
                Ok(())
            }
            _ => Err("a frame arrived out of turn".to_owned()),
        }
    }

    fn welcomed(&mut self, store: u64, welcome: Envelope, now: Duration) -> Result<(), String> {
        let envelope = Envelope::opening(welcome.epoch, welcome.session);
        self.relayed.epoch = welcome.epoch;
        if store != self.allegiance.store {
            self.link = Link::Purging { store, envelope };
            self.end_all(Some(welcome.key()), now);
        } else if envelope.epoch < self.allegiance.epoch {
            return Err(format!(
                "expected epoch {} or later, received {}",
                self.allegiance.epoch, envelope.epoch
            ));
        } else {
            self.open(store, envelope, now);
        }
        Ok(())
    }

    fn end_all(&mut self, cause: Option<FrameKey>, now: Duration) {
        for step in self.steps.keys().copied().collect::<Vec<_>>() {
            self.relay(Order { step, action: Action::End(Cause::Cancelled) }, cause, now);
        }
    }

    fn finish_purge(&mut self, now: Duration) {
        let Link::Purging { store, envelope } = self.link else { return };
        let finished: Vec<StepKey> =
            self.steps.keys().copied().filter(|step| self.is_finished(*step)).collect();
        finished.into_iter().for_each(|step| self.forget(step, None, now));
        if self.steps.is_empty() {
            self.open(store, envelope, now);
        }
    }

    fn open(&mut self, store: u64, mut envelope: Envelope, now: Duration) {
        self.allegiance = Allegiance { store, epoch: envelope.epoch };
        self.effects.push(Effect::PersistEpoch(self.allegiance));
        let heard = self
            .steps
            .iter()
            .filter_map(|(step, status)| Some(report(*step, status.as_ref()?, now)));
        let inventory = FromNode::Inventory {
            boot: self.boot.clone(),
            steps: self.steps.keys().copied().collect(),
            reports: heard.collect(),
            enforcement: Some(self.enforcement.clone()),
        };
        self.effects.push(Effect::Send(envelope.seal(inventory)));
        self.link = Link::Open(envelope);
    }

    fn obey(&mut self, envelope: Envelope, order: Order, now: Duration) {
        let step = order.step;
        match (&order.action, self.steps.contains_key(&step)) {
            (Action::Launch(_), false) => {
                self.steps.insert(step, None);
                self.effects.push(Effect::Spawn(Frame {
                    envelope,
                    body: Relay { order, received: now, cause: None },
                }));
            }
            (Action::Launch(_), true) | (_, false) => {}
            (Action::Forget, true) if self.is_finished(step) => {
                self.forget(step, Some(envelope.key()), now)
            }
            (Action::Forget, true) => {}
            (_, true) => self.relay(order, Some(envelope.key()), now),
        }
    }

    fn heard(&mut self, step: StepKey, status: StepStatus, now: Duration) {
        if self.is_finished(step) {
            return;
        }
        let Some(last) = self.steps.get_mut(&step) else { return };
        let report = report(step, last.insert(status), now);
        self.say(FromNode::Report(report));
    }

    /// The controller sends again a step that an inventory lacks.
    fn never_started(&mut self, step: StepKey, failure: StepStatus, now: Duration) {
        match self.link {
            // Its launch died with the last craned, which is no fault of the job's.
            Link::Open(_) if self.inherited.contains(&step) => {
                self.remove(step);
                self.hang_up(format!("step {step} was in the inventory, but had never started"));
            }
            Link::Open(_) => self.heard(step, failure, now),
            _ => self.remove(step),
        }
    }

    fn hang_up(&mut self, why: String) {
        self.link = Link::Down;
        self.effects.push(Effect::Disconnect(why));
    }

    fn say(&mut self, news: FromNode) {
        if let Link::Open(envelope) = &mut self.link {
            self.effects.push(Effect::Send(envelope.seal(news)));
        }
    }

    fn relay(&mut self, order: Order, cause: Option<FrameKey>, now: Duration) {
        self.effects.push(Effect::Relay(self.relayed.seal(Relay { order, received: now, cause })));
    }

    /// A supervisor that could not write its result is still waiting to hear that it may go.
    fn forget(&mut self, step: StepKey, cause: Option<FrameKey>, now: Duration) {
        self.relay(Order { step, action: Action::Forget }, cause, now);
        self.remove(step);
    }

    fn remove(&mut self, step: StepKey) {
        self.steps.remove(&step);
        self.inherited.remove(&step);
        self.effects.push(Effect::Remove(step));
    }

    fn is_finished(&self, step: StepKey) -> bool {
        self.steps
            .get(&step)
            .and_then(Option::as_ref)
            .is_some_and(|status| status.progress.verdict().is_some())
    }
}

fn report(step: StepKey, status: &StepStatus, now: Duration) -> StepReport {
    let StepStatus { progress, timing, taken } = status.clone();
    StepReport { step, progress, timing, age: now.saturating_sub(taken) }
}

#[cfg(test)]
mod tests {
    use crane_model::{JobId, Limit, Patience, Role, StepId, StepLaunch, Terms, User};

    use super::*;

    const STEP: StepKey = StepKey { job: JobId(7), run: 0, step: StepId::Batch };
    const HOP: u64 = 77;
    const NOW: Duration = Duration::from_secs(100);

    /// A node that holds `STEP` for store 1, has seen epoch 5, and has just been welcomed.
    fn welcomed(store: u64, epoch: u64) -> (Reconciler, Vec<Effect>) {
        let mut reconciler = Reconciler::new(
            "n1".parse().unwrap(),
            "boot".into(),
            HOP,
            Allegiance { store: 1, epoch: 5 },
            Enforcement::default(),
            &[STEP],
        );
        reconciler.handle(Event::Connected, NOW);
        let effects = reconciler.handle(
            Event::Received(Envelope::opening(epoch, 9).seal(ToNode::Welcome { store })),
            NOW,
        );
        (reconciler, effects)
    }

    fn order(session: u64, action: Action) -> Event {
        Event::Received(
            Envelope::opening(5, session).seal(ToNode::Order(Order { step: STEP, action })),
        )
    }

    fn finished() -> Event {
        Event::Status(STEP, StepStatus::failed(Cause::Cancelled, "", NOW))
    }

    fn inventory(effects: &[Effect]) -> Option<&[StepKey]> {
        effects.iter().find_map(|effect| match effect {
            Effect::Send(Frame { body: FromNode::Inventory { steps, .. }, .. }) => Some(&steps[..]),
            _ => None,
        })
    }

    #[test]
    fn a_controller_of_an_earlier_epoch_is_turned_away() {
        assert_eq!(
            welcomed(1, 4).1,
            [Effect::Disconnect("expected epoch 5 or later, received 4".into())]
        );
        assert_eq!(welcomed(1, 6).1[0], Effect::PersistEpoch(Allegiance { store: 1, epoch: 6 }));
    }

    #[test]
    fn an_order_from_another_session_is_not_obeyed() {
        let (mut reconciler, _) = welcomed(1, 5);
        assert_eq!(
            reconciler.handle(order(71, Action::End(Cause::Cancelled)), NOW),
            [Effect::Disconnect(
                "expected epoch 5 and session 9, received epoch 5 and session 1z".into()
            )]
        );
    }

    #[test]
    fn a_launch_keeps_its_key_and_a_repeat_of_it_is_not_passed_on() {
        let launch = Action::Launch(Box::new(StepLaunch {
            node: None,
            role: Role::Batch,
            user: User { uid: 1, gid: 1 },
            job: Default::default(),
            signals: Vec::new(),
            spent_signals: Vec::new(),
            full_limit: None,
            own_signals: Vec::new(),
            own_limit: None,
            terms: Terms::new(Limit::Unlimited),
            patience: Patience { over_time_limit: NOW, kill_wait: NOW },
            elapsed: None,
            layout: Vec::new(),
            cpus_per_task: None,
            gres: Default::default(),
            fence: Default::default(),
            program: Default::default(),
            payload: Default::default(),
        }));
        let (mut reconciler, _) = welcomed(1, 5);
        let order = ToNode::Order(Order { step: StepKey { run: 1, ..STEP }, action: launch });
        let mut controller = Envelope { sequence: 40, ..Envelope::opening(5, 9) };
        let effects = reconciler.handle(Event::Received(controller.seal(order.clone())), NOW);
        assert!(matches!(&effects[..], [Effect::Spawn(frame)] if frame.envelope == controller));
        assert_eq!(reconciler.handle(Event::Received(controller.seal(order)), NOW), []);
    }

    #[test]
    fn a_control_frame_has_the_hops_own_key_and_names_its_cause() {
        let (mut reconciler, _) = welcomed(1, 5);
        for sequence in [1, 2] {
            let effects = reconciler.handle(order(9, Action::End(Cause::Cancelled)), NOW);
            let [Effect::Relay(frame)] = &effects[..] else { panic!("{effects:?}") };
            assert_eq!(frame.envelope.key(), FrameKey { session: HOP, sequence });
            assert_eq!(frame.body.cause, Some(FrameKey { session: 9, sequence: 1 }));
        }
    }

    #[test]
    fn a_step_is_forgotten_only_once_it_has_finished() {
        let (mut reconciler, effects) = welcomed(1, 5);
        assert_eq!(inventory(&effects), Some(&[STEP][..]));
        assert_eq!(reconciler.handle(order(9, Action::Forget), NOW), []);
        reconciler.handle(finished(), NOW);
        assert!(reconciler.handle(order(9, Action::Forget), NOW).contains(&Effect::Remove(STEP)));
    }

    #[test]
    fn a_launch_that_died_with_the_last_craned_is_left_out_of_a_new_inventory() {
        let (mut reconciler, _) = welcomed(1, 5);
        let effects =
            reconciler.handle(Event::NeverStarted(STEP, Cause::LaunchFailure, String::new()), NOW);
        assert!(
            matches!(effects[..], [Effect::Remove(STEP), Effect::Disconnect(_)]),
            "{effects:?}"
        );
    }

    #[test]
    fn another_stores_steps_end_before_the_node_takes_work() {
        let (mut reconciler, effects) = welcomed(2, 1);
        assert!(
            matches!(&effects[..], [Effect::Relay(frame)] if frame.body.order.action == Action::End(Cause::Cancelled))
        );
        let effects = reconciler.handle(finished(), NOW);
        assert!(effects.contains(&Effect::PersistEpoch(Allegiance { store: 2, epoch: 1 })));
        assert_eq!(inventory(&effects), Some(&[][..]));
    }
}
