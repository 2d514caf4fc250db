//! The one seam through which the core's effects leave it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crane_model::{
    Action, Config, Event, EventKind, HookKey, HookOrder, Invitation, Job, JobId, Member, NodeName,
    NodeRecord, Order, PayloadRef, Reservation, Step, StepKey, ToNode, TraceKind, TraceRecord,
};
use jiff::Timestamp;

use super::fair_share::{Association, Usage};
use super::mail::Mail;
use super::{Jobs, Packed};

/// What a batch of events did. The records go to the store in one transaction, and the orders leave
/// only after it.
#[derive(Debug, Default)]
pub struct Effects {
    /// The highest job id given so far.
    pub last_job: u64,
    pub jobs: Vec<Packed<Job>>,
    pub steps: Vec<Packed<Step>>,
    pub events: Vec<(JobId, Event)>,
    pub usage: Vec<Usage>,
    /// By name. `None` deletes one.
    pub reservations: Vec<(String, Option<Reservation>)>,
    pub nodes: Vec<NodeRecord>,
    /// By name. `None` removes one.
    pub members: Vec<(NodeName, Option<Member>)>,
    /// All of them, if any has changed.
    pub invitations: Option<Vec<Invitation>>,
    /// The file, if it has been taken anew.
    pub config: Option<Arc<Config>>,
    pub orders: Vec<Dispatch>,
    pub hook_orders: Vec<(NodeName, ToNode)>,
    pub mail: Vec<Mail>,
    /// Not for the store: nothing may depend on them.
    pub traces: Vec<TraceRecord>,
    /// For the log.
    pub warnings: Vec<String>,
    /// The queue was looked at.
    pub scheduled: bool,
}

#[derive(Debug)]
pub struct Dispatch {
    pub node: NodeName,
    pub order: Order,
    /// For a launch: the script and environment, which the sender fetches from the store.
    pub payload: Option<PayloadRef>,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Jobs that may be able to go further.
    pub stirred: BTreeSet<JobId>,
    changed_jobs: BTreeSet<JobId>,
    changed_steps: BTreeSet<StepKey>,
    usage: BTreeMap<Association, Usage>,
    effects: Effects,
}

impl Journal {
    pub(super) fn job_changed(&mut self, job: JobId) {
        self.changed_jobs.insert(job);
        self.stirred.insert(job);
    }

    pub(super) fn step_changed(&mut self, step: StepKey) {
        self.changed_steps.insert(step);
        self.stirred.insert(step.job);
    }

    /// Adds to the job's history, and marks the job as changed.
    pub(super) fn record(&mut self, job: &Job, at: Timestamp, kind: EventKind) {
        self.job_changed(job.id);
        self.effects.events.push((job.id, Event { at, run: job.restarts, kind }));
    }

    pub(super) fn trace(&mut self, job: &Job, at: Timestamp, kind: TraceKind) {
        self.effects.traces.push(TraceRecord { job: job.id, run: job.restarts, at, kind });
    }

    /// Takes the last record of something that is leaving memory.
    pub(super) fn retire_job(&mut self, job: Packed<Job>) {
        self.effects.jobs.push(job);
    }

    /// The runs that have ended in this batch, which the store does not know of yet.
    pub(super) fn retired(&self) -> &[Packed<Job>] {
        &self.effects.jobs
    }

    pub(super) fn usage_changed(&mut self, usage: Vec<Usage>) {
        self.usage.extend(usage.into_iter().map(|usage| (usage.holder.clone(), usage)));
    }

    pub(super) fn reservation_changed(&mut self, name: &str, reservation: Option<Reservation>) {
        self.effects.reservations.push((name.to_owned(), reservation));
    }

    pub(super) fn node_changed(&mut self, record: NodeRecord) {
        self.effects.nodes.push(record);
    }

    pub(super) fn run_hook(&mut self, node: &NodeName, order: HookOrder) {
        self.effects.hook_orders.push((node.clone(), ToNode::RunHook(order)));
    }

    pub(super) fn forget_hook(&mut self, node: &NodeName, key: HookKey) {
        self.effects.hook_orders.push((node.clone(), ToNode::ForgetHook(key)));
    }

    pub(super) fn mail(&mut self, mail: Mail) {
        self.effects.mail.push(mail);
    }

    pub(super) fn member_changed(&mut self, name: &NodeName, member: Option<Member>) {
        self.effects.members.push((name.clone(), member));
    }

    pub(super) fn invitations_changed(&mut self, all: &[Invitation]) {
        self.effects.invitations = Some(all.to_vec());
    }

    pub(super) fn reconfigured(&mut self, declared: Arc<Config>) {
        self.effects.config = Some(declared);
    }

    pub(super) fn scheduled(&mut self) {
        self.effects.scheduled = true;
    }

    pub(super) fn warn(&mut self, text: String) {
        self.effects.warnings.push(text);
    }

    pub(super) fn retire_step(&mut self, step: Packed<Step>) {
        self.stirred.insert(step.key.job);
        self.effects.steps.push(step);
    }

    /// An order to a node that is not connected is dropped, and made good when it connects.
    pub(super) fn order(&mut self, node: &NodeName, step: StepKey, action: Action) {
        self.dispatch(Dispatch {
            node: node.clone(),
            order: Order { step, action },
            payload: None,
        });
    }

    pub(super) fn dispatch(&mut self, dispatch: Dispatch) {
        self.effects.orders.push(dispatch);
    }

    /// Withdraws orders that were meant for a connection that has since closed.
    pub(super) fn drop_orders_for(&mut self, node: &NodeName) {
        self.effects.orders.retain(|dispatch| dispatch.node != *node);
    }

    pub(super) fn take(&mut self, jobs: &Jobs) -> Effects {
        let Self { changed_jobs, changed_steps, usage, mut effects, .. } = std::mem::take(self);
        effects.usage.extend(usage.into_values());
        effects.jobs.extend(changed_jobs.iter().filter_map(|id| Some(jobs.get(id)?.job.clone())));
        let steps = changed_steps.iter().filter_map(|key| jobs.get(&key.job)?.steps.get(&key.step));
        effects.steps.extend(steps.cloned());
        effects
    }
}
