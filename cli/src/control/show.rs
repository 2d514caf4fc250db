//! `ccontrol show`: records as lines of `Key=Value`.

use anyhow::{Context, bail, ensure};
use crane_model::{HostList, JobId, JobQuery, StepSelection};
use serde_json::json;

use super::{Options, history, job_ids, warnings};
use crate::cancel::Target;
use crate::listing::job_fields::{self, JobRow};
use crate::listing::node_fields::{self, NodeRow};
use crate::listing::{Field, Value, to_json};
use crate::tool::{Dialect, Invocation, Usage, say};

pub(super) type Line = Vec<(&'static str, Value)>;

/// The keys of each line. Each is a name of a field in the listings' tables.
type Keys = &'static [&'static [&'static str]];

const JOB: Keys = &[
    &["JobId", "JobName"],
    &["UserId", "Account", "Partition"],
    &["JobState", "Reason"],
    &["Restarts", "ExitCode"],
    &["RunTime", "TimeLimit", "TimeLeft"],
    &["SubmitTime", "StartTime", "EndTime"],
    &["NodeList"],
    &["NumNodes", "NumCPUs", "NumTasks", "Memory"],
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
    &["Detail"],
];
const NODE: Keys = &[&["NodeName", "State"], &["CPUAlloc", "CPUTot"], &["RealMemory", "AllocMem"]];
const PARTITION: Keys = &[
    &["PartitionName", "Default"],
    &["DefaultTime", "MaxTime"],
    &["Nodes"],
    &["TotalCPUs", "TotalNodes"],
];

/// Keys that are shown only when they have a value.
const OPTIONAL: [&str; 4] = ["Comment", "Detail", "StdErr", "StdOut"];

struct Record {
    lines: Vec<Line>,
    json: serde_json::Value,
}

impl Record {
    fn new<Row>(fields: &[Field<Row>], keys: Keys, row: &Row) -> Self {
        let pair = |key: &&'static str| {
            let value = (Field::named(fields, key)?.get)(row);
            match value.text(false).is_empty() {
                true if OPTIONAL.contains(key) => None,
                true => Some((*key, Value::Missing("(null)"))),
                false => Some((*key, value)),
            }
        };
        let lines = keys.iter().map(|line| line.iter().filter_map(pair).collect::<Line>());
        Self { lines: lines.filter(|line| !line.is_empty()).collect(), json: to_json(fields, row) }
    }

    fn add(&mut self, name: &str, lines: Vec<Line>, shown: bool) {
        let object = |line: &Line| {
            line.iter()
                .map(|(key, value)| (key.to_lowercase(), value.json()))
                .collect::<serde_json::Value>()
        };
        self.json[name] = lines.iter().map(object).collect();
        self.lines.extend(lines.into_iter().filter(|_| shown));
    }
}

pub(super) async fn run(
    invocation: &Invocation,
    options: &Options,
    words: &[String],
) -> anyhow::Result<u8> {
    let first = words.first().map_or("", String::as_str);
    let (entity, named) =
        first.split_once('=').map_or((first, None), |(entity, name)| (entity, Some(name)));
    let names: Vec<&str> =
        named.into_iter().chain(words.iter().skip(1).map(String::as_str)).collect();
    let records = match entity.to_ascii_lowercase().as_str() {
        "job" | "jobs" | "jobid" => jobs(invocation, &names, false).await?,
        "step" | "steps" => jobs(invocation, &names, true).await?,
        "node" | "nodes" | "nodename" => nodes(invocation, &names).await?,
        "partition" | "partitions" | "partitionname" => partitions(invocation, &names).await?,
        "hostname" | "hostnames" => return host_names(&names, options),
        _ => {
            return Err(Usage(format!(
                "cannot show {entity:?} (try job, step, node, partition or hostnames)"
            ))
            .into());
        }
    };
    if options.json {
        say!("{:#}", records.into_iter().map(|record| record.json).collect::<serde_json::Value>())?;
        return Ok(0);
    }
    for record in records {
        let text = |line: &Line| {
            line.iter()
                .map(|(key, value)| format!("{key}={}", value.text(false)))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let lines: Vec<String> = record.lines.iter().map(text).collect();
        if options.oneliner {
            say!("{}", lines.join(" "))?
        } else {
            say!("{}\n", lines.join("\n   "))?
        }
    }
    Ok(0)
}

async fn jobs(invocation: &Invocation, names: &[&str], steps: bool) -> anyhow::Result<Vec<Record>> {
    let targets: Vec<Target> = job_ids(names)?;
    let ids: Vec<JobId> = targets.iter().map(|target| target.0).collect();
    let query = JobQuery {
        history: !ids.is_empty(),
        ids,
        steps: StepSelection::All,
        events: !steps,
        ..JobQuery::default()
    };
    let reports = invocation.controller()?.jobs(&query).await?;
    if let Some(unknown) =
        query.ids.iter().find(|id| reports.iter().all(|report| report.job.id != **id))
    {
        bail!("there is no job {unknown}");
    }
    let mut rows: Vec<JobRow> = reports.into_iter().flat_map(JobRow::all).collect();
    let is_named = |row: &JobRow, Target(job, step): &Target| {
        row.report.job.id == *job
            && step.is_none_or(|step| row.step().is_some_and(|own| own.key.step == step))
    };
    if let Some(Target(job, Some(step))) = targets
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
        if !steps {
            let shown = invocation.dialect == Dialect::Crane;
            record.add("warnings", warnings::lines(&row.report), shown);
            record.add(
                "events",
                row.report.events.iter().filter_map(history::line).collect(),
                shown,
            );
        }
        record
    };
    Ok(rows.into_iter().map(record).collect())
}

async fn nodes(invocation: &Invocation, names: &[&str]) -> anyhow::Result<Vec<Record>> {
    let chosen: HostList =
        if names.is_empty() { HostList::default() } else { names.join(",").parse()? };
    let cluster = invocation.controller()?.cluster().await?;
    for name in &chosen.0 {
        ensure!(cluster.nodes.iter().any(|node| node.name == *name), "there is no node {name}");
    }
    let partitions = NodeRow::by_partition(&cluster);
    let any = partitions.first().context("the cluster has no partition")?;
    let nodes =
        cluster.nodes.iter().filter(|node| chosen.0.is_empty() || chosen.0.contains(&node.name));
    let record = |node: &crane_model::NodeReport| {
        let mut record = Record::new(node_fields::FIELDS, NODE, &any.with(vec![node.clone()]));
        let homes = partitions
            .iter()
            .filter(|row| row.nodes.contains(node))
            .map(|row| row.partition.name.as_str());
        record.lines.push(vec![("Partitions", Value::Text(homes.collect::<Vec<_>>().join(",")))]);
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
    let mut rows = NodeRow::by_partition(&invocation.controller()?.cluster().await?);
    for name in names {
        ensure!(
            rows.iter().any(|row| row.partition.name == *name),
            "there is no partition {name:?}"
        );
    }
    rows.retain(|row| names.is_empty() || names.contains(&row.partition.name.as_str()));
    Ok(rows.iter().map(|row| Record::new(node_fields::FIELDS, PARTITION, row)).collect())
}

fn host_names(names: &[&str], options: &Options) -> anyhow::Result<u8> {
    let list = if names.is_empty() {
        std::env::var("CRANE_JOB_NODELIST").context("name a host list, or run this inside a job")?
    } else {
        names.join(",")
    };
    let names: Vec<String> = list.parse::<HostList>()?.0.iter().map(ToString::to_string).collect();
    say!("{}", if options.json { json!(names).to_string() } else { names.join("\n") })?;
    Ok(0)
}
