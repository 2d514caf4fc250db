//! Unfinished jobs and their steps.
//!
//! [`JobTable`] holds them. An [`ActiveJob`] is one job with its steps, and has the rules that need
//! no other job: its clock, its launches, its reports, its hooks and its end. The rules that relate
//! several jobs are functions of the table: [`arrays`], [`dependencies`] and [`mail`].

mod active;
pub(crate) mod adoption;
mod array_index;
pub(crate) mod arrays;
mod blocker;
mod cgroup_limits;
pub(crate) mod changes;
mod clock;
mod completion;
pub(crate) mod dependencies;
pub(crate) mod eligibility;
mod ending;
mod entry;
mod eviction;
pub(crate) mod growth;
mod hooks;
mod index;
mod launch;
pub(crate) mod mail;
mod node_faults;
mod overtime;
pub(crate) mod placeholder;
mod queue;
mod reports;
pub(crate) mod requeue;
pub(crate) mod retry;
mod steps;
mod table;
pub(crate) mod update;
mod waiting_steps;
mod watchers;

pub(crate) use self::active::ActiveJob;
pub(crate) use self::blocker::{Blocker, BlockerCause};
pub use self::entry::StoredJob;
pub(crate) use self::eviction::EvictionOrder;
pub(crate) use self::index::is_long;
pub(crate) use self::queue::{BlockedJobs, Queue, QueueGroup, QueueKey, QueueOrder, SubQueue};
pub(crate) use self::steps::Start;
pub(crate) use self::table::{JobTable, JobsUndo};
pub(crate) use self::watchers::ConditionId;
