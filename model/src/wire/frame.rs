//! The header that every message between processes carries.

use std::fmt;

/// Raised only for a change that an older peer would misread. Only the controller and craned
/// compare it. A supervisor keeps running through an upgrade, so craned must understand supervisors
/// of every earlier version.
pub const PROTOCOL_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame<T> {
    pub envelope: Envelope,
    pub body: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub version: u32,
    /// Rises each time a controller takes over the store.
    pub epoch: u64,
    /// New for each connection between the controller and a node. craned has its own session for
    /// commands to supervisors.
    pub session: u64,
    /// Counts one sender's frames from 1.
    pub sequence: u64,
}

impl Envelope {
    /// The envelope of a sender that has sent nothing yet.
    pub fn new(epoch: u64, session: u64) -> Self {
        Self { version: PROTOCOL_VERSION, epoch, session, sequence: 0 }
    }

    /// Increments the sequence number, and wraps `body` in a frame with it.
    pub fn next_frame<T>(&mut self, body: T) -> Frame<T> {
        self.sequence += 1;
        Frame { envelope: *self, body }
    }
}

/// Identifies one frame in logs and traces. Displayed as `3k9x0q2m7c1d:1z`, or with `{:#}` as
/// `f=3k9x0q2m7c1d:1z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameKey {
    pub session: u64,
    pub sequence: u64,
}

impl Envelope {
    pub fn key(&self) -> FrameKey {
        FrameKey { session: self.session, sequence: self.sequence }
    }
}

impl fmt::Display for FrameKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if f.alternate() { "f=" } else { "" };
        write!(f, "{label}{}:{}", Base36(self.session), Base36(self.sequence))
    }
}

pub struct Base36(pub u64);

impl fmt::Display for Base36 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 >= 36 {
            Self(self.0 / 36).fmt(f)?;
        }
        char::from(b"0123456789abcdefghijklmnopqrstuvwxyz"[(self.0 % 36) as usize]).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_two_numbers_in_lower_case_base_36() {
        let session = u64::from_str_radix("3k9x0q2m7c1d", 36).unwrap();
        assert_eq!(format!("{:#}", FrameKey { session, sequence: 71 }), "f=3k9x0q2m7c1d:1z");
        assert_eq!(FrameKey { session: u64::MAX, sequence: 0 }.to_string(), "3w5e11264sgsf:0");
    }
}
