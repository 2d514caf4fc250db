//! The control groups that hold jobs and steps, on cgroups v1 and v2.
//!
//! craned surveys a [`NodeCgroups`] when it starts: where its groups go, and which controls work there.
//! A supervisor makes its step's [`StepCgroup`] on that site, and removes it when the step is over.
//! Where nothing works, a group is empty and all that is asked of it does nothing.

mod bpf;
mod compat;
mod control;
mod device;
mod device_filter;
mod node;
mod parents;
mod step;

pub use self::compat::*;
pub use self::device::check_deniable;
pub use self::node::{CgroupOptions, CgroupParent, NodeCgroups};
pub use self::step::StepCgroup;
