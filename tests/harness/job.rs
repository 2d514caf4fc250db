//! A submitted job, seen through the commands.

use std::fmt;

use serde_json::Value;

use super::{Cluster, eventually};

/// It is shown as its id.
pub struct Job<'a> {
    cluster: &'a Cluster,
    id: String,
}

impl<'a> Job<'a> {
    pub(super) fn new(cluster: &'a Cluster, id: String) -> Self {
        Self { cluster, id }
    }

    /// What `ccontrol --json show job` says of it.
    pub fn show(&self) -> Value {
        let shown: Value =
            serde_json::from_str(&self.cluster.run(format!("ccontrol --json show job {self}")))
                .unwrap();
        shown[0].clone()
    }

    /// One of the text fields of [`Self::show`].
    pub fn field(&self, key: &str) -> String {
        self.show()[key].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_for_state(&self, wanted: &str) {
        let state = eventually(|| {
            Some(self.field("state"))
                .filter(|state| state == wanted || is_final(state))
                .ok_or(format!("job {self} to be {wanted}"))
        });
        assert_eq!(state, wanted, "{:#}", self.show());
    }

    /// Waits for the job to end, and returns its state and exit code, such as `TIMEOUT 0:15`.
    #[track_caller]
    pub fn result(&self) -> String {
        let state = eventually(|| {
            Some(self.field("state"))
                .filter(|state| is_final(state))
                .ok_or(format!("job {self} to end"))
        });
        format!("{state} {}", self.field("exit_code"))
    }

    /// Its default output file.
    pub fn output(&self) -> String {
        self.cluster.read(&format!("Crane-{self}.out"))
    }
}

fn is_final(state: &str) -> bool {
    !["PENDING", "RUNNING", "SUSPENDED", "COMPLETING"].contains(&state)
}

impl fmt::Display for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}
