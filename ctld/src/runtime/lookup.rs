//! Reads what a request needs from the store, before the request is queued for the event loop.

use std::sync::mpsc::{Receiver, Sender};

use anyhow::Result;
use crane_model::api::{ApiError, SubmissionKey};
use crane_model::job::JobId;

use super::batch::{HeldReply, store_failure};
use super::message::{Message, OpenBatch};
use super::recent::{Found, ReadMark};
use crate::store::{self, History};

pub struct Lookup {
    pub(super) key: Option<SubmissionKey>,
    pub(super) jobs: Vec<JobId>,
    pub(super) mark: ReadMark,
    pub(super) mutation: InformedMutation,
}

/// A mutation that is given its lookup's result, brought up to date.
type InformedMutation = Box<dyn FnOnce(OpenBatch<'_>, Result<Found, ApiError>) -> HeldReply + Send>;

impl Lookup {
    /// Returns the request to queue. It fails only if the controller must stand down, after which
    /// the client retries with the next leader.
    pub fn run(self, history: &dyn History) -> Result<Message> {
        let Self { key, jobs, mark, mutation } = self;
        let found = match key.map(|key| history.submitted(key)).transpose() {
            Err(error) if store::is_cut_off(&error) && !store::is_out_of_connections(&error) => {
                return Err(error);
            }
            Err(error) => Err(error),
            Ok(granted) => match granted.flatten() {
                None if !jobs.is_empty() => history
                    .last_runs(jobs.clone())
                    .map(|last_runs| Found { granted: None, last_runs }),
                granted => Ok(Found { granted, last_runs: Vec::new() }),
            },
        };
        let found = found.map_err(store_failure);
        Ok(Message::Mutation(Box::new(move |batch| {
            let found = found.and_then(|found| batch.recent.catch_up(found, &mark, key, &jobs));
            mutation(batch, found)
        })))
    }
}

/// The body of a lookup thread.
pub(super) fn serve(
    lookups: Receiver<Lookup>,
    history: &dyn History,
    event_loop: &Sender<Message>,
) -> Result<()> {
    for lookup in lookups {
        event_loop.send(lookup.run(history)?).ok();
    }
    Ok(())
}
