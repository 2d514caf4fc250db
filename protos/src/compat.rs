//! Names from the first release that have since changed. Crane's own code uses none of them.

mod client;

#[allow(deprecated)]
pub use self::client::{CallError, Client, Replies, to_status};

#[deprecated(note = "use `forwarded_user`")]
pub mod vouch {
    pub use crate::forwarded_user::{attach, read};
}
