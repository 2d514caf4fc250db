//! A large script or environment is sent to a node once, in chunks, ahead of the first launch that
//! needs it. The node keeps it until it is told to forget it, or the connection closes.

use std::sync::Arc;

use crate::job::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedFile {
    pub digest: Digest,
}

/// The next part of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct SharedChunk {
    pub file: SharedFile,
    pub bytes: Arc<[u8]>,
    pub is_last: bool,
}
