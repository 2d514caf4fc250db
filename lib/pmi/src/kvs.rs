//! The key-value store that the ranks on one node write under PMI-1 or PMI-2, and the fence that
//! shares it with other nodes.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::supervisor;

pub(crate) struct Kvs {
    /// The number of tasks on this node.
    tasks: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    values: HashMap<String, String>,
    /// Node attributes, which are not shared with other nodes.
    attributes: HashMap<String, String>,
    /// The keys and values written since the last fence, each followed by a NUL.
    unshared: String,
    arrived: usize,
    fences_passed: u64,
    first_exited: Option<u32>,
}

impl State {
    /// Aborts if ranks wait at a fence and another rank has exited. crun cannot detect this,
    /// because it hears of a fence only when every rank on a node has reached it.
    fn abort_if_fence_cannot_complete(&self) {
        if let Some(rank) = self.first_exited.filter(|_| self.arrived > 0) {
            supervisor::abort(rank, 1, crane_model::wire::LEFT_EARLY.to_owned());
        }
    }
}

impl Kvs {
    pub(crate) fn new(tasks: usize) -> Self {
        Self { tasks, state: Mutex::default(), changed: Condvar::new() }
    }

    pub(crate) fn put(&self, key: &str, value: &str) {
        let mut state = self.state();
        state.unshared.extend([key, "\0", value, "\0"]);
        state.values.insert(key.to_owned(), value.to_owned());
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.state().values.get(key).cloned()
    }

    /// Returns when every rank on every node has called it.
    pub(crate) fn fence(&self) {
        let mut state = self.state();
        let passed = state.fences_passed;
        state.arrived = (state.arrived + 1) % self.tasks;
        if state.arrived == 0 {
            supervisor::fence(std::mem::take(&mut state.unshared).into_bytes());
        }
        state.abort_if_fence_cannot_complete();
        drop(self.changed.wait_while(state, |state| state.fences_passed == passed));
    }

    pub(crate) fn leave(&self, rank: u32) {
        let mut state = self.state();
        state.first_exited.get_or_insert(rank);
        state.abort_if_fence_cannot_complete();
    }

    pub(crate) fn pass_fence(&self, shared: &[u8]) {
        let (mut state, shared) = (self.state(), String::from_utf8_lossy(shared));
        let mut words = shared.split('\0').map(str::to_owned);
        state.values.extend(std::iter::from_fn(|| words.next().zip(words.next())));
        state.fences_passed += 1;
        self.changed.notify_all();
    }

    pub(crate) fn put_attribute(&self, key: &str, value: &str) {
        self.state().attributes.insert(key.to_owned(), value.to_owned());
        self.changed.notify_all();
    }

    pub(crate) fn attribute(&self, key: &str, wait: bool) -> Option<String> {
        let is_awaited = |state: &mut State| wait && !state.attributes.contains_key(key);
        let state = self.changed.wait_while(self.state(), is_awaited);
        state.unwrap_or_else(PoisonError::into_inner).attributes.get(key).cloned()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
