//! Tells the controller whether this node can look a user up. It asks only when it cannot do so itself.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crane_model::job::{LookupOutcome, UserRecord};
use crane_model::wire::FromNode;
use tracing::warn;

use crate::node::Node;

pub(crate) struct UserLookups {
    node: Arc<Node>,
    /// The controller repeats its question, and a lookup that hangs must not take a thread each time.
    under_way: Mutex<HashSet<u32>>,
}

impl UserLookups {
    pub(crate) fn new(node: Arc<Node>) -> Arc<Self> {
        Arc::new(Self { node, under_way: Mutex::default() })
    }

    /// The thread is not tokio's, since craned would wait for one of those before it exits.
    pub(crate) fn start(self: &Arc<Self>, uid: u32) {
        if !self.under_way().insert(uid) {
            return;
        }
        let this = self.clone();
        let spawned = std::thread::Builder::new().name("user-lookup".to_owned()).spawn(move || {
            this.answer(uid, LookupOutcome::of(&UserRecord::look_up(uid)));
        });
        if let Err(error) = spawned {
            warn!(uid, "cannot start a thread to look the user up: {error}");
            self.answer(uid, LookupOutcome::Failed);
        }
    }

    fn answer(&self, uid: u32, outcome: LookupOutcome) {
        self.under_way().remove(&uid);
        self.node.tell_controller(FromNode::UserLookedUp { uid, outcome });
    }

    fn under_way(&self) -> MutexGuard<'_, HashSet<u32>> {
        self.under_way.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
