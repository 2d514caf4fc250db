//! What a job's or a step's tasks take from one node.

use crane_model::{
    DeviceSet, Gres, JobSpec, Memory, MemoryRequest, PartitionConfig, Resources, StepSpec, Want,
};

use super::stock::{DeviceCounts, NO_DEVICES, Stock};

/// Keeps a slip of the keyboard from starting a million processes on one CPU.
const MOST_OVERCOMMITTED: u32 = 512;

/// Below, `shared` is the node's part of the GPUs that may lie anywhere: see `gpu_spread`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Appetite<'a> {
    task_cpus: u32,
    least_cpus: u32,
    overcommit: bool,
    memory: MemoryRequest,
    /// As on Slurm, a job that wants more memory than this for each CPU holds more CPUs.
    most_per_cpu: Option<Memory>,
    gres: &'a Gres,
    /// What the counts of devices in a [`Stock`] stand for.
    kinds: &'a [DeviceSet],
    /// For an exclusive job, the node's CPUs and devices, however few tasks it has there.
    whole: Option<Stock>,
}

impl<'a> Appetite<'a> {
    pub(super) fn of_job(
        spec: &'a JobSpec,
        partition: &PartitionConfig,
        node: Stock,
        kinds: &'a [DeviceSet],
    ) -> Self {
        let most_per_cpu = partition.max_memory_per_cpu.filter(|_| !spec.exclusive);
        let share = Memory(node.memory.0 / u64::from(node.cpus.max(1)));
        let memory = match spec.memory {
            MemoryRequest::WholeNode => MemoryRequest::PerNode(node.memory),
            MemoryRequest::Unstated if spec.exclusive => MemoryRequest::PerNode(node.memory),
            MemoryRequest::Unstated => MemoryRequest::PerCpu(
                partition
                    .default_memory_per_cpu
                    .unwrap_or(share.min(most_per_cpu.unwrap_or(share))),
            ),
            stated => stated,
        };
        let whole = spec.exclusive.then_some(node);
        let (task_cpus, least_cpus) = (spec.shape.task_cpus(), spec.shape.least_cpus.unwrap_or(0));
        Self {
            task_cpus,
            least_cpus,
            overcommit: spec.shape.overcommit,
            memory,
            most_per_cpu,
            gres: &spec.gres,
            kinds,
            whole,
        }
    }

    pub(super) fn of_step(spec: &'a StepSpec, kinds: &'a [DeviceSet]) -> Self {
        let task_cpus = spec.shape.task_cpus().max(1);
        Self {
            task_cpus,
            least_cpus: 0,
            overcommit: spec.shape.overcommit,
            memory: spec.memory,
            most_per_cpu: None,
            gres: &spec.gres,
            kinds,
            whole: None,
        }
    }

    /// The least that so many tasks need.
    pub(super) fn needs(&self, tasks: u32) -> Resources {
        self.resources(tasks, self.least_shared())
    }

    /// How many tasks fit in `free`.
    pub(super) fn room(&self, free: Stock) -> u32 {
        // Most of the nodes that a plan looks at are full.
        if free.cpus < self.task_cpus {
            return 0;
        }
        let per_task = self.gres.gpus_per_task.as_ref();
        let by_gpus = per_task.and_then(|each| self.gres.gpus_per_node()?.checked_div(each.count));
        let by_cpus = if self.overcommit { MOST_OVERCOMMITTED } else { free.cpus / self.task_cpus };
        let most = by_cpus.min(by_gpus.unwrap_or(u32::MAX));
        largest(most, |tasks| self.take(tasks, self.least_shared(), free).is_some())
    }

    /// How many of the shared GPUs fit in `free`, beside so many tasks.
    pub(super) fn gpu_room(&self, tasks: u32, free: Stock) -> u32 {
        let most = self.gres.gpus_anywhere().map_or(0, |want| want.count);
        largest(most, |shared| self.take(tasks, shared, free).is_some())
    }

    /// What the tasks would have of `free`, if it is enough.
    pub(super) fn take(&self, tasks: u32, shared: u32, free: Stock) -> Option<Stock> {
        let Resources { cpus, memory } = self.resources(tasks, shared);
        let mut taken = Stock { cpus, memory, devices: self.devices(tasks, shared, free.devices)? };
        if let Some(whole) = self.whole {
            taken = Stock { cpus: cpus.max(whole.cpus), memory, ..whole };
        }
        (taken.cpus <= free.cpus && memory <= free.memory).then_some(taken)
    }

    fn least_shared(&self) -> u32 {
        self.gres.gpus_anywhere().is_some().into()
    }

    fn wants(&self, tasks: u32, shared: u32) -> impl Iterator<Item = (&Want, u32)> {
        (self.gres.per_node.iter().map(|want| (want, want.count)))
            .chain(self.gres.gpus_by_task().map(|want| (want, want.count.saturating_mul(tasks))))
            .chain(self.gres.gpus_anywhere().map(|want| (want, shared)))
    }

    fn gpus(&self, tasks: u32, shared: u32) -> u32 {
        let wants = self.wants(tasks, shared).filter(|(want, _)| want.is_for_gpus());
        wants.map(|(_, count)| count).fold(0, u32::saturating_add)
    }

    fn resources(&self, tasks: u32, shared: u32) -> Resources {
        let gpus = if self.gres.is_unstated() { 0 } else { self.gpus(tasks, shared) };
        let counted = if self.overcommit { 1 } else { tasks };
        let cpus =
            self.gres.cpus(self.task_cpus.saturating_mul(counted), gpus).max(self.least_cpus);
        let memory = self.memory.total(1, cpus, gpus);
        let for_memory = self.most_per_cpu.map_or(0, |most| memory.0.div_ceil(most.0));
        Resources { cpus: cpus.max(for_memory.try_into().unwrap_or(u32::MAX)), memory }
    }

    /// Wants that name a type are served first, so that the others cannot take what they need.
    fn devices(&self, tasks: u32, shared: u32, free: DeviceCounts) -> Option<DeviceCounts> {
        let mut taken = NO_DEVICES;
        if self.gres.is_unstated() {
            return Some(taken);
        }
        let typed = self.wants(tasks, shared).filter(|(want, _)| !want.model.is_empty());
        let untyped = self.wants(tasks, shared).filter(|(want, _)| want.model.is_empty());
        for (want, mut lacking) in typed.chain(untyped) {
            for ((kind, free), taken) in self.kinds.iter().zip(free).zip(&mut taken) {
                let more = if want.is_met_by(kind) { lacking.min(free - *taken) } else { 0 };
                *taken += more;
                lacking -= more;
            }
            if lacking > 0 {
                return None;
            }
        }
        Some(taken)
    }
}

/// The largest number up to `most` that fits, or 0. Most often `most` itself does.
fn largest(most: u32, fits: impl Fn(u32) -> bool) -> u32 {
    if most == 0 || fits(most) {
        return most;
    }
    let (mut fitting, mut too_many) = (0, most);
    while too_many - fitting > 1 {
        let middle = fitting.midpoint(too_many);
        if fits(middle) { fitting = middle } else { too_many = middle }
    }
    fitting
}
