//! Whether a job's owner can be looked up, without which the job would run without its groups.
//!
//! A job that the scheduler has chosen starts once the controller has a recent record of its owner,
//! or else once each of the job's nodes has said that it has one. If neither has, the user is blocked
//! until one of them does. A uid that was never in the directory needs no record.
//!
//! The table holds only answers from outside the cluster, so it is neither stored nor undone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crane_model::job::{Job, JobId, LookupOutcome, UserRecord, earliest};
use crane_model::node::NodeName;
use crane_model::resources::NodeAllocation;

use super::effects::PendingEffects;
use super::nodes::NodeCatalog;

/// How long an answer is used for.
const ANSWER_LIFETIME: Duration = Duration::from_secs(5);
/// An answer that is used at this age is asked for again, so that a busy user's jobs never wait for one.
pub(crate) const REFRESH_AFTER: Duration = Duration::from_secs(2);
/// The resources that a job was chosen for stay idle this long for an answer. A later one still counts.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a blocked user is looked up.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// How often old answers are dropped.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// The node that is asked, or `None` for the controller's own directory.
type Source = Option<NodeName>;

/// All times are by the monotonic clock.
#[derive(Default)]
pub(crate) struct UserTable {
    inquiries: HashMap<(u32, Source), Inquiry>,
    /// The users whom the controller has ever found, and the owners of stored jobs that it had found.
    known: HashSet<u32>,
    blocks: BTreeMap<u32, Block>,
    /// The keys of `blocks`, for the scheduler and for listings.
    blocked: Arc<BTreeSet<u32>>,
    /// While a chosen job waits for an answer, when it is to be chosen again.
    pass_at: Option<Duration>,
    retry_at: Option<Duration>,
    swept_at: Duration,
}

#[derive(Default)]
struct Inquiry {
    answer: Option<(LookupOutcome, Duration)>,
    /// Only the controller's own answers have one. A node is not trusted for a user's groups.
    record: Option<UserRecord>,
    /// When the unanswered question was asked.
    asked: Option<Duration>,
}

struct Block {
    /// The job that could not start, and its node that could not look the user up.
    job: JobId,
    node: NodeName,
    is_known: bool,
}

/// What a run is told of its owner.
#[derive(Default)]
pub(crate) struct Owner {
    pub record: Option<UserRecord>,
    pub is_known: bool,
}

impl UserTable {
    pub(crate) fn is_known(&self, uid: u32) -> bool {
        self.known.contains(&uid)
    }

    /// Takes up a stored job at start-up.
    pub(crate) fn load(&mut self, job: &Job) {
        self.known.extend(job.owner_is_known.then_some(job.owner.uid));
    }

    pub(crate) fn blocked(&self) -> &Arc<BTreeSet<u32>> {
        &self.blocked
    }

    /// `None` if the job may not start yet. A scheduling pass is then due as soon as that changes.
    pub(crate) fn check_start(
        &mut self,
        job: &Job,
        allocations: &[NodeAllocation],
        nodes: &NodeCatalog,
        effects: &mut PendingEffects,
        now: Duration,
    ) -> Option<Owner> {
        let (uid, is_known) = (job.owner.uid, job.owner_is_known || self.is_known(job.owner.uid));
        // Such as root, or a bare uid whose job was submitted before the controller started.
        if !is_known && !self.inquiries.contains_key(&(uid, None)) {
            return Some(Owner { record: None, is_known });
        }
        if is_enough(self.outcome(uid, None, effects, now)?, is_known) {
            return Some(Owner { record: self.inquiries[&(uid, None)].record.clone(), is_known });
        }
        let mut is_answered = true;
        for NodeAllocation { node, .. } in allocations {
            let outcome = match can_be_asked(nodes, node) {
                true => self.outcome(uid, Some(node.clone()), effects, now),
                false => Some(LookupOutcome::NoSuchUser),
            };
            if outcome.is_some_and(|outcome| !is_enough(outcome, is_known)) {
                self.block(uid, Block { job: job.id, node: node.clone(), is_known }, effects, now);
                return None;
            }
            is_answered &= outcome.is_some();
        }
        is_answered.then_some(Owner { record: None, is_known })
    }

    /// The recent answer or, while a new one is awaited, `None`.
    fn outcome(
        &mut self,
        uid: u32,
        source: Source,
        effects: &mut PendingEffects,
        now: Duration,
    ) -> Option<LookupOutcome> {
        let inquiry = self.inquiries.entry((uid, source.clone())).or_default();
        inquiry.answer.take_if(|(_, at)| *at + ANSWER_LIFETIME <= now);
        inquiry.asked.take_if(|asked| *asked + ANSWER_LIFETIME <= now);
        if inquiry.answer.is_none() && inquiry.asked.is_some_and(|at| at + ANSWER_TIMEOUT <= now) {
            *inquiry = Inquiry { answer: Some((LookupOutcome::Failed, now)), ..Inquiry::default() };
        }
        if inquiry.asked.is_none() && inquiry.answer.is_none_or(|(_, at)| at + REFRESH_AFTER <= now)
        {
            inquiry.asked = Some(now);
            effects.look_up_user(source, uid);
        }
        if inquiry.answer.is_none() {
            self.pass_at = earliest(self.pass_at, inquiry.asked.map(|at| at + ANSWER_TIMEOUT));
        }
        inquiry.answer.map(|(outcome, _)| outcome)
    }

    pub(crate) fn controller_answered(
        &mut self,
        uid: u32,
        outcome: LookupOutcome,
        record: Option<UserRecord>,
        now: Duration,
    ) {
        self.known.extend(record.is_some().then_some(uid));
        self.answered(
            (uid, None),
            Inquiry { answer: Some((outcome, now)), record, asked: None },
            now,
        );
    }

    /// An answer that nobody asked for is ignored.
    pub(crate) fn node_answered(
        &mut self,
        node: &NodeName,
        uid: u32,
        outcome: LookupOutcome,
        now: Duration,
    ) {
        let key = (uid, Some(node.clone()));
        if self.inquiries.contains_key(&key) {
            self.answered(key, Inquiry { answer: Some((outcome, now)), ..Inquiry::default() }, now);
        }
    }

    fn answered(&mut self, key: (u32, Source), inquiry: Inquiry, now: Duration) {
        let (uid, source) = &key;
        let ends_block = self.blocks.get(uid).is_some_and(|block| {
            source.as_ref().is_none_or(|node| *node == block.node)
                && inquiry.answer.is_some_and(|(outcome, _)| is_enough(outcome, block.is_known))
        });
        if ends_block {
            self.unblock(*uid);
        }
        if ends_block || self.pass_at.is_some() {
            self.pass_at = Some(now);
        }
        self.inquiries.insert(key, inquiry);
    }

    fn block(&mut self, uid: u32, block: Block, effects: &mut PendingEffects, now: Duration) {
        if Arc::make_mut(&mut self.blocked).insert(uid) {
            effects.warn(format!(
                "neither the controller nor {} can look up uid {uid}, so that user's jobs wait",
                block.node
            ));
            self.blocks.insert(uid, block);
            // Other users' jobs may now have the resources.
            self.pass_at = Some(now);
            self.retry_at.get_or_insert(now + RETRY_INTERVAL);
        }
    }

    fn unblock(&mut self, uid: u32) {
        self.blocks.remove(&uid);
        Arc::make_mut(&mut self.blocked).remove(&uid);
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        earliest(self.pass_at, self.retry_at)
    }

    /// `is_queued` says whether a job is still waiting to start.
    pub(crate) fn fire_timers(
        &mut self,
        is_queued: impl Fn(JobId) -> bool,
        nodes: &NodeCatalog,
        effects: &mut PendingEffects,
        now: Duration,
    ) {
        if self.pass_at.take_if(|at| *at <= now).is_some() {
            effects.request_pass();
        }
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            for (uid, block) in std::mem::take(&mut self.blocks) {
                // The user's next job, or the next choice of nodes, may fare better.
                if !is_queued(block.job) || !nodes.get(&block.node).is_some_and(|it| it.in_service)
                {
                    self.unblock(uid);
                    effects.request_pass();
                    continue;
                }
                let node = Some(block.node.clone()).filter(|node| can_be_asked(nodes, node));
                for source in node.map(Some).into_iter().chain([None]) {
                    self.inquiries.entry((uid, source.clone())).or_default().asked = Some(now);
                    effects.look_up_user(source, uid);
                }
                self.blocks.insert(uid, block);
                self.retry_at = Some(now + RETRY_INTERVAL);
            }
        }
        if self.swept_at + SWEEP_INTERVAL <= now {
            self.swept_at = now;
            self.inquiries.retain(|_, Inquiry { answer, asked, .. }| {
                answer.map(|(_, at)| at).max(*asked).is_some_and(|at| now < at + SWEEP_INTERVAL)
            });
        }
    }

    /// The questions of a batch that was undone have not been sent.
    pub(crate) fn forget_questions(&mut self) {
        self.inquiries.values_mut().for_each(|inquiry| inquiry.asked = None);
    }
}

/// For a known user, "no such user" may be all that a directory says while it is down.
fn is_enough(outcome: LookupOutcome, is_known: bool) -> bool {
    outcome == LookupOutcome::Found || (outcome == LookupOutcome::NoSuchUser && !is_known)
}

fn can_be_asked(nodes: &NodeCatalog, node: &NodeName) -> bool {
    nodes.get(node).is_some_and(|spec| spec.capabilities.has("user_lookup"))
}
