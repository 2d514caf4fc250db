//! The one thread that owns the core: it takes a batch of requests, commits, and only then acts.

mod feed;
mod inbox;
mod links;
#[cfg(test)]
mod storms;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crane_model::api::{ApiError, ErrorCode};
use crane_model::{
    Accepted, Change, ChangeRequest, Changed, Config, Frame, FromNode, JobId, JobQuery, JobSpec,
    NodeName, NodeSettings, StepKey, StepSpec, SubmissionKey,
};
use crane_process::monotonic;
use jiff::Timestamp;
use tokio::sync::{oneshot, watch};
use tracing::{error, info, warn};

use self::feed::ChangeFeed;
use self::inbox::Inbox;
use self::links::Links;
pub(crate) use self::links::{Connection, Outgoing};
use crate::api::metrics::{Metrics, Timing};
use crate::core::{Caller, Cluster, Now};
use crate::mailer::Mailer;
use crate::store::{self, Digested, History, Store, Submission};
use crate::tracer::Tracer;

/// The wall clock may be stepped during a wait.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(crate) type Reply<T> = oneshot::Sender<Result<T, ApiError>>;

pub(crate) enum Request {
    Submit {
        caller: Caller,
        key: SubmissionKey,
        work: Work,
        payload: Digested,
        reply: Reply<Accepted>,
    },
    Change {
        caller: Caller,
        request: ChangeRequest,
        reply: Reply<Changed>,
    },
    /// Anything else that changes the core.
    Act(Act),
    /// Runs after the batch is committed, so it sees nothing that could still be lost.
    Look(Look),
    /// For the page of metrics, which is also made after the commit.
    Scrape(Reply<String>),
    NodeOpened {
        node: NodeName,
        connection: Connection,
        outgoing: Outgoing,
    },
    /// `at` is when it came off the socket, which is closer to the truth than when its batch runs.
    NodeSaid {
        node: NodeName,
        connection: Connection,
        frame: Box<Frame<FromNode>>,
        at: Now,
    },
    NodeClosed {
        node: NodeName,
        connection: Connection,
    },
    /// Nothing has come from it for the whole of `NodeTimeout`.
    NodeSilent {
        node: NodeName,
        connection: Connection,
    },
}

pub(crate) enum Work {
    Job(Box<JobSpec>),
    Step { job: JobId, run: Option<u32>, spec: Box<StepSpec> },
}

/// How the server reaches the owner, and what it may read without it.
#[derive(Clone)]
pub(crate) struct Handle {
    requests: mpsc::Sender<Request>,
    pub history: Arc<dyn History>,
    pub feed: ChangeFeed,
    pub tracer: Tracer,
    pub node_settings: watch::Receiver<NodeSettings>,
}

impl Handle {
    pub(crate) fn tell(&self, request: Request) {
        self.requests.send(request).ok();
    }

    pub(crate) async fn ask<T>(
        &self,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> Result<T, ApiError> {
        let (reply, answer) = oneshot::channel();
        self.tell(request(reply));
        // Without the owner nobody knows what became of it, and the connection is about to close.
        let Ok(answer) = answer.await else { return std::future::pending().await };
        answer
    }

    /// Answers once what it did is on disk.
    pub(crate) async fn act<T: Send + 'static, E: Into<ApiError>>(
        &self,
        act: impl FnOnce(&mut Cluster, Now) -> Result<T, E> + Send + 'static,
    ) -> Result<T, ApiError> {
        self.ask(|reply| {
            Request::Act(Box::new(|cluster, now| {
                hold(reply, act(cluster, now).map_err(Into::into))
            }))
        })
        .await
    }

    pub(crate) async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Cluster) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.ask(|reply| Request::Look(Box::new(|cluster| drop(reply.send(Ok(look(cluster)))))))
            .await
    }
}

pub(crate) fn now() -> Now {
    Now { wall: Timestamp::now(), monotonic: monotonic() }
}

/// [`now`], except in the simulation of faults.
type Clock = fn() -> Now;

/// The receiver gets the failure that ends the thread.
pub(crate) fn start(
    config: Config,
    operator: u32,
    store: Box<dyn Store>,
) -> anyhow::Result<(Handle, oneshot::Receiver<anyhow::Error>)> {
    let (requests, inbox) = mpsc::channel();
    let (owner, handle) = Owner::new(config, operator, store, requests, now)?;
    let (failed, failure) = oneshot::channel();
    std::thread::Builder::new()
        .name("owner".to_owned())
        .spawn(move || owner.run(Inbox::new(inbox)).map_err(|error| failed.send(error)))?;
    Ok((handle, failure))
}

struct Owner {
    config: Config,
    operator: u32,
    clock: Clock,
    cluster: Cluster,
    store: Box<dyn Store>,
    links: Links,
    mailer: Mailer,
    metrics: Option<Metrics>,
    tracer: Tracer,
    feed: ChangeFeed,
}

/// What waits for a batch's commit.
#[derive(Default)]
struct Batch {
    submissions: Vec<Submission>,
    replies: Vec<HeldReply>,
    looks: Vec<Look>,
    scrapes: Vec<Reply<String>>,
    /// The writer's connection has gone, so this controller can do no more.
    cut_off: Option<anyhow::Error>,
}

/// Sends its answer, or the commit's failure if there is one.
type HeldReply = Box<dyn FnOnce(Option<&ApiError>)>;
type Act = Box<dyn FnOnce(&mut Cluster, Now) -> HeldReply + Send>;
type Look = Box<dyn FnOnce(&Cluster) + Send>;

fn hold<T: 'static>(reply: Reply<T>, answer: Result<T, ApiError>) -> HeldReply {
    Box::new(|failure| drop(reply.send(failure.cloned().map_or(answer, Err))))
}

impl Owner {
    fn new(
        config: Config,
        operator: u32,
        mut store: Box<dyn Store>,
        requests: mpsc::Sender<Request>,
        clock: Clock,
    ) -> anyhow::Result<(Self, Handle)> {
        let tenure = store.epoch();
        let cluster = restore(&config, operator, store.as_mut(), clock())?;
        info!(epoch = tenure.epoch, jobs = cluster.unfinished().len(), "starting");
        let (settings, node_settings) = watch::channel(config.node_settings.clone());
        let tracer = Tracer::start(&config, tenure.identity)?;
        let handle = Handle {
            requests,
            history: store.history(),
            feed: ChangeFeed::default(),
            tracer: tracer.clone(),
            node_settings,
        };
        let metrics = config.access.metrics.is_some().then(|| Metrics::new(cluster.unfinished()));
        let owner = Self {
            config,
            operator,
            clock,
            cluster,
            store,
            links: Links::new(tenure, settings, clock),
            mailer: Mailer::start(handle.history.clone())?,
            tracer,
            metrics,
            feed: handle.feed.clone(),
        };
        Ok((owner, handle))
    }

    fn run(mut self, mut inbox: Inbox) -> anyhow::Result<()> {
        loop {
            let left = self.cluster.next_wake().map_or(LONGEST_WAIT, |wake| {
                Duration::try_from(wake.duration_since(Timestamp::now())).unwrap_or_default()
            });
            let requests = match inbox.batch(left.min(LONGEST_WAIT)) {
                Ok(requests) => requests,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) if self.cluster.is_due((self.clock)()) => Vec::new(),
                Err(RecvTimeoutError::Timeout) => continue,
            };
            let mut batch = Batch::default();
            requests.into_iter().for_each(|request| self.take(request, &mut batch));
            self.conclude(batch)?;
        }
    }

    /// What a request with this key made or changed, in this batch or before.
    fn granted(
        &mut self,
        key: SubmissionKey,
        batch: &mut Batch,
    ) -> Result<Option<StepKey>, ApiError> {
        if let Some(earlier) = batch.submissions.iter().find(|earlier| earlier.key == key) {
            return Ok(Some(earlier.step));
        }
        self.store.history().submitted(key).map(|found| found.value).map_err(|error| {
            let refusal = store_failure(&error);
            batch.cut_off = store::is_cut_off(&error).then_some(error).or(batch.cut_off.take());
            refusal
        })
    }

    fn change_once(
        &mut self,
        caller: Caller,
        request: &ChangeRequest,
        batch: &mut Batch,
    ) -> Result<Changed, ApiError> {
        let Some(key) = request.key else { return self.change(caller, request) };
        if let Some(StepKey { job, .. }) = self.granted(key, batch)? {
            let page =
                self.store.history().page(&JobQuery::of(job), None).map_err(store_failure)?;
            let gone = || ApiError::new(ErrorCode::NoSuchJob, format!("there is no job {job}"));
            let (job, ..) = page.jobs.into_iter().next().ok_or_else(gone)?;
            self.cluster.check_owner(caller, &job)?;
            let unconfirmed = Default::default();
            let notices = vec![format!("job {} had been changed by an earlier try", job.id)];
            let (before, after) = (job.clone(), job);
            return Ok(Changed { before, after, at: (self.clock)().wall, unconfirmed, notices });
        }
        let changed = self.change(caller, request)?;
        let job = &changed.before;
        let step = StepKey { job: job.id, run: job.restarts, step: job.primary_step() };
        batch.submissions.push(Submission { key, step, payload: None });
        Ok(changed)
    }

    fn change(&mut self, caller: Caller, request: &ChangeRequest) -> Result<Changed, ApiError> {
        let result = self.cluster.change(caller, request, (self.clock)()).map_err(ApiError::from);
        let (Err(ApiError { code: ErrorCode::TooLate, .. }), Change::Requeue { hold }) =
            (&result, request.change)
        else {
            return result;
        };
        let stored =
            self.store.history().last_runs(vec![request.job]).map_err(store_failure)?.value;
        match self.cluster.ended(stored).into_iter().find(|job| job.id == request.job) {
            Some(job) => Ok(self.cluster.requeue_ended(caller, job, hold, (self.clock)())?),
            None => result,
        }
    }

    fn take(&mut self, request: Request, batch: &mut Batch) {
        match request {
            Request::Submit { caller, key, work, payload, reply } => {
                let answer = self.submit(caller, key, work, payload, batch);
                batch.replies.push(hold(reply, answer));
            }
            Request::Change { caller, request, reply } => {
                let answer = self.change_once(caller, &request, batch);
                batch.replies.push(hold(reply, answer));
            }
            Request::Act(act) => batch.replies.push(act(&mut self.cluster, (self.clock)())),
            Request::Look(look) => batch.looks.push(look),
            Request::Scrape(reply) => batch.scrapes.push(reply),
            Request::NodeOpened { node, connection, outgoing } => {
                self.links.open(&mut self.cluster, node, connection, outgoing)
            }
            Request::NodeSaid { node, connection, frame, at } => {
                self.links.hear(&mut self.cluster, &node, connection, *frame, at)
            }
            Request::NodeSilent { node, connection } => {
                self.links.give_up(&mut self.cluster, &node, connection)
            }
            Request::NodeClosed { node, connection } => {
                self.links.close(&mut self.cluster, &node, connection)
            }
        }
    }

    fn submit(
        &mut self,
        caller: Caller,
        key: SubmissionKey,
        work: Work,
        payload: Digested,
        batch: &mut Batch,
    ) -> Result<Accepted, ApiError> {
        if let Some(step) = self.granted(key, batch)? {
            return Ok(Accepted { step, notices: Vec::new() });
        }
        let is_trial = matches!(&work, Work::Job(spec) if spec.is_trial);
        let accepted = match work {
            Work::Job(spec) => {
                let targets = spec
                    .dependency
                    .conditions
                    .iter()
                    .filter_map(|condition| Some(condition.target.as_ref()?.job));
                let stored =
                    self.store.history().last_runs(targets.collect()).map_err(store_failure)?.value;
                self.cluster.submit_job(caller, *spec, payload.digests, stored, (self.clock)())
            }
            Work::Step { job, run, spec } => {
                self.cluster.submit_step(caller, (job, run), *spec, payload.digests, (self.clock)())
            }
        }?;
        if !is_trial {
            batch.submissions.push(Submission { key, step: accepted.step, payload: Some(payload) });
        }
        Ok(accepted)
    }

    fn conclude(&mut self, batch: Batch) -> anyhow::Result<()> {
        batch.cut_off.map_or(Ok(()), Err)?;
        let decided = (self.clock)();
        let effects = self.cluster.finish_batch(decided);
        let settled = monotonic();
        let (number, submissions) = (self.store.last_batch() + 1, &batch.submissions);
        let failure = match self.store.commit(&[store::Batch {
            number,
            effects: &effects,
            submissions,
        }]) {
            Ok(()) => {
                if let Some(metrics) = &mut self.metrics {
                    metrics.observe(&effects, &Timing { decided, settled, committed: monotonic() });
                }
                self.feed.publish(&effects);
                effects.warnings.iter().for_each(|text| warn!("{text}"));
                if let Some(config) = &effects.config {
                    info!("reconfigured");
                    self.links.configure(&self.cluster, config.node_settings.clone());
                    self.config = Config::clone(config);
                }
                if effects.config.is_some() || !effects.members.is_empty() {
                    self.links.expel(&mut self.cluster, &effects.members);
                }
                let mut traces = effects.traces;
                traces.extend(self.links.send(effects.orders, self.store.as_mut(), decided)?);
                self.tracer.note(traces, self.config.trace_records);
                self.links.send_hook_orders(effects.hook_orders);
                effects.mail.into_iter().for_each(|mail| self.mailer.post(mail));
                None
            }
            Err(error) if store::is_cut_off(&error) => return Err(error),
            // The core is ahead of the store. It goes back, and the nodes say again what it forgot.
            Err(error) => {
                error!("cannot commit: {error:#}");
                self.links.close_all();
                self.cluster =
                    restore(&self.config, self.operator, self.store.as_mut(), (self.clock)())?;
                Some(store_failure(error))
            }
        };
        batch.replies.into_iter().for_each(|reply| reply(failure.as_ref()));
        batch.looks.into_iter().for_each(|look| look(&self.cluster));
        if let Some(metrics) = &self.metrics {
            for reply in batch.scrapes {
                reply.send(Ok(metrics.page(&self.cluster.report(decided.wall)))).ok();
            }
        }
        Ok(())
    }
}

fn restore(
    config: &Config,
    operator: u32,
    store: &mut dyn Store,
    now: Now,
) -> anyhow::Result<Cluster> {
    Cluster::restore(config.clone(), operator, store.snapshot()?, store.unfinished_jobs(), now)
}

pub(crate) fn store_failure(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::StoreFailure, format!("the controller's store failed: {error:#}"))
}
