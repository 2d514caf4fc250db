//! ccontrol: shows and changes jobs, nodes and reservations, with Slurm's `Key=Value` syntax.

mod job_keys;
mod key_value;
mod line;
mod membership;
mod options;
mod probes;
mod reservations;
pub(crate) mod show;
mod update_job;
mod update_limit;
mod update_node;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::api::{Change, ReservationVerb};
use crane_protos::RpcError;

use self::options::{Options, job_ids};
use crate::base::invocation::Invocation;
use crate::base::output::outln;
use crate::base::usage::UsageError;
use crate::client::changes::{JobResult, change_jobs};
use crate::client::controller::Controller;
use crate::client::notices::print_notices;
use crate::client::own_job::OwnJob;
use crate::slurm::{job_errors, version};

const HELP: &str = "\
Commands:
  show job [IDS] | step [IDS] | node [HOSTS] | partition [NAME] | reservation [NAME] | licenses
  show config | members | hostnames [HOSTS] | hostlist HOSTS
  update JobId=IDS TimeLimit=T | TimeLimit+=T | TimeLimit-=T | EndTime=TIME
  update JobId=IDS Name=TEXT Comment=TEXT Partition=NAMES Nice=N ArrayTaskThrottle=N …
  update NodeName=HOSTS State=drain|down|resume Reason=TEXT
  update NodeName=HOSTS State=drain Reason=TEXT Evict=T
  update NodeName=HOSTS Hardware=detect
  hold | release | suspend | resume IDS
  requeue | requeuehold [--graceful] IDS
  create | update ReservationName=NAME StartTime=TIME Duration=T Nodes=HOSTS Users=NAMES …
  delete ReservationName=NAME | NodeName=HOSTS
  reconfigure | ping | wait_job ID";

pub(crate) fn command(command: Command) -> Command {
    Options::augment_args(command)
        .about("Show or change jobs, nodes and partitions")
        .after_help(HELP)
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let options = Options::from_arg_matches(matches)?;
    let (verb, rest) = (options.words[0].to_ascii_lowercase(), &options.words[1..]);
    if options.graceful && !["requeue", "requeuehold"].contains(&verb.as_str()) {
        return Err(UsageError("--graceful is for requeue and requeuehold".to_owned()).into());
    }
    let requeue = |hold| match options.graceful {
        true => Change::RequeueGracefully { hold },
        false => Change::Requeue { hold },
    };
    let change = match verb.as_str() {
        "show" => return show::run(invocation, &options, rest).await,
        "version" => {
            let name = invocation.dialect.pick(invocation.name(), "slurm");
            return Ok(outln!("{name} {}", version::text(invocation.dialect)).map(|()| 0)?);
        }
        "ping" => return probes::ping(invocation).await,
        "wait_job" => return probes::wait_job(invocation, rest).await,
        "create" => {
            return reservations::run(invocation, &options, ReservationVerb::Create, rest).await;
        }
        "delete" if let Some(hosts) = membership::hosts_to_delete(rest) => {
            return membership::delete(invocation, hosts).await;
        }
        "reconfigure" | "reconfig" => return membership::reconfigure(invocation, rest).await,
        "delete" => {
            return reservations::run(invocation, &options, ReservationVerb::Delete, rest).await;
        }
        "update" if reservations::applies_to(rest) => {
            return reservations::run(invocation, &options, ReservationVerb::Update, rest).await;
        }
        "update" if update_node::applies_to(rest) => {
            return update_node::run(invocation, rest).await;
        }
        "requeue" => requeue(false),
        "requeuehold" => requeue(true),
        "update" => return update_job::run(invocation, &options, rest).await,
        "hold" => Change::Hold,
        "release" => Change::Release,
        "suspend" => Change::Suspend,
        "resume" => Change::Resume,
        _ => {
            return Err(UsageError(format!(
                "unknown command {verb:?} (try show, update, create, delete, hold, release, suspend, resume, requeue, reconfigure, ping or wait_job)"
            ))
            .into());
        }
    };
    let mut jobs = job_ids(rest)?;
    if jobs.is_empty() {
        return Err(UsageError(format!("name a job to {verb}")).into());
    }
    let (mut controller, mut code) = (Controller::find(invocation.config())?, 0);
    let own_job = OwnJob::from_environment();
    jobs.sort_by_cached_key(|job| own_job.is_among(job));
    for JobResult { target, result } in change_jobs(&mut controller, &jobs, change, false).await {
        match result {
            Ok(changed) => print_notices(invocation, &changed),
            Err(error) if matches!(error.downcast_ref(), Some(RpcError::Refused(_))) => {
                code = job_errors::report(invocation, &jobs[target], change, &error);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(code)
}
