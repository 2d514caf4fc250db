//! Why a job is pending. This is the only implementation: listings, `crane why` and traces all use it.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crane_model::api::PendingReason;
use crane_model::job::{ConditionState, Job, JobId, JobSpec, Phase, TimeLimit};
use jiff::Timestamp;

use super::pass_result::PassResult;
use super::priority::Priorities;
use super::rules::{StartRules, check_nodes};
use super::select::{PlacementRequest, ResourceRequest};
use crate::core::authorization::Admins;
use crate::core::capacity::Capacity;
use crate::core::fair_share::FairShare;
use crate::core::jobs::BlockedJobs;
use crate::core::limits::{LimitUsage, Limits};
use crate::core::partitions::PartitionId;
use crate::core::view::ClusterView;

/// How many different requests' results are remembered.
const NODE_CHECKS_KEPT: usize = 64;

/// All that is needed to say why any job waits, what its priority is and when it should start.
///
/// It shares the core's data instead of copying it, so it is cheap to take, and a long listing can
/// use it away from the event loop.
pub struct QueueSnapshot {
    capacity: Capacity,
    operator: u32,
    fair_share: Arc<FairShare>,
    usage: Arc<LimitUsage>,
    last_pass: Arc<PassResult>,
    blocked: Arc<BlockedJobs>,
    estimates: BTreeMap<JobId, Timestamp>,
    now: Timestamp,
    /// A check may look at every node, and a long queue usually has few different requests.
    node_checks: RefCell<VecDeque<NodeCheck>>,
}

struct NodeCheck {
    spec: JobSpec,
    partition: PartitionId,
    limit: TimeLimit,
    result: Result<(), PendingReason>,
}

impl QueueSnapshot {
    pub(crate) fn new(
        view: &ClusterView<'_>,
        last_pass: Arc<PassResult>,
        estimates: BTreeMap<JobId, Timestamp>,
        now: Timestamp,
    ) -> Self {
        Self {
            capacity: view.capacity.clone(),
            operator: view.admins.operator,
            fair_share: view.fair_share.clone(),
            usage: view.jobs.limit_usage().clone(),
            last_pass,
            blocked: view.jobs.queue().blocked().clone(),
            estimates,
            now,
            node_checks: RefCell::default(),
        }
    }

    /// `None` for a job that is held or is not pending.
    pub fn pending_reason(&self, job: &Job) -> Option<PendingReason> {
        self.reason(job, || self.check_nodes(job))
    }

    /// For the controller's start, when no node has had time to connect.
    pub(crate) fn reason_once_nodes_connect(&self, job: &Job) -> Option<PendingReason> {
        self.reason(job, || Ok(()))
    }

    fn reason(
        &self,
        job: &Job,
        check_nodes: impl FnOnce() -> Result<(), PendingReason>,
    ) -> Option<PendingReason> {
        if job.phase != (Phase::Pending { hold: None }) {
            return None;
        }
        Some(if job.spec.dependency.state() != ConditionState::Met {
            PendingReason::Dependency
        } else if job.queued_at.is_none() {
            PendingReason::BeginTime
        } else if self.last_pass.awaits_restore {
            PendingReason::StoreRestored
        } else if let Err(reason) = self.rules().check(job).and_then(|()| check_nodes()) {
            reason
        } else {
            let PassResult { reasons, blockers, .. } = &*self.last_pass;
            let of_blocker =
                || self.blocked.blockers(job.id).find(|it| blockers.contains(it))?.reason();
            reasons.get(&job.id).copied().or_else(of_blocker).unwrap_or(PendingReason::Priority)
        })
    }

    pub fn expected_start(&self, job: &Job) -> Option<Timestamp> {
        let spec = &job.spec;
        match self.pending_reason(job)? {
            PendingReason::BeginTime => spec.begin,
            PendingReason::Dependency => spec.begin.max(Some(spec.dependency.due()?)),
            PendingReason::Reservation => {
                self.capacity.reservations.get(&spec.reservation).map(|own| own.start)
            }
            _ => {
                let planned = self.last_pass.starts.get(&job.id).copied();
                let estimated = self.estimates.get(&job.id).copied();
                let start = match planned.zip(estimated) {
                    // Its nodes are set aside in one partition, and it may start sooner in another.
                    Some((a, b)) if spec.partitions().count() > 1 => Some(a.min(b)),
                    _ => planned.or(estimated),
                };
                start.filter(|start| *start < Timestamp::MAX)
            }
        }
    }

    /// `None` for a job that is not pending. Higher goes first.
    pub fn priority(&self, job: &Job, now: Timestamp) -> Option<i64> {
        let priorities = Priorities { capacity: &self.capacity, fair_share: &self.fair_share, now };
        matches!(job.phase, Phase::Pending { .. }).then(|| priorities.of(job))
    }

    pub(super) fn last_pass(&self) -> &PassResult {
        &self.last_pass
    }

    pub(super) fn rules(&self) -> StartRules<'_> {
        let config = &self.capacity.config;
        StartRules {
            capacity: &self.capacity,
            admins: Admins { config, operator: self.operator },
            limits: Limits::new(&config.policy, &self.usage),
            now: self.now,
        }
    }

    /// Passes if any of the job's partitions does.
    fn check_nodes(&self, job: &Job) -> Result<(), PendingReason> {
        let mut reason = PendingReason::PartitionConfig;
        for request in PlacementRequest::all_of(&self.capacity, job) {
            match self.check_nodes_once(&job.spec, &request) {
                Ok(()) => return Ok(()),
                Err(PendingReason::PartitionConfig) => {}
                Err(other) => reason = other,
            }
        }
        Err(reason)
    }

    fn check_nodes_once(
        &self,
        spec: &JobSpec,
        request: &PlacementRequest<'_>,
    ) -> Result<(), PendingReason> {
        let (partition, limit) = (request.partition.id, request.limit);
        let mut checks = self.node_checks.borrow_mut();
        // The time limit matters only for whether the job would run into a reservation.
        let is_same = |earlier: &&NodeCheck| {
            earlier.partition == partition
                && (earlier.limit == limit || self.capacity.reservations.is_empty())
                && ResourceRequest::of(&earlier.spec) == request.wanted
        };
        if let Some(earlier) = checks.iter().find(is_same) {
            return earlier.result;
        }
        let result = check_nodes(request, self.now);
        checks.truncate(NODE_CHECKS_KEPT - 1);
        checks.push_front(NodeCheck { spec: spec.clone(), partition, limit, result });
        result
    }
}
