//! Warnings: the signals that `--signal` and `--mem-signal` send before a job ends, and their timers.

mod delivery;
mod schedule;
mod signal;
mod timers;

pub use self::delivery::{
    Delivery, DeliveryFailure, ForegroundProgram, NoRecipientReason, Recipient,
};
pub use self::schedule::{ClockInterval, Warning, WarningSchedule};
pub use self::signal::{Lead, SignalNumber, SignalScope, SignalSpec};
pub use self::timers::{Alarm, Timers};
