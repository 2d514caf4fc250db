//! Gives launches their scripts and environments.
//!
//! A small one travels in the launch. A large one is held once, as chunks that every node's frames
//! share, and crosses each link once for all the steps that use it together.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use anyhow::Result;
use crane_model::job::{Digest, PayloadRef};
use crane_model::step::StepKey;
use crane_model::wire::{SharedChunk, SharedFile, StepLaunch, ToNode};

use crate::store::Store;

/// A link encodes one chunk at a time. Anything that fits in one is not worth sharing.
const CHUNK_BYTES: usize = 64 << 10;
/// Room for the largest script and environment together.
const CACHE_BYTES: usize = 24 << 20;

type Chunks = Arc<[Arc<[u8]>]>;

/// A launch's script and environment.
pub(super) struct Contents {
    digests: PayloadRef,
    script: Chunks,
    environment: Chunks,
}

/// What has been launched recently, by digest.
#[derive(Default)]
pub(super) struct PayloadCache {
    chunks: HashMap<Digest, Chunks>,
    /// Added since the cache was last emptied.
    bytes: usize,
}

impl PayloadCache {
    pub(super) fn get(&mut self, digests: PayloadRef, store: &mut dyn Store) -> Result<Contents> {
        if self.bytes > CACHE_BYTES {
            // Dropping what a link has yet to send would free nothing, and lead to a second copy.
            self.chunks.retain(|_, all| all.last().is_some_and(|last| Arc::strong_count(last) > 1));
            self.bytes = 0;
        }
        let script = self.chunks("script", digests.script, store)?;
        Ok(Contents {
            digests,
            script,
            environment: self.chunks("environment", digests.environment, store)?,
        })
    }

    fn chunks(
        &mut self,
        part: &'static str,
        digest: Digest,
        store: &mut dyn Store,
    ) -> Result<Chunks> {
        Ok(match self.chunks.entry(digest) {
            Entry::Occupied(cached) => cached.get().clone(),
            Entry::Vacant(slot) => {
                let contents = store.contents(part, digest)?;
                self.bytes += size_of::<(Digest, Chunks)>() + contents.len();
                slot.insert(contents.as_bytes().chunks(CHUNK_BYTES).map(Arc::from).collect())
                    .clone()
            }
        })
    }
}

/// The shared files that a node has been sent on its current connection.
#[derive(Default)]
pub(super) struct NodeFiles {
    /// False for a craned that is too old to take any.
    pub can_share: bool,
    /// With how many steps use each.
    files: HashMap<SharedFile, usize>,
    steps: HashMap<StepKey, Vec<SharedFile>>,
}

impl NodeFiles {
    /// Completes the launch, and returns the frames that must go before it.
    pub(super) fn attach(
        &mut self,
        step: StepKey,
        launch: &mut StepLaunch,
        Contents { digests, script, environment }: &Contents,
    ) -> Vec<ToNode> {
        let (StepLaunch { payload, shared_script, shared_environment, .. }, mut frames) =
            (launch, Vec::new());
        for (chunks, digest, inline, shared) in [
            (script, digests.script, &mut payload.script, shared_script),
            (environment, digests.environment, &mut payload.environment, shared_environment),
        ] {
            if chunks.len() < 2 || !self.can_share {
                *inline = OsString::from_vec(chunks.concat());
                continue;
            }
            let file = *shared.insert(SharedFile { digest });
            self.steps.entry(step).or_default().push(file);
            let users = self.files.entry(file).or_default();
            *users += 1;
            if *users == 1 {
                frames.extend(chunks.iter().cloned().zip(1..).map(|(bytes, count)| {
                    ToNode::SharedChunk(SharedChunk { file, bytes, is_last: count == chunks.len() })
                }));
            }
        }
        frames
    }

    /// The step is over. Returns the frames that remove the files which no other step uses.
    pub(super) fn release(&mut self, step: StepKey) -> Vec<ToNode> {
        let mut frames = Vec::new();
        for file in self.steps.remove(&step).unwrap_or_default() {
            let Entry::Occupied(mut users) = self.files.entry(file) else { continue };
            *users.get_mut() -= 1;
            if *users.get() == 0 {
                users.remove();
                frames.push(ToNode::ForgetShared(file));
            }
        }
        frames
    }
}
