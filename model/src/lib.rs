//! Crane's vocabulary: plain data and pure rules, with no sockets and no clocks.
//!
//! Start with [`Job`], which is what the controller stores and what queries return, and with
//! [`Timers`], which decides when a step is warned and when it ends.

mod api;
mod config;
mod event;
mod hostlist;
mod ids;
mod job;
mod link;
mod pattern;
mod resources;
mod signal;
mod spec;
mod step;
mod terms;
mod text;
mod time;
mod timers;
mod warning;

pub use api::*;
pub use config::{Config, NodeConfig, PartitionConfig, Paths};
pub use event::*;
pub use hostlist::HostList;
pub use ids::*;
pub use job::*;
pub use link::*;
pub use pattern::{PatternValues, expand_pattern};
pub use resources::*;
pub use signal::*;
pub use spec::*;
pub use step::*;
pub use terms::*;
pub use text::{Invalid, Printable, closest};
pub use time::{ClockTime, Limit, LocalTime, Rounding, parse_seconds};
pub use timers::{Alarm, Timers};
pub use warning::*;
