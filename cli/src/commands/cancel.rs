//! ccancel: ends jobs and steps, or signals them.

mod confirm;

use std::collections::HashSet;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::api::{Change, ErrorClass, JobQuery, SignalTarget};
use crane_model::job::JobRef;
use crane_model::step::StepId;
use crane_model::warnings::SignalNumber;
use crane_protos::RpcError;

use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::job_ids::{JobOrStep, narrow, parse_id_list};
use crate::base::output::outln;
use crate::base::usage::UsageError;
use crate::client::changes::{JobResult, change_jobs};
use crate::client::controller::Controller;
use crate::client::notices::print_notices;
use crate::client::own_job::OwnJob;
use crate::format::filters::{ClientFilters, Filters};
use crate::slurm::job_errors;
use crate::slurm::variables::{is_on, with_defaults};

const VARIABLES: &[(&str, &str)] = &[
    ("account", "SCANCEL_ACCOUNT"),
    ("name", "SCANCEL_NAME"),
    ("partition", "SCANCEL_PARTITION"),
    ("qos", "SCANCEL_QOS"),
    ("states", "SCANCEL_STATE"),
    ("user", "SCANCEL_USER"),
    ("wckey", "SCANCEL_WCKEY"),
];

#[derive(Args)]
struct Options {
    /// Jobs or whole arrays, array tasks as JOB_TASK or JOB_[RANGE], or steps as JOB.STEP
    #[arg(value_name = "ID", value_parser = parse_id_list::<JobOrStep>)]
    targets: Vec<std::vec::Vec<JobOrStep>>,
    /// Send the job's warnings now, and end it when the longest lead has passed
    #[arg(long, conflicts_with_all = ["signal", "batch", "full"])]
    graceful: bool,
    /// Send this signal to the job's steps instead of ending it
    #[arg(short, long, value_name = "SIG")]
    signal: Option<SignalNumber>,
    /// Send it to the batch script's own process instead [default signal: KILL]
    #[arg(short, long, conflicts_with = "full")]
    batch: bool,
    /// Also send it to the script and every process that the script started
    #[arg(short, long)]
    full: bool,
    /// Print the ids of the jobs that were ended or signalled, as JSON
    #[arg(long, conflicts_with = "interactive")]
    json: bool,
    /// Ask before each job
    #[arg(short, long)]
    interactive: bool,
    /// Do not report jobs that have already ended
    #[arg(short = 'Q', long)]
    quiet: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    client_filters: ClientFilters,
}

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    with_defaults(Options::augment_args(command), dialect, VARIABLES)
        .about("End jobs or steps, or send them a signal")
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let mut options = Options::from_arg_matches(matches)?;
    options.interactive |= is_on("SCANCEL_INTERACTIVE", invocation.dialect);
    if !(options.batch || options.full || options.graceful) {
        options.batch = is_on("SCANCEL_BATCH", invocation.dialect);
        options.full = !options.batch && is_on("SCANCEL_FULL", invocation.dialect);
    }
    let filters = options.filters.query(invocation.dialect)?;
    let mut targets = options.targets.concat();
    let is_filtered = filters != JobQuery::default() || options.client_filters.are_given();
    if targets.is_empty() && !is_filtered {
        return Err(UsageError(
            "name a job, or choose some with --me, --user, --name, --partition or --states"
                .to_owned(),
        )
        .into());
    }
    if targets.iter().any(|target| target.1.is_some())
        && (options.graceful || options.batch || options.full)
    {
        return Err(UsageError(
            "--graceful, --batch and --full are for whole jobs, not steps".to_owned(),
        )
        .into());
    }

    let mut controller = Controller::find(invocation.config())?;
    // A filter that names no job and no user means only the jobs that the caller may change.
    let only_permitted_jobs = targets.is_empty() && filters.users.is_empty();
    if is_filtered || targets.len() > 1 || options.interactive {
        // An array's tasks all have one owner, so its id can stand for a long list of them.
        let cancels_whole_arrays = targets.is_empty()
            && filters == JobQuery { users: filters.users.clone(), ..JobQuery::default() }
            && !options.client_filters.are_given()
            && matches!(options.change(None), Change::Cancel { .. });
        let ids = targets.iter().map(|target| target.0.job).collect();
        let mut found = controller.jobs(&JobQuery { ids, history: false, ..filters }).await?;
        found.retain(|job| options.client_filters.matches(job));
        // Pending jobs go first, or they would start in the room that the others leave.
        found.sort_by_key(|job| job.state.value);
        if options.interactive {
            targets = confirm::ask(&targets, found)?;
            options.quiet |= targets.is_empty();
        } else if cancels_whole_arrays {
            let mut seen = HashSet::new();
            let jobs = found.iter().map(|job| job.array_job_id()).filter(|id| seen.insert(*id));
            targets = jobs.map(|job| JobOrStep(JobRef { job, tasks: None }, None)).collect();
        } else if is_filtered {
            targets = found.iter().flat_map(|job| narrow(&targets, job)).collect();
        } else {
            targets
                .sort_by_cached_key(|target| found.iter().position(|job| job.is_among(&target.0)));
        }
    }
    if targets.is_empty() && !options.quiet && invocation.dialect == Dialect::Crane {
        invocation.notice("no job matches");
    }

    let own_job = OwnJob::from_environment();
    targets.sort_by_cached_key(|target| own_job.is_among(&target.0));
    // A signal may kill this process, so its own job gets a request after the others are reported.
    let request_of = |JobOrStep(job, step): &JobOrStep| {
        let change = options.change(*step);
        (change, matches!(change, Change::Signal { .. }) && own_job.is_among(job))
    };
    let (mut code, mut done) = (0, Vec::new());
    for request in targets.chunk_by(|a, b| request_of(a) == request_of(b)) {
        let (change, _) = request_of(&request[0]);
        let is_signal = matches!(change, Change::Signal { .. });
        let jobs: Vec<_> = request.iter().map(|target| target.0.clone()).collect();
        for JobResult { target, result } in change_jobs(&mut controller, &jobs, change, false).await
        {
            let error = match result {
                Ok(changed) => {
                    print_notices(invocation, &changed);
                    done.push(changed.job.0);
                    continue;
                }
                Err(error) => error,
            };
            let Some(RpcError::Refused(refusal)) = error.downcast_ref() else { return Err(error) };
            let job = &jobs[target];
            match refusal.code.class() {
                ErrorClass::TooLate | ErrorClass::NotFound if options.quiet || is_filtered => {}
                ErrorClass::TooLate | ErrorClass::NotFound
                    if !is_signal && invocation.dialect == Dialect::Slurm => {}
                ErrorClass::TooLate if !is_signal => {
                    invocation.notice(format_args!("job {job} has already ended"))
                }
                ErrorClass::Forbidden if only_permitted_jobs => {}
                _ => code = job_errors::report(invocation, job, change, &error),
            }
        }
    }
    if options.json {
        outln!("{}", serde_json::json!({ "job_ids": done }))?;
    }
    Ok(code)
}

impl Options {
    fn change(&self, step: Option<StepId>) -> Change {
        let signal = |signal, target| Change::Signal { signal, target };
        match (self.signal, step) {
            (None, Some(step)) => Change::CancelStep(step),
            (Some(number), Some(step)) => signal(number, SignalTarget::Step(step)),
            (number, None) if self.batch => {
                signal(number.unwrap_or(SignalNumber::KILL), SignalTarget::Batch)
            }
            (Some(number), None) if self.full => signal(number, SignalTarget::Full),
            // As on Slurm, KILL for a whole job is a plain cancel.
            (None | Some(SignalNumber::KILL), None) => Change::Cancel { graceful: self.graceful },
            (Some(number), None) => signal(number, SignalTarget::Steps),
        }
    }
}
