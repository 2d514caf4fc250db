//! Follows one job, and reconnects when the controller restarts.

use std::path::Path;

use crane_model::api::{JobInfo, JobQuery};
use crane_protos::{ApiClient, JobInfoStream, RpcError};
use tokio::time::sleep;

use super::controller::{Controller, RETRY_PAUSE};

/// The controller sends the job once at first, and again after each change.
pub(crate) struct JobWatch {
    controller: Controller,
    query: JobQuery,
    updates: Option<JobInfoStream>,
}

impl JobWatch {
    pub(crate) fn new(controller: &Controller, query: JobQuery) -> Self {
        Self { controller: controller.clone(), query, updates: None }
    }

    /// The next update, or `None` when the connection has just been lost. The call after that waits
    /// for the controller to return. Dropping the future loses no update.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<JobInfo>> {
        let updates = match &mut self.updates {
            Some(updates) => updates,
            none => none.insert(subscribe(&mut self.controller, &self.query).await?),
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
                sleep(RETRY_PAUSE).await
            }
            result => return controller.explain(result),
        }
    }
}
