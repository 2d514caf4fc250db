//! cinfo: partitions, with their nodes grouped by state.

use anyhow::ensure;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::{HostList, NodeReport};

use super::Presentation;
use super::layout::{Layout, Style};
use super::node_fields::{FIELDS, NodeRow, STATES, state};
use crate::tool::{Dialect, Invocation};

const COLUMNS: &str =
    "PartitionMarked,Avail,MaxTime,TotalNodes,State,CPUsState,MemoryState,NodeList";
const SLURM_COLUMNS: &str = "%9P %.5a %.10l %.6D %.9T %N";

#[derive(Args)]
struct Options {
    /// Only these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only these nodes
    #[arg(short, long, value_name = "HOSTS")]
    nodes: Option<HostList>,
    /// Only nodes in these states: idle, mixed, allocated, reserved, maint or down
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',', value_parser = named_state)]
    states: Vec<&'static str>,
    /// One line for each node
    #[arg(long = "Node")]
    by_node: bool,
    #[command(flatten)]
    presentation: Presentation,
}

fn named_state(word: &str) -> Result<&'static str, String> {
    let word = word.trim().to_ascii_lowercase();
    STATES
        .into_iter()
        .find(|state| !word.is_empty() && state.starts_with(&word))
        .ok_or_else(|| format!("try {}", STATES.join(", ")))
}

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    Options::augment_args(command)
        .about("List partitions and their nodes")
        .mut_arg("noheader", |argument| argument.short(dialect.pick('N', 'h')))
        .mut_arg("by_node", |argument| argument.short(dialect.pick(None, Some('N'))))
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let (options, dialect) = (Options::from_arg_matches(matches)?, invocation.dialect);
    let layout = Layout::new(
        FIELDS,
        &options.presentation,
        dialect.pick(COLUMNS, SLURM_COLUMNS),
        Style::Queue,
        dialect,
    )?;
    let cluster = invocation.controller()?.cluster().await?;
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
    };
    let mut rows = Vec::new();
    for whole in NodeRow::by_partition(&cluster) {
        if !options.partition.is_empty() && !options.partition.contains(&whole.partition.name) {
            continue;
        }
        for wanted in STATES
            .into_iter()
            .filter(|state| options.states.is_empty() || options.states.contains(state))
        {
            let nodes: Vec<NodeReport> = whole
                .nodes
                .iter()
                .filter(is_chosen)
                .filter(|node| state(node) == wanted)
                .cloned()
                .collect();
            let mut groups: Vec<Vec<NodeReport>> = Vec::new();
            for node in nodes {
                match groups
                    .iter_mut()
                    .filter(|_| !options.by_node)
                    .find(|group| look_alike(&layout, &group[0], &node))
                {
                    Some(group) => group.push(node),
                    None => groups.push(vec![node]),
                }
            }
            rows.extend(groups.into_iter().map(|nodes| whole.with(nodes)));
        }
    }
    layout.print(&rows)?;
    Ok(0)
}

/// Whether two nodes can share a row, by the devices that the format shows.
fn look_alike(layout: &Layout<NodeRow>, a: &NodeReport, b: &NodeReport) -> bool {
    (!layout.shows("gres") || a.devices == b.devices)
        && (!layout.shows("gres_used") || a.devices_used == b.devices_used)
}
