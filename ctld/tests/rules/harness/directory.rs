//! Answers the core's questions about users, for the controller's directory and for the nodes'.

use crane_model::job::{LookupOutcome, UserRecord};

use super::cluster::Cluster;

impl Cluster {
    /// The node is now of the first release, and cannot be asked about a user.
    pub fn downgrade(&self, node: &str) {
        self.0.borrow_mut().sim.cluster.node_enforces(&node.parse().unwrap(), None);
    }

    /// The questions since the last call, such as `controller 7` or `n1 7`, sorted.
    pub fn lookups(&self) -> Vec<String> {
        let mut lookups = std::mem::take(&mut self.0.borrow_mut().records.lookups);
        lookups.sort();
        lookups
    }

    pub fn controller_finds(&self, uid: u32, groups: &[u32]) {
        let (name, home, shell) = Default::default();
        let record = UserRecord { name, home, shell, login_group: uid, groups: groups.to_vec() };
        self.controller_answers(uid, LookupOutcome::Found, Some(record));
    }

    pub fn controller_misses(&self, uid: u32, outcome: LookupOutcome) {
        self.controller_answers(uid, outcome, None);
    }

    fn controller_answers(&self, uid: u32, outcome: LookupOutcome, record: Option<UserRecord>) {
        let mut state = self.0.borrow_mut();
        let now = state.sim.now();
        state.sim.cluster.user_looked_up(uid, outcome, record, now);
        state.settle();
    }

    pub fn node_answers(&self, node: &str, uid: u32, outcome: LookupOutcome) {
        let mut state = self.0.borrow_mut();
        let now = state.sim.now();
        state.sim.cluster.node_looked_up_user(&node.parse().unwrap(), uid, outcome, now);
        state.settle();
    }
}
