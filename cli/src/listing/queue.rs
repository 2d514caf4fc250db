//! cqueue: jobs that are waiting or running.

use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::{JobQuery, JobState, StepSelection};

use super::job_fields::{FIELDS, JobRow};
use super::layout::{Layout, Style};
use super::{Filters, Named, Presentation};
use crate::tool::{Dialect, Invocation};

const COLUMNS: &str =
    "JobID,Partition,Name,User,State,Elapsed,TimeLeft,NextWarning,NNodes,ReasonList";
const SLURM_COLUMNS: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const START_COLUMNS: &str = "JobID,Partition,Name,User,Priority,Start,NNodes,ReasonList";
const SLURM_START_COLUMNS: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %R";

#[derive(Args)]
struct Options {
    #[command(flatten)]
    named: Named,
    /// List steps instead of jobs
    #[arg(short, long, alias = "step")]
    steps: bool,
    /// List pending jobs with when they should start, if every job runs to its limit
    #[arg(long, conflicts_with = "steps")]
    start: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    presentation: Presentation,
}

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    Options::augment_args(command)
        .about("List waiting and running jobs")
        .mut_arg("noheader", |argument| argument.short(dialect.pick('N', 'h')))
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let (options, dialect) = (Options::from_arg_matches(matches)?, invocation.dialect);
    let columns = if options.start {
        dialect.pick(START_COLUMNS, SLURM_START_COLUMNS)
    } else {
        dialect.pick(COLUMNS, SLURM_COLUMNS)
    };
    let layout = Layout::new(FIELDS, &options.presentation, columns, Style::Queue, dialect)?;
    let query = JobQuery {
        ids: options.named.ids(),
        steps: StepSelection::Unfinished,
        estimates: options.start,
        ..options.filters.query(dialect)?
    };
    let mut reports = invocation.controller()?.jobs(&query).await?;
    options.named.narrow(&mut reports);
    reports.retain(|report| !options.start || report.job.state() == JobState::Pending);
    reports.sort_by_key(|report| {
        let start = options.start.then(|| report.expected_start.unwrap_or(jiff::Timestamp::MAX));
        (
            report.job.state(),
            start,
            std::cmp::Reverse(report.priority),
            report.job.family(),
            report.job.id,
        )
    });
    let rows = reports
        .into_iter()
        .flat_map(JobRow::all)
        .filter(|row| row.step().is_some() == options.steps);
    layout.print(&rows.collect::<Vec<_>>())?;
    Ok(0)
}
