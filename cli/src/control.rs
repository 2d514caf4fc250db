//! ccontrol: shows and changes things, in Slurm's `Key=Value` words.

mod amend;
mod history;
mod holdings;
mod membership;
mod probes;
pub(crate) mod refusals;
mod reserve;
mod settings;
mod show;
mod slurm_records;
mod tend;
mod update;
pub(crate) mod warnings;

use std::str::FromStr;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::{Change, Changed, Invalid, JobRef, ReservationVerb};
use crane_protos::CallError;

use crate::controller::includes_own_job;
use crate::tool::{Invocation, Usage, say};

const HELP: &str = "\
Commands:
  show job [IDS] | step [IDS] | node [HOSTS] | partition [NAME] | reservation [NAME] | licenses
  show config | members | hostnames [HOSTS] | hostlist HOSTS
  update JobId=IDS TimeLimit=T | TimeLimit+=T | TimeLimit-=T | EndTime=TIME
  update JobId=IDS Name=TEXT Comment=TEXT Partition=NAMES Nice=N ArrayTaskThrottle=N …
  update NodeName=HOSTS State=drain|down|resume Reason=TEXT
  hold | release | suspend | resume | requeue | requeuehold IDS
  create | update ReservationName=NAME StartTime=TIME Duration=T Nodes=HOSTS Users=NAMES …
  delete ReservationName=NAME | NodeName=HOSTS
  reconfigure | ping | wait_job ID";

#[derive(Args)]
struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show which CPUs and devices each job has, as ccontrol always does
    #[arg(short, long)]
    details: bool,
    /// Show each record on one line
    #[arg(short, long)]
    oneliner: bool,
    /// Raise a time limit even into a reservation
    #[arg(short, long)]
    force: bool,
    #[arg(value_name = "COMMAND", required = true)]
    words: Vec<String>,
}

pub(crate) fn command(command: Command) -> Command {
    Options::augment_args(command)
        .about("Show or change jobs, nodes and partitions")
        .after_help(HELP)
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let options = Options::from_arg_matches(matches)?;
    let (verb, rest) = (options.words[0].to_ascii_lowercase(), &options.words[1..]);
    let change = match verb.as_str() {
        "show" => return show::run(invocation, &options, rest).await,
        "version" => {
            let command = invocation.tool.command(invocation.dialect);
            let name = invocation.dialect.pick(invocation.name(), "slurm");
            return Ok(say!("{name} {}", command.get_version().unwrap_or_default()).map(|()| 0)?);
        }
        "ping" => return probes::ping(invocation).await,
        "wait_job" => return probes::wait_job(invocation, rest).await,
        "create" => return reserve::run(invocation, &options, ReservationVerb::Create, rest).await,
        "delete" if let Some(hosts) = membership::hosts_among(rest) => {
            return membership::delete(invocation, hosts).await;
        }
        "reconfigure" | "reconfig" => return membership::reconfigure(invocation, rest).await,
        "delete" => return reserve::run(invocation, &options, ReservationVerb::Delete, rest).await,
        "update" if reserve::is_meant(rest) => {
            return reserve::run(invocation, &options, ReservationVerb::Update, rest).await;
        }
        "update" if tend::is_meant(rest) => return tend::run(invocation, rest).await,
        "requeue" => Change::Requeue { hold: false },
        "requeuehold" => Change::Requeue { hold: true },
        "update" => return update::run(invocation, &options, rest).await,
        "hold" => Change::Hold,
        "release" => Change::Release,
        "suspend" => Change::Suspend,
        "resume" => Change::Resume,
        _ => {
            return Err(Usage(format!(
                "unknown command {verb:?} (try show, update, create, delete, hold, release, suspend, resume, requeue, reconfigure, ping or wait_job)"
            ))
            .into());
        }
    };
    let mut jobs = job_ids(rest)?;
    if jobs.is_empty() {
        return Err(Usage(format!("name a job to {verb}")).into());
    }
    let (mut controller, mut code) = (invocation.controller()?, 0);
    jobs.sort_by_cached_key(includes_own_job);
    for job in jobs {
        for answer in controller.change_all(&job, change, false).await {
            match answer {
                Ok(changed) => mention(invocation, &changed),
                Err(error) if matches!(error.downcast_ref(), Some(CallError::Refused(_))) => {
                    code = refusals::report(invocation, &job, change, &error);
                }
                Err(error) => return Err(error),
            }
        }
    }
    Ok(code)
}

/// Passes on what the controller had to add about a change that it made.
pub(crate) fn mention(invocation: &Invocation, changed: &Changed) {
    changed.notices.iter().for_each(|notice| invocation.notice(notice));
    if !changed.unconfirmed.0.is_empty() {
        let (job, nodes) = (changed.after.id, &changed.unconfirmed);
        invocation.notice(format_args!(
            "job {job}: the change is stored, but has not reached {nodes} yet; until it does, \
             the old terms hold there"
        ));
    }
}

/// Ids separated by commas or spaces, each perhaps written `JobId=ID`.
fn job_ids<Id: FromStr<Err = Invalid>>(words: &[impl AsRef<str>]) -> Result<Vec<Id>, Usage> {
    let lists = words.iter().map(AsRef::as_ref).map(|word| match word.split_once('=') {
        Some((key, list)) if is_job_key(key) => list,
        _ => word,
    });
    let ids = lists.flat_map(JobRef::split_list);
    ids.map(|id| id.parse().map_err(|error| Usage(format!("{error}")))).collect()
}

fn is_job_key(key: &str) -> bool {
    key.eq_ignore_ascii_case("jobid") || key.eq_ignore_ascii_case("job")
}
