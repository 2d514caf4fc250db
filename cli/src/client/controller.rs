//! Finds the cluster, and calls its controller through restarts where that is safe.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use crane_model::api::{
    Change, ChangeRequest, Changed, ClusterReport, ErrorClass, JobQuery, JobReport, NodeUpdate,
    NodesUpdated, ReservationRequest, SubmissionKey,
};
use crane_model::config::{ControllerLocation, HostConfig};
use crane_model::job::{ArraySlice, JobId, JobRef};
use crane_model::resources::Reservation;
use crane_model::text::{Printable, parse_seconds};
use crane_protos::{ApiClient, ReplyStream, RpcError};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::discovery::{self, FOR_COMMANDS};
use crate::base::output::print_diagnostic;
use crate::base::process::variable;

/// How many changes a command has on the way together, so that they share a commit.
pub(crate) const AT_ONCE: usize = 64;

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a call waits for a controller that has gone, which is enough for a standby to take over.
const PATIENCE: Duration = Duration::from_secs(20);
/// A failure there costs more: it may end the job's script.
const PATIENCE_IN_A_JOB: Duration = Duration::from_secs(60);
/// A shorter wait is not worth a word.
const QUIET_WAIT: Duration = Duration::from_secs(2);

/// An array's last task has the array's id, and by that id it means itself.
fn is_own_job(wanted: &JobRef) -> bool {
    wanted.tasks.is_none() && variable("CRANE_JOB_ID") == Some(wanted.job)
}

/// Whether this process is in one of the jobs, which should therefore be changed last.
pub(crate) fn includes_own_job(wanted: &JobRef) -> bool {
    let task = variable("CRANE_ARRAY_JOB_ID").zip(variable("CRANE_ARRAY_TASK_ID"));
    let part = task.map(|(job, tasks)| ArraySlice { job, tasks });
    variable("CRANE_JOB_ID").is_some_and(|own| wanted.covers(own, part.as_ref()))
}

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

    pub(crate) async fn jobs(&mut self, query: &JobQuery) -> anyhow::Result<Vec<JobReport>> {
        self.jobs_as(query, |report| report).await
    }

    /// Keeps only what `digest` makes of each report.
    pub(crate) async fn jobs_as<T>(
        &mut self,
        query: &JobQuery,
        digest: impl Fn(JobReport) -> T,
    ) -> anyhow::Result<Vec<T>> {
        let read = async |client: &mut ApiClient| {
            let (mut reports, mut kept) = (client.query_jobs(query).await?, Vec::new());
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

    pub(crate) async fn change(&mut self, job: JobId, change: Change) -> anyhow::Result<Changed> {
        self.change_with(job, change, false).await
    }

    async fn change_with(
        &mut self,
        job: JobId,
        change: Change,
        force: bool,
    ) -> anyhow::Result<Changed> {
        let key = Some(SubmissionKey(crane_process::random()));
        self.ask(async |client| client.change_job(&ChangeRequest { job, change, force, key }).await)
            .await
    }

    /// Changes each job that `wanted` names, and returns each answer.
    pub(crate) async fn change_all(
        &mut self,
        wanted: &JobRef,
        change: Change,
        force: bool,
    ) -> Vec<anyhow::Result<Changed>> {
        let is_exact = is_own_job(wanted) && !matches!(change, Change::Cancel { .. });
        // Ending its own job sends this process SIGTERM, perhaps before it is done.
        let _survive = includes_own_job(wanted).then(|| signal(SignalKind::terminate()));
        let (mut seen, mut answers) = (BTreeSet::new(), Vec::new());
        // A task may start between the selection and the change, so a cancel goes on until none has.
        loop {
            let selected = if is_exact {
                Ok(vec![wanted.job])
            } else {
                self.select(wanted, change, seen.is_empty()).await
            };
            let mut jobs = match selected {
                Ok(jobs) => jobs,
                Err(error) if seen.is_empty() => return vec![Err(error)],
                Err(_) => break,
            };
            jobs.retain(|job| seen.insert(*job));
            jobs.sort_by_cached_key(|job| Some(*job) == variable("CRANE_JOB_ID"));
            for &job in &jobs {
                answers.push(self.change_with(job, change, force).await);
            }
            let is_array =
                answers.iter().flatten().any(|changed: &Changed| changed.before.array.is_some());
            if jobs.is_empty() || !is_array || !matches!(change, Change::Cancel { .. }) {
                break;
            }
        }
        // Of an array, it is enough that the change suited some tasks.
        let was_unsuited = |error: &anyhow::Error| {
            matches!(
                error.downcast_ref(),
                Some(RpcError::Refused(error)) if matches!(error.code.class(), ErrorClass::WrongState | ErrorClass::TooLate)
            )
        };
        if !matches!(change, Change::Limit(_)) && answers.iter().any(Result::is_ok) {
            answers.retain(|answer| !answer.as_ref().is_err_and(was_unsuited));
        }
        let was_held = |changed: &Changed| changed.before.phase != changed.after.phase;
        if change == Change::Release && answers.iter().flatten().any(was_held) {
            answers.retain(|answer| answer.as_ref().map_or(true, was_held));
        }
        answers
    }

    /// The records to change. Of tasks that have ended, which only the history knows, a requeue
    /// takes all. Another change takes one if there is nothing else, so as to say that it is too late.
    async fn select(
        &mut self,
        wanted: &JobRef,
        change: Change,
        with_ended: bool,
    ) -> anyhow::Result<Vec<JobId>> {
        let selected = self.ask(async |client| client.select_jobs(wanted).await).await;
        let selected = selected.map(|selection| selection.jobs);
        let is_requeue = matches!(change, Change::Requeue { .. });
        let needs_history = match selected.as_ref().map_err(anyhow::Error::downcast_ref) {
            Ok(_) => is_requeue,
            Err(error) => {
                matches!(error, Some(RpcError::Refused(error)) if error.code.class() == ErrorClass::NotFound)
            }
        };
        if !(with_ended && needs_history) {
            return selected;
        }
        let query = JobQuery { ids: vec![wanted.job], history: true, ..JobQuery::default() };
        let ended = self.jobs(&query).await?.into_iter().map(|report| report.job);
        let ended = ended.filter(|job| job.outcome().is_some() && job.is_among(wanted));
        let ended: Vec<JobId> =
            ended.map(|job| job.id).take(if is_requeue { usize::MAX } else { 1 }).collect();
        match selected {
            Err(error) if ended.is_empty() => Err(error),
            selected => Ok([selected.unwrap_or_default(), ended].concat()),
        }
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
    reports: Option<ReplyStream<JobReport>>,
}

impl JobWatch {
    /// The next report, or `None` when the controller has just gone. The call after that waits for
    /// it to return. Dropping the future loses no report.
    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<JobReport>> {
        loop {
            let Some(reports) = &mut self.reports else {
                match self.controller.call(async |client| client.watch_job(&self.query).await).await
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
