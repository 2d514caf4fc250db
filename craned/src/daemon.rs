//! Feeds events to the reconciler, and carries out its effects.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use crane_cgroup::{Choices, Site};
use crane_model::{NodeName, Paths, Printable, StepKey};
use crane_process::monotonic;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;
use tracing::{info, warn};

use crate::controller::link::Uplink;
use crate::controller::route::Route;
use crate::hooks::Hooks;
use crate::reconciler::{Effect, Event, Reconciler};
use crate::spans::Spans;
use crate::spool::{self, Spool};
use crate::steps::cgroups::Cgroups;
use crate::steps::fork_server::Nursery;
use crate::steps::supervisors::{Orders, Supervisors};

/// How long a new craned waits to hear from the supervisors before it goes to the controller anyway.
const ROLL_CALL: Duration = Duration::from_secs(2);

struct Daemon {
    reconciler: Reconciler,
    supervisors: Arc<Supervisors>,
    orders: HashMap<StepKey, Orders>,
    uplink: Uplink,
    hooks: Hooks,
    spans: Spans,
}

pub(crate) async fn serve(
    paths: Paths,
    route: Route,
    node: NodeName,
    choices: Choices,
) -> anyhow::Result<()> {
    let mut child_exits = signal(SignalKind::child())?;

    let path = paths.spool(&node);
    let in_spool = || format!("cannot use the spool {}", Printable(&path));
    let spool = Spool::open(path.clone()).with_context(in_spool)?;
    let held = spool.steps().with_context(in_spool)?;
    let allegiance = spool.allegiance().with_context(in_spool)?;
    info!(%node, steps = held.len(), "starting");

    let (site, enforcement) = Site::survey(&node, spool.path(), &choices);
    if !enforcement.gaps.is_empty() {
        info!("not enforced: {}", enforcement.describe_gaps(0));
    }
    let cgroups = Cgroups::new(site, &spool, &held);

    let (events, mut from_supervisors) = unbounded_channel();
    let (boot, session) = (spool.boot().to_owned(), u64::from_ne_bytes(crane_process::random()));
    let reconciler =
        Reconciler::new(node.clone(), boot, session, allegiance, enforcement.clone(), &held);
    let spans = Spans::new(node.clone());
    let uplink = Uplink::new(route);
    let supervisors = Arc::new(Supervisors {
        nursery: Nursery::new(&node, &paths, spool.path()).into(),
        node,
        spool,
        cgroups,
        children: Default::default(),
        events,
        spool_failed: Default::default(),
    });
    let orders = held.iter().map(|step| (*step, supervisors.adopt(*step))).collect();
    let hooks = Hooks::new(supervisors.clone(), enforcement);
    let mut daemon = Daemon { hooks, spans, reconciler, supervisors, orders, uplink };

    let roll_call = async {
        while !daemon.reconciler.has_status_of_every_step()
            && let Some(event) = from_supervisors.recv().await
        {
            daemon.handle(event);
        }
    };
    tokio::time::timeout(ROLL_CALL, roll_call).await.ok();

    loop {
        tokio::select! {
            event = daemon.uplink.next() => daemon.handle(event),
            Some(event) = from_supervisors.recv() => daemon.handle(event),
            _ = child_exits.recv() => daemon.supervisors.children.reap(),
        }
    }
}

impl Daemon {
    fn handle(&mut self, event: Event) {
        self.spans.before(&event);
        for effect in self.reconciler.handle(event, monotonic()) {
            self.spans.after(&effect);
            match effect {
                Effect::Send(frame) => self.uplink.send(frame),
                Effect::Disconnect(why) => self.uplink.hang_up(why),
                Effect::PersistEpoch(allegiance) => {
                    self.hooks.connected(allegiance.store);
                    if let Err(error) = self.supervisors.spool.swear(allegiance) {
                        self.uplink.hang_up(spool::complaint(error));
                        self.handle(Event::Disconnected);
                    }
                }
                Effect::Spawn(launch) => {
                    self.orders.insert(launch.body.order.step, self.supervisors.spawn(launch));
                }
                Effect::Relay(frame) => {
                    if let Some(orders) = self.orders.get(&frame.body.order.step) {
                        orders.send(frame).ok();
                    }
                }
                Effect::Configure(settings) => self.hooks.configure(*settings),
                Effect::RunHook(order) => self.hooks.run(order),
                Effect::ForgetHook(key) => self.hooks.forget(key),
                Effect::Remove(step) => {
                    self.orders.remove(&step);
                    if let Err(error) = self.supervisors.spool.remove(step) {
                        warn!(%step, "cannot remove its folder from the spool: {error}");
                    }
                }
            }
        }
    }
}
