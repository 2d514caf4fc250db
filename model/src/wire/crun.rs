//! Messages between a step's supervisors and crun.

use std::ffi::OsString;

use crate::job::{Exit, ExitInfo};
use crate::node::NodeName;
use crate::step::{StepKey, TerminalSize};
use crate::warnings::SignalNumber;

/// From a supervisor to crun.
#[derive(Clone, Debug, PartialEq)]
pub enum ToCrun {
    /// The first frame. Each of the step's `nodes` supervisors opens a connection of its own.
    Hello {
        step: StepKey,
        job_name: OsString,
        node: NodeName,
        node_index: u32,
        nodes: u32,
        tasks: u32,
    },
    Output {
        task: u32,
        is_error: bool,
        data: OsString,
    },
    /// The last `Input` has been passed on.
    InputTaken,
    TaskExited {
        task: u32,
        exit: Exit,
    },
    /// A line for crun's error output. Of those with one `topic`, from any node, it shows the first.
    Notice {
        topic: String,
        text: String,
    },
    /// To calloc: the job is running, and its command is to have this environment, in the form of
    /// [`Payload::environment`].
    Granted(OsString),
    /// See [`crate::wire::FromPmi`].
    Fence(OsString),
    Abort {
        task: u32,
        code: u8,
        why: String,
    },
    /// The last frame: no process is left on this node.
    Finished(ExitInfo),
}

/// From crun to a supervisor. If the connection closes, the step ends.
#[derive(Clone, Debug, PartialEq)]
pub enum FromCrun {
    /// For every task; empty at the end of the input. The next is sent after `InputTaken`, so
    /// input that nobody reads cannot hold up a signal.
    Input(OsString),
    /// For every process of the step.
    Signal(SignalNumber),
    End,
    /// As `End`, when the job that crun is in has reached its limit.
    OutOfTime,
    /// The step's result is this: calloc's command has exited, or a task's failure ends the rest.
    Conclude(Exit),
    /// The user's terminal has changed size.
    Resize(TerminalSize),
    /// From calloc: the job is to outlive the connection.
    Detach,
    /// See [`crate::wire::ToPmi`].
    Fenced(OsString),
}

/// The topic of the [`ToCrun::Notice`] that a supervisor sends before it ends running tasks.
pub const ENDING_TOPIC: &str = "ending";

/// The abstract Unix socket on which a crun waits for its step's supervisors.
pub fn crun_socket_name(number: u64) -> String {
    format!("crane-crun-{number:016x}")
}

/// The process names that crun gives itself in its two dialects, by which a supervisor knows it.
pub const CRUN_PROCESS_NAMES: [&std::ffi::CStr; 2] = [c"crun", c"srun"];
