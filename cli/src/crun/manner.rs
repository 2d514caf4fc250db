//! The options that only crun itself acts on.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use crane_model::{Invalid, JobId};

#[derive(clap::Args, Clone, Copy)]
pub(super) struct Manner {
    /// Run as a step of this job of yours, from inside it or not
    #[arg(long, value_name = "JOB")]
    pub jobid: Option<JobId>,
    /// Give task 0 a terminal, and the other tasks /dev/null
    #[arg(long)]
    pub pty: bool,
    /// Put the task's number before each line
    #[arg(long, short)]
    pub label: bool,
    /// Show the start of a line without waiting for its end
    #[arg(long, short)]
    pub unbuffered: bool,
    /// End every task when one fails, and exit as that one did
    #[arg(long, short = 'K', value_name = "0|1", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "1", value_parser = BoolishValueParser::new())]
    #[arg(hide_possible_values = true)]
    kill_on_bad_exit: Option<bool>,
    // clap reads the digit in `-K0` and `-K1` as a flag of its own.
    #[arg(short = '0', hide = true, requires = "kill_on_bad_exit", overrides_with = "one")]
    zero: bool,
    #[arg(short = '1', hide = true, requires = "kill_on_bad_exit")]
    one: bool,
    /// End the other tasks this long after the first has exited; 0 waits for ever
    #[arg(long, short = 'W', value_name = "SECONDS", value_parser = seconds)]
    wait: Option<Duration>,
}

impl Manner {
    pub(super) fn kills_on_bad_exit(&self) -> bool {
        self.kill_on_bad_exit == Some(true) && !self.zero
    }

    /// How long the other tasks may outlast the first.
    pub(super) fn wait(&self) -> Option<Duration> {
        self.wait.filter(|wait| !wait.is_zero())
    }
}

fn seconds(text: &str) -> Result<Duration, Invalid> {
    crane_model::parse_seconds(text).map(|seconds| Duration::from_secs(seconds.into()))
}
