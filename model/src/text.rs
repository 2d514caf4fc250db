//! Parsing and display of text: host lists, times, file name patterns and errors.

mod error;
mod hostlist;
mod number;
mod pattern;
mod printable;
mod suggestions;
mod time;

pub use self::error::Invalid;
pub(crate) use self::error::invalid;
pub use self::hostlist::HostList;
pub(crate) use self::hostlist::{expand, patterns};
pub(crate) use self::number::{digits, split_unit};
pub use self::pattern::{PatternValues, expand_pattern, is_per_task_pattern};
pub use self::printable::{Printable, PrintableJson, truncate_middle};
pub(crate) use self::suggestions::closest;
pub use self::suggestions::suggestions;
pub use self::time::{ClockTime, LocalTime, parse_seconds};
pub(crate) use self::time::{DAY, HOUR, MINUTE, bounded, with_units};
