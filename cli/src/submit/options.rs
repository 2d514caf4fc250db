//! The one table of submission options. It serves the command line, the environment and a
//! script's directives alike.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use clap::{Arg, ArgAction, Command, value_parser};
use crane_model::{
    Invalid, Licence, Limit, MailTypes, Memory, MemoryRequest, OpenMode, SignalSpec, mail_addresses,
};

use super::export::Export;
use super::given::Given;
use super::{Request, gres};
use crate::base::datetime::{self, Day};
use crate::base::dialect::Dialect;
use crate::base::tool::Tool;

pub(crate) struct Opt {
    /// The long name, then its other spellings.
    names: &'static [&'static str],
    /// Under the `c` name and under the `s` name.
    shorts: (Option<char>, Option<char>),
    /// What its value is called. Empty for a flag, and in brackets if it may be left out.
    value: &'static str,
    only: Option<&'static [Tool]>,
    help: &'static str,
    /// The variables that give its default, as [`super::source::variables`] reads them.
    pub variables: &'static str,
    pub(super) apply: fn(&mut Request, Given<'_>) -> Result<(), Invalid>,
}

impl Opt {
    const fn or(self, variables: &'static str) -> Self {
        Self { variables, ..self }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.names[0]
    }

    /// The option's value, or `None` if the variable leaves the option out.
    pub(super) fn read_variable<'a>(&self, value: &'a OsStr) -> Option<&'a OsStr> {
        let is_among = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
        match self.value {
            "" | "[user]" if is_among(&["0", "no", "false"]) => None,
            "" | "[user]" if is_among(&["", "1", "yes", "true"]) => Some("".as_ref()),
            _ => Some(value).filter(|value| !value.is_empty()),
        }
    }
}

const NONE: (Option<char>, Option<char>) = (None, None);

const fn both(letter: char) -> (Option<char>, Option<char>) {
    (Some(letter), Some(letter))
}

const BATCH: Option<&[Tool]> = Some(&[Tool::Batch]);
const RUN: Option<&[Tool]> = Some(&[Tool::Run]);
/// The commands that wait for their job to start.
const ATTENDED: Option<&[Tool]> = Some(&[Tool::Run, Tool::Alloc]);
/// The commands whose programs run on the nodes.
const REMOTE: Option<&[Tool]> = Some(&[Tool::Batch, Tool::Run]);

/// An option that stores its value: `|request, given| place = value`.
macro_rules! opt {
    ($names:expr, $shorts:expr, $value:literal, $only:expr, $help:literal, |$request:ident, $given:pat_param| $effect:expr) => {
        Opt {
            names: &$names,
            shorts: $shorts,
            value: $value,
            only: $only,
            help: $help,
            variables: "",
            apply: |$request, $given| {
                $effect;
                Ok(())
            },
        }
    };
}

#[rustfmt::skip]
const OPTIONS: &[Opt] = &[
    opt!(["time"], both('t'), "LIMIT", None, "Time limit: minutes, M:S, H:M:S, D-H:M:S, 90s, 5m, 2h or UNLIMITED",
        |request, given| request.spec.limit = Some(Limit::parse(given.text()?, given.dialect.rounding())?))
        .or("*_TIMELIMIT"),
    opt!(["signal"], (Some('s'), None), "[FLAGS:]SIG[@LEAD]", None,
        "Warn LEAD (60 s) before the end. Flags: B the script, T each task's first process, A also programs that the script runs",
        |request, given| add_signals(request, &given)?)
        .or("*_SIGNAL"),
    opt!(["nodes"], both('N'), "MIN[-MAX]", None, "Number of nodes; with a range, as many as are free when it starts",
        |request, given| (request.spec.shape.nodes, request.spec.shape.most_nodes) = given.range()?)
        .or("SLURM_JOB_NUM_NODES SLURM_NNODES"),
    opt!(["ntasks"], both('n'), "COUNT", None, "Number of tasks",
        |request, given| request.spec.shape.tasks = Some(given.count()?))
        .or("SLURM_NTASKS SLURM_NPROCS"),
    opt!(["ntasks-per-node", "tasks-per-node"], NONE, "COUNT", None, "Tasks on each node; with --ntasks, the most on one",
        |request, given| request.spec.shape.tasks_per_node = Some(given.count()?))
        .or("SLURM_NTASKS_PER_NODE"),
    opt!(["cpus-per-task"], both('c'), "COUNT", None, "CPUs for each task",
        |request, given| request.spec.shape.cpus_per_task = Some(given.count()?))
        .or("SRUN_CPUS_PER_TASK"),
    opt!(["mem"], NONE, "SIZE", None, "Memory on each node, in MiB or with K, M, G or T; 0 is all of it",
        |request, given| request.spec.memory = memory(given.parse()?, MemoryRequest::PerNode))
        .or("*_MEM_PER_NODE"),
    opt!(["mem-per-cpu"], NONE, "SIZE", None, "Memory for each CPU",
        |request, given| request.spec.memory = memory(given.parse()?, MemoryRequest::PerCpu))
        .or("*_MEM_PER_CPU"),
    opt!(["mem-per-gpu"], NONE, "SIZE", None, "Memory for each GPU",
        |request, given| request.spec.memory = memory(given.parse()?, MemoryRequest::PerGpu))
        .or("*_MEM_PER_GPU"),
    opt!(["gres"], NONE, "NAME[:TYPE][:COUNT],…", None, "Devices on each node, such as gpu, gpu:2 or gpu:a100:2; or none",
        |request, given| gres::set_gres(request, given.text()?)?)
        .or("SLURM_STEP_GRES *_GRES"),
    opt!(["gpus"], both('G'), "[TYPE:]COUNT", None, "GPUs in all, with at least one on each node",
        |request, given| request.spec.gres.gpus = gres::of_one_type(given.text()?)?)
        .or("*_GPUS"),
    opt!(["gpus-per-node"], NONE, "[TYPE:]COUNT,…", None, "GPUs on each node",
        |request, given| gres::set_gpus_per_node(request, given.text()?)?)
        .or("*_GPUS_PER_NODE"),
    opt!(["gpus-per-task"], NONE, "[TYPE:]COUNT", None, "GPUs for each task, which is told of only its own",
        |request, given| request.spec.gres.gpus_per_task = gres::of_one_type(given.text()?)?)
        .or("*_GPUS_PER_TASK"),
    opt!(["cpus-per-gpu"], NONE, "COUNT", None, "CPUs for each GPU",
        |request, given| request.spec.gres.cpus_per_gpu = Some(given.count()?))
        .or("*_CPUS_PER_GPU"),
    opt!(["ntasks-per-gpu"], NONE, "COUNT", None, "Tasks that share each GPU",
        |request, given| request.spec.gres.tasks_per_gpu = Some(given.count()?))
        .or("SLURM_NTASKS_PER_GPU"),
    opt!(["partition"], both('p'), "NAMES", None, "Partition to run in or, of several, whichever can start it first",
        |request, given| request.spec.partition = given.text()?.to_owned())
        .or("*_PARTITION"),
    opt!(["nodelist"], both('w'), "HOSTS", None, "Nodes that must be among those used",
        |request, given| request.spec.required_nodes = given.hosts()?),
    opt!(["nodefile"], (None, Some('F')), "FILE", None, "As --nodelist, from a file",
        |request, given| request.spec.required_nodes = given.hosts_in_file()?),
    opt!(["exclude"], both('x'), "HOSTS", None, "Nodes that must not be used",
        |request, given| request.spec.excluded_nodes = given.hosts()?),
    opt!(["constraint"], (None, Some('C')), "FEATURES", None, "Features that every node must have: a, a&b, a|b or (a|b)&c",
        |request, given| request.spec.constraint = given.parse_unless_empty()?)
        .or("*_CONSTRAINT"),
    opt!(["tmp"], NONE, "SIZE", None, "The least temporary disk that every node must have, in MiB or with K, M, G or T",
        |request, given| request.spec.tmp_disk = given.parse()?),
    opt!(["distribution"], (None, Some('m')), "block|cyclic", None, "Number the ranks node by node, or deal them round the nodes",
        |request, given| request.spec.program.distribution = given.parse()?)
        .or("*_DISTRIBUTION"),
    opt!(["cpu-bind", "cpu_bind"], NONE, "TYPE", RUN, "Tie each task to CPUs: none, cores or threads (its own), sockets, ldoms, map_cpu:LIST or mask_cpu:LIST",
        |request, given| request.spec.program.binding = given.parse()?)
        .or("SLURM_CPU_BIND"),
    opt!(["exclusive"], NONE, "[user]", None, "Take whole nodes; for a step, the same as --exact",
        |request, given| set_exclusive(request, given.text()?)?)
        .or("*_EXCLUSIVE"),
    opt!(["mincpus"], NONE, "COUNT", None, "The fewest CPUs to hold on each node",
        |request, given| request.spec.shape.least_cpus = Some(given.count()?)),
    opt!(["overcommit"], both('O'), "", None, "Hold one task's CPUs on each node, however many tasks run there",
        |request, _| { request.spec.shape.overcommit = true; request.tell("SLURM_OVERCOMMIT", "1") })
        .or("*_OVERCOMMIT"),
    opt!(["licenses", "licences"], both('L'), "NAME[:COUNT],…", None, "Licences to hold while it runs",
        |request, given| request.spec.licences = licences(given.text()?)?),
    opt!(["reservation"], (Some('r'), None), "NAME", None, "Advance reservation to run in",
        |request, given| request.spec.reservation = given.text()?.to_owned())
        .or("*_RESERVATION"),
    opt!(["nice"], NONE, "[POINTS]", None, "Lower its priority by so much [default: 100]",
        |request, given| request.spec.nice = nice(given.text()?)?),
    opt!(["begin"], both('b'), "TIME", None, "Do not start before this: now+10m, 17:30 or 2030-01-31T17:30",
        |request, given| request.spec.begin = Some(datetime::parse(given.text()?, Day::Next)?)),
    opt!(["deadline"], NONE, "TIME", None, "Give up if it could no longer end by this",
        |request, given| request.spec.deadline = Some(datetime::parse(given.text()?, Day::Next)?)),
    opt!(["dependency"], both('d'), "CONDITIONS", None,
        "Wait for other jobs: after, afterok, afternotok, afterany or aftercorr with :JOB, or singleton; joined by , (all) or ? (any)",
        |request, given| { request.spec.dependency = given.parse()?; request.tell("SLURM_JOB_DEPENDENCY", given.bytes) })
        .or("SLURM_DEPENDENCY"),
    opt!(["kill-on-invalid-dep"], NONE, "[yes|no]", None, "Cancel the job if its dependency can never be met",
        |request, given| request.spec.kill_on_invalid_dependency = given.yes_or_no()?),
    opt!(["array"], both('a'), "TASKS[%MOST]", BATCH, "Submit an array, such as 0-99, 1,3,7 or 0-99:4, running at most MOST at once",
        |request, given| request.spec.array = Some(given.parse()?))
        .or("SBATCH_ARRAY_INX"),
    opt!(["requeue"], NONE, "", BATCH, "Let the job be requeued [default]",
        |request, _| request.spec.requeue.never = false)
        .or("SBATCH_REQUEUE"),
    opt!(["no-requeue"], NONE, "", BATCH, "Never run the job a second time",
        |request, _| request.spec.requeue.never = true)
        .or("SBATCH_NO_REQUEUE"),
    opt!(["requeue-on"], NONE, "timeout,exit:CODE", BATCH, "Requeue the job whenever a run ends in one of these ways",
        |request, given| request.spec.requeue.set_triggers(given.text()?)?),
    opt!(["max-requeues"], NONE, "COUNT", BATCH, "Hold the job once it has been requeued this often",
        |request, given| request.spec.requeue.most = Some(given.count_from_zero()?)),
    opt!(["job-name"], both('J'), "NAME", None, "Name to list it under",
        |request, given| request.spec.name = given.bytes.into())
        .or("SBATCH_JOB_NAME SLURM_JOB_NAME"),
    opt!(["account"], both('A'), "NAME", None, "Account to list it under, and to count its use against",
        |request, given| request.spec.account = given.text()?.to_owned())
        .or("*_ACCOUNT"),
    opt!(["qos"], both('q'), "NAME", None, "Quality of service to list it under; it sets no limit or priority",
        |request, given| request.spec.qos = given.text()?.to_owned())
        .or("*_QOS"),
    opt!(["wckey"], NONE, "KEY", None, "Kind of workload to list it under",
        |request, given| request.spec.wckey = given.text()?.to_owned())
        .or("*_WCKEY"),
    opt!(["clusters", "cluster"], (None, Some('M')), "NAMES", None, "Submit only if this cluster is among these, or they are \"all\"",
        |request, given| request.clusters = given.text()?.to_owned())
        .or("*_CLUSTERS"),
    opt!(["comment"], NONE, "TEXT", None, "Text to keep with the job",
        |request, given| request.spec.comment = given.bytes.into()),
    opt!(["mail-type"], NONE, "TYPES", None,
        "When to send mail: BEGIN, END, FAIL, REQUEUE, INVALID_DEPEND, ALL, NONE, TIME_LIMIT, TIME_LIMIT_50, _80 or _90; ARRAY_TASKS for each task",
        |request, given| request.spec.mail_types = if given.is_first { MailTypes::NONE } else { request.spec.mail_types }.with(given.text()?)?),
    opt!(["mail-user"], NONE, "ADDRESSES", None, "Whom to send it to [default: you]",
        |request, given| request.spec.mail_user = mail_addresses(given.text()?)?),
    opt!(["hold"], both('H'), "", None, "Keep the job pending until it is released",
        |request, _| request.spec.hold = true),
    opt!(["chdir"], both('D'), "DIR", None, "Working directory",
        |request, given| request.chdir = Some(given.path()?.into()))
        .or("SLURM_REMOTE_CWD SLURM_WORKING_DIR"),
    opt!(["export"], NONE, "LIST", REMOTE, "Environment: ALL, NONE, NAME and NAME=VALUE, separated by commas",
        |request, given| request.export = Export::parse(given.bytes)?)
        .or("SBATCH_EXPORT SRUN_EXPORT_ENV SLURM_EXPORT_ENV"),
    opt!(["export-file"], NONE, "FILE", BATCH, "Environment as NAME=VALUE entries that end in NUL, from a file or a numbered descriptor",
        |request, given| request.export_file = Some(export_file(&given)?)),
    opt!(["propagate"], NONE, "[LIMITS]", None, "Soft limits (ulimit) to pass on: ALL [default], NONE, or a list such as NOFILE,STACK",
        |request, given| request.propagate = given.parse()?),
    opt!(["input"], both('i'), "FILE", REMOTE, "File for standard input, or none; for crun also all or a task's number",
        |request, given| request.files.input = Some(given.file()?))
        .or("SBATCH_INPUT SLURM_STDINMODE SRUN_INPUT"),
    opt!(["output"], both('o'), "PATTERN", REMOTE, "File for standard output: %j job, %x name, %u user, %N node, %t task, %s step, %A array, %a array task",
        |request, given| request.files.output = given.file()?)
        .or("SBATCH_OUTPUT SLURM_STDOUTMODE SRUN_OUTPUT"),
    opt!(["error"], both('e'), "PATTERN", REMOTE, "File for error output [default: the same as --output]",
        |request, given| request.files.error = Some(given.file()?))
        .or("SBATCH_ERROR SLURM_STDERRMODE SRUN_ERROR"),
    opt!(["open-mode"], NONE, "append|truncate", REMOTE, "What to do with output files that exist",
        |request, given| set_open_mode(request, given.text()?)?)
        .or("*_OPEN_MODE"),
    opt!(["quiet"], both('Q'), "", None, "Print nothing but errors",
        |request, _| request.quiet = true),
    opt!(["test-only"], NONE, "", REMOTE, "Check the job and estimate its start, without submitting it",
        |request, _| request.spec.is_trial = true),
    opt!(["immediate"], both('I'), "[SECONDS]", ATTENDED, "Give up if it has not started within this time [default: 1]",
        |request, given| request.immediate = Some(given.seconds()?.unwrap_or(Duration::from_secs(1))).filter(|wait| !wait.is_zero()))
        .or("*_IMMEDIATE"),
    opt!(["interpreter"], NONE, "PROGRAM", BATCH, "Run the script with this, whatever its first line says",
        |request, given| request.interpreter = Some(given.path()?)),
    opt!(["repeat"], NONE, "COUNT", BATCH, "Submit the job so many times",
        |request, given| request.repeat = Some(given.count()?)),
    opt!(["ignore-pbs"], NONE, "", BATCH, "Do not point out #PBS and #BSUB lines, which are never read",
        |request, _| request.ignores_pbs = true)
        .or("SBATCH_IGNORE_PBS"),
    opt!(["wrap"], NONE, "COMMAND", BATCH, "Run this shell command instead of a script",
        |request, given| request.wrap = Some(given.bytes.into())),
    opt!(["parsable"], NONE, "", BATCH, "Print only the job id",
        |request, _| request.parsable = true),
    opt!(["wait"], both('W'), "", BATCH, "Wait for the job to end, and exit as it did",
        |request, _| request.wait = true)
        .or("*_WAIT"),
    opt!(["follow"], NONE, "", BATCH, "As --wait, and show the job's output as it is written",
        |request, _| request.follow = true),
    opt!(["overlap"], NONE, "", RUN, "Share CPUs with the job's other steps instead of waiting for them",
        |request, _| request.overlap = true)
        .or("SLURM_OVERLAP"),
    opt!(["exact"], NONE, "", RUN, "Confine the step to the CPUs that it asks for, instead of to all of the job's",
        |request, _| request.exact = true)
        .or("SLURM_EXACT"),
    opt!(["jobid"], NONE, "JOB", RUN, "Run as a step of this job of yours, from inside it or not",
        |request, given| request.run_options.jobid = Some(given.parse()?)),
    opt!(["relative"], (None, Some('r')), "PLACE", RUN, "Start the step on this one of the job's nodes, counting from 0",
        |request, given| request.run_options.relative = Some(given.count_from_zero()?)),
    opt!(["multi-prog"], NONE, "", RUN, "PROGRAM is a file whose lines are task numbers, a program and its arguments",
        |request, _| request.run_options.multi_prog = true),
    opt!(["pty"], NONE, "", RUN, "Give task 0 a terminal, and the other tasks /dev/null",
        |request, _| request.run_options.pty = true),
    opt!(["label"], both('l'), "", RUN, "Put the task's number before each line",
        |request, _| request.run_options.label = true)
        .or("SLURM_LABELIO"),
    opt!(["unbuffered"], both('u'), "", RUN, "Show the start of a line without waiting for its end",
        |request, _| request.run_options.unbuffered = true)
        .or("SLURM_UNBUFFEREDIO"),
    opt!(["mpi"], NONE, "KIND", RUN, "How an MPI program's ranks find each other: pmix (Open MPI), pmi2 (MPICH), none, or list",
        |request, given| request.run_options.mpi = given.parse()?)
        .or("SLURM_MPI_TYPE"),
    opt!(["kill-on-bad-exit"], both('K'), "[0|1]", RUN, "End every task when one fails, and exit as that one did [default: 1 with --mpi, or else 0]",
        |request, given| request.run_options.kill_on_bad_exit = Some(given.yes_or_no()?))
        .or("SLURM_KILL_BAD_EXIT"),
    opt!(["wait"], both('W'), "SECONDS", RUN, "End the other tasks this long after the first has exited; 0 waits for ever",
        |request, given| request.run_options.wait = given.seconds()?.filter(|wait| !wait.is_zero()))
        .or("*_WAIT"),
];

pub(crate) fn of(tool: Tool) -> impl Iterator<Item = &'static Opt> {
    OPTIONS.iter().filter(move |option| option.only.is_none_or(|only| only.contains(&tool)))
}

pub(crate) fn add_to(command: Command, tool: Tool, dialect: Dialect) -> Command {
    command.args(of(tool).map(|Opt { names, shorts, value, help, .. }| {
        let argument = Arg::new(names[0])
            .long(names[0])
            .aliases(&names[1..])
            .short(dialect.pick(shorts.0, shorts.1));
        let argument =
            argument.help(help).action(ArgAction::Append).value_parser(value_parser!(OsString));
        if value.is_empty() {
            argument.num_args(0).default_missing_value("")
        } else if let Some(value) = value
            .strip_prefix('[')
            .and_then(|value| value.strip_suffix(']'))
            .filter(|value| !value.contains('['))
        {
            argument
                .value_name(value)
                .num_args(0..=1)
                .require_equals(true)
                .default_missing_value("")
        } else {
            argument.value_name(value).allow_hyphen_values(true)
        }
    }))
}

fn add_signals(request: &mut Request, given: &Given<'_>) -> Result<(), Invalid> {
    let text = given.text()?;
    let signals = SignalSpec::parse_list(text)?;
    if given.is_first || given.dialect == Dialect::Slurm {
        request.spec.signals.clear();
    }
    if !given.is_first && given.dialect == Dialect::Slurm {
        request.notices.push(format!(
            "--signal={text} replaces the one before it (to have both, join them with a comma)"
        ));
    }
    request.spec.signals.extend(signals);
    Ok(())
}

fn memory(amount: Memory, request: fn(Memory) -> MemoryRequest) -> MemoryRequest {
    if amount.0 == 0 { MemoryRequest::WholeNode } else { request(amount) }
}

fn licences(text: &str) -> Result<Vec<Licence>, Invalid> {
    if text.is_empty() { Ok(Vec::new()) } else { Licence::parse_list(text) }
}

fn nice(text: &str) -> Result<i32, Invalid> {
    if text.is_empty() {
        Ok(100)
    } else {
        text.parse().map_err(|_| Invalid(format!("{text:?} is not a whole number")))
    }
}

fn set_exclusive(request: &mut Request, from_whom: &str) -> Result<(), Invalid> {
    match from_whom.to_ascii_lowercase().as_str() {
        "" | "exclusive" => {}
        "user" | "mcs" | "topo" => request
            .notices
            .push(format!("--exclusive={from_whom} takes whole nodes, as --exclusive does")),
        _ => return Err(Invalid(format!("unknown kind {from_whom:?} (try --exclusive alone)"))),
    }
    request.spec.exclusive = true;
    Ok(())
}

fn export_file(given: &Given<'_>) -> Result<OsString, Invalid> {
    given
        .count_from_zero()
        .map(|descriptor| format!("/dev/fd/{descriptor}").into())
        .or_else(|_| given.path())
}

/// The job is told, so that srun in it opens its own files in the same way.
fn set_open_mode(request: &mut Request, text: &str) -> Result<(), Invalid> {
    let (mode, letter) = match text.to_ascii_lowercase().as_str() {
        "append" | "a" => (OpenMode::Append, "a"),
        "truncate" | "t" => (OpenMode::Truncate, "t"),
        _ => return Err(Invalid(format!("unknown mode {text:?} (try append or truncate)"))),
    };
    request.files.open_mode = Some(mode);
    request.tell("SLURM_OPEN_MODE", letter);
    Ok(())
}
