//! Warnings: the signals that `--signal` sends before a time limit, and their timers.

mod delivery;
mod schedule;
mod signal;
mod timers;

pub use self::delivery::{Delivery, DeliveryFailure, NoRecipientReason, Recipient};
pub use self::schedule::{ClockInterval, Warning, WarningSchedule};
pub use self::signal::{Lead, SignalNumber, SignalScope, SignalSpec};
pub use self::timers::{Alarm, Timers};
