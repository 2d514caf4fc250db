//! The imaginary clock, what is due on it, and the choice of faults.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use crane_model::Config;
use jiff::{SignedDuration, Timestamp};

use super::Bug;
use super::controller::Controller;
use super::dice::Dice;
use super::disk::Disk;
use super::network::Wire;
use super::node::Node;
use super::promises::{Breach, Promise, Truth};
use super::users::Call;
use crate::core::Now;

const STORM: Duration = Duration::from_secs(20);
/// By then every daemon is back, and every frame has arrived.
const CALM: Duration = Duration::from_secs(70);
/// No storm needs so many, unless something goes round for ever.
const MOST_HAPPENINGS: u64 = 100_000;

/// Reading one takes half as long as a storm, so they are shared.
static CONFIGS: LazyLock<Vec<Config>> = LazyLock::new(|| {
    let config = |number: usize| {
        let (nodes, timeout) = (1 + number % 3, [4, 300][number / 3 % 2]);
        let hooks = if number < 6 { "Prolog: /prolog\nEpilog: /epilog" } else { "" };
        let text = format!(
            "Nodes: [{{name: 'n[1-{nodes}]', cpu: 2, memory: 4G}}]\n\
             Partitions:\n\
             - {{name: high, nodes: ALL, PriorityTier: 2}}\n\
             - {{name: low, nodes: ALL, PreemptMode: requeue, GraceTime: 2}}\n\
             NodeTimeout: {timeout}\nKillWait: 2\nCraneBaseDir: /dev/null\n{hooks}"
        );
        Config { trace_records: 0, ..Config::parse(&text, Path::new("/config.yaml")).unwrap() }
    };
    (0..18).map(config).collect()
});

thread_local! {
    static NOW: Cell<Now> = const { Cell::new(Now { wall: Timestamp::MIN, monotonic: Duration::ZERO }) };
}

pub(super) fn clock() -> Now {
    NOW.get()
}

/// How often each kind of thing happened.
pub(super) type Tally = BTreeMap<&'static str, u64>;
type Happening = Box<dyn FnOnce(&mut World)>;

pub(super) struct World {
    pub dice: Dice,
    pub bug: Option<Bug>,
    pub now: Duration,
    pub config: Config,
    pub disk: Disk,
    pub controller: Option<Controller>,
    pub wires: Vec<Wire>,
    pub nodes: Vec<Node>,
    pub calls: Vec<Call>,
    pub truth: Truth,
    /// The controller's wall clock when `now` was zero.
    dawn: Timestamp,
    /// Those of one moment keep their order.
    agenda: BTreeMap<(Duration, u64), Happening>,
    planned: u64,
    is_told: bool,
    tally: Tally,
    breach: Option<Breach>,
}

impl World {
    /// A storm that `is_told` prints all that happens.
    pub(super) fn new(seed: u64, bug: Option<Bug>, is_told: bool) -> Self {
        let mut dice = Dice(seed);
        let config = dice.pick(&CONFIGS);
        Self {
            dice,
            bug,
            now: Duration::ZERO,
            disk: Disk::new(bug),
            controller: None,
            wires: Vec::new(),
            nodes: config.nodes.iter().map(|node| Node::new(node.name.clone())).collect(),
            config,
            calls: Vec::new(),
            truth: Truth::default(),
            dawn: Timestamp::constant(1_800_000_000, 0),
            agenda: BTreeMap::new(),
            planned: 0,
            is_told,
            tally: Tally::new(),
            breach: None,
        }
    }

    pub(super) fn run(mut self) -> Result<Tally, Breach> {
        self.plan();
        while let Some(((at, _), happening)) = self.agenda.pop_first() {
            self.now = at;
            NOW.set(Now { wall: self.dawn + at, monotonic: at });
            happening(&mut self);
            if self.planned > MOST_HAPPENINGS {
                self.break_promise(Promise::EverythingEnds, "the cluster never comes to rest");
            }
            self.breach.take().map_or(Ok(()), Err)?;
        }
        self.check_at_rest();
        self.breach.map_or(Ok(self.tally), Err)
    }

    fn plan(&mut self) {
        self.at(Duration::ZERO, Self::start_controller);
        for node in 0..self.nodes.len() {
            self.at(Duration::ZERO, move |world| world.start_craned(node));
        }
        let deeds: [fn(&mut Self); 3] = [Self::submit_job, Self::meddle, Self::strike];
        for (deed, usual) in deeds.into_iter().zip([5, 10, 6]) {
            for _ in 0..self.dice.among(1..2 * usual) {
                let at = self.dice.millis(0..STORM.as_millis() as u64);
                self.at(at, deed);
            }
        }
        self.at(CALM, Self::check_that_orders_arrive);
        self.at(2 * CALM, Self::lift_restrictions);
    }

    /// Faults matter most while frames are on their way, so each commit may bring one on.
    pub(super) fn tempt_fate(&mut self) {
        if self.mischance(8) {
            let soon = self.dice.millis(0..15);
            self.after(soon, Self::strike);
        }
    }

    fn strike(&mut self) {
        let node = self.dice.among(0..self.nodes.len() as u64) as usize;
        match self.dice.among(0..16) {
            0..2 => self.kill_controller(),
            2..7 => self.kill_craned(node),
            7..10 => self.break_wire(node),
            10..12 => self.cut_off(node),
            12..14 => self.kill_supervisor(node),
            14 => self.reboot(node),
            _ => {
                let step = SignedDuration::from_secs(self.dice.pick(&[-3600, -5, 5, 3600]));
                self.note("steps of the wall clock", step);
                self.dawn += step;
            }
        }
    }

    /// True once in `odds` during the storm, and never after it.
    pub(super) fn mischance(&mut self, odds: u64) -> bool {
        self.now < STORM && self.dice.one_in(odds)
    }

    /// How long something takes that is usually quick.
    pub(super) fn delay(&mut self) -> Duration {
        let most = if self.mischance(20) { 4000 } else { 5 };
        self.dice.millis(1..most)
    }

    /// How long a daemon stays dead, or a network cut.
    pub(super) fn outage(&mut self) -> Duration {
        let most = self.dice.pick(&[20, 1000, 8000]);
        self.dice.millis(1..most)
    }

    pub(super) fn at(&mut self, moment: Duration, happening: impl FnOnce(&mut Self) + 'static) {
        self.planned += 1;
        self.agenda.insert((moment.max(self.now), self.planned), Box::new(happening));
    }

    pub(super) fn after(&mut self, wait: Duration, happening: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + wait, happening);
    }

    /// As [`Self::after`] a [`Self::delay`], and not before the last thing in the same lane.
    pub(super) fn in_turn(
        &mut self,
        lane: impl FnOnce(&mut Self) -> &mut Duration,
        happening: impl FnOnce(&mut Self) + 'static,
    ) {
        let earliest = self.now + self.delay();
        let last = lane(self);
        *last = earliest.max(*last);
        let at = *last;
        self.at(at, happening);
    }

    pub(super) fn note(&mut self, what: &'static str, detail: impl Debug) {
        *self.tally.entry(what).or_default() += 1;
        if self.is_told {
            println!("{:11.6} {what}: {:.400}", self.now.as_secs_f64(), format!("{detail:?}"));
        }
    }

    pub(super) fn break_promise(&mut self, promise: Promise, how: impl Into<String>) {
        self.breach.get_or_insert((promise, format!("{} at {:?}", how.into(), self.now)));
    }
}
