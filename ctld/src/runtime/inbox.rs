//! Divides what arrives into batches. Users' requests overtake a backlog of nodes' frames, and
//! every batch has room for both, so neither can keep the other waiting.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use super::Request;

/// These bound how long a request waits for the batch ahead of it, and for the rest of its own.
const MOST_OF_USERS: usize = 1024;
const MOST_OF_NODES: usize = 256;
/// A batch for which a user is waiting takes only so many of those, unless the last did too.
const FEW_OF_NODES: usize = 32;

pub(super) struct Inbox {
    arrivals: Receiver<Request>,
    of_users: VecDeque<Request>,
    of_nodes: VecDeque<Request>,
    was_short: bool,
}

impl Inbox {
    pub(super) fn new(arrivals: Receiver<Request>) -> Self {
        Self { arrivals, of_users: VecDeque::new(), of_nodes: VecDeque::new(), was_short: false }
    }

    /// Waits no longer than `patience` for something to arrive.
    pub(super) fn batch(&mut self, patience: Duration) -> Result<Vec<Request>, RecvTimeoutError> {
        let is_empty = self.of_users.is_empty() && self.of_nodes.is_empty();
        let first = is_empty.then(|| self.arrivals.recv_timeout(patience)).transpose()?;
        for request in first.into_iter().chain(self.arrivals.try_iter()) {
            let queue = match request {
                Request::NodeOpened { .. }
                | Request::NodeSaid { .. }
                | Request::NodeClosed { .. }
                | Request::NodeSilent { .. } => &mut self.of_nodes,
                _ => &mut self.of_users,
            };
            queue.push_back(request);
        }
        self.was_short = !self.was_short && !self.of_users.is_empty();
        let of_nodes = if self.was_short { FEW_OF_NODES } else { MOST_OF_NODES };
        // What the nodes have said is heard first, since a request may be about it.
        let queues = [(&mut self.of_nodes, of_nodes), (&mut self.of_users, MOST_OF_USERS)];
        Ok(queues
            .into_iter()
            .flat_map(|(queue, most)| queue.drain(..most.min(queue.len())))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Connection;

    #[test]
    fn a_user_overtakes_a_backlog_of_nodes_whose_frames_keep_their_order() {
        let (requests, arrivals) = std::sync::mpsc::channel();
        for number in 0..1000 {
            let (node, connection) = ("n1".parse().unwrap(), Connection(number));
            requests.send(Request::NodeClosed { node, connection }).unwrap();
        }
        requests.send(Request::Look(Box::new(|_| {}))).unwrap();

        let mut inbox = Inbox::new(arrivals);
        let number = |request| match request {
            Request::NodeClosed { connection, .. } => Some(connection.0),
            _ => None,
        };
        let batches = std::iter::from_fn(|| inbox.batch(Duration::ZERO).ok());
        let mut heard: Vec<_> = batches.flatten().map(number).collect();
        assert_eq!(heard.remove(FEW_OF_NODES), None);
        assert_eq!(heard, Vec::from_iter((0..1000).map(Some)));
    }
}
