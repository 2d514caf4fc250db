//! `config.yaml`: the cluster's nodes, partitions and settings.

mod access;
mod database;
mod fault;
mod gres;
mod hooks;
mod host;
mod lenient;
mod nodes;
mod partitions;
mod paths;
mod scheduler;
mod setting;
mod summary;
mod unused;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

pub use self::access::AccessConfig;
use self::access::{Addresses, CERTIFICATE_LIFETIME, Lifetime, Listener, Uid};
pub use self::database::Database;
use self::fault::{Fault, Place};
use self::hooks::{Period, ProgramPath};
pub use self::host::{ControllerLocation, HostConfig};
use self::lenient::{Keys, List, Scalar, Text};
pub use self::nodes::NodeConfig;
use self::nodes::NodeEntry;
pub use self::partitions::PartitionConfig;
use self::partitions::PartitionEntry;
pub use self::paths::Paths;
pub use self::scheduler::{PreemptMode, SchedulerConfig};
pub use self::setting::Setting;
use crate::job::{KillTimeouts, Rounding, TimeLimit};
use crate::node::{Hook, NodeSettings, Ports};
use crate::node::{PLAIN_NAME, is_plain_name};
use crate::resources::{License, Memory};
use crate::text::{HostList, Invalid, Printable, parse_seconds};
use crate::text::{digits, invalid};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub cluster_name: String,
    pub paths: Paths,
    /// Without one, the store is a file under `paths`.
    pub database: Option<Database>,
    pub default_partition: String,
    pub patience: KillTimeouts,
    pub policy: SchedulerConfig,
    pub node_settings: NodeSettings,
    pub mail_program: Option<Hook>,
    pub access: AccessConfig,
    /// How many of the newest are kept.
    pub trace_records: u64,
    pub nodes: Vec<NodeConfig>,
    pub partitions: Vec<PartitionConfig>,
    /// About the keys that have no effect.
    pub notices: Vec<String>,
    /// Admins who could not be looked up, each with its line. A directory server may be away at
    /// boot, so they stop no daemon; see [`Self::strictly`].
    pub skipped: Vec<Invalid>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        read_file(path, Self::parse)
    }

    /// Reads `text` as if it were the file at the absolute `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Invalid> {
        let Keys::<File>(file) = read_yaml(text)?;
        let locate = |fault: Fault| fault.locate(without_mark(text));
        let skipped = unknown_admins(&file).map(locate).collect();
        let notices = unused::notices(&read_yaml(text)?);
        Ok(Self { skipped, notices, ..Self::check(file, path).map_err(locate)? })
    }

    /// For a file that someone has just edited, and is there to mend.
    pub fn require_known_admins(self) -> Result<Self, Invalid> {
        match self.skipped.first() {
            Some(why) => Err(invalid!("{}: {why}", Printable(self.paths.config()))),
            None => Ok(self),
        }
    }

    /// A key that differs, of those that a running controller cannot take up.
    pub fn needs_restart_after(&self, old: &Self) -> Option<&'static str> {
        let keys = [
            ("CraneBaseDir", self.paths == old.paths),
            ("Database", self.database == old.database),
            ("ControllerAddress", self.access.controllers == old.access.controllers),
            ("MetricsAddress", self.access.metrics == old.access.metrics),
        ];
        keys.into_iter().find_map(|(key, is_same)| (!is_same).then_some(key))
    }

    fn check(file: File, path: &Path) -> Result<Self, Fault> {
        let (policy, access) = (policy(&file)?, access(&file));
        let (node_settings, mail_program) =
            (hooks::node_settings(&file), hooks::mail_program(&file));
        if access.controllers.len() > 1 && file.database.is_none() {
            let place = Place { key: "ControllerAddress", entry: None };
            return Err(place.fault("several controllers need a Database to share"));
        }
        let can_join = !access.controllers.is_empty();
        let nodes = nodes::read(file.nodes.0, can_join)?;
        let partitions = partitions::read(file.partitions.0, &nodes, can_join)?;
        let usual =
            partitions.iter().find(|partition| partition.name == "main").unwrap_or(&partitions[0]);
        let default_partition =
            file.default_partition.map_or_else(|| usual.name.clone(), |Text(Name(name))| name);
        if !partitions.iter().any(|partition| partition.name == default_partition) {
            let place = Place { key: "DefaultPartition", entry: None };
            return Err(place.fault(format_args!("there is no partition {default_partition:?}")));
        }
        Ok(Self {
            cluster_name: file
                .cluster_name
                .map_or_else(|| "crane".to_owned(), |Text(Name(name))| name),
            paths: Paths::new(path, file.crane_base_dir.as_deref()),
            database: file.database.map(|Text(database)| database),
            default_partition,
            patience: KillTimeouts {
                over_time_limit: file
                    .over_time_limit
                    .map_or(Duration::ZERO, |Text(WithUnit(time))| time),
                kill_wait: file.kill_wait.map_or(Duration::from_secs(30), |Text(time)| time),
            },
            policy,
            node_settings,
            mail_program,
            access,
            trace_records: file.trace_records.map_or(1_000_000, |Text(most)| most.into()),
            nodes,
            partitions,
            skipped: Vec::new(),
            notices: Vec::new(),
        })
    }
}

fn read_file<T>(path: &Path, parse: fn(&str, &Path) -> Result<T, Invalid>) -> Result<T, Invalid> {
    let located = |error: &dyn std::fmt::Display| invalid!("{}: {error}", Printable(path));
    let path = std::path::absolute(path).map_err(|error| located(&error))?;
    let text = crate::bounds::FILE.read_text(&path).map_err(|error| located(&error))?;
    parse(&text, &path).map_err(|error| located(&error))
}

fn read_yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Invalid> {
    serde_yaml::from_str(without_mark(text))
        .map_err(|error| invalid!("{}{}", Printable(error.to_string()), unseen_cause(text)))
}

fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Points out what looks like a space and is not, since the YAML parser's errors do not.
fn unseen_cause(text: &str) -> String {
    let found = text.lines().zip(1..).find_map(|(line, number)| {
        let content = line.split('#').next().filter(|content| !content.trim().is_empty())?;
        if content.trim_start_matches(' ').starts_with('\t') {
            Some(format!(" (line {number} is indented with a tab; use spaces)"))
        } else {
            content.contains('\u{a0}').then(|| format!(" (line {number} has a no-break space)"))
        }
    });
    found.unwrap_or_default()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct File {
    cluster_name: Option<Text<Name>>,
    crane_base_dir: Option<PathBuf>,
    database: Option<Text<Database>>,
    default_partition: Option<Text<Name>>,
    kill_wait: Option<Text<Duration>>,
    over_time_limit: Option<Text<WithUnit>>,
    backfill: Option<Text<bool>>,
    backfill_depth: Option<Text<Count>>,
    starvation_age: Option<Text<WithUnit>>,
    priority_weight_age: Option<Text<u32>>,
    priority_weight_fair_share: Option<Text<u32>>,
    priority_weight_partition: Option<Text<u32>>,
    priority_decay_half_life: Option<Text<WithUnit>>,
    max_jobs_per_user: Option<Text<Count>>,
    max_submit_jobs_per_user: Option<Text<Count>>,
    max_requeues: Option<Text<u32>>,
    first_job_id: Option<Text<Count>>,
    trace_records: Option<Text<u32>>,
    node_timeout: Option<Text<Duration>>,
    prolog: Option<Text<ProgramPath>>,
    prolog_timeout: Option<Text<Period>>,
    epilog: Option<Text<ProgramPath>>,
    epilog_timeout: Option<Text<Period>>,
    health_check_program: Option<Text<ProgramPath>>,
    health_check_interval: Option<Text<Period>>,
    health_check_timeout: Option<Text<Period>>,
    mail_prog: Option<Text<ProgramPath>>,
    mail_timeout: Option<Text<Period>>,
    #[serde(default, alias = "ControlMachine")]
    controller_address: Addresses,
    metrics_address: Option<Text<Listener>>,
    #[serde(default)]
    admins: List<Text<Vec<Uid>>>,
    #[serde(default)]
    admin_hosts: List<Text<HostList>>,
    certificate_lifetime: Option<Text<Lifetime>>,
    crun_port_range: Option<Text<Ports>>,
    #[serde(default)]
    licenses: List<Keys<LicenceEntry>>,
    #[serde(default)]
    nodes: List<Keys<NodeEntry>>,
    #[serde(default)]
    partitions: List<Keys<PartitionEntry>>,
}

#[derive(Deserialize)]
struct LicenceEntry {
    name: Text<Name>,
    #[serde(alias = "count")]
    quantity: Text<Count>,
}

fn access(file: &File) -> AccessConfig {
    AccessConfig {
        controllers: file.controller_address.all(),
        metrics: file.metrics_address.as_ref().map(|Text(Listener(address))| address.clone()),
        admins: admins(file).filter_map(|(_, uid)| uid.clone().ok()).collect(),
        admin_hosts: hosts(&file.admin_hosts),
        certificate_lifetime: (file.certificate_lifetime.as_ref())
            .map_or(CERTIFICATE_LIFETIME, |Text(Lifetime(time))| *time),
        crun_ports: file.crun_port_range.as_ref().map(|Text(ports)| *ports).unwrap_or_default(),
    }
}

/// Each with the number of its entry.
fn admins(file: &File) -> impl Iterator<Item = (usize, &Result<u32, Invalid>)> {
    let entries = file.admins.0.iter().enumerate();
    entries.flat_map(|(entry, Text(users))| users.iter().map(move |Uid(uid)| (entry, uid)))
}

fn unknown_admins(file: &File) -> impl Iterator<Item = Fault> {
    admins(file).filter_map(|(entry, uid)| {
        Some(Place { key: "Admins", entry: Some(entry) }.fault(uid.as_ref().err()?))
    })
}

fn hosts(List(entries): &List<Text<HostList>>) -> HostList {
    entries.iter().flat_map(|Text(hosts)| hosts.0.clone()).collect()
}

fn policy(file: &File) -> Result<SchedulerConfig, Fault> {
    let number =
        |key: &Option<Text<u32>>, default| key.as_ref().map_or(default, |Text(number)| *number);
    let count = |key: &Option<Text<Count>>| key.as_ref().map(|Text(Count(count))| *count);
    let days = |key: &Option<Text<WithUnit>>, default: u64| {
        key.as_ref().map_or(Duration::from_secs(default * 86_400), |Text(WithUnit(time))| *time)
    };
    let mut licences: Vec<License> = Vec::new();
    for Keys(LicenceEntry { name: Text(Name(name)), quantity: Text(Count(count)) }) in
        &file.licenses.0
    {
        if licences.iter().any(|licence| licence.name == *name) {
            let place = Place { key: "Licenses", entry: Some(licences.len()) };
            return Err(place.fault(format_args!("{name} is listed twice")));
        }
        licences.push(License { name: name.clone(), count: *count });
    }
    Ok(SchedulerConfig {
        backfill: file.backfill.as_ref().is_none_or(|Text(backfill)| *backfill),
        backfill_depth: count(&file.backfill_depth).unwrap_or(500),
        starvation_age: days(&file.starvation_age, 3),
        weight_age: number(&file.priority_weight_age, 1000),
        weight_fair_share: number(&file.priority_weight_fair_share, 1000),
        weight_partition: number(&file.priority_weight_partition, 1000),
        half_life: days(&file.priority_decay_half_life, 7),
        max_jobs_per_user: count(&file.max_jobs_per_user),
        max_submit_jobs_per_user: count(&file.max_submit_jobs_per_user),
        max_requeues: number(&file.max_requeues, 100),
        first_job: count(&file.first_job_id).unwrap_or(1),
        licences,
    })
}

struct Name(String);

impl Scalar for Name {
    fn read(text: &str) -> Result<Self, Invalid> {
        is_plain_name(text)
            .then(|| Self(text.to_owned()))
            .ok_or_else(|| invalid!("{text:?} is not a name ({PLAIN_NAME})"))
    }
}

struct Count(u32);

impl Scalar for Count {
    fn read(text: &str) -> Result<Self, Invalid> {
        let count = digits(text).filter(|count| (1..=1_000_000).contains(count));
        count.map(Self).ok_or_else(|| invalid!("{text:?} is not a whole number from 1 to 1000000"))
    }
}

/// A length of time that Slurm counts in minutes, though the settings beside it are in seconds.
struct WithUnit(Duration);

impl Scalar for WithUnit {
    fn read(text: &str) -> Result<Self, Invalid> {
        if digits::<u64>(text).is_some_and(|number| number > 0) {
            return Err(invalid!("{text} could be seconds or minutes (write {text}s or {text}m)"));
        }
        Duration::read(text).map(Self)
    }
}

impl Scalar for Duration {
    fn read(text: &str) -> Result<Self, Invalid> {
        Ok(Self::from_secs(parse_seconds(text)?.into()))
    }
}

impl Scalar for TimeLimit {
    fn read(text: &str) -> Result<Self, Invalid> {
        Self::parse(text, Rounding::Exact)
    }
}

impl Scalar for Memory {
    fn read(text: &str) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl Scalar for HostList {
    fn read(text: &str) -> Result<Self, Invalid> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "KillWait: 5\nNodes:\n  - name: n[1-2]\n    cpu: 4\n    memory: 8G\n";

    fn parse(text: &str) -> Result<Config, Invalid> {
        Config::parse(text, Path::new("/etc/crane/config.yaml"))
    }

    #[test]
    fn a_file_as_people_type_it_reads_like_a_clean_one() {
        let typed = "\u{feff}kill_wait: '5s'\r\nNODES:\r\n- {Name: 'n1, n2', CPUs: \"4\", Memory: 8192 mb}\r\n";
        assert_eq!(parse(typed).unwrap(), parse(CLEAN).unwrap());
        assert_eq!(parse(CLEAN).unwrap().partitions[0].nodes.to_string(), "n[1-2]");
    }

    #[test]
    fn a_list_may_be_one_value_and_a_host_list_a_list() {
        let listed = "Admins: [root, 7]\nAdminHosts: [a1, a2]\n\
            Partitions: [{name: p, nodes: 'n[1-2]'}]\n\
            Nodes: [{name: 'n[1-2]', cpu: 1, memory: 1, features: [a, b], \
                     gres: [{name: gpu, File: '/dev/a,/dev/b'}, {name: x, DeviceFileList: [/dev/c]}]}]";
        let typed = "Admins: root, 7\nAdminHosts: a[1-2]\nLicenses:\n\
            Partitions: {name: p, nodes: [n1, n2]}\n\
            Nodes: {name: [n1, n2], cpu: 1, memory: 1, features: 'a,b', \
                    gres: [{name: gpu, File: [/dev/a, /dev/b]}, {name: x, DeviceFileList: /dev/c}]}";
        assert_eq!(parse(typed).unwrap(), parse(listed).unwrap());
        assert_eq!(parse(&format!("{CLEAN}Admins: 7")).unwrap().access.admins, [7]);
    }

    #[test]
    fn errors_name_the_place_and_the_cause() {
        for (addition, expected) in [
            ("KilWait: 3", ["line 6", r#"unknown key "KilWait" (try KillWait)"#]),
            ("killwait: 3", ["duplicate key KillWait", "line 6"]),
            ("NodeTimeout: 3\nSlurmdTimeout: 3", ["duplicate key NodeTimeout", "line 7"]),
            ("    cpu: 2", ["duplicate key cpu", "line 6"]),
            ("    features: a, b c", ["not a name", "line 6"]),
            ("Partitions: {name: a, nodes: []}", ["a has no nodes", "line 6"]),
            ("OverTimeLimit: 5", ["line 6", "write 5s or 5m"]),
            ("  - {name: n3, cpu: 0, memory: 1G}", ["line 6", "whole number"]),
            ("  - {name: n2, cpu: 1, memory: 1G}", ["Nodes", "n2 is listed twice at line 6"]),
            ("Partitions: [{name: a, nodes: n9}]", ["Partitions", "not under Nodes at line 6"]),
            ("DefaultPartition: gpu", ["line 6", "no partition"]),
            ("licences: [{name: a, count: 1},\n  {name: a, count: 2}]", ["line 7", "twice"]),
        ] {
            let error = parse(&format!("{CLEAN}{addition}\n")).unwrap_err().to_string();
            assert!(expected.iter().all(|part| error.contains(part)), "{addition}: {error}");
        }
    }
}
