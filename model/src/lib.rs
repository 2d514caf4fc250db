//! Crane's vocabulary: plain data and pure rules, with no sockets and no clocks.
//!
//! Start with [`Job`], which is what the controller stores and what queries return, and with
//! [`Timers`], which decides when a step is warned and when it ends.

mod address;
mod amendment;
mod api;
mod array;
pub mod bounds;
mod config;
mod consumption;
mod delivery;
mod demands;
mod dependency;
mod devices;
mod enforcement;
mod event;
mod fence;
mod gres;
mod health;
mod hooks;
mod hostlist;
mod ids;
mod indexes;
mod job;
mod link;
mod mail;
mod membership;
mod mpi;
mod node_state;
mod pattern;
mod placing;
mod reservation;
mod resources;
mod signal;
mod spec;
mod step;
mod terms;
mod text;
mod time;
mod timers;
mod trace;
mod ulimit;
mod wait;
mod warning;

pub use address::*;
pub use amendment::*;
pub use api::*;
pub use array::*;
pub use config::{
    Access, Config, Database, NodeConfig, PartitionConfig, Paths, Policy, PreemptMode, Reach, Site,
};
pub use consumption::*;
pub use delivery::*;
pub use demands::*;
pub use dependency::*;
pub use devices::*;
pub use enforcement::*;
pub use event::*;
pub use fence::Fence;
pub use gres::{Gres, Want};
pub use health::*;
pub use hooks::*;
pub use hostlist::HostList;
pub use ids::*;
pub use indexes::Indexes;
pub use job::*;
pub use link::*;
pub use mail::*;
pub use membership::*;
pub use mpi::*;
pub use node_state::NodeState;
pub use pattern::{PatternValues, expand_pattern, names_each_task};
pub use placing::*;
pub use reservation::*;
pub use resources::*;
pub use signal::*;
pub use spec::*;
pub use step::*;
pub use terms::*;
pub use text::{Invalid, Printable, PrintableJson, abridged, suggestions};
pub use time::{ClockTime, Limit, LocalTime, Rounding, parse_seconds};
pub use timers::{Alarm, Timers};
pub use trace::*;
pub use ulimit::*;
pub use wait::*;
pub use warning::*;
