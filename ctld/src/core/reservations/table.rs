//! The table of reservations, by name and by node.

use std::collections::BTreeMap;
use std::sync::Arc;

use crane_model::resources::Reservation;
use jiff::Timestamp;

use crate::core::nodes::{NodeCatalog, NodeId};

/// The reservations that exist, for reading.
#[derive(Clone, Default)]
pub(crate) struct Reservations {
    by_name: BTreeMap<String, Arc<Reservation>>,
    by_node: BTreeMap<NodeId, Vec<Arc<Reservation>>>,
}

impl Reservations {
    pub(crate) fn get(&self, name: &str) -> Option<&Reservation> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.by_name.values().map(Arc::as_ref)
    }

    pub(crate) fn on_node(&self, id: NodeId) -> impl Iterator<Item = &Reservation> + Clone {
        self.by_node.get(&id).map_or(&[][..], Vec::as_slice).iter().map(Arc::as_ref)
    }

    /// The first time after `after` at which a reservation begins or ends.
    pub(crate) fn next_boundary(&self, after: Timestamp) -> Option<Timestamp> {
        let boundaries = self.iter().flat_map(|known| [known.start, known.end()]);
        boundaries.filter(|time| after < *time && *time < Timestamp::MAX).min()
    }

    /// `None` removes the reservation. Returns the one that had this name.
    fn replace(
        &mut self,
        name: &str,
        new: Option<Arc<Reservation>>,
        nodes: &NodeCatalog,
    ) -> Option<Arc<Reservation>> {
        let old = self.by_name.remove(name);
        for id in old.iter().flat_map(|old| &old.nodes.0).filter_map(|node| nodes.id(node)) {
            self.by_node.entry(id).or_default().retain(|other| other.name != name);
        }
        if let Some(new) = new {
            for id in new.nodes.0.iter().filter_map(|node| nodes.id(node)) {
                self.by_node.entry(id).or_default().push(new.clone());
            }
            self.by_name.insert(name.to_owned(), new);
        }
        old
    }
}

pub(crate) struct ReservationTable {
    current: Arc<Reservations>,
    undo: ReservationsUndo,
}

/// The earlier value under each name that a batch changed.
#[derive(Default)]
pub(crate) struct ReservationsUndo(BTreeMap<String, Option<Arc<Reservation>>>);

impl ReservationTable {
    pub(crate) fn new(stored: Vec<Reservation>, nodes: &NodeCatalog) -> Self {
        let current = index(stored.into_iter().map(Arc::new), nodes);
        Self { current, undo: ReservationsUndo::default() }
    }

    pub(crate) fn current(&self) -> &Arc<Reservations> {
        &self.current
    }

    /// Call this when the set of nodes changes, since nodes' ids change with it.
    pub(crate) fn reindex(&mut self, nodes: &NodeCatalog) {
        self.current = index(self.current.by_name.values().cloned(), nodes);
    }

    /// `None` deletes the reservation.
    pub(crate) fn set(&mut self, name: &str, new: Option<Reservation>, nodes: &NodeCatalog) {
        let old = Arc::make_mut(&mut self.current).replace(name, new.map(Arc::new), nodes);
        self.undo.0.entry(name.to_owned()).or_insert(old);
    }

    /// Deletes the reservations that are over, and returns whether there were any.
    pub(crate) fn remove_expired(&mut self, now: Timestamp, nodes: &NodeCatalog) -> bool {
        let expired = self.current.iter().filter(|known| known.end() <= now);
        let names: Vec<String> = expired.map(|known| known.name.clone()).collect();
        names.iter().for_each(|name| self.set(name, None, nodes));
        !names.is_empty()
    }

    /// Returns the changes to store, and how to undo the batch.
    pub(crate) fn finish_batch(
        &mut self,
    ) -> (Vec<(String, Option<Reservation>)>, ReservationsUndo) {
        let undo = std::mem::take(&mut self.undo);
        let changes = undo.0.keys().map(|name| (name.clone(), self.current.get(name).cloned()));
        (changes.collect(), undo)
    }

    pub(crate) fn undo(&mut self, undo: ReservationsUndo, nodes: &NodeCatalog) {
        for (name, old) in undo.0 {
            Arc::make_mut(&mut self.current).replace(&name, old, nodes);
        }
    }
}

fn index(all: impl Iterator<Item = Arc<Reservation>>, nodes: &NodeCatalog) -> Arc<Reservations> {
    let mut indexed = Reservations::default();
    for reservation in all {
        indexed.replace(&reservation.name.clone(), Some(reservation), nodes);
    }
    Arc::new(indexed)
}
