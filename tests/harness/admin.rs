//! What an admin does to a cluster and sees of it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{Cluster, eventually, recording};

impl Cluster {
    /// Writes a program for a daemon to run. Like a job, it works in the work directory and has `await`.
    pub fn install(&self, name: &str, body: &str) {
        let (work, programs) = (self.path(""), recording::programs());
        let head = format!("#!/bin/bash\ncd {work:?}; PATH+=:{programs:?}");
        // Another test's fork would hold a file that this process wrote open, and make it unrunnable.
        self.write("draft", format!("{head}\n{body}\n"));
        fs::set_permissions(self.path("draft"), Permissions::from_mode(0o755)).unwrap();
        self.run(format!("cp draft copy && mv copy {name}"));
    }

    /// The node's short state, and its reason if it has one.
    pub fn node_state(&self, node: &str) -> String {
        self.run(format!("sinfo -h -n {node} -o '%t %E'")).trim_end_matches(" none").to_owned()
    }

    #[track_caller]
    pub fn wait_for_node(&self, node: &str, wanted: &str) {
        eventually(|| match self.node_state(node) {
            state if state == wanted => Ok(()),
            state => Err(format!("{node} to be {wanted:?}, not {state:?}")),
        });
    }
}
