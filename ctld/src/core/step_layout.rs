//! Lays a step out within its job: which nodes, which CPUs and which devices.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::{DeviceSet, Gres, Holding, Job, NodeName, Refusal, Shape, Share, Step, StepSpec};

use super::admission::tidy_layout;
use super::appetite::Appetite;
use super::device_limits::{self, tidy_gres};
use super::gpu_spread::{self, Offer};
use super::placement::Demand;
use super::stock::Stock;

/// What is left of a job's shares for its next step. Memory is only a limit, and is never used up.
pub(super) struct Leftovers<'a> {
    job: &'a Job,
    shares: Vec<Share>,
    places: BTreeMap<&'a NodeName, usize>,
}

impl<'a> Leftovers<'a> {
    pub(super) fn all_of(job: &'a Job) -> Self {
        let places = job.shares().iter().map(|share| &share.node).zip(0..).collect();
        Self { job, shares: job.shares().to_vec(), places }
    }

    pub(super) fn remove(&mut self, step: &Step) {
        for part in step.parts.iter().filter(|part| part.progress.verdict().is_none()) {
            let Some(place) = self.places.get(&part.share.node) else { continue };
            let (left, held) = (&mut self.shares[*place], &part.share);
            left.resources.cpus = left.resources.cpus.saturating_sub(held.resources.cpus);
            if step.spec.gres.is_unstated() {
                left.holding.cpus = left.holding.cpus.without(&held.holding.cpus);
            } else {
                left.holding = left.holding.without(&held.holding);
            }
        }
    }

    /// Without a node count, the tasks spread over as many of the job's nodes as they can.
    pub(super) fn lay_out(&self, spec: &StepSpec) -> Option<Vec<Share>> {
        let shares = if spec.overlap { self.job.shares() } else { &self.shares };
        let offer = |place: usize| {
            let Share { resources, holding: Holding { devices, .. }, .. } = &shares[place];
            Offer {
                appetite: Appetite::of_step(spec, devices),
                free: Stock::new(*resources, devices),
            }
        };
        let (required, others): (Vec<usize>, Vec<usize>) = (0..shares.len())
            .filter(|place| !spec.excluded_nodes.0.contains(&shares[*place].node))
            .partition(|place| spec.required_nodes.0.contains(&shares[*place].node));
        let place = |shape: Shape| match spec.gres.gpus_anywhere() {
            Some(gpus) => {
                gpu_spread::place(shape, gpus.count, &required, others.iter().copied(), offer)
            }
            None => {
                let room = |place: &usize| (*place, offer(*place).room());
                let demand = Demand::new(shape, required.len()).ok()?;
                demand.place(required.iter().map(room), others.iter().map(room))
            }
        };
        let demand = Demand::new(spec.shape, spec.required_nodes.0.len()).ok()?;
        let widest = if required.is_empty() { others.len() } else { required.len() };
        let nodes = demand.nodes.unwrap_or(demand.tasks.min(most_nodes(&spec.gres, widest)));
        let layout =
            place(Shape { nodes: Some(nodes), ..spec.shape }).or_else(|| place(spec.shape))?;

        let offers: Vec<_> = layout.iter().map(|(place, tasks)| (offer(*place), *tasks)).collect();
        let share = |(&(place, tasks), portion): (&(usize, u32), Stock)| {
            let mut holding = portion.pick(&shares[place].holding);
            if spec.gres.is_unstated() {
                holding.devices.clone_from(&self.job.shares()[place].holding.devices);
            }
            Share {
                node: shares[place].node.clone(),
                tasks,
                resources: portion.resources(),
                holding,
            }
        };
        Some(layout.iter().zip(gpu_spread::portions(&spec.gres, &offers)).map(share).collect())
    }
}

/// Fills in what the step leaves to its job, and returns notices. Refuses one that could never run.
pub(super) fn admit_step(job: &Job, spec: &mut StepSpec) -> Result<Vec<String>, Refusal> {
    inherit_gpu_options(job, spec);
    tidy_gres(&mut spec.gres, &mut spec.shape, spec.memory)?;
    let notices = tidy_layout(&mut spec.shape, &mut spec.required_nodes);
    let own: BTreeSet<&NodeName> = job.shares().iter().map(|share| &share.node).collect();
    // Every layout searches this list, so it is kept no longer than the job's own.
    let excluded: BTreeSet<_> =
        spec.excluded_nodes.0.drain(..).filter(|node| own.contains(node)).collect();
    spec.excluded_nodes.0.extend(excluded);
    spec.shape = inherit_shape(job, spec);

    let (id, nodes) = (job.id, job.nodes());
    if let Some(outside) = spec.required_nodes.0.iter().find(|node| !own.contains(node)) {
        return Err(Refusal::Invalid(format!("{outside} is not among job {id}'s nodes, {nodes}")));
    }
    let demand = Demand::new(spec.shape, spec.required_nodes.0.len())?;
    match Leftovers::all_of(job).lay_out(spec) {
        Some(_) => Ok(notices),
        None => Err(Refusal::Invalid(format!(
            "the step can never run: {}",
            shortfall(job, spec, demand)
        ))),
    }
}

/// Each node needs one of the GPUs that may lie anywhere.
fn most_nodes(gres: &Gres, usable: usize) -> u32 {
    gres.gpus_anywhere().map_or(u32::MAX, |gpus| gpus.count).min(usable as u32)
}

/// A step that wants no devices of its own has the job's GPUs per task.
fn inherit_gpu_options(job: &Job, spec: &mut StepSpec) {
    if spec.gres.is_unstated() && spec.gres.tasks_per_gpu.is_none() {
        spec.gres.gpus_per_task.clone_from(&job.spec.gres.gpus_per_task);
    }
}

/// A step that states no size has the job's. It always has the job's CPUs per task unless it says.
fn inherit_shape(job: &Job, spec: &StepSpec) -> Shape {
    let (asked, shares) = (spec.shape, job.shares());
    let usable = shares.iter().filter(|share| !spec.excluded_nodes.0.contains(&share.node));
    let usable = most_nodes(&spec.gres, usable.count().max(1));
    let most = asked.most_nodes.map(|most| most.min(usable).min(asked.tasks.unwrap_or(u32::MAX)));
    let asked = Shape { nodes: asked.nodes.max(most), most_nodes: None, ..asked };
    let named = Some(spec.required_nodes.0.len() as u32).filter(|named| *named > 0);
    let mut shape =
        Shape { cpus_per_task: asked.cpus_per_task.or(job.spec.shape.cpus_per_task), ..asked };
    shape.overcommit |= job.spec.shape.overcommit;
    if asked.tasks.is_none() {
        let nodes = asked.nodes.or(named).unwrap_or(usable);
        shape.nodes = Some(nodes);
        if asked.tasks_per_node.is_none() && nodes as usize == shares.len() {
            let room = shares.iter().map(|share| {
                let by_cpus = share.resources.cpus / shape.task_cpus().max(1);
                if shape.overcommit { share.tasks } else { share.tasks.min(by_cpus).max(1) }
            });
            shape.tasks = Some(room.sum());
        } else {
            shape.tasks_per_node = asked.tasks_per_node.or(job.spec.shape.tasks_per_node);
        }
    }
    shape
}

fn shortfall(job: &Job, spec: &StepSpec, demand: Demand) -> String {
    let (id, shares) = (job.id, job.shares());
    let devices: Vec<&[DeviceSet]> =
        shares.iter().map(|share| &share.holding.devices[..]).collect();
    if let Some(why) =
        device_limits::shortfall(&spec.gres, spec.shape, &devices, &format!("job {id}"))
    {
        return why;
    }
    let list = |amount: &dyn Fn(&Share) -> String| {
        let each =
            shares.iter().take(8).map(|share| format!("{} on {}", amount(share), share.node));
        each.collect::<Vec<_>>().join(", ")
    };
    let unlimited = StepSpec { memory: Default::default(), ..spec.clone() };
    if Leftovers::all_of(job).lay_out(&unlimited).is_some() {
        let memory = list(&|share| share.resources.memory.to_string());
        return format!("it asks for more memory than job {id} has ({memory})");
    }
    let Demand { nodes, tasks, task_cpus, .. } = demand;
    let spread = nodes.map(|count| format!(" and --nodes={count}")).unwrap_or_default();
    let devices = if spec.gres.is_unstated() { "" } else { "devices and " };
    format!(
        "--ntasks={tasks} with --cpus-per-task={task_cpus}{spread} does not fit job {id}'s {devices}CPUs ({})",
        list(&|share| share.resources.cpus.to_string())
    )
}

#[cfg(test)]
mod tests {

    use std::time::Duration;

    use crane_model::{Config, GPU, JobSpec, Want};
    use proptest::prelude::*;

    use super::*;
    use crate::simulate::SimCluster;

    const NODE: &str = "Nodes: [{name: n1, cpu: 8, memory: 1G, \
        gres: [{name: gpu, type: a, count: 2}, {name: gpu, type: b, count: 2}]}]";

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        /// Each step starts if it can, and before it the oldest may end.
        #[test]
        fn no_two_steps_hold_one_cpu_or_gpu(
            steps in prop::collection::vec((1..=3_u32, prop::sample::select(vec!["", "none", "gpu", "gpu:3", "gpu:b:2"]), any::<bool>()), 1..12),
        ) {
            let mut rig = SimCluster::new(Config::parse(NODE, "/config.yaml".as_ref()).unwrap());
            let id = rig.submit(1, JobSpec { exclusive: true, ..JobSpec::default() }, Duration::from_secs(9)).unwrap();
            rig.settle();
            let (live, mut running) = (&rig.cluster.jobs[&id], Vec::<Step>::new());
            for (cpus, gres, oldest_ends) in steps {
                running.drain(..running.len().min(oldest_ends.into()));
                let mut step = live.steps.values().next().unwrap().clone();
                step.spec.shape.cpus_per_task = Some(cpus);
                step.spec.gres.per_node = Want::parse_gres(gres).unwrap();
                let mut left = Leftovers::all_of(&live.job);
                running.iter().for_each(|other| left.remove(other));
                let Some(mut shares) = left.lay_out(&step.spec) else {
                    prop_assert!(!running.is_empty());
                    continue;
                };
                step.parts[0].share = shares.remove(0);
                running.push(step.into_inner());

                let mut held = BTreeSet::new();
                for Step { spec, parts, .. } in &running {
                    let holding = &parts[0].share.holding;
                    let gpus = if spec.gres.is_unstated() { Default::default() } else { holding.named(GPU) };
                    prop_assert_eq!(holding.cpus.len(), spec.shape.task_cpus());
                    prop_assert_eq!(gpus.len(), spec.gres.gpus_per_node().unwrap_or(0));
                    prop_assert!(holding.cpus.iter().all(|index| held.insert(("cpu", index))));
                    prop_assert!(gpus.iter().all(|index| held.insert((GPU, index))));
                }
            }
        }
    }
}
