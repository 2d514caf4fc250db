//! The one table of what can be shown of nodes and partitions.

use crane_model::{
    ClusterReport, Enforcement, HostList, NodeReport, Outage, PartitionReport, Resources,
};

use super::value::{Field, Value, fields};
use crate::base::users::user_name;

/// Some of one partition's nodes.
pub(crate) struct NodeRow {
    pub partition: PartitionReport,
    pub nodes: Vec<NodeReport>,
}

#[rustfmt::skip]
pub(crate) const FIELDS: &[Field<NodeRow>] = fields! { row:
    "partition" ["PartitionName"] "PARTITION" (' ', 'R') => Value::shown(&row.partition.name);
    "" ["PartitionMarked"] "PARTITION" ('p', 'P') => Value::Text(format!("{}{}", row.partition.name, if row.partition.is_default { "*" } else { "" }));
    "default" ["Default"] "DEFAULT" (' ', ' ') => Value::shown(if row.partition.is_default { "YES" } else { "NO" });
    "available" ["Avail"] "AVAIL" ('a', 'a') => Value::shown(if row.nodes.iter().any(|node| node.connected) { "up" } else { "down" });
    "max_time" ["MaxTime", "TimeLimit"] "TIMELIMIT" ('t', 'l') => Value::limit(row.partition.max_time);
    "default_time" ["DefaultTime"] "DEFAULTTIME" (' ', 'L') => Value::limit(row.partition.default_time);
    "priority_tier" ["PriorityTier"] "PRIO_TIER" (' ', 'p') => Value::Number(row.partition.tier.into());
    "preempt_mode" ["PreemptMode"] "PREEMPT_MODE" (' ', 'M') => Value::Text(format!("{:?}", row.partition.preempt_mode).to_uppercase());
    "grace_time" ["GraceTime"] "GRACETIME" (' ', ' ') => Value::Number(row.partition.grace_time.as_secs());
    "features" ["AvailableFeatures"] "AVAIL_FEATURES" (' ', 'f') => Value::list(row.nodes.iter().take(1).flat_map(|node| &node.features));
    "gres" ["Gres"] "GRES" ('G', 'G') => row.devices(|node| node.devices.iter().map(ToString::to_string).collect());
    "gres_used" ["GresUsed"] "GRES_USED" (' ', ' ') => row.devices(|node| node.devices_used.iter().map(|set| format!("{set:#}")).collect());
    "num_nodes" ["TotalNodes"] "NODES" ('n', 'D') => Value::Number(row.nodes.len() as u64);
    "state" ["State"] "STATE" ('s', 'T') => Value::Text(row.state(false));
    "" ["StateCompact"] "STATE" (' ', 't') => Value::Text(row.state(true));
    "reason" ["Reason"] "REASON" ('E', 'E') => row.outage(|outage| Value::shown(&outage.reason));
    "reason_user" ["ReasonUser", "User"] "USER" ('u', 'u') => row.outage(|outage| Value::Text(outage.by.map_or_else(|| "crane".to_owned(), user_name)));
    "reason_time" ["ReasonTime", "TimeStamp"] "TIMESTAMP" ('H', 'H') => row.outage(|outage| Value::Moment(outage.since));
    "node_list" ["NodeList", "Nodes", "NodeName"] "NODELIST" ('l', 'N') => Value::shown(row.nodes.iter().map(|node| node.name.clone()).collect::<HostList>());
    "cpus" ["CPUTot", "TotalCPUs"] "CPUS" (' ', ' ') => Value::Number(row.sum(|node| node.total).cpus.into());
    "allocated_cpus" ["CPUAlloc"] "CPUS_ALLOC" (' ', ' ') => Value::Number(row.sum(|node| node.allocated).cpus.into());
    "" ["CPUsState"] "CPUS(A/I/O/T)" (' ', 'C') => row.cpus_by_state();
    "memory_mib" ["RealMemory"] "MEMORY" (' ', ' ') => Value::Number(row.sum(|node| node.total).memory.0);
    "allocated_memory_mib" ["AllocMem"] "ALLOCMEM" (' ', ' ') => Value::Number(row.sum(|node| node.allocated).memory.0);
    "" ["CPUsPerNode"] "CPUS" (' ', 'c') => row.least(|node| node.total.cpus.into());
    "" ["MemoryPerNode"] "MEMORY" (' ', 'm') => row.least(|node| node.total.memory.0);
    "" ["NodeAI"] "NODES(A/I)" (' ', 'A') => row.nodes_by_state(2);
    "" ["NodeAIOT"] "NODES(A/I/O/T)" (' ', 'F') => row.nodes_by_state(4);
    "" ["NodeHost"] "HOSTNAMES" (' ', 'n') => Value::list(row.nodes.iter().map(|node| &node.name));
    "cgroups" ["Cgroups"] "CGROUPS" (' ', ' ') => row.enforced(|enforcement, _| enforcement.cgroup_version.map_or("none".to_owned(), |version| format!("v{version}")));
    "not_enforced" ["NotEnforced"] "NOT_ENFORCED" (' ', ' ') => row.enforced(|enforcement, node| enforcement.describe_gaps(node.total.cpus));
    "" ["MemoryState"] "MEMORY(A/T)" (' ', ' ') => Value::Text(format!("{}/{}", row.sum(|node| node.allocated).memory, row.sum(|node| node.total).memory));
};

impl NodeRow {
    /// One row for each partition, with all of its nodes.
    pub(crate) fn by_partition(cluster: &ClusterReport) -> Vec<Self> {
        let row = |partition: &PartitionReport| {
            let members: std::collections::HashSet<_> = partition.nodes.0.iter().collect();
            let nodes =
                cluster.nodes.iter().filter(|node| members.contains(&node.name)).cloned().collect();
            Self {
                // These lists would otherwise be copied into every row of `cinfo -N`.
                partition: PartitionReport {
                    nodes: HostList::default(),
                    settings: Vec::new(),
                    ..partition.clone()
                },
                nodes,
            }
        };
        cluster.partitions.iter().map(row).collect()
    }

    pub(crate) fn with(&self, nodes: Vec<NodeReport>) -> Self {
        Self { partition: self.partition.clone(), nodes }
    }

    fn state(&self, is_short: bool) -> String {
        let mut states = self.nodes.iter().map(|node| node.state_label(is_short));
        let first = states.next().unwrap_or_else(|| "n/a".to_owned());
        if states.all(|state| state == first) { first } else { "mixed".to_owned() }
    }

    pub(crate) fn outage(&self, part: fn(&Outage) -> Value) -> Value {
        self.nodes
            .first()
            .and_then(|node| node.outage.as_ref())
            .map_or(Value::Missing("none"), part)
    }

    /// cinfo puts nodes whose devices differ in rows of their own.
    fn devices(&self, describe: fn(&NodeReport) -> Vec<String>) -> Value {
        let sets = self.nodes.first().map(describe).filter(|sets| !sets.is_empty());
        sets.map_or(Value::Missing("(null)"), Value::list)
    }

    /// Each different answer of the nodes that have connected.
    fn enforced(&self, say: fn(&Enforcement, &NodeReport) -> String) -> Value {
        let said = self.nodes.iter().filter_map(|node| Some(say(node.enforcement.as_ref()?, node)));
        Value::list(said.filter(|text| !text.is_empty()).collect::<std::collections::BTreeSet<_>>())
    }

    pub(crate) fn sum(&self, part: fn(&NodeReport) -> Resources) -> Resources {
        let mut total = Resources::default();
        self.nodes.iter().for_each(|node| total += part(node));
        total
    }

    /// With a `+` if some nodes have more.
    pub(crate) fn least(&self, part: fn(&NodeReport) -> u64) -> Value {
        let least = self.nodes.iter().map(part).min().unwrap_or(0);
        let is_all = self.nodes.iter().all(|node| part(node) == least);
        if is_all { Value::Number(least) } else { Value::Text(format!("{least}+")) }
    }

    /// The first so many of: allocated, idle, other and total.
    fn nodes_by_state(&self, figures: usize) -> Value {
        let total = self.nodes.len();
        let (busy, free): (Vec<_>, Vec<_>) =
            self.nodes.iter().partition(|node| node.allocated.cpus > 0);
        let idle = free.into_iter().filter(|node| takes_jobs(node)).count();
        let counts =
            [busy.len(), idle, total - busy.len() - idle, total].map(|count| count.to_string());
        Value::Text(counts[..figures].join("/"))
    }

    fn cpus_by_state(&self) -> Value {
        let (total, allocated) =
            (self.sum(|node| node.total).cpus, self.sum(|node| node.allocated).cpus);
        let idle = self
            .nodes
            .iter()
            .filter(|node| takes_jobs(node))
            .map(|node| node.total.cpus.saturating_sub(node.allocated.cpus));
        let idle = idle.fold(0, u32::saturating_add);
        Value::Text(format!(
            "{allocated}/{idle}/{}/{total}",
            total.saturating_sub(allocated).saturating_sub(idle)
        ))
    }
}

fn takes_jobs(node: &NodeReport) -> bool {
    node.connected && node.outage.is_none() && !node.clearing
}
