//! The parts of craned that this repository's tests use. They are not a stable interface.

pub use crate::reconciler::{Effect, Event, Reconciler};
