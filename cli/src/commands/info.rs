//! cinfo: partitions, with their nodes grouped by state.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::ensure;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::{HostList, NodeReport, NodeState};

use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::client::controller::Controller;
use crate::format::iterate::Repetition;
use crate::format::layout::{Arrangement, Layout, Style, Synonyms};
use crate::format::node_fields::{FIELDS, NodeRow};
use crate::format::presentation::Presentation;
use crate::format::sinfo_fields;
use crate::slurm::variables::{self, with_defaults};

const COLUMNS: &str =
    "PartitionMarked,Avail,MaxTime,TotalNodes,State,CPUsState,MemoryState,NodeList";
const SLURM_COLUMNS: &str = "%#P %.5a %.10l %.6D %.6t %N";
const REASON_COLUMNS: &str = "Reason,ReasonUser,ReasonTime,State,NodeList";
const SLURM_REASON_COLUMNS: &str = "%20E %9u %19H %N";
const SUMMARY_COLUMNS: &str = "PartitionMarked,Avail,MaxTime,NodeAIOT,NodeList";
const SLURM_SUMMARY_COLUMNS: &str = "%#P %.5a %.10l %.16F %N";
const SLURM_NODE_COLUMNS: &str = "%#N %.6D %.#P %6t";
const LONG_COLUMNS: &str = "PartitionMarked,Avail,MaxTime,DefaultTime,TotalNodes,State,CPUsState,\
    MemoryState,Gres,AvailableFeatures,NodeList";
const SLURM_LONG_COLUMNS: &str = "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N";
const SLURM_LONG_NODE_COLUMNS: &str = "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E";
const SLURM_LONG_REASON_COLUMNS: &str = "%20E %12U %19H %6t %N";
#[rustfmt::skip]
const SYNONYMS: Synonyms = &[
    ("CPUs", 'c'), ("Features", 'f'), ("Memory", 'm'), ("Nodes", 'D'), ("Partition", 'P'), ("StateLong", 'T'), ("Time", 'l'),
];
const OF_A_PARTITION: &[&str] = &[
    "PartitionName",
    "PartitionMarked",
    "Default",
    "MaxTime",
    "DefaultTime",
    "PriorityJobFactor",
    "PriorityTier",
    "PreemptMode",
    "GraceTime",
];

#[derive(Args)]
struct Options {
    /// Only these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only these nodes
    #[arg(short, long, value_name = "HOSTS")]
    nodes: Option<HostList>,
    /// Only nodes in these states: idle, mixed, allocated, completing, reserved, maint, drain or down
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',', value_parser = NodeState::named)]
    states: Vec<Named>,
    /// Only nodes that are drained or down, and why
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// Only nodes that do not answer
    #[arg(short, long, conflicts_with = "responding")]
    dead: bool,
    /// Only nodes that answer
    #[arg(short, long)]
    responding: bool,
    /// Show more columns, and under sinfo the date
    #[arg(short, long)]
    long: bool,
    /// Put nodes on one line only if they have the same CPUs, memory and temporary disk
    #[arg(short, long)]
    exact: bool,
    /// One line for each node
    #[arg(long = "Node")]
    by_node: bool,
    /// One line for each partition, with counts of its nodes by state
    #[arg(short, long)]
    summarize: bool,
    #[command(flatten)]
    repetition: Repetition,
    #[command(flatten)]
    arrangement: Arrangement,
    #[command(flatten)]
    presentation: Presentation,
}

/// The states that one word stands for.
type Named = Vec<NodeState>;

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    let command = Arrangement::letters(Options::augment_args(command), dialect);
    with_defaults(command, dialect, &[("partition", "SINFO_PARTITION"), ("sort", "SINFO_SORT")])
        .about("List partitions and their nodes")
        .mut_arg("noheader", |argument| argument.short(dialect.pick('N', 'h')))
        .mut_arg("by_node", |argument| argument.short(dialect.pick(None, Some('N'))))
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let options = Options::from_arg_matches(matches)?;
    let dated = options
        .presentation
        .has_header()
        .then_some(options.long && invocation.dialect == Dialect::Slurm);
    options.repetition.run(dated, async || list(invocation, &options).await).await
}

async fn list(invocation: &Invocation, options: &Options) -> anyhow::Result<u8> {
    let dialect = invocation.dialect;
    let preferred = variables::variable("SINFO_FORMAT", dialect);
    let layout = Layout::new(
        dialect.pick(FIELDS, &sinfo_fields::FIELDS),
        &options.presentation,
        match options {
            Options { list_reasons: true, long: true, .. } => {
                dialect.pick(REASON_COLUMNS, SLURM_LONG_REASON_COLUMNS)
            }
            Options { list_reasons: true, .. } => {
                dialect.pick(REASON_COLUMNS, SLURM_REASON_COLUMNS)
            }
            Options { summarize: true, .. } => dialect.pick(SUMMARY_COLUMNS, SLURM_SUMMARY_COLUMNS),
            Options { by_node: true, long: true, .. } => {
                dialect.pick(LONG_COLUMNS, SLURM_LONG_NODE_COLUMNS)
            }
            Options { long: true, .. } => dialect.pick(LONG_COLUMNS, SLURM_LONG_COLUMNS),
            Options { by_node: true, .. } => dialect.pick(COLUMNS, SLURM_NODE_COLUMNS),
            _ => preferred.as_deref().unwrap_or(dialect.pick(COLUMNS, SLURM_COLUMNS)),
        },
        Style::Queue,
        dialect,
    )?
    .arranged(&options.arrangement, SYNONYMS)?;
    let by_node = options.by_node
        || (layout.shows_any(&["NodeHost", "NodeAddr"]) && !options.presentation.json);
    let cluster = Controller::find(invocation.config())?.cluster().await?;
    for name in &options.partition {
        ensure!(
            cluster.partitions.iter().any(|partition| partition.name == *name),
            "there is no partition {name:?}"
        );
    }
    for name in options.nodes.iter().flat_map(|chosen| &chosen.0) {
        ensure!(cluster.nodes.iter().any(|node| node.name == *name), "there is no node {name}");
    }

    let is_chosen = |node: &&NodeReport| {
        options.nodes.as_ref().is_none_or(|chosen| chosen.0.contains(&node.name))
            && (options.states.is_empty()
                || options.states.iter().flatten().any(|state| *state == NodeState::of(node)))
            && if node.connected { !options.dead } else { !options.responding }
            && (node.outage.is_some() || !options.list_reasons)
    };
    // A reason is given once, however many partitions have the node.
    let mut listed = HashSet::new();
    let mut partitions = NodeRow::by_partition(&cluster);
    partitions.retain(|whole| {
        options.partition.is_empty() || options.partition.contains(&whole.partition.name)
    });
    // sinfo splits its rows only by what they show, so that `-o %C` counts the whole cluster.
    let splits_by = |names| dialect == Dialect::Crane || options.by_node || layout.shows_any(names);
    if !splits_by(OF_A_PARTITION) {
        let members: HashSet<_> =
            partitions.iter().flat_map(|whole| &whole.nodes).map(|node| &node.name).collect();
        let nodes = cluster.nodes.iter().filter(|node| members.contains(&node.name)).cloned();
        partitions = Vec::from_iter(partitions.first().map(|first| first.with(nodes.collect())));
    }
    let splits_by_state = !options.summarize && splits_by(&["State", "StateCompact", "StateFlags"]);
    let size = |node: &NodeReport| (node.total, node.tmp_disk);
    let mut rows = Vec::new();
    for whole in partitions {
        let mut by_state: BTreeMap<_, Vec<NodeReport>> = BTreeMap::new();
        for node in whole.nodes.iter().filter(is_chosen) {
            if !options.list_reasons || listed.insert(node.name.clone()) {
                by_state
                    .entry(splits_by_state.then(|| (NodeState::of(node), node.state_label(false))))
                    .or_default()
                    .push(node.clone());
            }
        }
        for nodes in by_state.into_values() {
            let mut groups: Vec<Vec<NodeReport>> = Vec::new();
            for node in nodes {
                match groups.iter_mut().filter(|_| !by_node).find(|group| {
                    look_alike(&layout, &group[0], &node)
                        && (!options.exact || size(&group[0]) == size(&node))
                }) {
                    Some(group) => group.push(node),
                    None => groups.push(vec![node]),
                }
            }
            rows.extend(groups.into_iter().map(|nodes| whole.with(nodes)));
        }
    }
    if options.by_node && dialect == Dialect::Slurm {
        let places: HashMap<_, usize> =
            cluster.nodes.iter().map(|node| &node.name).zip(0..).collect();
        rows.sort_by_key(|row| places.get(&row.nodes[0].name).copied());
    }
    layout.print(&rows)?;
    Ok(0)
}

/// Whether two nodes can share a row, by the features, the devices and the reasons that the format shows.
fn look_alike(layout: &Layout<NodeRow>, a: &NodeReport, b: &NodeReport) -> bool {
    (!layout.shows_any(&["AvailableFeatures", "ActiveFeatures"]) || a.features == b.features)
        && (!layout.shows("gres") || a.devices == b.devices)
        && (!layout.shows("gres_used") || a.devices_used == b.devices_used)
        && (a.outage == b.outage
            || !["reason", "reason_user", "reason_time"].iter().any(|key| layout.shows(key)))
}
