//! What users and admins ask for. A submission is repeated until it is answered, as cbatch's is.

use std::time::Duration;

use crane_model::api::{ApiError, ErrorCode};
use crane_model::{
    Accepted, Change, ChangeRequest, Changed, HostList, Io, Job, JobId, JobSpec, JobState, Limit,
    LimitChange, NodeChange, NodeUpdate, Payload, Program, RequeuePolicy, Shape, SignalSpec,
    StepSpec, SubmissionKey, User,
};
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::oneshot::{Receiver, channel};

use super::world::World;
use crate::core::Cluster;
use crate::runtime::{Request, Work, hold};
use crate::store::Digested;

const ROOT: User = User { uid: 0, gid: 0 };
const RETRY: Duration = Duration::from_millis(700);

/// One that has yet to be answered.
pub(super) enum Call {
    Submit(Box<Submission>, Receiver<Result<Accepted, ApiError>>),
    Change(Change, Receiver<Result<Changed, ApiError>>),
}

/// The spec's name is the submission's own.
#[derive(Clone)]
pub(super) struct Submission {
    key: u64,
    spec: JobSpec,
    /// The job that it is a step of.
    within: Option<JobId>,
}

impl World {
    pub(super) fn submit_job(&mut self) {
        let after = self.some_job().filter(|_| self.dice.one_in(6));
        let dice = &mut self.dice;
        let nodes = dice.among(0..self.nodes.len() as u64) as u32 + 1;
        let io = if dice.one_in(6) { Io::Crun(0) } else { Io::default() };
        let spec = JobSpec {
            partition: dice.pick(&["low", "high"]).to_owned(),
            shape: Shape { nodes: Some(nodes), ..Shape::default() },
            limit: Some(Limit::Seconds(dice.pick(&[3, 10, 600]))),
            signals: SignalSpec::parse_list("USR1@2").into_iter().flatten().collect(),
            array: (io == Io::default() && dice.one_in(8)).then(|| "1-3".parse().unwrap()),
            dependency: (after.map(|job| format!("afterany:{}", job.id).parse().unwrap()))
                .unwrap_or_default(),
            requeue: RequeuePolicy { never: dice.one_in(5), ..RequeuePolicy::default() },
            program: Program { io, ..Program::default() },
            ..JobSpec::default()
        };
        self.submit_anew(spec, None);
    }

    fn submit_anew(&mut self, spec: JobSpec, within: Option<JobId>) {
        let key = self.dice.among(0..u64::MAX);
        self.submit(Submission {
            key,
            spec: JobSpec { name: key.to_string().into(), ..spec },
            within,
        });
    }

    fn submit(&mut self, submission: Submission) {
        let Submission { key, spec, within } = submission.clone();
        let work = match within {
            None => Work::Job(Box::new(spec)),
            Some(job) => {
                let program = Program { io: Io::Crun(0), ..spec.program };
                let spec = StepSpec { name: spec.name, program, ..StepSpec::default() };
                Work::Step { job, run: None, spec: Box::new(spec) }
            }
        };
        let (key, (reply, answer)) = (SubmissionKey(u128::from(key).to_le_bytes()), channel());
        let payload = Digested::new(Payload::default());
        self.calls.push(Call::Submit(Box::new(submission), answer));
        self.tell_controller(Request::Submit { caller: ROOT.into(), key, work, payload, reply });
        self.collect_answers();
    }

    /// Does something to a job, or to a node.
    pub(super) fn meddle(&mut self) {
        let Some(job) = self.some_job() else { return };
        let change = match self.dice.among(0..16) {
            0..4 => return self.submit_anew(JobSpec::default(), Some(job.id)),
            4..6 => Change::Cancel { graceful: self.dice.one_in(2) },
            6..8 => Change::Limit(LimitChange::Extend(self.dice.pick(&[2, 200]))),
            8..10 => Change::Limit(LimitChange::Set(Limit::Seconds(self.dice.pick(&[1, 15, 200])))),
            10..13 => Change::Requeue { hold: self.dice.one_in(4) },
            13..15 if job.state() == JobState::Suspended => Change::Resume,
            13..15 => Change::Suspend,
            _ => {
                let node = self.dice.pick(&self.config.nodes).name;
                let change = self.dice.pick(&[NodeChange::Down, NodeChange::Drain]);
                self.truth.failed_nodes.extend((change == NodeChange::Down).then(|| node.clone()));
                let outage = self.outage();
                self.after(outage, |world| world.update_nodes("ALL", NodeChange::Resume));
                return self.update_nodes(node.as_str(), change);
            }
        };
        self.change(&job, change);
    }

    /// Lets all that was held back go on.
    pub(super) fn lift_restrictions(&mut self) {
        self.update_nodes("ALL", NodeChange::Resume);
        for job in self.disk.jobs() {
            match job.state() {
                JobState::Pending => self.change(&job, Change::Release),
                JobState::Suspended => self.change(&job, Change::Resume),
                _ => {}
            }
        }
    }

    /// Usually one that is running.
    fn some_job(&mut self) -> Option<Job> {
        let (running, others): (Vec<_>, Vec<_>) = (self.disk.jobs().into_iter())
            .partition(|job| job.run().is_some() && job.outcome().is_none());
        let jobs = if running.is_empty() || self.dice.one_in(4) { others } else { running };
        (!jobs.is_empty()).then(|| self.dice.pick(&jobs))
    }

    fn change(&mut self, job: &Job, change: Change) {
        self.note("changes asked", (job.id, change));
        match change {
            Change::Cancel { .. } => self.truth.maybe_cancelled.insert(job.id),
            Change::Suspend => self.truth.maybe_suspended.insert(job.id),
            _ => false,
        };
        let (request, (reply, answer)) =
            (ChangeRequest { job: job.id, change, force: false, key: None }, channel());
        self.calls.push(Call::Change(change, answer));
        self.tell_controller(Request::Change { caller: ROOT.into(), request, reply });
    }

    fn update_nodes(&mut self, name: &str, change: NodeChange) {
        self.note("changes of nodes asked", (name, change));
        let update = NodeUpdate {
            nodes: HostList(vec![name.parse().unwrap()]),
            change,
            reason: "why".into(),
        };
        let act = |cluster: &mut Cluster, now| {
            hold(channel().0, cluster.update_nodes(ROOT.into(), update, now).map_err(Into::into))
        };
        self.tell_controller(Request::Act(Box::new(act)));
    }

    pub(super) fn collect_answers(&mut self) {
        for mut call in std::mem::take(&mut self.calls) {
            let is_over = match &mut call {
                Call::Submit(submission, answer) => match answer.try_recv() {
                    Err(TryRecvError::Empty) => false,
                    answer => {
                        self.submitted(Submission::clone(submission), answer.ok());
                        true
                    }
                },
                Call::Change(change, answer) => match answer.try_recv() {
                    Ok(Ok(Changed { before, .. })) if matches!(change, Change::Cancel { .. }) => {
                        self.truth.cancelled.insert((before.id, before.restarts));
                        true
                    }
                    answer => !matches!(answer, Err(TryRecvError::Empty)),
                },
            };
            self.calls.extend((!is_over).then_some(call));
        }
    }

    fn submitted(&mut self, submission: Submission, answer: Option<Result<Accepted, ApiError>>) {
        match answer {
            Some(Ok(Accepted { step, .. })) => {
                let Submission { spec, within, .. } = &submission;
                let what =
                    if within.is_some() { "steps acknowledged" } else { "jobs acknowledged" };
                self.note(what, step);
                self.truth.acknowledged.push((spec.name.clone(), step));
                // The answer may be lost on its way.
                if !self.mischance(8) {
                    return;
                }
            }
            Some(Err(ApiError { code: ErrorCode::StoreFailure, .. })) | None => {}
            Some(Err(refusal)) => return self.note("submissions refused", refusal),
        }
        self.note("submissions repeated", ());
        self.after(RETRY, |world| world.submit(submission));
    }
}
