//! cacct: jobs and their steps, finished or not.

use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::{Invalid, JobQuery, StepSelection};
use jiff::Timestamp;

use super::job_fields::{FIELDS, JobRow};
use super::layout::{Layout, Style};
use super::{Filters, Named, Presentation};
use crate::moment::{self, Day};
use crate::tool::{Dialect, Invocation};

const COLUMNS: &str = "JobID,JobName,Partition,User,AllocCPUS,State,ExitCode,Elapsed,NodeList";
const SLURM_COLUMNS: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";

#[derive(Args)]
struct Options {
    #[command(flatten)]
    named: Named,
    /// Leave out the steps
    #[arg(short = 'X', long)]
    allocations: bool,
    /// List every run of a requeued job, as cacct always does
    #[arg(short = 'D', long)]
    duplicates: bool,
    /// Leave out jobs that ended before this
    #[arg(short = 'S', long, alias = "start-time", value_name = "TIME", value_parser = time)]
    starttime: Option<Timestamp>,
    /// Leave out jobs that were submitted after this
    #[arg(short = 'E', long, alias = "end-time", value_name = "TIME", value_parser = time)]
    endtime: Option<Timestamp>,
    /// Put | between the fields
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// Put | after each field
    #[arg(long)]
    parsable: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    presentation: Presentation,
}

fn time(text: &str) -> Result<Timestamp, Invalid> {
    moment::parse(text, Day::Today)
}

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    let slurm_shorts = [
        ("name", None),
        ("noheader", Some('n')),
        ("nodelist", Some('N')),
        ("states", Some('s')),
        ("partition", Some('r')),
        ("parsable", Some('p')),
    ];
    let command =
        Options::augment_args(command).about("List jobs and their steps, finished or not");
    let shorts = slurm_shorts.into_iter().filter(|_| dialect == Dialect::Slurm);
    shorts.fold(command, |command, (name, short)| {
        command.mut_arg(name, |argument| argument.short(short))
    })
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let (options, dialect) = (Options::from_arg_matches(matches)?, invocation.dialect);
    let style = if options.parsable || options.parsable2 {
        Style::Parsable { closed: !options.parsable2 }
    } else {
        Style::History
    };
    let layout = Layout::new(
        FIELDS,
        &options.presentation,
        dialect.pick(COLUMNS, SLURM_COLUMNS),
        style,
        dialect,
    )?;
    let only_today = dialect == Dialect::Slurm && options.named.jobs.is_empty();
    let query = JobQuery {
        ids: options.named.ids(),
        history: true,
        all_runs: options.duplicates || dialect == Dialect::Crane,
        since: options.starttime.or(only_today.then(|| time("today")).transpose()?),
        until: options.endtime,
        steps: if options.allocations { StepSelection::None } else { StepSelection::All },
        ..options.filters.query(dialect)?
    };
    let mut reports = invocation.controller()?.jobs(&query).await?;
    options.named.narrow(&mut reports);
    reports.sort_by_key(|report| {
        (report.job.family(), report.job.array.as_ref().and_then(|part| part.tasks.first()))
    });
    layout.print(&reports.into_iter().flat_map(JobRow::all).collect::<Vec<_>>())?;
    Ok(0)
}
