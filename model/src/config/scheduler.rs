//! The scheduler's settings.

use std::time::Duration;

use super::lenient::Scalar;
use crate::resources::License;
use crate::text::Invalid;
use crate::text::{digits, invalid};

#[derive(Clone, Debug, PartialEq)]
pub struct SchedulerConfig {
    pub backfill: bool,
    /// How many jobs behind a partition's blocked job a pass looks at.
    pub backfill_depth: u32,
    /// After this long, the oldest waiting job goes first whatever its priority.
    pub starvation_age: Duration,
    /// Points for each day of waiting.
    pub weight_age: u32,
    pub weight_fair_share: u32,
    pub weight_partition: u32,
    pub half_life: Duration,
    pub max_jobs_per_user: Option<u32>,
    pub max_submit_jobs_per_user: Option<u32>,
    pub max_requeues: u32,
    /// Ids below this were given by the scheduler that the site had before.
    pub first_job: u32,
    pub licences: Vec<License>,
}

/// What becomes of a partition's jobs when a higher tier needs their nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptMode {
    #[default]
    Off,
    Requeue,
    Cancel,
}

impl Scalar for PreemptMode {
    fn read(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "requeue" => Ok(Self::Requeue),
            "cancel" => Ok(Self::Cancel),
            _ => Err(invalid!("unknown mode {text:?} (try off, requeue or cancel)")),
        }
    }
}

impl Scalar for bool {
    fn read(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(invalid!("{text:?} is neither true nor false")),
        }
    }
}

impl Scalar for u32 {
    fn read(text: &str) -> Result<Self, Invalid> {
        digits(text)
            .ok_or_else(|| invalid!("{text:?} is not a whole number from 0 to {}", u32::MAX))
    }
}
