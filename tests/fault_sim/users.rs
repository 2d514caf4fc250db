//! What users and admins ask for. A request with a key is repeated until it is answered, as the
//! commands do, and is sometimes sent again while its first try is still under way.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::Duration;

use crane_ctld::testing::runtime::{Handle, Work};
use crane_ctld::testing::store::Digested;
use crane_model::api::{
    Accepted, ApiError, Change, ChangeRequest, Changed, ErrorCode, LimitChange, NodeChange,
    NodeUpdate, SubmissionKey,
};
use crane_model::job::{Job, JobId, JobSpec, JobState, Payload, RequeuePolicy, TimeLimit, User};
use crane_model::resources::TaskGeometry;
use crane_model::step::{Io, Program, StepSpec};
use crane_model::text::HostList;
use crane_model::warnings::SignalSpec;

use crate::invariant::Invariant;
use crate::store::{JobHashes, hash};
use crate::world::{Call, World};

pub(crate) const ROOT: User = User { uid: 0, gid: 0 };
const RETRY_AFTER: Duration = Duration::from_millis(700);

/// The spec's name is unique to the submission.
#[derive(Clone)]
struct Submission {
    key: SubmissionKey,
    spec: JobSpec,
    /// The job that it is a step of.
    parent: Option<JobId>,
}

impl World {
    /// `then` is given `None` if there is no controller, or if it dies before it answers.
    fn call<T: 'static>(
        &mut self,
        request: impl AsyncFnOnce(Handle) -> T + 'static,
        then: impl FnOnce(&mut Self, Option<T>) + 'static,
    ) {
        let Some(controller) = &self.controller else { return then(self, None) };
        let (handle, answer) = (controller.parts.handle.clone(), Rc::new(Cell::new(None)));
        let slot = answer.clone();
        self.calls.push(Call {
            future: Box::pin(async move { slot.set(Some(request(handle).await)) }),
            then: Box::new(move |world| then(world, answer.take())),
        });
        self.wake_threads();
    }

    pub(crate) fn poll_calls(&mut self) {
        let mut context = Context::from_waker(Waker::noop());
        let is_answered = |call: &mut Call| call.future.as_mut().poll(&mut context).is_ready();
        for call in Vec::from_iter(self.calls.extract_if(.., is_answered)) {
            (call.then)(self);
        }
    }

    /// The controller has died. Answers that it had sent still arrive.
    pub(crate) fn abandon_calls(&mut self) {
        self.poll_calls();
        std::mem::take(&mut self.calls).into_iter().for_each(|call| (call.then)(self));
    }

    /// Whether the client must try again: it got no answer, the store failed, or the answer is
    /// lost on its way.
    fn needs_retry<T>(&mut self, answer: &Option<Result<T, ApiError>>) -> bool {
        match answer {
            None => true,
            Some(Err(error)) => error.code == ErrorCode::StoreFailure,
            Some(Ok(_)) => self.fault_chance(8),
        }
    }

    /// Sends a request now and sometimes, as if the connection had broken, again very soon.
    fn send_once_or_twice(&mut self, send: impl FnOnce(&mut Self) + Clone + 'static) {
        if self.fault_chance(4) {
            let soon = self.rng.millis(0..20);
            self.after(soon, send.clone());
        }
        send(self);
    }

    fn new_key(&mut self) -> SubmissionKey {
        SubmissionKey(u128::from(self.rng.in_range(0..u64::MAX)).to_le_bytes())
    }

    pub(crate) fn submit_job(&mut self) {
        let after = self.some_job().filter(|_| self.rng.one_in(4));
        let rng = &mut self.rng;
        let nodes = rng.in_range(0..self.nodes.len() as u64) as u32 + 1;
        let io = if rng.one_in(6) { Io::Crun(0) } else { Io::default() };
        let spec = JobSpec {
            partition: rng.pick(&["low", "high"]).to_owned(),
            shape: TaskGeometry { nodes: Some(nodes), ..TaskGeometry::default() },
            limit: Some(TimeLimit::Seconds(rng.pick(&[3, 10, 600]))),
            signals: SignalSpec::parse_list("USR1@2").into_iter().flatten().collect(),
            array: (io == Io::default() && rng.one_in(8)).then(|| "1-3".parse().unwrap()),
            dependency: (after.map(|job| format!("afterany:{}", job.id).parse().unwrap()))
                .unwrap_or_default(),
            requeue: RequeuePolicy { never: rng.one_in(5), ..RequeuePolicy::default() },
            program: Program { io, ..Program::default() },
            ..JobSpec::default()
        };
        self.submit_new(spec, None);
    }

    fn submit_new(&mut self, spec: JobSpec, parent: Option<JobId>) {
        let key = self.new_key();
        let spec = JobSpec { name: u128::from_le_bytes(key.0).to_string().into(), ..spec };
        self.send_once_or_twice(move |world| world.submit(Submission { key, spec, parent }));
    }

    fn submit(&mut self, submission: Submission) {
        let Submission { key, spec, parent } = submission.clone();
        let work = match parent {
            None => Work::Job(Box::new(spec)),
            Some(job) => {
                let program = Program { io: Io::Crun(0), ..spec.program };
                let spec = StepSpec { name: spec.name, program, ..StepSpec::default() };
                Work::Step { job, run: None, spec: Box::new(spec) }
            }
        };
        let payload = Digested::new(Payload::default());
        self.call(
            async move |handle| handle.submit(ROOT.into(), key, work, payload).await,
            |world, answer| world.submitted(submission, answer),
        );
    }

    fn submitted(&mut self, submission: Submission, answer: Option<Result<Accepted, ApiError>>) {
        let Submission { key, spec, parent } = &submission;
        match &answer {
            Some(Ok(Accepted { step, .. })) => {
                let what = parent.map_or("jobs acknowledged", |_| "steps acknowledged");
                self.count(what, step);
                self.truth.acknowledged.push((spec.name.clone(), *step));
                self.check_key_is_stored(*key);
            }
            Some(Err(error)) => {
                self.count("submissions refused", error);
                // Every job is valid, and depends only on jobs that the store already had.
                let holds = parent.is_some() || error.code == ErrorCode::StoreFailure;
                self.require(Invariant::RequestsSeeEndedJobs, holds, format_args!("{error}"));
            }
            None => {}
        }
        if self.needs_retry(&answer) {
            self.count("submissions repeated", ());
            self.after(RETRY_AFTER, |world| world.submit(submission));
        }
    }

    /// Does something to a job, to a node or to the configuration.
    pub(crate) fn change_something(&mut self) {
        let Some(job) = self.some_job() else { return };
        let change = match self.rng.in_range(0..17) {
            0..4 => return self.submit_new(JobSpec::default(), Some(job.id)),
            4..6 => Change::Cancel { graceful: self.rng.one_in(2) },
            6..8 => Change::Limit(LimitChange::Extend(self.rng.pick(&[2, 200]))),
            8..10 => {
                Change::Limit(LimitChange::Set(TimeLimit::Seconds(self.rng.pick(&[1, 15, 200]))))
            }
            10..13 => Change::Requeue { hold: self.rng.one_in(4) },
            13..15 if job.state() == JobState::Suspended => Change::Resume,
            13..15 => Change::Suspend,
            15 => return self.reconfigure(),
            _ => {
                let node = self.rng.pick(&self.config.nodes).name;
                let change = self.rng.pick(&[NodeChange::Down, NodeChange::Drain]);
                self.truth.failed_nodes.extend((change == NodeChange::Down).then(|| node.clone()));
                let outage = self.outage();
                self.after(outage, |world| world.update_nodes("ALL", NodeChange::Resume));
                return self.update_nodes(node.as_str(), change);
            }
        };
        self.change_job(job.id, change);
    }

    /// Resumes every node and job, and releases every hold, so that all work can finish.
    pub(crate) fn resume_everything(&mut self) {
        self.update_nodes("ALL", NodeChange::Resume);
        for job in self.store.jobs() {
            match job.state() {
                JobState::Pending => self.change_job(job.id, Change::Release),
                JobState::Suspended => self.change_job(job.id, Change::Resume),
                _ => {}
            }
        }
    }

    /// Usually one that is running.
    fn some_job(&mut self) -> Option<Job> {
        let (running, others): (Vec<_>, Vec<_>) = (self.store.jobs().into_iter())
            .partition(|job| job.run().is_some() && job.outcome().is_none());
        let jobs = if running.is_empty() || self.rng.one_in(4) { others } else { running };
        (!jobs.is_empty()).then(|| self.rng.pick(&jobs))
    }

    fn change_job(&mut self, job: JobId, change: Change) {
        self.count("changes asked for", (job, change));
        match change {
            Change::Cancel { .. } => drop(self.truth.maybe_cancelled.insert(job)),
            Change::Suspend => drop(self.truth.maybe_suspended.insert(job)),
            Change::Limit(_) => *self.truth.limit_changes.entry(job).or_default() += 1,
            _ => {}
        }
        let key = Some(self.new_key()).filter(|_| !self.rng.one_in(3));
        let request = ChangeRequest { job, change, force: false, key };
        match key {
            Some(_) => self.send_once_or_twice(move |world| world.send_change(request)),
            None => self.send_change(request),
        }
    }

    fn send_change(&mut self, request: ChangeRequest) {
        let sent = request.clone();
        self.call(
            async move |handle| handle.change(ROOT.into(), sent).await,
            move |world, answer| world.changed(request, answer),
        );
    }

    fn changed(&mut self, request: ChangeRequest, answer: Option<Result<Changed, ApiError>>) {
        match (&answer, request.change) {
            (Some(Ok(Changed { before, notices, .. })), change) => {
                if matches!(change, Change::Cancel { .. }) {
                    self.truth.cancelled.insert((before.id, before.restarts));
                }
                if notices.iter().any(|notice| notice.contains("an earlier try")) {
                    self.count("changes recognised as repeats", &request);
                }
                request.key.into_iter().for_each(|key| self.check_key_is_stored(key));
            }
            // A job can be requeued both while it ends and after.
            (Some(Err(error)), Change::Requeue { .. }) => {
                let holds = error.code != ErrorCode::TooLate;
                self.require(Invariant::RequestsSeeEndedJobs, holds, format_args!("{error}"));
            }
            _ => {}
        }
        if request.key.is_some() && self.needs_retry(&answer) {
            self.after(RETRY_AFTER, move |world| world.send_change(request));
        }
    }

    fn update_nodes(&mut self, name: &str, change: NodeChange) {
        self.count("changes of nodes asked for", (name, change));
        let nodes = HostList(vec![name.parse().unwrap()]);
        let update = NodeUpdate { nodes, change, reason: "why".into() };
        let request = async |handle: Handle| {
            handle.mutate(|cluster, now| cluster.update_nodes(ROOT.into(), update, now)).await
        };
        self.call(request, |_, _| {});
    }

    /// The file is unchanged, but the core rebuilds its nodes and its queue all the same.
    fn reconfigure(&mut self) {
        self.count("reconfigurations asked for", ());
        let config = self.config.clone();
        let request = async |handle: Handle| {
            handle.mutate(|cluster, now| cluster.reconfigure(ROOT.into(), config, now)).await
        };
        self.call(request, |_, _| {});
    }

    /// The answer must be a state that the store has had since the read was asked for.
    pub(crate) fn read_jobs(&mut self) {
        let first_state = self.store.records().states.len() - 1;
        let request = async |handle: Handle| {
            handle
                .read(|cluster| cluster.unfinished().map(|job| (job.id, hash(&job))).collect())
                .await
        };
        self.call(request, move |world, answer: Option<JobHashes>| {
            let Some(jobs) = answer else { return };
            world.count("reads answered", &jobs);
            if world.now < world.store_full_until {
                world.count("reads answered while the store was full", ());
            }
            let holds = world.store.records().states[first_state..].contains(&jobs);
            let how = format_args!("a read saw {jobs:?}");
            world.require(Invariant::NothingIsRevealedEarly, holds, how);
        });
    }
}
