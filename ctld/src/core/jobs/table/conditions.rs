//! Changes one condition of a long dependency, at a cost that does not follow the dependency's length.
//!
//! Any other change to a job copies, indexes and stores its whole record. Here the record changes in
//! place, and the undo log and the store get only the condition.

use crane_model::job::{Condition, ConditionState, JobId};
use jiff::Timestamp;

use super::JobTable;
use crate::core::effects::ConditionChange;
use crate::core::jobs::index::is_long;
use crate::core::jobs::watchers::{ConditionId, Watch};

impl JobTable {
    /// Whether the job has a long dependency that is undecided.
    pub(crate) fn awaits_many(&self, id: JobId) -> bool {
        self.index.open_conditions.contains_key(&id)
    }

    pub(crate) fn condition(&self, (id, index): ConditionId) -> Option<&Condition> {
        self.job(id)?.spec.dependency.conditions.get(index as usize)
    }

    /// Does nothing to a long dependency that has been decided.
    pub(crate) fn set_condition(&mut self, at @ (id, index): ConditionId, new: Condition) {
        let is_changed = self.condition(at).is_some_and(|old| *old != new);
        let Some(job) = self.job(id).filter(|_| is_changed) else { return };
        let dependency = &job.spec.dependency;
        let deciding = if dependency.any { ConditionState::Met } else { ConditionState::Failed };
        let stays_open = match self.index.open_conditions.get(&id) {
            Some(1) => new.state == ConditionState::Open,
            Some(_) => new.state != deciding,
            None if is_long(dependency) => return,
            None => false,
        };
        if !stays_open {
            self.update(id, |it| it.job_mut().spec.dependency.conditions[index as usize] = new);
        } else if let Some(old) = self.replace_condition(at, new) {
            self.long_dependencies.changed.insert(at);
            if !self.undo.entries.contains_key(&id) {
                self.undo.conditions.push((at, old));
            }
        }
    }

    /// Sets a condition that leaves its dependency undecided, and returns the old one.
    pub(crate) fn replace_condition(
        &mut self,
        (id, index): ConditionId,
        new: Condition,
    ) -> Option<Condition> {
        let (entry, open) = (self.entries.get_mut(&id)?, self.index.open_conditions.get_mut(&id)?);
        let active = entry.get_mut()?;
        active.job().spec.dependency.conditions.get(index as usize)?;
        let (old_watches, is_open) =
            (Watch::of(active.job(), index), new.state == ConditionState::Open);
        // An undo may leave the job in this set, which costs a retry only a look at it.
        self.index.with_failed_conditions.extend(new.has_seen_failure().then_some(id));
        let old = active.replace_condition(index as usize, new);
        *open = *open + usize::from(is_open) - usize::from(old.state == ConditionState::Open);
        self.index.watchers.replace(id, old_watches, Watch::of(active.job(), index));
        entry.record_changed();
        Some(old)
    }

    pub(crate) fn request_condition_review_at(&mut self, id: ConditionId, at: Timestamp) {
        self.long_dependencies.timers.insert((at, id));
    }

    pub(crate) fn next_due_condition(&mut self, now: Timestamp) -> Option<ConditionId> {
        let timers = &mut self.long_dependencies.timers;
        let &(_, due) = timers.first().filter(|(at, _)| *at <= now)?;
        timers.pop_first();
        self.undo.reviews.push(due.0);
        Some(due)
    }

    pub(super) fn take_condition_changes(&mut self) -> Vec<ConditionChange> {
        let rewritten = std::mem::take(&mut self.long_dependencies.rewritten);
        let changed = std::mem::take(&mut self.long_dependencies.changed).into_iter();
        let apart =
            changed.filter(|(id, _)| !self.has_changed(*id)).filter_map(|at @ (job, index)| {
                Some(ConditionChange::Set { job, index, condition: self.condition(at)?.clone() })
            });
        rewritten.into_iter().map(ConditionChange::Forget).chain(apart).collect()
    }
}
