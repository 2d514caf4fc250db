//! Fuzzing inputs for tests: [`text`] that nearly follows a grammar, and protobuf messages that
//! [`mutate`] has given extreme values.
//!
//! [`check`] runs a test on them. The cases are the same each time, unless `CRANE_FUZZ_SEED` names
//! another seed, and `CRANE_FUZZ_TIMES` multiplies their number.

mod compat;
mod messages;
mod texts;

use std::time::Duration;

use nix::time::ClockId;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

pub use self::compat::*;
pub use self::messages::{Mutation, mutate, mutations};
pub use self::texts::{bytes, text};

/// The CPU time allowed for one case in a debug build.
const MAX_CPU_TIME: Duration = Duration::from_secs(5);

/// Runs `test` on `cases` inputs. If it panics or is slow, this panics with the simplest such
/// input.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value)) {
    let config = Config {
        cases: cases.saturating_mul(variable("CRANE_FUZZ_TIMES").unwrap_or(1)),
        rng_seed: RngSeed::Fixed(variable("CRANE_FUZZ_SEED").unwrap_or(0)),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&inputs, |input| {
        let start = cpu_time();
        test(input);
        let took = cpu_time() - start;
        prop_assert!(took < MAX_CPU_TIME, "it took {took:?}");
        Ok(())
    });
    match result {
        Ok(()) => {}
        Err(TestError::Fail(why, input)) => panic!("{why}, for {input:?}"),
        Err(TestError::Abort(why)) => panic!("{why}"),
    }
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    let value = std::env::var(name).ok()?;
    Some(value.parse().unwrap_or_else(|_| panic!("{name} is not a whole number")))
}

fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux times each thread").into()
}
