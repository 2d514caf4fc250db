//! The user who owns a job or makes a request.

/// The ids of a calling process, as the kernel reported them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}
