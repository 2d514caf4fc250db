//! A personal cluster's options, and the configuration that they stand for.

use std::path::Path;

use clap::{Args, value_parser};
use crane_model::Config;
use serde_yaml::{Mapping, Value};

use crate::tool::Usage;

#[derive(Args, Default, PartialEq)]
pub(crate) struct Settings {
    /// Number of nodes, named n1 to nN [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    nodes: Option<u32>,
    /// CPUs on each node, which may be more than the machine has [default: the machine's]
    #[arg(long, value_name = "C", value_parser = value_parser!(u32).range(1..=1_000_000))]
    cpus: Option<u32>,
    /// Set a top-level key of the configuration
    #[arg(long, value_name = "KEY=YAML")]
    set: Vec<String>,
}

impl Settings {
    /// The text of a valid configuration that is to be kept at `path`.
    pub(super) fn to_yaml(&self, path: &Path) -> anyhow::Result<String> {
        let names_nodes = |setting: &&String| {
            setting.split_once('=').is_some_and(|(key, _)| bare(key) == "nodes")
        };
        if let Some(setting) =
            self.set.iter().find(names_nodes).filter(|_| self.nodes.or(self.cpus).is_some())
        {
            return Err(
                Usage(format!("--set {setting}: it cannot go with --nodes or --cpus")).into()
            );
        }
        let cpus = self.cpus.map_or_else(
            || std::thread::available_parallelism().map(|cpus| cpus.get() as u32),
            Ok,
        )?;
        let memory = nix::sys::sysinfo::sysinfo()?.ram_total() >> 20;
        configuration(self.nodes.unwrap_or(1), cpus, memory, &self.set, path)
    }
}

/// The text of a valid configuration of like nodes, with `KEY=YAML` settings laid over it.
pub(crate) fn configuration(
    nodes: u32,
    cpus: u32,
    memory_mib: u64,
    set: &[String],
    path: &Path,
) -> anyhow::Result<String> {
    let names = if nodes > 1 { format!("n[1-{nodes}]") } else { "n1".to_owned() };
    let mut keys: Mapping = serde_yaml::from_str(&format!(
        "{{CraneBaseDir: ., Nodes: [{{name: '{names}', cpu: {cpus}, memory: {memory_mib}M}}]}}"
    ))?;
    for setting in set {
        let wrong = |why: &dyn std::fmt::Display| Usage(format!("--set {setting}: {why}"));
        let (key, value) = setting.split_once('=').ok_or_else(|| wrong(&"the form is KEY=YAML"))?;
        let value: Value = serde_yaml::from_str(value).map_err(|error| wrong(&error))?;
        keys.retain(|other, _| other.as_str().map(bare) != Some(bare(key)));
        keys.insert(key.trim().into(), value);
    }
    let text = serde_yaml::to_string(&keys)?;
    // A line number in a file that the user never saw would only mislead.
    Config::parse(&text, path).map_err(|error| {
        Usage(format!("--set: {}", error.0.split(" at line ").next().unwrap_or_default()))
    })?;
    Ok(text)
}

fn bare(key: &str) -> String {
    key.trim().replace(['_', '-'], "").to_lowercase()
}
