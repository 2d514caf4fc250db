//! Commands for a step, which craned passes from the controller to the step's supervisor.

use std::time::Duration;

use crate::job::{EndReason, RunControl};
use crate::step::StepKey;
use crate::warnings::SignalNumber;
use crate::wire::{FrameKey, StepLaunch};

#[derive(Clone, Debug, PartialEq)]
pub struct StepCommand {
    pub step: StepKey,
    pub action: StepAction,
}

/// All but `Signal` can be repeated without harm.
#[derive(Clone, Debug, PartialEq)]
pub enum StepAction {
    Launch(Box<StepLaunch>),
    /// `anchor` resets the clock of a supervisor that may have missed a suspension.
    Revise {
        terms: RunControl,
        anchor: Option<Duration>,
    },
    Signal {
        signal: SignalNumber,
        tasks_only: bool,
    },
    End(EndReason),
    /// The step's result is stored, so its record can go.
    Forget,
}

impl StepAction {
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

/// From craned to a supervisor.
#[derive(Clone, Debug, PartialEq)]
pub struct SupervisorCommand {
    pub order: StepCommand,
    /// The node's monotonic clock when the order arrived.
    pub received: Duration,
    /// The controller's frame that led to this one. A launch has none, for it is that frame.
    pub cause: Option<FrameKey>,
}
