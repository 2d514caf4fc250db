//! `ccontrol show`: records as lines of `Key=Value`.

mod allocations;
mod config;
mod history;
mod partition;
mod slurm_records;
pub(crate) mod warnings;

use anyhow::{Context, bail, ensure};
use crane_model::api::PartitionReport;
use crane_model::{
    HostList, JobQuery, JobRef, Printable, PrintableJson, Reservation, StepSelection,
};
use jiff::Timestamp;
use serde_json::json;

use super::line::Line;
use super::options::{Options, is_reservation_word, job_ids};
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::job_ids::JobOrStep;
use crate::base::output::outln;
use crate::base::usage::UsageError;
use crate::base::users::user_name;
use crate::client::controller::Controller;
use crate::format::escapes;
use crate::format::filters::Named;
use crate::format::job_fields::{self, JobRow};
use crate::format::node_fields::{self, NodeRow};
use crate::format::value::{Field, Value, to_json};
use crate::slurm::job_errors::report_unknown_job;

/// The keys of each line. Each is a name of a field in the listings' tables.
type Keys = &'static [&'static [&'static str]];

const JOB: Keys = &[
    &["JobId", "ArrayJobId", "ArrayTaskId", "JobName"],
    &["UserId", "GroupId", "Account", "QOS", "WCKey", "Partition"],
    &["Priority", "Nice"],
    &["JobState", "Reason", "Dependency"],
    &["Requeue", "Restarts", "ExitCode", "BatchFlag"],
    &["RunTime", "TimeLimit", "TimeLeft"],
    &["SubmitTime", "EligibleTime"],
    &["StartTime", "EndTime", "Deadline"],
    &["Features", "Licenses", "Reservation"],
    &["NodeList"],
    &["BatchHost"],
    &["NumNodes", "NumCPUs", "NumTasks", "Memory", "CPUs/Task"],
    &["ReqTRES"],
    &["AllocTRES"],
    &["TresPerJob", "TresPerNode", "TresPerTask"],
    &["Command"],
    &["WorkDir"],
    &["StdErr"],
    &["StdOut"],
    &["Comment"],
    &["Detail"],
];
const STEP: Keys = &[
    &["JobId", "Name"],
    &["State", "ExitCode", "StartTime", "RunTime", "TimeLimit"],
    &["NodeList", "NumNodes", "NumCPUs", "NumTasks"],
    &["AllocTRES"],
    &["Detail"],
];
const NODE: Keys = &[
    &["NodeName", "State"],
    &["CPUAlloc", "CPUTot"],
    &["RealMemory", "AllocMem"],
    &["AvailableFeatures"],
    &["Gres", "GresUsed"],
    &["Cgroups"],
    &["NotEnforced"],
    &["Reason"],
    &["ReasonUser", "ReasonTime"],
];

/// Keys that are shown only when they have a value.
const OPTIONAL: &[&str] = &[
    "Reason",
    "ReasonUser",
    "ReasonTime",
    "Cgroups",
    "NotEnforced",
    "BatchHost",
    "ArrayJobId",
    "ArrayTaskId",
    "Features",
    "Licenses",
    "Reservation",
    "Comment",
    "Detail",
    "StdErr",
    "StdOut",
    "TresPerJob",
    "TresPerNode",
    "TresPerTask",
];

pub(super) struct Record {
    lines: Vec<Line>,
    /// Printed in place of `lines`, such as scontrol's layout.
    formatted: Option<Vec<String>>,
    pub json: serde_json::Value,
}

impl Record {
    fn new<Row>(fields: &[Field<Row>], keys: Keys, row: &Row) -> Self {
        let pair = |key: &&'static str| {
            // Here an array task goes by its own id, as on Slurm.
            let value =
                (Field::named(fields, if *key == "JobId" { "JobIDRaw" } else { key })?.get)(row);
            let is_absent = matches!(value, Value::Missing(_)) && OPTIONAL.contains(key);
            match is_absent || value.text(false).is_empty() {
                true if OPTIONAL.contains(key) => None,
                true => Some((*key, Value::Missing("(null)"))),
                false => Some((*key, value)),
            }
        };
        let lines = keys.iter().map(|line| line.iter().filter_map(pair).collect::<Line>());
        Self {
            lines: lines.filter(|line| !line.is_empty()).collect(),
            formatted: None,
            json: to_json(fields, row),
        }
    }

    /// For something that no listing shows.
    fn of_lines(lines: Vec<Line>) -> Self {
        let json =
            lines.iter().flatten().map(|(key, value)| (snake_case(key), value.json())).collect();
        Self { lines, formatted: None, json }
    }

    fn add(&mut self, name: &str, lines: Vec<Line>) {
        let object = |line: &Line| {
            line.iter()
                .map(|(key, value)| (key.to_lowercase(), value.json()))
                .collect::<serde_json::Value>()
        };
        self.json[name] = lines.iter().map(object).collect();
        self.lines.extend(lines);
    }
}

/// Something was named that does not exist.
#[derive(Debug)]
enum Unknown {
    Job(JobRef),
    Node(String),
    Partition(String),
}

impl std::fmt::Display for Unknown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Job(job) => write!(f, "there is no job {job}"),
            Self::Node(name) => write!(f, "there is no node {name}"),
            Self::Partition(name) => write!(f, "there is no partition {name:?}"),
        }
    }
}

pub(super) async fn run(
    invocation: &Invocation,
    options: &Options,
    words: &[String],
) -> anyhow::Result<u8> {
    let result = show(invocation, options, words).await;
    let error = result.as_ref().err().filter(|_| invocation.dialect == Dialect::Slurm);
    match error.and_then(|error| error.downcast_ref::<Unknown>()) {
        None => return result,
        Some(Unknown::Job(_)) => return Ok(report_unknown_job()),
        Some(Unknown::Node(name)) => outln!("Node {name} not found")?,
        Some(Unknown::Partition(name)) => outln!("Partition {} not found", Printable(name))?,
    }
    Ok(1)
}

async fn show(invocation: &Invocation, options: &Options, words: &[String]) -> anyhow::Result<u8> {
    let first = words.first().map_or("", String::as_str);
    let (entity, named) =
        first.split_once('=').map_or((first, None), |(entity, name)| (entity, Some(name)));
    let names: Vec<&str> =
        named.into_iter().chain(words.iter().skip(1).map(String::as_str)).collect();
    let entity = unabbreviated(entity);
    let records = match entity.as_str() {
        "jobs" | "jobid" => jobs(invocation, options, &names, false).await?,
        "steps" => jobs(invocation, options, &names, true).await?,
        "nodes" | "nodename" => nodes(invocation, &names).await?,
        "partitions" | "partitionname" => partitions(invocation, &names).await?,
        entity if is_reservation_word(entity) => reservations(invocation, &names).await?,
        "licenses" | "licence" | "licences" => licences(invocation, &names).await?,
        "members" => {
            let lines = super::membership::members(invocation, &names).await?;
            lines.into_iter().map(|line| Record::of_lines(vec![line])).collect()
        }
        "config" => return config::show(invocation, options.json).await,
        form @ ("hostlist" | "hostlistsorted") if !names.is_empty() => {
            let mut hosts: HostList = names.join(",").parse()?;
            if form == "hostlistsorted" {
                hosts.0.sort_by_cached_key(crane_model::NodeName::natural_order);
            }
            outln!("{hosts}")?;
            return Ok(0);
        }
        "hostname" | "hostnames" => return host_names(&names, options, invocation.dialect),
        _ => {
            return Err(UsageError(format!(
                "cannot show {entity:?} (try job, step, node, partition, reservation, licenses, config, members, hostlist HOSTS or hostnames)"
            ))
            .into());
        }
    };
    if options.json {
        outln!(
            "{:#}",
            PrintableJson(
                records.into_iter().map(|record| record.json).collect::<serde_json::Value>()
            )
        )?;
        return Ok(0);
    }
    if records.is_empty() && invocation.dialect == Dialect::Slurm {
        let nothing = [("job", "jobs"), ("res", "reservations")];
        let nothing = nothing.iter().find(|(start, _)| entity.starts_with(start));
        nothing.iter().try_for_each(|(_, what)| outln!("No {what} in the system"))?;
    }
    for record in records {
        let keys =
            record.lines.iter().flatten().map(|(key, _)| *key).chain(OPTIONAL.iter().copied());
        let text = |line: &Line| {
            line.iter()
                .map(|(key, value)| {
                    format!("{key}={}", escapes::in_record(&value.text(false), keys.clone()))
                })
                .collect::<Vec<_>>()
                .join(" ")
        };
        let lines = record.formatted.unwrap_or_else(|| record.lines.iter().map(text).collect());
        if options.oneliner {
            outln!("{}", lines.join(" "))?
        } else {
            outln!("{}\n", lines.join("\n   "))?
        }
    }
    Ok(0)
}

/// The first whose name starts so, or else the word itself.
fn unabbreviated(word: &str) -> String {
    let word = word.to_ascii_lowercase();
    let names = ["config", "jobs", "licenses", "nodes", "partitions", "reservations", "steps"];
    let name = names.iter().find(|name| !word.is_empty() && name.starts_with(&word));
    name.map_or(word, |name| (*name).to_owned())
}

async fn jobs(
    invocation: &Invocation,
    options: &Options,
    names: &[&str],
    steps: bool,
) -> anyhow::Result<Vec<Record>> {
    let targets: Vec<JobOrStep> = job_ids(names)?;
    let wanted: Vec<JobRef> = targets.iter().map(|target| target.0.clone()).collect();
    let named = Named { jobs: Vec::from_iter((!wanted.is_empty()).then(|| wanted.clone())) };
    let ids = named.ids();
    let query = JobQuery {
        history: !ids.is_empty(),
        ids,
        steps: StepSelection::All,
        events: !steps,
        estimates: !steps,
        ..JobQuery::default()
    };
    let mut reports = Controller::find(invocation.config())?.jobs(&query).await?;
    reports.retain(|report| named.admits(report));
    if let Some(unknown) =
        wanted.iter().find(|one| !reports.iter().any(|report| report.job.is_among(one)))
    {
        bail!(Unknown::Job(unknown.clone()));
    }
    let mut rows: Vec<JobRow> = reports.into_iter().flat_map(JobRow::all).collect();
    let is_named = |row: &JobRow, JobOrStep(job, step): &JobOrStep| {
        row.report.job.is_among(job)
            && step.is_none_or(|step| row.step().is_some_and(|own| own.key.step == step))
    };
    if let Some(JobOrStep(job, Some(step))) = targets
        .iter()
        .find(|target| target.1.is_some() && !rows.iter().any(|row| is_named(row, target)))
    {
        bail!("there is no step {job}.{step}");
    }
    rows.retain(|row| match row.step() {
        Some(_) => {
            steps && (targets.is_empty() || targets.iter().any(|target| is_named(row, target)))
        }
        None => !steps,
    });
    let record = |row: JobRow| {
        let mut record = Record::new(job_fields::FIELDS, if steps { STEP } else { JOB }, &row);
        record.formatted = (invocation.dialect == Dialect::Slurm).then(|| match steps {
            true => slurm_records::step(&row),
            false => slurm_records::job(&row, options.details),
        });
        record.add("allocation", allocations::lines(&row.shares()));
        if !steps {
            record.add("warnings", warnings::lines(&row.report));
            record.add("events", row.report.events.iter().filter_map(history::line).collect());
        }
        record
    };
    Ok(rows.into_iter().map(record).collect())
}

async fn nodes(invocation: &Invocation, names: &[&str]) -> anyhow::Result<Vec<Record>> {
    let chosen: HostList =
        if names.is_empty() { HostList::default() } else { names.join(",").parse()? };
    let cluster = Controller::find(invocation.config())?.cluster().await?;
    for name in &chosen.0 {
        ensure!(
            cluster.nodes.iter().any(|node| node.name == *name),
            Unknown::Node(name.to_string())
        );
    }
    let partitions = NodeRow::by_partition(&cluster);
    let any = partitions.first().context("the cluster has no partition")?;
    let nodes =
        cluster.nodes.iter().filter(|node| chosen.0.is_empty() || chosen.0.contains(&node.name));
    let record = |node: &crane_model::NodeReport| {
        let row = any.with(vec![node.clone()]);
        let mut record = Record::new(node_fields::FIELDS, NODE, &row);
        let homes = partitions
            .iter()
            .filter(|row| row.nodes.contains(node))
            .map(|row| row.partition.name.as_str());
        let homes = homes.collect::<Vec<_>>().join(",");
        record.formatted = invocation.dialect.pick(None, Some(slurm_records::node(&row, &homes)));
        record.lines.push(vec![("Partitions", Value::Text(homes))]);
        record.json = record
            .lines
            .iter()
            .flatten()
            .map(|(key, value)| {
                (
                    Field::named(node_fields::FIELDS, key).map_or("partitions", |field| field.key),
                    value.json(),
                )
            })
            .collect();
        record
    };
    Ok(nodes.map(record).collect())
}

async fn partitions(invocation: &Invocation, names: &[&str]) -> anyhow::Result<Vec<Record>> {
    let cluster = Controller::find(invocation.config())?.cluster().await?;
    let mut rows: Vec<_> =
        NodeRow::by_partition(&cluster).into_iter().zip(&cluster.partitions).collect();
    for name in names {
        ensure!(
            rows.iter().any(|(_, report)| report.name == *name),
            Unknown::Partition((*name).to_owned())
        );
    }
    rows.retain(|(_, report)| names.is_empty() || names.contains(&report.name.as_str()));
    let record = |(row, report): &(NodeRow, &PartitionReport)| {
        let (settings, mut json) = (report.shown_settings(), to_json(node_fields::FIELDS, row));
        for setting in settings.iter() {
            let key = snake_case(&setting.key);
            if let Some(value) = setting.value.as_ref().filter(|_| json.get(&key).is_none()) {
                json[key] = value.as_str().into();
            }
        }
        let formatted = Some(partition::lines(row, &settings, invocation.dialect));
        Record { lines: Vec::new(), formatted, json }
    };
    Ok(rows.iter().map(record).collect())
}

async fn reservations(invocation: &Invocation, names: &[&str]) -> anyhow::Result<Vec<Record>> {
    let cluster = Controller::find(invocation.config())?.cluster().await?;
    for name in names {
        ensure!(
            cluster.reservations.iter().any(|known| known.name == *name),
            "there is no reservation {name:?}"
        );
    }
    let chosen = cluster
        .reservations
        .iter()
        .filter(|known| names.is_empty() || names.contains(&known.name.as_str()));
    Ok(chosen.map(|known| reservation(known, cluster.now)).collect())
}

pub(super) fn reservation(known: &Reservation, now: Timestamp) -> Record {
    let flags = [("MAINT", known.maintenance), ("IGNORE_JOBS", known.ignores_jobs)];
    Record::of_lines(vec![
        vec![
            ("ReservationName", Value::shown(&known.name)),
            ("StartTime", Value::Moment(known.start)),
            ("EndTime", Value::moment(Some(known.end()).filter(|end| *end < Timestamp::MAX))),
            ("Duration", Value::limit(known.duration)),
        ],
        vec![
            ("Nodes", Value::shown(&known.nodes)),
            ("NodeCnt", Value::Number(known.nodes.0.len() as u64)),
            (
                "Flags",
                Value::list(flags.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name)),
            ),
        ],
        vec![
            ("Users", Value::list(known.users.iter().map(|uid| user_name(*uid)))),
            ("Accounts", Value::list(&known.accounts)),
            ("State", Value::shown(if known.is_active(now) { "ACTIVE" } else { "INACTIVE" })),
            (
                "MaxStartDelay",
                known.max_start_delay.map_or(Value::Missing("(null)"), Value::Length),
            ),
        ],
    ])
}

async fn licences(invocation: &Invocation, names: &[&str]) -> anyhow::Result<Vec<Record>> {
    let all = Controller::find(invocation.config())?.cluster().await?.licences;
    for name in names {
        ensure!(all.iter().any(|known| known.total.name == *name), "there is no licence {name:?}");
    }
    let chosen =
        all.iter().filter(|known| names.is_empty() || names.contains(&known.total.name.as_str()));
    let record = |known: &crane_model::LicenceReport| {
        let counts = [
            ("Total", known.total.count),
            ("Used", known.used),
            ("Free", known.total.count.saturating_sub(known.used)),
        ];
        let counts = counts.map(|(key, count)| (key, Value::Number(count.into())));
        Record::of_lines(vec![
            vec![("LicenseName", Value::shown(&known.total.name))],
            counts.into(),
        ])
    };
    Ok(chosen.map(record).collect())
}

fn snake_case(key: &str) -> String {
    let letters = key.chars().flat_map(|letter| {
        letter.is_uppercase().then_some('_').into_iter().chain(letter.to_lowercase())
    });
    letters.skip(1).collect()
}

fn host_names(names: &[&str], options: &Options, dialect: Dialect) -> anyhow::Result<u8> {
    let list = if names.is_empty() {
        std::env::var(dialect.pick("CRANE_JOB_NODELIST", "SLURM_JOB_NODELIST"))
            .context("name a host list, or run this inside a job")?
    } else {
        names.join(",")
    };
    let names: Vec<String> = list.parse::<HostList>()?.0.iter().map(ToString::to_string).collect();
    outln!("{}", if options.json { json!(names).to_string() } else { names.join("\n") })?;
    Ok(0)
}
