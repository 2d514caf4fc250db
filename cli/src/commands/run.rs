//! crun: runs tasks as a step of the job that it is in, or as a job of their own.
//!
//! Each of the step's supervisors connects straight to crun, so output and forwarded signals need
//! neither daemon. The controller is watched only for events that no supervisor sees, such as
//! the wait in the queue.

mod input;
mod line_buffer;
mod mpi;
mod multi_prog;
mod output;
mod session;
mod terminal;

use std::ffi::OsString;

use anyhow::{Context, ensure};
use clap::{Arg, ArgMatches, Command, value_parser};
use crane_model::api::{JobQuery, JobSubmission, StepSubmission};
use crane_model::job::{JobId, JobSpec};
use crane_model::step::{BatchFiles, StepSpec, TaskFiles};
use crane_model::text::is_per_task_pattern;

use self::input::Input;
use self::output::Output;
use super::interactive::listener::Listener;
use super::interactive::signals::Signals;
use super::interactive::watch::StepWatch;
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::output::outln;
use crate::base::process::variable;
use crate::base::tool::Tool;
use crate::base::usage::UsageError;
use crate::client::controller::Controller;
use crate::submit::run_options::MpiChoice;
use crate::submit::source::apply_invocation;
use crate::submit::{Request, base_name, operands, options, random_key};

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    let program = Arg::new("program")
        .value_name("PROGRAM")
        .required_unless_present("mpi")
        .num_args(1..)
        .trailing_var_arg(true);
    options::add_to(command, Tool::Run, dialect)
        .about("Run tasks: as a step of the job that this is in, or else as a new job")
        .arg(program.value_parser(value_parser!(OsString)).help("The program and its arguments"))
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let signals = Signals::listen()?;
    let mut request = Request::default();
    apply_invocation(invocation, matches, &mut request)?;
    let run_options = request.run_options;
    if run_options.mpi == MpiChoice::List {
        return Ok(outln!("{}", mpi::LIST).map(|()| 0)?);
    }
    if run_options.pty && run_options.label {
        request.notices.push("--label has no effect with --pty".to_owned());
    }
    let words = operands(invocation, matches, "program")?;
    let name = base_name(words.first().ok_or(UsageError("name a program to run".to_owned()))?);
    let command = if run_options.multi_prog { multi_prog::command(&words)? } else { words };
    // `--test-only` always tests a new job, even inside another.
    let enclosing =
        job_of_step(invocation.dialect, run_options.jobid)?.filter(|_| !request.spec.is_trial);
    if run_options.relative.is_some() && enclosing.is_none() {
        return Err(UsageError(
            "--relative is for a step, and this is in no job (try --nodelist)".to_owned(),
        )
        .into());
    }

    let mut controller = Controller::find(invocation.config())?;
    request.check_clusters(&mut controller).await?;
    let (key, listener) = (random_key(), Listener::open(&mut controller).await?);

    let mut spec = request.job_spec(name, command, listener.io())?;
    // After the spec has copied the ulimits, so that the raised limit is not propagated to the tasks.
    crane_process::raise_file_limit();
    spec.program.mpi = run_options.mpi();
    if !run_options.pty {
        spec.program.task_files = take_task_files(&mut request.files, run_options.label);
    }
    let payload = request.payload(OsString::new())?;
    let input = Input::open(request.files.input.as_ref(), run_options.pty, &spec.program.work_dir)?;
    spec.program.attachment.clone_from(&input.attachment);
    let output = Output::new(invocation, &request, run_options, &spec.program.work_dir);
    let accepted = match enclosing {
        Some((job, run)) => {
            let job_only = options::of(Tool::Run).filter(|option| option.is_job_only);
            let ignored =
                job_only.map(|option| option.name()).filter(|name| matches.contains_id(name));
            request.notices.extend(
                ignored
                    .map(|name| format!("--{name} is for a new job, and has no effect on a step")),
            );
            if let Some(skipped) = run_options.relative {
                apply_relative(&mut controller, job, skipped, &mut spec).await?;
            }
            let spec = step_spec(spec, job, &request);
            let step = StepSubmission { key, job, run, spec, payload };
            let accepted = controller.call(async |client| client.submit_step(&step).await).await;
            let headline = format_args!("Unable to create step for job {job}");
            accepted.map_err(|error| request.explain(invocation, headline, error))?
        }
        None => {
            let job = JobSubmission { key, spec, payload };
            let accepted = controller.call(async |client| client.submit_job(&job).await).await;
            accepted.map_err(|error| {
                request.explain(invocation, "Unable to allocate resources", error)
            })?
        }
    };
    if request.spec.is_trial {
        invocation.notices(&accepted.notices);
        return Ok(0);
    }
    let watch = StepWatch::start(invocation, controller, &request, accepted, enclosing.is_none());
    session::run(watch, run_options, listener, signals, (input, output)).await
}

/// Takes out the per-task files, which the tasks open themselves so that the data need not pass
/// through crun. Labelled output is not taken, because crun adds the labels.
fn take_task_files(files: &mut BatchFiles, is_labelled: bool) -> Option<TaskFiles> {
    let take = |pattern: &mut OsString| std::mem::replace(pattern, "/dev/null".into());
    let is_per_task = |pattern: &&mut OsString| !is_labelled && is_per_task_pattern(pattern);
    let is_pattern = |name: &&mut OsString| name.as_encoded_bytes().contains(&b'%');
    let error = files.error.get_or_insert_with(|| files.output.clone());
    let own = TaskFiles {
        error: Some(error).filter(is_per_task).map(take),
        output: Some(&mut files.output).filter(is_per_task).map(take),
        input: files.input.as_mut().filter(is_pattern).map(take),
        open_mode: files.open_mode,
    };
    (own.input.is_some() || own.output.is_some() || own.error.is_some()).then_some(own)
}

/// The job that the step is for and, if this process is in it, the job's run number.
fn job_of_step(
    dialect: Dialect,
    named: Option<JobId>,
) -> anyhow::Result<Option<(JobId, Option<u32>)>> {
    let name = dialect.pick("CRANE_JOB_ID", "SLURM_JOB_ID");
    let job = match (named, std::env::var(name)) {
        (Some(job), _) => job,
        (None, Ok(job)) if !job.is_empty() => job.parse().context(name)?,
        _ => return Ok(None),
    };
    Ok(Some((job, variable("CRANE_RESTART_COUNT").filter(|_| is_inside(job)))))
}

fn is_inside(job: JobId) -> bool {
    variable("CRANE_JOB_ID") == Some(job)
}

/// Turns `--relative` into required and excluded nodes.
async fn apply_relative(
    controller: &mut Controller,
    job: JobId,
    skipped: u32,
    spec: &mut JobSpec,
) -> anyhow::Result<()> {
    let reports = controller.jobs(&JobQuery::of(job)).await?;
    let Some(mut nodes) = reports.first().map(|job| job.node_list().0) else { return Ok(()) };
    let wanted = spec.shape.nodes.unwrap_or(1) as usize;
    ensure!(
        skipped as usize + wanted <= nodes.len(),
        "--relative={skipped} leaves too few of job {job}'s {} nodes",
        nodes.len()
    );
    spec.excluded_nodes.0.extend(nodes.drain(..skipped as usize));
    if spec.shape.nodes.is_some() {
        spec.required_nodes.0.extend(nodes.drain(..wanted));
    }
    Ok(())
}

fn step_spec(spec: JobSpec, job: JobId, request: &Request) -> StepSpec {
    let shape = spec.shape;
    StepSpec {
        name: spec.name,
        shape,
        required_nodes: spec.required_nodes,
        excluded_nodes: spec.excluded_nodes,
        limit: spec.limit,
        signals: spec.signals,
        overlap: request.overlap,
        exact: request.exact
            || (!shape.overcommit && (spec.exclusive || shape.cpus_per_task.is_some())),
        memory: spec.memory,
        gres: spec.gres,
        program: spec.program,
        is_external: !is_inside(job),
    }
}
