//! The one table of submission options. It serves the command line and a script's directives alike.

use std::ffi::{OsStr, OsString};
use std::str::FromStr;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use crane_model::{
    Invalid, Licence, Limit, MailTypes, Memory, MemoryRequest, OpenMode, Printable, SignalSpec,
    mail_addresses,
};

use super::Request;
use super::export::Export;
use super::gres;
use crate::moment::{self, Day};
use crate::tool::{Dialect, Tool, Usage};

struct Opt {
    /// The long name, then its other spellings.
    names: &'static [&'static str],
    /// Under the `c` name and under the `s` name.
    shorts: (Option<char>, Option<char>),
    /// What its value is called. Empty for a flag, and in brackets if it may be left out.
    value: &'static str,
    only: Option<&'static [Tool]>,
    help: &'static str,
    apply: fn(&mut Request, Given<'_>) -> Result<(), Invalid>,
}

/// One use of an option.
struct Given<'a> {
    bytes: &'a OsStr,
    dialect: Dialect,
    /// It is the first use on the command line, or the first in the script.
    is_first: bool,
}

const NONE: (Option<char>, Option<char>) = (None, None);

const fn both(letter: char) -> (Option<char>, Option<char>) {
    (Some(letter), Some(letter))
}

const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

const BATCH: Option<&[Tool]> = Some(&[Tool::Batch]);
const RUN: Option<&[Tool]> = Some(&[Tool::Run]);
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
        |request, given| request.spec.limit = Some(Limit::parse(given.text()?, given.dialect.rounding())?)),
    opt!(["signal"], (Some('s'), None), "[FLAGS:]SIG[@LEAD]", None,
        "Warn LEAD (60 s) before the end. Flags: B the script, T each task's first process, A also programs that the script runs",
        |request, given| add_signals(request, &given)?),
    opt!(["nodes"], both('N'), "MIN[-MAX]", None, "Number of nodes; with a range, as many as are free when it starts",
        |request, given| (request.spec.shape.nodes, request.spec.shape.most_nodes) = given.range()?),
    opt!(["ntasks"], both('n'), "COUNT", None, "Number of tasks",
        |request, given| request.spec.shape.tasks = Some(given.count()?)),
    opt!(["ntasks-per-node", "tasks-per-node"], NONE, "COUNT", None, "Tasks on each node; with --ntasks, the most on one",
        |request, given| request.spec.shape.tasks_per_node = Some(given.count()?)),
    opt!(["cpus-per-task"], both('c'), "COUNT", None, "CPUs for each task",
        |request, given| request.spec.shape.cpus_per_task = Some(given.count()?)),
    opt!(["mem"], NONE, "SIZE", None, "Memory on each node, in MiB or with K, M, G or T; 0 is all of it",
        |request, given| request.spec.memory = memory(given.parse()?, MemoryRequest::PerNode)),
    opt!(["mem-per-cpu"], NONE, "SIZE", None, "Memory for each CPU",
        |request, given| request.spec.memory = memory(given.parse()?, MemoryRequest::PerCpu)),
    opt!(["mem-per-gpu"], NONE, "SIZE", None, "Memory for each GPU",
        |request, given| request.spec.memory = memory(given.parse()?, MemoryRequest::PerGpu)),
    opt!(["gres"], NONE, "NAME[:TYPE][:COUNT],…", None, "Devices on each node, such as gpu, gpu:2 or gpu:a100:2; or none",
        |request, given| gres::set_gres(request, given.text()?)?),
    opt!(["gpus"], both('G'), "[TYPE:]COUNT", None, "GPUs in all, with at least one on each node",
        |request, given| request.spec.gres.gpus = gres::of_one_type(given.text()?)?),
    opt!(["gpus-per-node"], NONE, "[TYPE:]COUNT,…", None, "GPUs on each node",
        |request, given| gres::set_gpus_per_node(request, given.text()?)?),
    opt!(["gpus-per-task"], NONE, "[TYPE:]COUNT", None, "GPUs for each task, which is told of only its own",
        |request, given| request.spec.gres.gpus_per_task = gres::of_one_type(given.text()?)?),
    opt!(["cpus-per-gpu"], NONE, "COUNT", None, "CPUs for each GPU",
        |request, given| request.spec.gres.cpus_per_gpu = Some(given.count()?)),
    opt!(["ntasks-per-gpu"], NONE, "COUNT", None, "Tasks that share each GPU",
        |request, given| request.spec.gres.tasks_per_gpu = Some(given.count()?)),
    opt!(["partition"], both('p'), "NAMES", None, "Partition to run in or, of several, whichever can start it first",
        |request, given| request.spec.partition = given.text()?.to_owned()),
    opt!(["nodelist"], both('w'), "HOSTS", None, "Nodes that must be among those used",
        |request, given| request.spec.required_nodes = given.parse()?),
    opt!(["exclude"], both('x'), "HOSTS", None, "Nodes that must not be used",
        |request, given| request.spec.excluded_nodes = given.parse_unless_empty()?.unwrap_or_default()),
    opt!(["constraint"], (None, Some('C')), "FEATURES", None, "Features that every node must have: a, a&b, a|b or (a|b)&c",
        |request, given| request.spec.constraint = given.parse_unless_empty()?),
    opt!(["exclusive"], NONE, "", None, "Take whole nodes",
        |request, _| request.spec.exclusive = true),
    opt!(["licenses", "licences"], both('L'), "NAME[:COUNT],…", None, "Licences to hold while it runs",
        |request, given| request.spec.licences = licences(given.text()?)?),
    opt!(["reservation"], (Some('r'), None), "NAME", None, "Advance reservation to run in",
        |request, given| request.spec.reservation = given.text()?.to_owned()),
    opt!(["nice"], NONE, "[POINTS]", None, "Lower its priority by so much [default: 100]",
        |request, given| request.spec.nice = nice(given.text()?)?),
    opt!(["begin"], both('b'), "TIME", None, "Do not start before this: now+10m, 17:30 or 2030-01-31T17:30",
        |request, given| request.spec.begin = Some(moment::parse(given.text()?, Day::Next)?)),
    opt!(["deadline"], NONE, "TIME", None, "Give up if it could no longer end by this",
        |request, given| request.spec.deadline = Some(moment::parse(given.text()?, Day::Next)?)),
    opt!(["dependency"], both('d'), "CONDITIONS", None,
        "Wait for other jobs: after, afterok, afternotok, afterany or aftercorr with :JOB, or singleton; joined by , (all) or ? (any)",
        |request, given| request.spec.dependency = given.parse()?),
    opt!(["kill-on-invalid-dep"], NONE, "[yes|no]", None, "Cancel the job if its dependency can never be met",
        |request, given| request.spec.kill_on_invalid_dependency = yes_or_no(given.text()?)?),
    opt!(["array"], both('a'), "TASKS[%MOST]", BATCH, "Submit an array, such as 0-99, 1,3,7 or 0-99:4, running at most MOST at once",
        |request, given| request.spec.array = Some(given.parse()?)),
    opt!(["requeue"], NONE, "", BATCH, "Let the job be requeued [default]",
        |request, _| request.spec.requeue.never = false),
    opt!(["no-requeue"], NONE, "", BATCH, "Never run the job a second time",
        |request, _| request.spec.requeue.never = true),
    opt!(["requeue-on"], NONE, "timeout,exit:CODE", BATCH, "Requeue the job whenever a run ends in one of these ways",
        |request, given| request.spec.requeue.set_triggers(given.text()?)?),
    opt!(["max-requeues"], NONE, "COUNT", BATCH, "Hold the job once it has been requeued this often",
        |request, given| request.spec.requeue.most = Some(if given.text()? == "0" { 0 } else { given.count()? })),
    opt!(["job-name"], both('J'), "NAME", None, "Name to list it under",
        |request, given| request.spec.name = given.bytes.into()),
    opt!(["account"], both('A'), "NAME", None, "Account to list it under, and to count its use against",
        |request, given| request.spec.account = given.text()?.to_owned()),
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
        |request, given| request.chdir = Some(given.path()?.into())),
    opt!(["export"], NONE, "LIST", REMOTE, "Environment: ALL, NONE, NAME and NAME=VALUE, separated by commas",
        |request, given| request.export = Export::parse(given.bytes)?),
    opt!(["propagate"], NONE, "[LIMITS]", None, "Soft limits (ulimit) to pass on: ALL [default], NONE, or a list such as NOFILE,STACK",
        |request, given| request.propagate = given.parse()?),
    opt!(["input"], both('i'), "FILE", REMOTE, "File for standard input, or none; for crun also all or a task's number",
        |request, given| request.files.input = Some(given.file()?)),
    opt!(["output"], both('o'), "PATTERN", REMOTE, "File for standard output: %j job, %x name, %u user, %N node, %t task, %s step, %A array, %a array task",
        |request, given| request.files.output = given.file()?),
    opt!(["error"], both('e'), "PATTERN", REMOTE, "File for error output [default: the same as --output]",
        |request, given| request.files.error = Some(given.file()?)),
    opt!(["open-mode"], NONE, "append|truncate", REMOTE, "What to do with output files that exist",
        |request, given| request.files.open_mode = Some(open_mode(given.text()?)?)),
    opt!(["quiet"], both('Q'), "", None, "Print nothing but errors",
        |request, _| request.quiet = true),
    opt!(["wrap"], NONE, "COMMAND", BATCH, "Run this shell command instead of a script",
        |request, given| request.wrap = Some(given.bytes.into())),
    opt!(["parsable"], NONE, "", BATCH, "Print only the job id",
        |request, _| request.parsable = true),
    opt!(["wait"], both('W'), "", BATCH, "Wait for the job to end, and exit as it did",
        |request, _| request.wait = true),
    opt!(["follow"], NONE, "", BATCH, "As --wait, and show the job's output as it is written",
        |request, _| request.follow = true),
    opt!(["overlap"], NONE, "", RUN, "Share CPUs with the job's other steps instead of waiting for them",
        |request, _| request.overlap = true),
    opt!(["exact"], NONE, "", RUN, "Confine the step to the CPUs that it asks for, instead of to all of the job's",
        |request, _| request.exact = true),
];

fn of(tool: Tool) -> impl Iterator<Item = &'static Opt> {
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

/// Applies the options of one source, the script or the command line, in the order given.
pub(crate) struct Source {
    tool: Tool,
    dialect: Dialect,
    seen: Vec<&'static str>,
}

impl Source {
    pub(crate) fn new(tool: Tool, dialect: Dialect) -> Self {
        Self { tool, dialect, seen: Vec::new() }
    }

    /// `directive` is the place in the script, and `None` for the command line.
    pub(crate) fn apply(
        &mut self,
        matches: &ArgMatches,
        directive: Option<String>,
        request: &mut Request,
    ) -> Result<(), Usage> {
        let mut uses: Vec<(usize, &Opt, &OsString)> = Vec::new();
        for option in of(self.tool) {
            let places = matches.indices_of(option.names[0]).into_iter().flatten();
            let values = matches.get_many(option.names[0]).into_iter().flatten();
            uses.extend(places.zip(values).map(|(place, value)| (place, option, value)));
        }
        uses.sort_by_key(|(place, ..)| *place);
        for (_, option, bytes) in uses {
            let name = option.names[0];
            let given =
                Given { bytes, dialect: self.dialect, is_first: !self.seen.contains(&name) };
            (option.apply)(request, given)
                .map_err(|Invalid(why)| Usage(locate(&why, name, bytes)))?;
            self.seen.push(name);
            request.places.remove(name);
            request.places.extend(directive.clone().map(|place| (name, place)));
        }
        let mut sizes = MEMORY_OPTIONS.iter().filter(|name| self.seen.contains(name));
        if let Some((one, other)) = sizes.next().zip(sizes.next()) {
            return Err(Usage(format!("--{one} and --{other} cannot both be given")));
        }
        Ok(())
    }
}

/// Puts the option between what is wrong and the advice in brackets.
fn locate(why: &str, name: &str, value: &OsStr) -> String {
    let (fault, advice) =
        why.rfind(" (").filter(|_| why.ends_with(')')).map_or((why, ""), |at| why.split_at(at));
    format!("{fault} in --{name}={}{advice}", Printable(value))
}

impl Given<'_> {
    fn text(&self) -> Result<&str, Invalid> {
        self.bytes
            .to_str()
            .map(str::trim)
            .ok_or_else(|| Invalid("there are bytes that are not text".to_owned()))
    }

    fn parse<T: FromStr<Err = Invalid>>(&self) -> Result<T, Invalid> {
        self.text()?.parse()
    }

    fn count(&self) -> Result<u32, Invalid> {
        let text = self.text()?;
        let count = text.parse().ok().filter(|count| (1..=10_000_000).contains(count));
        count.ok_or_else(|| Invalid(format!("{text:?} is not a whole number from 1 to 10000000")))
    }

    /// An empty value is what an unset shell variable leaves, and asks for nothing.
    fn parse_unless_empty<T: FromStr<Err = Invalid>>(&self) -> Result<Option<T>, Invalid> {
        Some(self.text()?).filter(|text| !text.is_empty()).map(str::parse).transpose()
    }

    /// The least and, if it is more, the most.
    fn range(&self) -> Result<(Option<u32>, Option<u32>), Invalid> {
        let text = self.text()?;
        let (least, most) =
            text.split_once('-').filter(|(least, _)| !least.is_empty()).unwrap_or((text, text));
        let [least, most] =
            [least, most].map(|text| Given { bytes: text.as_ref(), ..*self }.count());
        match (least?, most?) {
            (least, most) if least > most => {
                Err(Invalid(format!("{text:?} is not a rising range")))
            }
            (least, most) => Ok((Some(least), Some(most).filter(|most| *most > least))),
        }
    }

    fn path(&self) -> Result<OsString, Invalid> {
        Some(self.bytes.to_owned())
            .filter(|path| !path.is_empty())
            .ok_or_else(|| Invalid("the name is empty".to_owned()))
    }

    fn file(&self) -> Result<OsString, Invalid> {
        if self.bytes.eq_ignore_ascii_case("none") { Ok("/dev/null".into()) } else { self.path() }
    }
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

fn yes_or_no(text: &str) -> Result<bool, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "" | "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err(Invalid(format!("{text:?} is neither yes nor no"))),
    }
}

fn open_mode(text: &str) -> Result<OpenMode, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "append" | "a" => Ok(OpenMode::Append),
        "truncate" | "t" => Ok(OpenMode::Truncate),
        _ => Err(Invalid(format!("unknown mode {text:?} (try append or truncate)"))),
    }
}
