//! Names from the first release that have since changed. Crane's own code uses none of them.

#[deprecated(note = "use `forwarded_user`")]
pub mod vouch {
    pub use crate::forwarded_user::{attach, read};
}
