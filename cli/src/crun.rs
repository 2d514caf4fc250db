//! crun: runs tasks as a step of the job that it is in, or as a job of their own.
//!
//! Each of the step's supervisors connects straight to crun, so output and forwarded signals need
//! neither daemon. The controller is watched only to learn of what never reaches a supervisor.

mod input;
mod lines;
pub(crate) mod listener;
mod manner;
mod output;
pub(crate) mod peer;
mod port;
mod session;
pub(crate) mod signals;
mod terminal;
pub(crate) mod watch;

use std::ffi::OsString;

use anyhow::Context;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use crane_model::{
    Files, JobId, JobSpec, JobSubmission, StepSpec, StepSubmission, TaskFiles, names_each_task,
};

use self::input::Input;
use self::listener::Listener;
use self::manner::Manner;
use self::output::Output;
use self::signals::Signals;
use self::watch::Watch;
use crate::controller::variable;
use crate::submit::options::{self, Source};
use crate::submit::{Request, base_name, random_key};
use crate::tool::{Dialect, Invocation, Tool};

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    let program = Arg::new("program")
        .value_name("PROGRAM")
        .required(true)
        .num_args(1..)
        .trailing_var_arg(true);
    Manner::augment_args(options::add_to(command, Tool::Run, dialect))
        .about("Run tasks: as a step of the job that this is in, or else as a new job")
        .arg(program.value_parser(value_parser!(OsString)).help("The program and its arguments"))
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let signals = Signals::listen()?;
    let mut request = Request::default();
    Source::new(Tool::Run, invocation.dialect).apply(matches, None, &mut request)?;
    let manner = Manner::from_arg_matches(matches)?;
    if manner.pty && manner.label {
        request.notices.push("--label has no effect with --pty".to_owned());
    }
    let command: Vec<OsString> =
        matches.get_many("program").into_iter().flatten().cloned().collect();

    let mut controller = invocation.controller()?;
    let (key, listener) = (random_key(), Listener::open(&mut controller).await?);

    let mut spec = request.job_spec(base_name(&command[0]), command, listener.io())?;
    // Only now, or the tasks would get the raised limit as their submitter's.
    crane_process::allow_many_files();
    if !manner.pty {
        spec.program.task_files = take_task_files(&mut request.files, manner.label);
    }
    let payload = request.payload(OsString::new());
    let input = Input::open(request.files.input.as_ref(), manner.pty, &spec.program.work_dir)?;
    spec.program.attachment.clone_from(&input.attachment);
    let output = Output::new(invocation, &request, manner, &spec.program.work_dir);
    let enclosing = match (manner.jobid, enclosing_job()) {
        (None, enclosing) => enclosing?,
        (Some(job), Ok(Some((own, run)))) if job == own => Some((job, run)),
        (Some(job), _) => Some((job, None)),
    };
    let accepted = match enclosing {
        Some((job, run)) => {
            let step =
                StepSubmission { key, job, run, spec: step_spec(spec, &mut request), payload };
            controller.submit(async |client| client.submit_step(&step).await).await?
        }
        None => {
            let job = JobSubmission { key, spec, payload };
            controller.submit(async |client| client.submit_job(&job).await).await?
        }
    };
    let watch = Watch::begin(invocation, controller, &request, accepted, enclosing.is_none());
    session::run(watch, manner, listener, signals, (input, output)).await
}

/// Leaves to the tasks the files that they can open for themselves, so that what is in them need
/// not pass through crun. Labels are crun's work.
fn take_task_files(files: &mut Files, is_labelled: bool) -> Option<TaskFiles> {
    let take = |pattern: &mut OsString| std::mem::replace(pattern, "/dev/null".into());
    let is_own = |pattern: &&mut OsString| !is_labelled && names_each_task(pattern);
    let is_pattern = |name: &&mut OsString| name.as_encoded_bytes().contains(&b'%');
    let error = files.error.get_or_insert_with(|| files.output.clone());
    let own = TaskFiles {
        error: Some(error).filter(is_own).map(take),
        output: Some(&mut files.output).filter(is_own).map(take),
        input: files.input.as_mut().filter(is_pattern).map(take),
        open_mode: files.open_mode,
    };
    (own.input.is_some() || own.output.is_some() || own.error.is_some()).then_some(own)
}

/// The job and the run that this process belongs to.
fn enclosing_job() -> anyhow::Result<Option<(JobId, Option<u32>)>> {
    let Some(job) = std::env::var("CRANE_JOB_ID").ok().filter(|job| !job.is_empty()) else {
        return Ok(None);
    };
    let run = variable("CRANE_RESTART_COUNT");
    Ok(Some((job.parse().context("CRANE_JOB_ID")?, run)))
}

fn step_spec(spec: JobSpec, request: &mut Request) -> StepSpec {
    for (option, is_given) in [
        ("--partition", !spec.partition.is_empty()),
        ("--account", !spec.account.is_empty()),
        ("--comment", !spec.comment.is_empty()),
        ("--hold", spec.hold),
        ("--constraint", spec.constraint.is_some()),
        ("--licenses", !spec.licences.is_empty()),
        ("--reservation", !spec.reservation.is_empty()),
        ("--nice", spec.nice != 0),
        ("--begin", spec.begin.is_some()),
        ("--deadline", spec.deadline.is_some()),
        ("--dependency", !spec.dependency.conditions.is_empty()),
    ] {
        if is_given {
            request.notices.push(format!("{option} is for a new job, and has no effect on a step"));
        }
    }
    let JobSpec {
        name,
        shape,
        required_nodes,
        excluded_nodes,
        limit,
        signals,
        program,
        memory,
        gres,
        ..
    } = spec;
    StepSpec {
        name,
        shape,
        required_nodes,
        excluded_nodes,
        limit,
        signals,
        overlap: request.overlap,
        exact: request.exact || spec.exclusive || shape.cpus_per_task.is_some(),
        memory,
        gres,
        program,
    }
}
