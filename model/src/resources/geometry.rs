//! The numbers of nodes, tasks and CPUs that a job or a step asks for.

/// How many tasks on how many nodes, holding only what the user stated. No count is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskGeometry {
    pub nodes: Option<u32>,
    /// With `nodes`, a range: the job gets as many as are free when it starts.
    pub most_nodes: Option<u32>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    /// The fewest CPUs that a job holds on each node.
    pub least_cpus: Option<u32>,
    /// The tasks on a node all share the CPUs of one.
    pub overcommit: bool,
}

impl TaskGeometry {
    /// The fewest nodes that could do.
    pub fn min_nodes(&self) -> u32 {
        let for_tasks =
            self.tasks.zip(self.tasks_per_node).map(|(all, each)| all.div_ceil(each.max(1)));
        self.nodes.or(for_tasks).unwrap_or(1)
    }

    pub fn task_count(&self) -> u32 {
        self.tasks.unwrap_or(self.min_nodes().saturating_mul(self.tasks_per_node.unwrap_or(1)))
    }

    pub fn task_cpus(&self) -> u32 {
        self.cpus_per_task.unwrap_or(1)
    }
}
