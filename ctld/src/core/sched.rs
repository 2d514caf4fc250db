//! The scheduler: which pending jobs start, where, and why the others wait.
//!
//! [`pass`] decides what starts now. [`estimates`] predicts later starts, [`reasons`] names why a job
//! waits, and [`explain`] adds the detail for `crane why`. All four use the same parts: the queue's
//! order from [`priority`], the policy checks in [`rules`], node selection from [`select`], and the
//! plan in [`backfill`].

mod backfill;
pub(crate) mod estimates;
pub(crate) mod explain;
mod idle_nodes;
mod pass;
mod preemption;
mod priority;
mod reasons;
mod rules;
pub(crate) mod select;

pub(crate) use self::pass::{Decision, PassResult, Scheduler};
pub use self::reasons::QueueSnapshot;
