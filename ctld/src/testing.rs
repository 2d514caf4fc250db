//! What this repository's tests need of the controller's insides. No release promises any of it.

pub mod store {
    pub use crate::store::sql::{Connection, Location};
    pub use crate::store::{
        AsOf, Batch, Cursor, Digested, Fenced, History, Page, Store, StoreEpoch, Submission,
        Writer, is_cut_off,
    };
}
