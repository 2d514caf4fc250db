//! cbatch: submits a script.

mod follow;
mod wait;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use crane_model::{Io, JobSubmission};
use serde_json::json;

use self::follow::Follower;
use crate::submit::options::{self, Source};
use crate::submit::script::Script;
use crate::submit::{Request, base_name, directives, random_key};
use crate::tool::{Dialect, Invocation, Tool, Usage, say};

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    let script = Arg::new("script")
        .value_name("SCRIPT")
        .num_args(1..)
        .trailing_var_arg(true)
        .value_parser(value_parser!(OsString));
    options::add_to(command, Tool::Batch, dialect)
        .about("Submit a batch script")
        .after_help("Options may also stand at the top of the script, on lines that start with #CBATCH or #SBATCH.")
        .arg(Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the job id as JSON"))
        .arg(script.help("The script and its arguments [default: standard input]"))
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let (request, submission) = prepare(invocation, matches)?;
    let notify = |notices: &[String]| {
        notices.iter().filter(|_| !request.quiet).for_each(|notice| invocation.notice(notice))
    };
    notify(&request.notices);

    let mut controller = invocation.controller()?;
    let follower = request.follow.then(|| Follower::new(&submission.spec));
    let accepted = controller.submit(async |client| client.submit_job(&submission).await).await;
    let accepted = accepted.map_err(|refusal| request.locate(refusal))?;
    notify(&accepted.notices);

    let job = accepted.step.job;
    match invocation.dialect {
        _ if matches.get_flag("json") => say!("{}", json!({ "job_id": job.0 }))?,
        _ if request.parsable => say!("{job}")?,
        _ if request.quiet => {}
        Dialect::Crane => say!("Job id allocated: {job}.")?,
        Dialect::Slurm => say!("Submitted batch job {job}")?,
    }
    if request.wait && submission.spec.array.is_some() {
        return wait::for_array(invocation, controller, job, request.quiet).await;
    }
    if request.wait || request.follow {
        return wait::for_job(invocation, &controller, job, follower, request.quiet).await;
    }
    Ok(0)
}

fn prepare(
    invocation: &Invocation,
    matches: &ArgMatches,
) -> anyhow::Result<(Request, JobSubmission)> {
    let dialect = invocation.dialect;
    let apply_command_line =
        |request: &mut Request| Source::new(Tool::Batch, dialect).apply(matches, None, request);
    let mut command: Vec<OsString> =
        matches.get_many("script").into_iter().flatten().cloned().collect();

    // The command line is read once alone, so that its errors come before any wait for stdin.
    let mut alone = Request::default();
    apply_command_line(&mut alone)?;
    let mut request = Request::default();
    let (name, script) = match alone.wrap {
        Some(_) if !command.is_empty() => {
            return Err(Usage("give a script or --wrap, not both".to_owned()).into());
        }
        Some(wrap) if wrap.as_encoded_bytes().trim_ascii().is_empty() => {
            return Err(Usage("the command in --wrap is empty".to_owned()).into());
        }
        Some(wrap) => ("wrap".into(), [b"#!/bin/sh\n", wrap.as_encoded_bytes(), b"\n"].concat()),
        None => {
            let script =
                Script::read(command.first().filter(|path| *path != "-"), &mut request.notices)?;
            directives::apply(&script, dialect, &mut request)?;
            (
                command
                    .first()
                    .filter(|path| *path != "-")
                    .map_or(invocation.name().into(), base_name),
                script.text,
            )
        }
    };
    apply_command_line(&mut request)?;

    if let Some(path) = command.first_mut().filter(|path| *path != "-") {
        *path = std::path::absolute(&path)?.into();
    }
    if request.follow && request.spec.array.is_some() {
        return Err(Usage(
            "--follow shows one job's output, so it cannot go with --array (try --wait)".to_owned(),
        )
        .into());
    }
    let mut files = request.files.clone();
    if files.output.is_empty() {
        let id = if request.spec.array.is_some() { "%A_%a" } else { "%j" };
        files.output = format!("{}-{id}.out", dialect.pick("Crane", "slurm")).into();
    }
    let spec = request.job_spec(name, command, Io::Files(files))?;
    let submission = JobSubmission {
        key: random_key(),
        spec,
        payload: request.payload(OsString::from_vec(script)),
    };
    Ok((request, submission))
}
