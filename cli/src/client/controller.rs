//! Finds the cluster, and calls its controller through restarts where that is safe.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use crane_model::api::{
    Change, ChangeRequest, ClusterReport, JobInfo, JobQuery, NodeUpdate, NodesUpdated,
    ReservationRequest, SubmissionKey,
};
use crane_model::config::{ControllerLocation, HostConfig};
use crane_model::job::JobId;
use crane_model::resources::Reservation;
use crane_model::text::{Printable, parse_seconds};
use crane_protos::{ApiClient, JobInfoStream, RpcError};
use tokio::time::{Instant, sleep};

use super::discovery::{self, FOR_COMMANDS};
use crate::base::output::print_diagnostic;
use crate::base::process::variable;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a call waits for a controller that has gone, which is enough for a standby to take over.
const PATIENCE: Duration = Duration::from_secs(20);
/// A failure there costs more: it may end the job's script.
const PATIENCE_IN_A_JOB: Duration = Duration::from_secs(60);
/// A shorter wait is not worth a word.
const QUIET_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Controller {
    site: HostConfig,
    client: Option<ApiClient>,
    patience: Duration,
}

impl Controller {
    pub(crate) fn find(config: Option<&Path>) -> anyhow::Result<Self> {
        let site = HostConfig::load(&discovery::find(config, FOR_COMMANDS)?)?;
        let patience = match variable::<String>("CRANE_RETRY_TIME").filter(|time| !time.is_empty())
        {
            Some(time) => {
                Duration::from_secs(parse_seconds(&time).context("CRANE_RETRY_TIME")?.into())
            }
            None if std::env::var_os("CRANE_JOB_ID").is_some() => PATIENCE_IN_A_JOB,
            None => PATIENCE,
        };
        Ok(Self { patience, ..Self::of(&site) })
    }

    /// For those who start the daemons, and so do their own waiting.
    pub(crate) fn of(site: &HostConfig) -> Self {
        Self { site: site.clone(), client: None, patience: Duration::ZERO }
    }

    pub(crate) fn impatient(self) -> Self {
        Self { patience: Duration::ZERO, ..self }
    }

    pub(crate) fn site(&self) -> &HostConfig {
        &self.site
    }

    pub(crate) async fn jobs(&mut self, query: &JobQuery) -> anyhow::Result<Vec<JobInfo>> {
        self.jobs_as(query, |report| report).await
    }

    /// Keeps only what `digest` makes of each report.
    pub(crate) async fn jobs_as<T>(
        &mut self,
        query: &JobQuery,
        digest: impl Fn(JobInfo) -> T,
    ) -> anyhow::Result<Vec<T>> {
        let read = async |client: &mut ApiClient| {
            let (mut reports, mut kept) = (client.list_jobs(query).await?, Vec::new());
            while let Some(report) = reports.next().await? {
                kept.push(digest(report));
            }
            Ok(kept)
        };
        self.ask(read).await
    }

    pub(crate) async fn cluster(&mut self) -> anyhow::Result<ClusterReport> {
        self.ask(async |client| client.query_cluster().await).await
    }

    /// Changes exactly one job record.
    pub(crate) async fn change(&mut self, job: JobId, change: Change) -> anyhow::Result<()> {
        let key = Some(SubmissionKey(crane_process::random()));
        let request = ChangeRequest { job, change, force: false, key };
        self.ask(async |client| client.change_job(&request).await.map(drop)).await
    }

    pub(crate) async fn reserve(
        &mut self,
        request: &ReservationRequest,
    ) -> anyhow::Result<Reservation> {
        self.once(async |client| client.reserve(request).await).await
    }

    pub(crate) async fn update_nodes(
        &mut self,
        update: &NodeUpdate,
    ) -> anyhow::Result<NodesUpdated> {
        self.ask(async |client| client.update_nodes(update).await).await
    }

    /// For a call that can be repeated: a question, or a request with a key.
    pub(crate) async fn ask<T>(
        &mut self,
        call: impl AsyncFn(&mut ApiClient) -> Result<T, RpcError>,
    ) -> anyhow::Result<T> {
        self.persist(true, call).await
    }

    /// For a call that is made again only if it never left.
    pub(crate) async fn once<T>(
        &mut self,
        call: impl AsyncFn(&mut ApiClient) -> Result<T, RpcError>,
    ) -> anyhow::Result<T> {
        self.persist(false, call).await
    }

    async fn persist<T>(
        &mut self,
        may_repeat: bool,
        call: impl AsyncFn(&mut ApiClient) -> Result<T, RpcError>,
    ) -> anyhow::Result<T> {
        let (mut since, mut was_sent, mut has_said) = (None, false, false);
        loop {
            let result = self.call(&call).await;
            let may_return = match &result {
                Err(RpcError::Lost(_)) => may_repeat,
                // A socket outlives its daemon, unless that never ran or its cluster was put away.
                Err(RpcError::Unreachable(why)) => {
                    !matches!(why.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
                }
                _ => return self.explain(result),
            };
            was_sent |= matches!(result, Err(RpcError::Lost(_)));
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if !may_return || waited >= self.patience {
                // The calls that follow it need not each wait as long again.
                self.patience = Duration::ZERO;
                return self.explain(result).map_err(|error| match was_sent {
                    true => anyhow!("{error:#}; the request was sent, and may have taken effect"),
                    false => error,
                });
            }
            if waited > QUIET_WAIT && !std::mem::replace(&mut has_said, true) {
                let seconds = self.patience.as_secs();
                print_diagnostic(
                    "crane",
                    format_args!("waiting up to {seconds} s for the controller"),
                );
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub(crate) fn watch(&self, query: JobQuery) -> JobWatch {
        JobWatch { controller: self.clone(), query, reports: None }
    }

    async fn call<T>(
        &mut self,
        call: impl AsyncFnOnce(&mut ApiClient) -> Result<T, RpcError>,
    ) -> Result<T, RpcError> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => ApiClient::connect(&self.site.socket()).await?,
        };
        let result = call(&mut client).await;
        self.client = Some(client).filter(|_| !matches!(result, Err(RpcError::Lost(_))));
        result
    }

    fn explain<T>(&self, result: Result<T, RpcError>) -> anyhow::Result<T> {
        match result {
            Err(RpcError::Unreachable(_)) => result.with_context(|| {
                let socket = Printable(self.site.socket());
                match self.site.reach {
                    ControllerLocation::OneHost => format!(
                        "no controller answers at {socket} (`crane up` restarts a personal cluster)"
                    ),
                    ControllerLocation::Controller(_) => {
                        format!("no controller answers at {socket}")
                    }
                    ControllerLocation::Joined(_) => {
                        format!("no controller answers through this host's craned, at {socket}")
                    }
                }
            }),
            result => Ok(result?),
        }
    }
}

/// A job's reports, pushed as it changes.
pub(crate) struct JobWatch {
    controller: Controller,
    query: JobQuery,
    reports: Option<JobInfoStream>,
}

impl JobWatch {
    /// The next report, or `None` when the controller has just gone. The call after that waits for
    /// it to return. Dropping the future loses no report.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<JobInfo>> {
        loop {
            let Some(reports) = &mut self.reports else {
                match self
                    .controller
                    .call(async |client| client.watch_job_info(&self.query).await)
                    .await
                {
                    Ok(reports) => self.reports = Some(reports),
                    Err(RpcError::Lost(_) | RpcError::Unreachable(_))
                        if self.controller.site.socket().parent().is_some_and(Path::exists) =>
                    {
                        sleep(RETRY_PAUSE).await
                    }
                    Err(error) => return self.controller.explain(Err(error)),
                }
                continue;
            };
            return match reports.next().await {
                Ok(Some(report)) => Ok(Some(report)),
                Ok(None) | Err(RpcError::Lost(_)) => {
                    (self.reports, self.controller.client) = (None, None);
                    Ok(None)
                }
                Err(error) => Err(error.into()),
            };
        }
    }
}
