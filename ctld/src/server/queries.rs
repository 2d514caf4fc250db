//! Answers questions about jobs from the store.

use crane_model::{JobId, JobQuery, JobReport, Refusal};
use jiff::Timestamp;
use tokio::sync::mpsc::{Sender, channel};
use tokio_stream::wrappers::ReceiverStream;

use crate::cluster::Outlook;
use crate::owner::{Handle, store_failure};
use crate::store::Bookmark;

type Answer = Result<JobReport, Refusal>;

pub(super) fn list(owner: Handle, query: JobQuery) -> ReceiverStream<Answer> {
    produce(move |reports| async move {
        let outlook = outlook(&owner, query.estimates).await?;
        let mut after = None;
        loop {
            let (page, next) = page(&owner, &query, after, &outlook).await?;
            for report in page {
                reports.send(Ok(report)).await.ok();
            }
            match next.filter(|_| !reports.is_closed()) {
                Some(next) => after = Some(next),
                None => return Ok(()),
            }
        }
    })
}

pub(super) fn watch(owner: Handle, query: JobQuery) -> ReceiverStream<Answer> {
    produce(move |reports| async move {
        let [job] = query.ids[..] else {
            return Err(Refusal::Invalid("name one job to watch".to_owned()));
        };
        let query = JobQuery { steps: query.steps, events: query.events, ..JobQuery::of(job) };
        let mut watch = owner.watchers.watch(job);
        loop {
            let report = latest(&owner, job, &query).await?;
            let has_ended = report.job.outcome().is_some();
            if reports.send(Ok(report)).await.is_err() || has_ended {
                return Ok(());
            }
            tokio::select! {
                () = watch.changed() => {}
                () = reports.closed() => return Ok(()),
            }
        }
    })
}

async fn latest(owner: &Handle, job: JobId, query: &JobQuery) -> Answer {
    let (mut reports, _) = page(owner, query, None, &outlook(owner, false).await?).await?;
    reports.pop().ok_or_else(|| Refusal::NotFound(format!("there is no job {job}")))
}

/// One run of a job.
pub(super) async fn run(
    owner: &Handle,
    job: JobId,
    run: u32,
) -> Result<Option<JobReport>, Refusal> {
    let query = JobQuery { all_runs: true, ..JobQuery::of(job) };
    let before = run.checked_sub(1).map(|run| (job, run));
    Ok(page(owner, &query, before, &outlook(owner, false).await?).await?.0.into_iter().next())
}

async fn outlook(owner: &Handle, estimates: bool) -> Result<Outlook, Refusal> {
    owner.look(move |cluster| cluster.outlook(estimates, Timestamp::now())).await
}

async fn page(
    owner: &Handle,
    query: &JobQuery,
    after: Option<Bookmark>,
    outlook: &Outlook,
) -> Result<(Vec<JobReport>, Option<Bookmark>), Refusal> {
    let (history, query) = (owner.history.clone(), query.clone());
    let page = tokio::task::spawn_blocking(move || history.page(&query, after)).await;
    let page = page.map_err(anyhow::Error::new).flatten().map_err(store_failure)?;
    let now = Timestamp::now();
    let reports = page.jobs.into_iter().map(|(job, steps, events)| JobReport {
        now,
        waits_for: outlook.obstacle(&job),
        expected_start: outlook.expected_start(&job),
        priority: outlook.priority(&job, now),
        job,
        steps,
        events,
    });
    Ok((reports.collect(), page.next))
}

/// Runs `producer` as fast as the client reads. Its error is the stream's last item.
fn produce<F>(producer: impl FnOnce(Sender<Answer>) -> F) -> ReceiverStream<Answer>
where
    F: Future<Output = Result<(), Refusal>> + Send + 'static,
{
    let (reports, stream) = channel(64);
    let producing = producer(reports.clone());
    tokio::spawn(async move {
        if let Err(refusal) = producing.await {
            reports.send(Err(refusal)).await.ok();
        }
    });
    ReceiverStream::new(stream)
}
