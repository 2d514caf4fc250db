//! What the core knows after its store has been restored from a backup.
//!
//! The store is then behind the nodes: jobs have started and ended since the backup. Each node's
//! first inventory brings the store up to date (see [`super::jobs::adoption`]). Until every node has
//! sent one or has timed out, no job starts, because it may already be running.

use std::collections::BTreeMap;
use std::sync::Arc;

use crane_model::job::{EndReason, Hold, Job, JobId, Phase, RunOrigin};
use crane_model::node::{DownKind, NodeName, NodeRecord, RestoreMark};
use crane_model::step::Step;

use super::effects::PendingEffects;
use super::nodes::{NodeStatus, NodeTable};

/// Prepares a job's record in a backup. With `hold_pending`, a pending job is held.
pub fn mark_restored_job(job: &mut Job, hold_pending: bool) {
    match &mut job.phase {
        Phase::Pending { hold } => *hold = hold.or(hold_pending.then_some(Hold::User)),
        Phase::Running(run) => {
            run.origin = run.origin.max(RunOrigin::Restored);
            run.prologs.0.clear();
        }
        Phase::Ended { .. } => {}
    }
}

/// Prepares an unfinished step's record in a backup. Whatever was waiting to be launched has probably
/// been launched since, and must not be again.
pub fn mark_restored_step(step: &mut Step) {
    for part in &mut step.parts {
        part.boot.get_or_insert_default();
    }
    if step.parts.is_empty() {
        step.ending = Some(EndReason::Cancelled);
    }
}

pub(crate) struct RestoreTable {
    /// `None` unless some node had not reported since a restore when the controller started.
    mark: Option<RestoreMark>,
    /// The number of each job's last finished run, where that is not what its id implies.
    finished_runs: BTreeMap<JobId, u32>,
    stage: Stage,
    undo: RestoreUndo,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Nodes are reconnecting. Users' requests and jobs' reviews wait, since they would act on jobs
    /// as they were at the backup.
    Adopting,
    /// Some nodes are late. Only the start of new jobs waits for them.
    AwaitingNodes,
    Over,
}

pub(crate) struct RestoreUndo {
    stage: Stage,
    finished_runs: Vec<(JobId, Option<u32>)>,
}

impl RestoreTable {
    pub(crate) fn new(nodes: &[NodeRecord], finished_runs: BTreeMap<JobId, u32>) -> Self {
        let mark = nodes.iter().find_map(|node| node.restore);
        let stage = if mark.is_some() { Stage::Adopting } else { Stage::Over };
        Self { mark, finished_runs, stage, undo: RestoreUndo { stage, finished_runs: Vec::new() } }
    }

    pub(crate) fn is_adopting(&self) -> bool {
        self.stage == Stage::Adopting
    }

    pub(crate) fn is_awaiting_nodes(&self) -> bool {
        self.stage != Stage::Over
    }

    /// A node that joins may have first joined after the backup, and still be running jobs.
    pub(crate) fn mark_joined_node(&self, nodes: &mut NodeTable, name: &NodeName) {
        if let Some((mark, id)) = self.mark.zip(nodes.id(name)) {
            let mark = RestoreMark { is_awaited: false, ..mark };
            nodes.update(id, |status| status.record.restore = Some(mark));
        }
    }

    /// Whether the id may have been given out before the restore.
    pub(crate) fn predates_restore(&self, id: JobId) -> bool {
        self.mark.is_some_and(|mark| id.0 <= mark.last_reserved)
    }

    /// For a job that is not in memory: whether the store has this run, or a later one, as finished.
    pub(crate) fn has_finished(&self, id: JobId, run: u32) -> bool {
        self.last_finished_run(id) >= Some(run)
    }

    fn last_finished_run(&self, id: JobId) -> Option<u32> {
        let is_in_backup = self.mark.is_some_and(|mark| id.0 <= mark.last_job);
        self.finished_runs.get(&id).copied().or(is_in_backup.then_some(0))
    }

    /// Moves to the stage that the nodes now allow. Returns whether that ended the wait for them.
    /// `are_reconnecting` holds for a short time after the controller starts.
    pub(crate) fn advance(
        &mut self,
        nodes: &mut NodeTable,
        are_reconnecting: bool,
        effects: &mut PendingEffects,
    ) -> bool {
        if self.stage == Stage::Over {
            return false;
        }
        let mut awaited = Vec::new();
        for id in nodes.catalog().ids() {
            let status = nodes.status(id);
            let Some(mark) = status.record.restore.filter(|mark| mark.is_awaited) else { continue };
            if are_reconnecting || is_worth_awaiting(status) {
                awaited.push(id);
            } else {
                let mark = RestoreMark { is_awaited: false, ..mark };
                nodes.update(id, |status| status.record.restore = Some(mark));
            }
        }
        if awaited.is_empty() {
            self.stage = Stage::Over;
        } else if self.stage == Stage::Adopting && !are_reconnecting {
            self.stage = Stage::AwaitingNodes;
            effects.warn(format!(
                "the store was restored, so no job starts until {} has reported, timed out or been \
                 set down",
                nodes.catalog().names(awaited)
            ));
        }
        self.stage == Stage::Over
    }

    /// `ended` are the runs that the batch ended. Returns how to undo the batch.
    pub(crate) fn finish_batch(&mut self, ended: &[Arc<Job>]) -> RestoreUndo {
        for job in ended {
            if self.predates_restore(job.id) && !self.has_finished(job.id, job.restarts) {
                let old = self.finished_runs.insert(job.id, job.restarts);
                self.undo.finished_runs.push((job.id, old));
            }
        }
        let next = RestoreUndo { stage: self.stage, finished_runs: Vec::new() };
        std::mem::replace(&mut self.undo, next)
    }

    pub(crate) fn undo(&mut self, undo: RestoreUndo) {
        (self.stage, self.undo.stage) = (undo.stage, undo.stage);
        for (id, old) in undo.finished_runs.into_iter().rev() {
            match old {
                Some(run) => self.finished_runs.insert(id, run),
                None => self.finished_runs.remove(&id),
            };
        }
    }
}

/// Whether the node's `NodeTimeout` is still running, and it is not down.
fn is_worth_awaiting(status: &NodeStatus) -> bool {
    status.missing_since.is_some() && !status.down_kind().is_some_and(DownKind::is_down)
}
