//! A seeded simulation of faults. Each seed is one storm of them, and then a calm.
//!
//! The controller is the real [`super::Owner`], with its links and its core. Each node is craned's
//! real ledger, and each supervisor has the real timers. The disk, the network, the processes and
//! the users are imaginary, and [`promises`] says what must hold.

mod controller;
mod dice;
mod disk;
mod network;
mod node;
mod promises;
mod supervisor;
mod users;
mod world;

use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::thread;

use self::promises::Promise;
use self::world::{Tally, World};

/// How many storms there are, unless `STORMS` says.
const STORMS: u64 = 2000;

/// A bug in an imaginary part, which the storms must find.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    /// So orders and replies leave before the commit.
    DiskAnswersBeforeItWrites,
    DiskForgetsSubmissionKeys,
    CranedForgetsItsSpool,
    RebootKeepsTheBootId,
    CranedDropsChangesOfTerms,
    CranedSparesOrphans,
}

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect(variable))
}

/// An error says how to replay it.
fn weather(seed: u64, is_told: bool) -> Result<Tally, String> {
    let what = match catch_unwind(|| World::new(seed, None, is_told).run()) {
        Ok(Ok(tally)) => return Ok(tally),
        Ok(Err((promise, how))) => format!("{promise:?} is broken: {how}"),
        Err(_) => "it panicked".to_owned(),
    };
    Err(format!("{what}; replay it with STORM={seed}"))
}

#[test]
fn every_promise_holds_in_every_storm() {
    let replayed = number("STORM");
    let seeds = replayed.map_or(0..number("STORMS").unwrap_or(STORMS), |seed| seed..seed + 1);
    let (seeds, (tell, outcomes)) = (Mutex::new(seeds), channel());
    let mut total = Tally::new();
    thread::scope(|scope| {
        for tell in vec![tell; thread::available_parallelism().map_or(1, usize::from)] {
            let mut seeds = std::iter::from_fn(|| seeds.lock().unwrap().next());
            scope.spawn(move || {
                seeds.all(|seed| tell.send(weather(seed, replayed.is_some())).is_ok())
            });
        }
        for (what, count) in outcomes.into_iter().flat_map(Result::unwrap) {
            *total.entry(what).or_default() += count;
        }
    });
    total.iter().for_each(|(what, count)| println!("{count:>9} {what}"));
}

#[test]
fn a_seed_gives_the_same_storm_each_time() {
    for seed in 0..10 {
        assert_eq!(World::new(seed, None, false).run(), World::new(seed, None, false).run());
    }
}

#[test]
fn the_storms_find_planted_bugs() {
    for (bug, promise) in [
        (Bug::DiskAnswersBeforeItWrites, Promise::NoJobIsLost),
        (Bug::DiskAnswersBeforeItWrites, Promise::ARunStartsAtMostOnce),
        (Bug::DiskForgetsSubmissionKeys, Promise::ASubmissionMakesOneJob),
        (Bug::CranedForgetsItsSpool, Promise::ARunStartsAtMostOnce),
        (Bug::RebootKeepsTheBootId, Promise::ARunStartsAtMostOnce),
        (Bug::CranedDropsChangesOfTerms, Promise::OrdersArrive),
        (Bug::CranedSparesOrphans, Promise::NoProcessOutlivesItsJob),
    ] {
        let breaks_it = |seed: &u64| {
            World::new(*seed, Some(bug), false).run().is_err_and(|(broken, _)| broken == promise)
        };
        let seed = (0..STORMS).find(breaks_it);
        println!("{bug:?} breaks {promise:?} in storm {}", seed.expect("no storm found it"));
    }
}
