//! Follows one job, and reconnects when the controller restarts.

use std::path::Path;

use crane_model::api::{JobInfo, JobQuery};
use crane_protos::{ApiClient, JobInfoStream, RpcError};

use super::controller::{Controller, pause_before_retry};
use super::watchdog::Watchdog;

/// The controller sends the job once at first, and again after each change.
pub(crate) struct JobWatch {
    controller: Controller,
    query: JobQuery,
    updates: Option<JobInfoStream>,
    /// Only until the first subscription. After that, the command reports a lost connection itself.
    watchdog: Option<Watchdog>,
}

impl JobWatch {
    pub(crate) fn new(controller: &Controller, query: JobQuery) -> Self {
        let watchdog = Some(Watchdog::new(controller.config().socket(), None));
        Self { controller: controller.clone(), query, updates: None, watchdog }
    }

    /// The next update, or `None` when the connection has just been lost. The call after that waits
    /// for the controller to return. Dropping the future loses no update.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<JobInfo>> {
        let updates = match &mut self.updates {
            Some(updates) => updates,
            none => {
                let watching = async { Some(self.watchdog.as_ref()?.until_hung().await) };
                let updates = tokio::select! {
                    biased;
                    updates = subscribe(&mut self.controller, &self.query) => updates?,
                    Some(why) = watching => anyhow::bail!(why),
                };
                self.watchdog = None;
                none.insert(updates)
            }
        };
        match updates.next().await {
            Ok(Some(job)) => Ok(Some(job)),
            Ok(None) | Err(RpcError::Lost(_)) => {
                self.updates = None;
                self.controller.disconnect();
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// Retries without a time limit, for as long as the socket's directory exists.
async fn subscribe(controller: &mut Controller, query: &JobQuery) -> anyhow::Result<JobInfoStream> {
    loop {
        let watch = async |client: &mut ApiClient| client.watch_job_info(query).await;
        match controller.attempt(watch).await {
            Err(RpcError::Lost(_) | RpcError::Unreachable(_))
                if controller.config().socket().parent().is_some_and(Path::exists) =>
            {
                pause_before_retry().await
            }
            result => return controller.explain(result),
        }
    }
}
