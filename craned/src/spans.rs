//! Logs what becomes of each frame on this node. A supervisor's span is logged here too, so that it
//! need never wait for the log.

use std::collections::HashMap;

use crane_model::{Action, Frame, FrameKey, Liftoff, NodeName, Relay, StepKey, StepStatus};
use crane_trace::Span;

use crate::reconciler::{Effect, Event};

pub(crate) struct Spans {
    node: NodeName,
    /// Launches that this craned passed on, and has yet to hear of. An adopted step was logged before.
    awaited: HashMap<StepKey, FrameKey>,
}

impl Spans {
    pub(crate) fn new(node: NodeName) -> Self {
        Self { node, awaited: HashMap::new() }
    }

    pub(crate) fn before(&mut self, event: &Event) {
        let (Event::Status(step, _) | Event::NeverStarted(step, ..)) = *event else { return };
        let Some(frame) = self.awaited.remove(&step) else { return };
        let span = |name, frame| Span::new(name, frame, step, &self.node);
        match event {
            Event::Status(_, StepStatus { timing: Some(timing), .. })
                if let Some(Liftoff { frame: echoed, relay, setup, .. }) = timing.liftoff =>
            {
                span("craned.remote_task", frame).took(relay).log();
                span("supervisor.remote_task", echoed).took(setup).log();
            }
            Event::NeverStarted(.., why) => {
                span("craned.remote_task", frame).text("error", why).log()
            }
            _ => span("craned.remote_task", frame).text("error", "its supervisor died").log(),
        }
    }

    pub(crate) fn after(&mut self, effect: &Effect) {
        match effect {
            Effect::Spawn(launch) => {
                self.awaited.insert(launch.body.order.step, launch.envelope.key());
            }
            Effect::Relay(Frame { envelope, body: Relay { order, cause: Some(cause), .. } })
                if order.action != Action::Forget =>
            {
                let span = Span::new("craned.control", envelope.key(), order.step, &self.node);
                span.with("order", order.action.name()).with("cause", cause).log();
            }
            _ => {}
        }
    }
}
