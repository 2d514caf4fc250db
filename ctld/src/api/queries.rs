//! Answers questions about jobs from the store.

use crane_model::api::{ApiError, ErrorCode, JobInfo, JobQuery, JobReport};
use crane_model::job::{JobId, JobState};
use crane_quota::RpcLimiter;
use jiff::Timestamp;
use tokio::sync::mpsc::{Sender, channel};
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};

use crate::core::QueueSnapshot;
use crate::runtime::{Handle, store_failure};
use crate::store::Cursor;

/// Boxed, since a channel sets aside room for many.
type Answer<T> = Result<Box<T>, ApiError>;

/// A form in which a job may be sent to any caller.
pub(super) trait JobReply: Send + 'static {
    fn from_stored(report: JobReport) -> Self;
}

impl JobReply for JobInfo {
    fn from_stored(report: JobReport) -> Self {
        report.into()
    }
}

/// Commands of the first release need the whole record, so its secrets are blanked.
impl JobReply for JobReport {
    fn from_stored(mut report: JobReport) -> Self {
        report.job.spec.program.io.redact();
        report.steps.iter_mut().for_each(|step| step.spec.program.io.redact());
        report
    }
}

pub(super) async fn list<T: JobReply>(
    owner: Handle,
    quota: RpcLimiter,
    query: JobQuery,
) -> impl Stream<Item = Result<T, ApiError>> {
    let listing = quota.acquire_listing().await;
    produce(64, move |reports| async move {
        let (_listing, mut reader) = (listing, Reader::new(&owner, query, None));
        loop {
            let turn = quota.acquire_slow().await;
            let page = reader.page().await?;
            drop(turn);
            for report in page {
                reports.send(Ok(Box::new(T::from_stored(report)))).await.ok();
            }
            if reader.after.is_none() || reports.is_closed() {
                return Ok(());
            }
        }
    })
}

pub(super) fn watch<T: JobReply>(
    owner: Handle,
    quota: RpcLimiter,
    JobQuery { ids, steps, events, .. }: JobQuery,
) -> impl Stream<Item = Result<T, ApiError>> {
    let job = <[JobId; 1]>::try_from(ids).ok();
    produce(1, move |reports| async move {
        let [job] =
            job.ok_or_else(|| ApiError::new(ErrorCode::InvalidRequest, "name one job to watch"))?;
        let query = JobQuery { steps, events, ..JobQuery::of(job) };
        let mut changes = owner.feed.subscribe([job]);
        loop {
            // Nothing is read for a client that has yet to take the last report.
            let Ok(room) = reports.reserve().await else { return Ok(()) };
            let turn = tokio::select! {
            turn = quota.acquire_slow() => turn,
            () = reports.closed() => return Ok(()),
            };
            let report = one(&owner, query.clone(), job).await?;
            drop(turn);
            let has_ended = report.job.outcome().is_some();
            room.send(Ok(Box::new(T::from_stored(report))));
            if has_ended {
                return Ok(());
            }
            tokio::select! {
                _ = changes.next() => {}
                () = reports.closed() => return Ok(()),
            }
        }
    })
}

/// The answer to a query that is for `job` alone.
pub(super) async fn one(
    owner: &Handle,
    query: JobQuery,
    job: JobId,
) -> Result<JobReport, ApiError> {
    let report = Reader::new(owner, query, None).page().await?.pop();
    report.ok_or_else(|| ApiError::new(ErrorCode::NoSuchJob, format!("there is no job {job}")))
}

/// The core takes any id below its last for a job that has ended. Only the store knows of those
/// that were never given, as below `FirstJobId`.
pub(super) async fn unless_unknown<T>(
    owner: &Handle,
    job: JobId,
    result: Result<T, ApiError>,
) -> Result<T, ApiError> {
    if matches!(result, Err(ApiError { code: ErrorCode::TooLate, .. })) {
        one(owner, JobQuery::of(job), job).await?;
    }
    result
}

struct Reader<'a> {
    owner: &'a Handle,
    query: JobQuery,
    /// Where the next page begins. After a page, `None` means that it was the last.
    after: Option<Cursor>,
    /// Asked for at the first pending job, so that other queries cost the core nothing.
    outlook: Option<QueueSnapshot>,
}

impl<'a> Reader<'a> {
    fn new(owner: &'a Handle, query: JobQuery, after: Option<Cursor>) -> Self {
        Self { owner, query, after, outlook: None }
    }

    async fn page(&mut self) -> Result<Vec<JobReport>, ApiError> {
        let (history, query, after) =
            (self.owner.history.clone(), self.query.clone(), self.after.take());
        let page = tokio::task::spawn_blocking(move || history.page(&query, after)).await;
        let page = page.map_err(anyhow::Error::new).flatten().map_err(store_failure)?;
        self.after = page.next;

        if self.outlook.is_none()
            && page.jobs.iter().any(|(job, ..)| job.state() == JobState::Pending)
        {
            let estimates = self.query.estimates;
            self.outlook = Some(
                self.owner
                    .read(move |cluster| cluster.queue_snapshot(estimates, Timestamp::now()))
                    .await,
            );
        }
        let (outlook, now) = (self.outlook.as_ref(), Timestamp::now());
        let reports = page.jobs.into_iter().map(|(job, steps, events)| JobReport {
            now,
            waits_for: outlook.and_then(|outlook| outlook.pending_reason(&job)),
            expected_start: outlook.and_then(|outlook| outlook.expected_start(&job)),
            priority: outlook.and_then(|outlook| outlook.priority(&job, now)),
            job,
            steps,
            events,
        });
        Ok(reports.collect())
    }
}

/// Runs `producer` at most so many reports `ahead` of the client. Its error is the stream's last item.
fn produce<T: JobReply, F>(
    ahead: usize,
    producer: impl FnOnce(Sender<Answer<T>>) -> F,
) -> impl Stream<Item = Result<T, ApiError>>
where
    F: Future<Output = Result<(), ApiError>> + Send + 'static,
{
    let (reports, stream) = channel(ahead);
    let producing = producer(reports.clone());
    tokio::spawn(async move {
        if let Err(refusal) = producing.await {
            reports.send(Err(refusal)).await.ok();
        }
    });
    ReceiverStream::new(stream).map(|answer| answer.map(|report| *report))
}
