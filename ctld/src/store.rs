//! The controller's database, in SQLite or PostgreSQL.
//!
//! [`interface`] is what the rest of the controller sees: one [`writer`] commits batches, and
//! [`readers`] answer queries beside it. [`live`] loads the state that a starting controller needs,
//! and [`history`] lists jobs. The two databases differ only in [`sql`] and their [`schema`]. On
//! PostgreSQL, a [`lease`] decides which controller is the writer.

mod checkpoints;
mod cursor;
mod epoch;
mod errors;
mod history;
mod interface;
pub(crate) mod lease;
mod live;
mod postgres;
mod readers;
mod rows;
mod schema;
pub(crate) mod sql;
#[cfg(test)]
mod tests;
mod transfer;
mod values;
mod writer;

pub use self::cursor::Cursor;
pub use self::epoch::StoreEpoch;
pub use self::errors::{Fenced, is_cut_off};
pub use self::interface::{AsOf, Batch, Digested, History, Page, Store, Submission};
pub(crate) use self::transfer::check_not_moved;
pub use self::transfer::{back_up, create, import};
pub use self::writer::Writer;
