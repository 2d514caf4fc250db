//! Overtime: the reservations that compete with it, and the checks that it keeps nobody waiting.

use std::collections::BTreeMap;
use std::time::Duration;

use crane_ctld::testing::runtime::Handle;
use crane_model::api::{NodeReport, PendingReason, ReservationMembers, ReservationRequest};
use crane_model::job::{Job, JobId, JobState, OvertimeStage, TimeLimit};
use crane_model::step::StepKey;
use crane_model::text::HostList;

use crate::invariant::Invariant::{OvertimeDelaysNobody, OvertimeEndsByItself};
use crate::state::ControllerId;
use crate::users::ROOT;
use crate::world::{World, clock};

/// For a job that is submitted with `--time-max`: one extension, the lead and `KillWait`.
const MAX_TIME_UNHEARD: Duration = Duration::from_secs(4 + 2 + 2);
/// The controller's estimate of the elapsed time may be ahead by a report's delay, or by a small step of
/// its wall clock.
const CLOCK_ERROR: Duration = Duration::from_secs(5);

/// The scheduler ignores smaller moves of a job's expected end.
const SAME_TIME: Duration = Duration::from_secs(1);

/// The limit of each run.
pub(crate) type Limits = BTreeMap<(JobId, u32), TimeLimit>;

impl World {
    pub(crate) fn reserve_a_node(&mut self) {
        let request = ReservationRequest {
            name: format!("r{}", self.rng.in_range(0..1 << 32)),
            nodes: HostList(vec![self.rng.pick(&self.config.nodes).name]),
            start: Some(clock().wall + self.rng.millis(1000..20_000)),
            duration: Some(TimeLimit::Seconds(5)),
            users: Some(ReservationMembers { names: vec!["0".to_owned()] }),
            maintenance: Some(true),
            ..ReservationRequest::default()
        };
        self.count("reservations asked for", &request);
        let reserve = async |handle: Handle| {
            handle.mutate(|cluster, now| cluster.reserve_nodes(ROOT.into(), request, now)).await
        };
        let controller = self.some_controller();
        self.call(controller, reserve, |_, _| {});
    }

    pub(crate) fn limits(&self, id: ControllerId) -> Limits {
        let jobs = self.controllers[&id].parts.event_loop.cluster().unfinished();
        jobs.map(|job| ((job.id, job.restarts), job.limit())).collect()
    }

    /// After the event loop has decided a batch. `before` are the limits until then.
    pub(crate) fn check_extensions(&mut self, id: ControllerId, before: &Limits) {
        let (cluster, now) = (self.controllers[&id].parts.event_loop.cluster(), clock().wall);
        let was_extended = |job: &Job| {
            let old = before.get(&(job.id, job.restarts));
            job.terms.has_overtime && old.is_some_and(|old| *old < job.limit())
        };
        if !cluster.unfinished().any(|job| was_extended(&job)) {
            return;
        }
        let jobs = Vec::from_iter(cluster.unfinished().map(|job| Job::clone(&job)));
        let (report, queue) = (cluster.report(now), cluster.queue_snapshot(false, now));
        let is_waiting = |job: &&Job| {
            matches!(
                queue.pending_reason(job),
                Some(PendingReason::Resources | PendingReason::Priority)
            )
        };
        let waiting = Vec::from_iter(jobs.iter().filter(is_waiting));
        let stored = self.controllers[&id].known.records().reservations.clone();

        for job in jobs.iter().filter(|job| was_extended(job)) {
            self.count("extensions of overtime", (job.id, job.limit()));
            let end_by = |limit: TimeLimit| job.wall_time(limit.duration()?, now);
            let Some(end) = end_by(job.limit()) else { continue };
            let gone_by = self.config.patience.killed_by(end);
            let mut reservations = stored.values().flatten().chain(&report.reservations);
            let met = reservations.find(|it| {
                it.overlaps(now, gone_by)
                    && it.nodes.0.iter().any(|node| job.nodes().0.contains(node))
            });
            self.require(
                OvertimeDelaysNobody,
                met.is_none(),
                format_args!("job {} meets {met:?}", job.id),
            );

            // With other jobs or reservations in the plan, a job may be unable to start in any case.
            if let ([other], []) = (&waiting[..], &report.reservations[..]) {
                self.count("extensions beside a waiting job", other.id);
                let fits_without =
                    |gone: &dyn Fn(&Job) -> bool| fits(other, &report.nodes, &jobs, gone);
                // The waiting job may as well have the place of one that ends no later than this would have.
                let old_end = end_by(before[&(job.id, job.restarts)]).map(|it| it + SAME_TIME);
                let makes_room = |it: &Job| {
                    it.id != job.id
                        && (is_leaving(it)
                            || it.end_time(now).is_some_and(|end| Some(end) <= old_end))
                };
                let holds = fits_without(&makes_room) || !fits_without(&|it| it.id == job.id);
                let how = format_args!("job {} keeps job {} waiting", job.id, other.id);
                self.require(OvertimeDelaysNobody, holds, how);
            }
        }
    }

    /// For a supervisor that has just been sent an extension.
    pub(crate) fn check_overtime_ends(&mut self, node: usize, step: StepKey, revision: u32) {
        self.after(MAX_TIME_UNHEARD + CLOCK_ERROR, move |world| {
            let holds = world.nodes[node].steps.get(&step).is_none_or(|supervisor| {
                let control = supervisor.timers.run_control();
                control.revision > revision
                    || !supervisor.is_alive
                    || world.now <= supervisor.stuck_until
            });
            world.require(OvertimeEndsByItself, holds, format_args!("{step:?} runs on"));
        });
    }
}

fn is_leaving(job: &Job) -> bool {
    job.state() == JobState::Completing
        || job.terms.cut.is_some()
        || job.overtime().is_some_and(|overtime| overtime.stage == OvertimeStage::Over)
}

/// Whether enough nodes in service would have a free CPU once those jobs had gone.
fn fits(job: &Job, nodes: &[NodeReport], jobs: &[Job], is_gone: &dyn Fn(&Job) -> bool) -> bool {
    let has_room = |node: &&NodeReport| {
        let staying = jobs.iter().filter(|it| it.run().is_some() && !is_gone(it));
        let held = staying.flat_map(|it| it.held_allocations().into_owned());
        let cpus: u32 = held.filter(|it| it.node == node.name).map(|it| it.resources.cpus).sum();
        let is_in_service = node.connected && node.outage.is_none() && !node.clearing;
        is_in_service
            && node.missing_capabilities.is_empty()
            && !job.spec.excluded_nodes.0.contains(&node.name)
            && cpus + job.spec.shape.task_cpus() <= node.total.cpus
    };
    nodes.iter().filter(has_room).count() as u32 >= job.spec.shape.min_nodes()
}
