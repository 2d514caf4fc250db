//! Logs a span for each launch and command that reaches this node. The supervisor's span is logged here
//! too, so that a supervisor never waits for the log.

use std::collections::HashMap;

use crane_model::node::NodeName;
use crane_model::step::StepKey;
use crane_model::wire::{Frame, FrameKey, StepAction, StepStatus, StepTiming, SupervisorCommand};
use crane_trace::Span;

use crate::reconciler::{Effect, Event};

pub(crate) struct Spans {
    node: NodeName,
    /// Launches that this craned has passed on, and that have no status yet. An earlier craned's steps
    /// have been logged already.
    awaited: HashMap<StepKey, FrameKey>,
}

impl Spans {
    pub(crate) fn new(node: NodeName) -> Self {
        Self { node, awaited: HashMap::new() }
    }

    pub(crate) fn on_event(&mut self, event: &Event) {
        let (Event::Status(step, _) | Event::NeverStarted(step, ..)) = *event else { return };
        let Some(frame) = self.awaited.remove(&step) else { return };
        let span = |name, frame| Span::new(name, frame, step, &self.node);
        match event {
            Event::Status(
                _,
                StepStatus { timing: Some(StepTiming { liftoff: Some(launch), .. }), .. },
            ) => {
                span("craned.remote_task", frame).took(launch.relay).log();
                span("supervisor.remote_task", launch.frame).took(launch.setup).log();
            }
            Event::NeverStarted(_, failure) => {
                span("craned.remote_task", frame).text("error", &failure.detail).log()
            }
            _ => span("craned.remote_task", frame).text("error", "its supervisor died").log(),
        }
    }

    pub(crate) fn on_effect(&mut self, effect: &Effect) {
        match effect {
            Effect::Spawn(launch) => {
                self.awaited.insert(launch.body.order.step, launch.envelope.key());
            }
            Effect::Relay(Frame {
                envelope,
                body: SupervisorCommand { order, cause: Some(cause), .. },
            }) if order.action != StepAction::Forget => {
                let span = Span::new("craned.control", envelope.key(), order.step, &self.node);
                span.with("order", order.action.name()).with("cause", cause).log();
            }
            _ => {}
        }
    }
}
