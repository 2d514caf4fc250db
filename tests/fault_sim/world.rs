//! The simulated clock, the actions that are due on it, and everything that they act on.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::{Arguments, Debug};
use std::path::Path;
use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Duration;

use crane_ctld::testing::core::Now;
use crane_model::config::Config;
use jiff::Timestamp;

use crate::bug::Bug;
use crate::invariant::{Invariant, Violation};
use crate::rng::Rng;
use crate::state::{Controller, ControllerId, GroundTruth, Node, Wire};
use crate::store::SimStore;

/// No fault begins after this.
pub(crate) const FAULT_PERIOD: Duration = Duration::from_secs(20);
/// No run needs so many, unless something repeats for ever.
const MAX_ACTIONS: u64 = 100_000;
/// More than any run has changes, each of which is made by an admin of its own.
const ADMINS: u32 = 1000;

/// Parsing one takes half as long as a run, so they are shared.
static CONFIGS: LazyLock<Vec<Config>> = LazyLock::new(|| {
    let config = |number: usize| {
        let (nodes, timeout) = (1 + number % 3, [4, 300][number / 3 % 2]);
        let hooks = if number < 6 { "Prolog: /prolog\nEpilog: /epilog" } else { "" };
        let check = if number % 2 == 1 { "HealthCheckProgram: /check\n" } else { "" };
        let text = format!(
            "Nodes: [{{name: 'n[1-{nodes}]', cpu: 2, memory: 4G}}]\n\
             Partitions:\n\
             - {{name: high, nodes: ALL, PriorityTier: 2}}\n\
             - {{name: low, nodes: ALL, PreemptMode: requeue, GraceTime: 2}}\n\
             ControllerAddress: localhost\n\
             NodeTimeout: {timeout}\nKillWait: 2\nUnkillableStepTimeout: 1\n\
             CraneBaseDir: /dev/null\n{check}{hooks}"
        );
        let mut config = Config::parse(&text, Path::new("/config.yaml")).unwrap();
        config.access.admins = (1..=ADMINS).collect();
        Config { trace_records: 0, ..config }
    };
    (0..18).map(config).collect()
});

thread_local! {
    static NOW: Cell<Now> = const { Cell::new(Now { wall: Timestamp::MIN, monotonic: Duration::ZERO }) };
}

/// The controller's clocks.
pub(crate) fn clock() -> Now {
    NOW.get()
}

/// How often each kind of thing happened.
pub(crate) type Counts = BTreeMap<&'static str, u64>;
type Action = Box<dyn FnOnce(&mut World)>;

/// A request to a controller that has yet to be answered.
pub(crate) struct Call {
    pub controller: ControllerId,
    pub future: Pin<Box<dyn Future<Output = ()>>>,
    /// Runs when the answer comes, or the controller dies.
    pub then: Action,
}

pub(crate) struct World {
    pub rng: Rng,
    pub bug: Option<Bug>,
    pub now: Duration,
    pub config: Config,
    pub store: SimStore,
    pub store_full_until: Duration,
    /// Those that are running. All but the leader have been deposed.
    pub controllers: BTreeMap<ControllerId, Controller>,
    /// The controller that took over last. It may be dead.
    pub leader: ControllerId,
    pub wires: Vec<Wire>,
    pub nodes: Vec<Node>,
    pub calls: Vec<Call>,
    pub truth: GroundTruth,
    /// The controller's wall clock when `now` was zero.
    pub wall_clock_offset: Timestamp,
    /// By time, and then in the order in which they were scheduled.
    actions: BTreeMap<(Duration, u64), Action>,
    scheduled: u64,
    verbose: bool,
    counts: Counts,
    /// If it is set, violations of the others are ignored.
    only_invariant: Option<Invariant>,
    violation: Option<Violation>,
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng(seed);
        let config = rng.pick(&CONFIGS);
        let names = || config.nodes.iter().map(|node| node.name.clone());
        Self {
            rng,
            bug: None,
            now: Duration::ZERO,
            store: SimStore::new(names().collect()),
            store_full_until: Duration::ZERO,
            controllers: BTreeMap::new(),
            leader: 0,
            wires: Vec::new(),
            nodes: names().map(Node::new).collect(),
            config,
            calls: Vec::new(),
            truth: GroundTruth::default(),
            wall_clock_offset: Timestamp::constant(1_800_000_000, 0),
            actions: BTreeMap::new(),
            scheduled: 0,
            verbose: false,
            counts: Counts::new(),
            only_invariant: None,
            violation: None,
        }
    }

    /// Whether to print everything that happens.
    pub(crate) fn verbose(self, verbose: bool) -> Self {
        Self { verbose, ..self }
    }

    /// Plants a bug, and checks only the invariant that it should violate.
    pub(crate) fn with_bug(self, bug: Bug, invariant: Invariant) -> Self {
        self.store.records().bug = Some(bug);
        Self { bug: Some(bug), only_invariant: Some(invariant), ..self }
    }

    pub(crate) fn run(mut self) -> Result<Counts, Violation> {
        self.schedule_scenario();
        while let Some(((at, _), action)) = self.actions.pop_first() {
            self.now = at;
            NOW.set(Now { wall: self.wall_clock_offset + at, monotonic: at });
            action(&mut self);
            if self.scheduled > MAX_ACTIONS {
                return Err((Invariant::EverythingEnds, "the cluster never goes idle".to_owned()));
            }
            self.violation.take().map_or(Ok(()), Err)?;
        }
        self.check_final_state();
        self.violation.map_or(Ok(self.counts), Err)
    }

    /// True once in `odds` during the fault period, and never after it.
    pub(crate) fn fault_chance(&mut self, odds: u64) -> bool {
        self.now < FAULT_PERIOD && self.rng.one_in(odds)
    }

    /// How long something takes that is usually quick.
    pub(crate) fn delay(&mut self) -> Duration {
        let max = if self.fault_chance(20) { 4000 } else { 5 };
        self.rng.millis(1..max)
    }

    /// How long a daemon stays dead, a node cut off, or the store full.
    pub(crate) fn outage(&mut self) -> Duration {
        let max = self.rng.pick(&[20, 1000, 8000]);
        self.rng.millis(1..max)
    }

    pub(crate) fn at(&mut self, time: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.actions.insert((time.max(self.now), self.scheduled), Box::new(action));
    }

    pub(crate) fn after(&mut self, wait: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + wait, action);
    }

    /// Runs `action` after a [`Self::delay`], and not before the last action on the same channel,
    /// whose time `last` points to.
    pub(crate) fn in_order(
        &mut self,
        last: impl FnOnce(&mut Self) -> &mut Duration,
        action: impl FnOnce(&mut Self) + 'static,
    ) {
        let earliest = self.now + self.delay();
        let last = last(self);
        *last = earliest.max(*last);
        let at = *last;
        self.at(at, action);
    }

    /// Counts something that happened, and prints it in a replay.
    pub(crate) fn count(&mut self, what: &'static str, detail: impl Debug) {
        *self.counts.entry(what).or_default() += 1;
        if self.verbose {
            println!("{:11.6} {what}: {:.400}", self.now.as_secs_f64(), format!("{detail:?}"));
        }
    }

    pub(crate) fn require(&mut self, invariant: Invariant, holds: bool, how: Arguments<'_>) {
        if !holds && self.only_invariant.is_none_or(|only| only == invariant) {
            self.violation.get_or_insert((invariant, format!("{how} at {:?}", self.now)));
        }
    }
}
