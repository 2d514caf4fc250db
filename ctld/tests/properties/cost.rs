//! Work grows no faster than the input. It is counted in allocations, at one and at ten times the size.

mod dependencies;
mod joining;
mod queue;
mod steps;

use crane_ctld::testing::core::{Caller, SimCluster};
use crane_model::config::Config;
use crane_model::job::User;

#[derive(Clone, Copy, Debug)]
struct Work {
    allocations: u64,
    bytes: u64,
}

fn work_of(task: impl FnOnce()) -> Work {
    let counted = allocation_counter::measure(task);
    Work { allocations: counted.count_total, bytes: counted.bytes_total }
}

/// `work` is given a size, and returns the work of one event at that size.
#[track_caller]
fn assert_constant(size: u32, work: impl Fn(u32) -> Work) {
    assert_grows_by(1, size, work);
}

#[track_caller]
fn assert_linear(size: u32, work: impl Fn(u32) -> Work) {
    assert_grows_by(10, size, work);
}

/// The margin is for trees, which get deeper.
#[track_caller]
fn assert_grows_by(factor: u64, size: u32, work: impl Fn(u32) -> Work) {
    let (small, large) = (work(size), work(10 * size));
    println!("{small:?} at {size}, and {large:?} at ten times that");
    assert!(small.allocations > 0);
    assert!(large.allocations <= small.allocations * factor * 5 / 4, "{small:?} {large:?}");
    assert!(large.bytes <= small.bytes * factor * 5 / 4, "{small:?} {large:?}");
}

fn config(text: &str) -> Config {
    Config::parse(text, "/config.yaml".as_ref()).unwrap()
}

fn cluster(text: &str) -> SimCluster {
    SimCluster::new(config(text))
}

fn admin() -> Caller {
    User { uid: 0, gid: 0 }.into()
}
