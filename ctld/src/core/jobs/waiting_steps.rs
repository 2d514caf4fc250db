//! A job's steps that wait for CPUs or devices.
//!
//! A script may start thousands of steps at once. They are grouped by request, so that an event tries
//! only the oldest of each group. The undo log copies a job for each batch, so each group is a
//! persistent map, whose copies share their contents.

use std::collections::BTreeMap;
use std::sync::Arc;

use crane_model::job::Job;
use crane_model::resources::NodeAllocation;
use crane_model::step::{Step, StepId};
use rpds::RedBlackTreeMapSync;

use crate::core::sched::select::{FreeInAllocation, fit_alike};

type Group = RedBlackTreeMapSync<StepId, Arc<Step>>;

/// No group is empty.
#[derive(Clone, Default)]
pub(super) struct WaitingSteps(Vec<Group>);

impl WaitingSteps {
    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Group::size).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Step> {
        self.0.iter().flat_map(Group::values).map(Arc::as_ref)
    }

    pub(super) fn get(&self, id: StepId) -> Option<&Arc<Step>> {
        self.0.iter().find_map(|group| group.get(&id))
    }

    pub(super) fn insert(&mut self, job: &Job, step: Step) {
        let is_alike = |group: &&mut Group| {
            group.first().is_some_and(|(_, other)| fit_alike(job, &other.spec, &step.spec))
        };
        match self.0.iter_mut().find(is_alike) {
            Some(group) => group.insert_mut(step.key.step, Arc::new(step)),
            None => self.0.push(Group::new_sync().insert(step.key.step, Arc::new(step))),
        }
    }

    pub(super) fn remove(&mut self, id: StepId) -> Option<Arc<Step>> {
        let index = self.0.iter().position(|group| group.contains_key(&id))?;
        let step = self.0[index].get(&id).cloned();
        self.0[index].remove_mut(&id);
        if self.0[index].is_empty() {
            self.0.swap_remove(index);
        }
        step
    }

    /// Gives what is free to each step that fits, oldest first. Returns those steps' layouts.
    pub(super) fn lay_out(
        &self,
        mut free: FreeInAllocation<'_>,
    ) -> Vec<(StepId, Vec<NodeAllocation>)> {
        let fronts = self.0.iter().map(Group::iter).filter_map(|mut rest| {
            let (id, step) = rest.next()?;
            Some((*id, (step, rest)))
        });
        let (mut fronts, mut layouts) = (BTreeMap::from_iter(fronts), Vec::new());
        while let Some((id, (step, mut rest))) = fronts.pop_first() {
            let Some(layout) = free.lay_out(&step.spec) else { continue };
            if !step.spec.overlap {
                free.take(&step.spec, &layout);
            }
            layouts.push((id, layout));
            fronts.extend(rest.next().map(|(id, step)| (*id, (step, rest))));
        }
        layouts
    }
}
