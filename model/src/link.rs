//! What the daemons, the supervisors and crun say to each other.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use crate::{
    ArrayPart, ArraySpec, Cause, Delivery, Enforcement, Exit, Fence, FrameKey, Gres, HookKey,
    HookOrder, Liftoff, Limit, MemoryRequest, NodeName, NodeSettings, Patience, Payload, Program,
    Progress, Role, Shape, Share, SignalNumber, SignalSpec, StepKey, Terms, User, Verdict, Warning,
    Window,
};

/// Raised only for a change that an older peer would misread. Only the controller and craned compare
/// it: a supervisor outlives an upgrade, so craned must go on understanding every earlier one.
pub const PROTOCOL_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame<T> {
    pub envelope: Envelope,
    pub body: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub version: u32,
    /// Rises each time a controller takes over the store.
    pub epoch: u64,
    /// New for each connection between the controller and a node. craned has one of its own for its
    /// orders to supervisors.
    pub session: u64,
    /// Counts one sender's frames from 1.
    pub sequence: u64,
}

impl Envelope {
    /// The state of a sender that has sent nothing yet.
    pub fn opening(epoch: u64, session: u64) -> Self {
        Self { version: PROTOCOL_VERSION, epoch, session, sequence: 0 }
    }

    /// Puts `body` in the sender's next frame.
    pub fn seal<T>(&mut self, body: T) -> Frame<T> {
        self.sequence += 1;
        Frame { envelope: *self, body }
    }
}

/// From the controller to craned.
#[derive(Clone, Debug, PartialEq)]
pub enum ToNode {
    /// The answer to `Register`, with the store's identity.
    Welcome {
        store: u64,
    },
    Order(Order),
    /// Follows each `Welcome`, and each change of the configuration.
    Settings(Box<NodeSettings>),
    RunHook(HookOrder),
    /// The hook's result is stored.
    ForgetHook(HookKey),
}

/// From craned to the controller.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "nearly all are the large one")]
pub enum FromNode {
    Register(NodeName),
    /// The answer to `Welcome`: every step that the node has a record of, and what it last heard.
    Inventory {
        boot: String,
        steps: Vec<StepKey>,
        reports: Vec<StepReport>,
        enforcement: Option<Enforcement>,
    },
    Report(StepReport),
    Heartbeat,
    /// `failure` says how, in words that can follow "the prolog".
    HookEnded {
        key: HookKey,
        failure: Option<String>,
    },
    HealthChecked {
        failure: Option<String>,
    },
    /// Replaces the inventory's, as the node's device files come and go.
    Enforces(Enforcement),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub step: StepKey,
    pub action: Action,
}

/// All but `Signal` can be repeated without harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Launch(Box<StepLaunch>),
    /// `anchor` resets the clock of a supervisor that may have missed a suspension.
    Revise {
        terms: Terms,
        anchor: Option<Duration>,
    },
    Signal {
        signal: SignalNumber,
        tasks_only: bool,
    },
    End(Cause),
    /// The step's result is stored, so its record can go.
    Forget,
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Launch(_) => "launch",
            Self::Revise { .. } => "revise",
            Self::Signal { .. } => "signal",
            Self::End(_) => "end",
            Self::Forget => "forget",
        }
    }
}

/// All that a supervisor needs to run its part of a step.
#[derive(Clone, Debug, PartialEq)]
pub struct StepLaunch {
    /// The node that it is meant for. An older controller does not say.
    pub node: Option<NodeName>,
    pub role: Role,
    pub user: User,
    pub job: JobFacts,
    /// The job's warnings.
    pub signals: Vec<SignalSpec>,
    /// Those of them that have been sent and are not due again.
    pub spent_signals: Vec<SignalSpec>,
    /// The job's limit, if this run's was shortened to fit a deadline or a reservation. Warnings
    /// that it allowed are still owed.
    pub full_limit: Option<Limit>,
    pub own_signals: Vec<SignalSpec>,
    pub own_limit: Option<Limit>,
    pub terms: Terms,
    pub patience: Patience,
    /// The job's clock, never ahead of the truth. `None` tells this supervisor to start the clock.
    pub elapsed: Option<Duration>,
    /// The step's nodes, in the order of their tasks' ranks.
    pub layout: Vec<Share>,
    pub cpus_per_task: Option<u32>,
    /// What the step asked of devices or, if nothing, what it has of the job's request.
    pub gres: Gres,
    pub fence: Fence,
    pub program: Program,
    pub payload: Payload,
}

impl StepLaunch {
    /// Accounts for time that the launch spent waiting on the way.
    pub fn delay(&mut self, by: Duration) {
        if let Some(elapsed) = self.elapsed.as_mut().filter(|_| !self.terms.suspended) {
            *elapsed += by;
        }
    }
}

/// What tasks are told of their job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobFacts {
    pub cluster: String,
    pub name: OsString,
    pub partition: String,
    pub account: String,
    pub shape: Shape,
    pub memory: MemoryRequest,
    pub gres: Gres,
    pub shares: Vec<Share>,
    pub submit_dir: PathBuf,
    pub submit_host: String,
    /// This job's task, and the whole array.
    pub array_task: Option<ArrayPart>,
    pub array: Option<ArraySpec>,
    pub reservation: String,
    pub qos: String,
    pub started_at: Option<Timestamp>,
}

/// The whole state of one supervisor, sent on every change. A later one replaces all before it.
#[derive(Clone, Debug, PartialEq)]
pub struct StepStatus {
    pub progress: Progress,
    /// `None` when craned speaks for a supervisor that is gone.
    pub timing: Option<Timing>,
    /// The node's monotonic clock when this was true.
    pub taken: Duration,
}

impl StepStatus {
    pub fn failed(cause: Cause, detail: impl Into<String>, taken: Duration) -> Self {
        Self {
            progress: Progress::Finished(Verdict::without_exit(cause, detail)),
            timing: None,
            taken,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Timing {
    /// The terms that the supervisor works by.
    pub terms: Terms,
    /// The job's clock when the status was taken.
    pub elapsed: Duration,
    /// The job's clock when the end began.
    pub end_began: Option<Duration>,
    /// The job's clock when the step launched.
    pub origin: Duration,
    pub warnings: Vec<Warning>,
    /// Every delivery so far, oldest first.
    pub deliveries: Vec<Delivery>,
    /// For the trace.
    pub liftoff: Option<Liftoff>,
}

/// A status as craned passes it on.
#[derive(Clone, Debug, PartialEq)]
pub struct StepReport {
    pub step: StepKey,
    pub progress: Progress,
    pub timing: Option<Timing>,
    /// How long ago this was true. Only lengths of time cross hosts.
    pub age: Duration,
}

/// From craned to a supervisor.
#[derive(Clone, Debug, PartialEq)]
pub struct Relay {
    pub order: Order,
    /// The node's monotonic clock when the order arrived.
    pub received: Duration,
    /// The controller's frame that led to this one. A launch has none, for it is that frame.
    pub cause: Option<FrameKey>,
}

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
    /// See [`crate::FromPmi`].
    Fence(OsString),
    Abort {
        task: u32,
        code: u8,
        why: String,
    },
    /// The last frame: no process is left on this node.
    Finished(Verdict),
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
    Resize(Window),
    /// From calloc: the job is to outlive the connection.
    Detach,
    /// See [`crate::ToPmi`].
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

/// The store whose steps a node's spool holds, and the highest epoch heard from its controllers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allegiance {
    pub store: u64,
    pub epoch: u64,
}
