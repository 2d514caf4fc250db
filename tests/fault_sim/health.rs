//! Faults of a node that must cost its jobs nothing: shutdowns, failed launches, failed health checks
//! and lost hardware.

use std::time::Duration;

use crane_craned::testing::Event;
use crane_model::job::{EndReason, ExitInfo, LaunchFault};
use crane_model::node::{DownKind, Enforcement, Hardware};
use crane_model::resources::{Memory, Resources};
use crane_model::step::StepKey;
use crane_model::wire::{FromNode, StepAction, StepCommand};

use crate::bug::Bug;
use crate::invariant::Invariant::{NoWorkGoesToAnUnfitNode, NodesRecoverByThemselves};
use crate::state::Defect;
use crate::world::World;

impl World {
    /// craned stops first, then every supervisor gets SIGTERM, and the spool is written to disk.
    pub(crate) fn shut_down(&mut self, node: usize) {
        self.count("orderly shutdowns", self.nodes[node].name.clone());
        self.kill_craned(node);
        let is_cancel = self.bug == Some(Bug::SupervisorTakesAShutdownForACancel);
        let cause = if is_cancel { EndReason::Cancelled } else { EndReason::NodeFailure };
        for step in Vec::from_iter(self.nodes[node].steps.keys().copied()) {
            self.nodes[node].steps.entry(step).and_modify(|it| it.ignores_term = false);
            self.apply_order(node, StepCommand { step, action: StepAction::End(cause) }, self.now);
        }
        self.reboot(node, true);
    }

    /// As under systemd: `craned --shutdown` takes craned's place, and the host goes down after it.
    pub(crate) fn warn_and_shut_down(&mut self, node: usize) {
        const GRACE: Duration = Duration::from_secs(3);
        if self.nodes[node].craned.is_none() {
            return;
        }
        self.count("shutdowns with warnings", self.nodes[node].name.clone());
        self.truth.failed_nodes.insert(self.nodes[node].name.clone());
        self.nodes[node].deaths += 1;
        self.hang_up(node);
        self.start_craned(node);
        self.reconcile(node, Event::ShutDown(GRACE));
        self.in_this_craned(node, 2 * GRACE, Self::shut_down);
    }

    /// Now and then a node boots with a defect, which is repaired later.
    pub(crate) fn maybe_boot_with_defect(&mut self, node: usize) {
        let name = self.nodes[node].name.clone();
        let is_known =
            self.store.records().nodes.get(&name).is_some_and(|it| it.hardware.is_some());
        let defect = match self.rng.in_range(0..3) {
            0 if self.config.node_settings.health_check.is_some() => Defect::FailsHealthCheck,
            1 if is_known => Defect::LacksCpu,
            _ => return,
        };
        self.begin_defect(node, defect);
    }

    fn begin_defect(&mut self, node: usize, defect: Defect) {
        if self.nodes[node].defect.is_some() {
            return;
        }
        self.count(defect.plural(), self.nodes[node].name.clone());
        self.nodes[node].defect = Some(defect);
        let length = self.outage() + self.outage();
        self.after(length, move |world| {
            world.nodes[node].defect = None;
            if world.bug != Some(Bug::CranedNeverChecksAgain) {
                world.check_health_soon(node);
            }
        });
    }

    /// The result is lost if craned is not connected by then, and the next connection checks again.
    pub(crate) fn check_health_soon(&mut self, node: usize) {
        if self.bug == Some(Bug::CranedPassesBeforeItChecks) {
            self.reconcile(node, Event::ForController(FromNode::HealthChecked { failure: None }));
        }
        let delay = self.delay();
        self.in_this_craned(node, delay, Self::report_health);
    }

    fn report_health(&mut self, node: usize) {
        let (defect, craned) = (self.nodes[node].defect, &self.nodes[node].craned);
        let Some(enforcement) = craned.as_ref().map(|it| it.enforcement.clone()) else { return };
        let cpus = if defect == Some(Defect::LacksCpu) { 1 } else { 2 };
        let resources = Resources { cpus, memory: Memory(4096) };
        let hardware = Some(Box::new(Hardware { resources, ..Hardware::default() }));
        let failure = defect.filter(|it| *it != Defect::LacksCpu).map(|it| format!("{it:?}"));
        let enforces = FromNode::Enforces(Enforcement { hardware, ..enforcement });
        for message in [enforces, FromNode::HealthChecked { failure }] {
            self.reconcile(node, Event::ForController(message));
        }
    }

    /// Returns whether the launch has failed: because the node is broken, or on a healthy node for
    /// no known cause.
    pub(crate) fn maybe_fail_launch(&mut self, node: usize, order: &StepCommand) -> bool {
        if self.fault_chance(40) {
            self.begin_defect(node, Defect::CannotLaunch);
        }
        let fault = if self.nodes[node].defect == Some(Defect::CannotLaunch) {
            self.report_health(node);
            LaunchFault::Node
        } else if self.fault_chance(25) {
            self.count("launches that failed on a healthy node", order.step);
            LaunchFault::Unconfirmed
        } else {
            return false;
        };
        self.truth.failed_nodes.insert(self.nodes[node].name.clone());
        let mut failure = ExitInfo::failed_launch(fault, "");
        if self.bug == Some(Bug::CranedBlamesTheJob) {
            failure.launch_fault = None;
        } else if matches!(&order.action, StepAction::Launch(launch) if launch.role.is_primary()) {
            failure.cause = EndReason::NodeFailure;
        }
        self.send_to_craned(node, Event::NeverStarted(order.step, failure));
        true
    }

    /// For a step that is starting. An admin's resume overrules a failed health check.
    pub(crate) fn check_node_is_fit(&mut self, node: usize, step: StepKey) {
        let defect = self.nodes[node].defect;
        let holds = match defect {
            Some(Defect::LacksCpu) => false,
            Some(Defect::FailsHealthCheck) => self.truth.was_any_node_resumed,
            // A launch may have been past craned when the node broke.
            Some(Defect::CannotLaunch) | None => true,
        };
        self.require(NoWorkGoesToAnUnfitNode, holds, format_args!("{step:?} met {defect:?}"));
    }

    /// Long after the last fault, and before the admin resumes every node.
    pub(crate) fn check_that_nodes_have_recovered(&mut self) {
        let outages =
            Vec::from_iter(self.store.records().nodes.values().map(|it| it.outage.clone()));
        let left = outages.into_iter().flatten().find(|it| it.kind == DownKind::Unhealthy);
        self.require(NodesRecoverByThemselves, left.is_none(), format_args!("{left:?} is left"));
    }
}
