//! The thread that writes batches to the store, in order. It releases a batch's replies and orders
//! once the batch is on disk, so those never wait for the event loop to finish deciding another.

use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use crane_model::api::ApiError;
use tracing::error;

use super::batch::{Batch, CommitOutcome, store_failure};
use super::message::Message;
use super::publisher::Publisher;
use crate::store::{self, Store};

/// How often the store is asked again whether it wrote a batch, while it cannot tell.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// After this many answers of "cannot tell", the controller stops, so that commands fail instead of
/// waiting. A controller that starts reads whatever the store holds.
const MAX_RECHECKS: u32 = 10;

pub struct Committer {
    store: Box<dyn Store>,
    publisher: Publisher,
    event_loop: Sender<Message>,
    last_written: u64,
    /// Why the last commit that wrote nothing failed.
    last_failure: Option<ApiError>,
}

/// A batch whose commit failed, and which the store may have written all the same.
pub struct InDoubt {
    batch: Box<Batch>,
    error: anyhow::Error,
}

impl Committer {
    pub(super) fn new(
        store: Box<dyn Store>,
        publisher: Publisher,
        event_loop: Sender<Message>,
    ) -> Self {
        Self { last_written: store.last_batch(), store, publisher, event_loop, last_failure: None }
    }

    /// The body of the committer's thread.
    pub(super) fn run(mut self, batches: Receiver<Batch>) -> Result<()> {
        for batch in batches {
            let (mut in_doubt, mut rechecks) = (self.commit(batch)?, 0..MAX_RECHECKS);
            while let Some(batch) = in_doubt {
                if rechecks.next().is_none() {
                    return Err(batch.error.context("cannot tell whether a commit was written"));
                }
                std::thread::sleep(RECHECK_INTERVAL);
                in_doubt = self.resolve(batch)?;
            }
        }
        Ok(())
    }

    /// Writes and releases a batch, or refuses its requests. A batch that is returned must be
    /// [resolved](Self::resolve) before the next. After an error the controller must stop.
    pub fn commit(&mut self, batch: Batch) -> Result<Option<InDoubt>> {
        if batch.follows != self.last_written {
            // It was decided on top of a batch that failed, and the event loop undoes the two together.
            self.refuse(batch);
            return Ok(None);
        }
        let (effects, submissions) = (&batch.effects, &batch.submissions[..]);
        match self.store.commit(store::Batch { number: batch.number, effects, submissions }) {
            Ok(()) => self.release(batch).map(|()| None),
            Err(error) if store::is_cut_off(&error) => Err(error),
            Err(error) => {
                error!("cannot commit: {error:#}");
                self.resolve(InDoubt { batch: Box::new(batch), error })
            }
        }
    }

    /// Asks the store whether it wrote the batch. Returns the batch if the store cannot tell yet.
    pub fn resolve(&mut self, InDoubt { batch, error }: InDoubt) -> Result<Option<InDoubt>> {
        match self.store.was_written(batch.number) {
            Ok(true) => self.release(*batch)?,
            Ok(false) => {
                self.last_failure = Some(store_failure(error));
                // The event loop hears first, so that a retry is not decided on top of this batch.
                self.report(CommitOutcome::NotWritten);
                self.refuse(*batch);
            }
            Err(why) if store::is_cut_off(&why) => return Err(why),
            Err(why) => {
                error!("cannot tell whether the failed commit was written: {why:#}");
                return Ok(Some(InDoubt { batch, error }));
            }
        }
        Ok(None)
    }

    /// The event loop hears last, so that whoever it then answers finds the batch published.
    fn release(&mut self, batch: Batch) -> Result<()> {
        self.last_written = batch.number;
        for failed_launch in self.publisher.publish(batch, self.store.as_mut())? {
            self.event_loop.send(Message::Node(failed_launch)).ok();
        }
        self.report(CommitOutcome::Written);
        Ok(())
    }

    fn refuse(&self, batch: Batch) {
        batch.replies.into_iter().for_each(|reply| reply(self.last_failure.as_ref()));
    }

    fn report(&self, outcome: CommitOutcome) {
        self.event_loop.send(Message::Outcome(outcome)).ok();
    }
}
