//! The user who owns a job or makes a request.

/// Who is calling, as the kernel reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}
