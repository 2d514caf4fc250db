//! cqueue: jobs that are waiting or running.

use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::{JobId, JobQuery, StepSelection};

use super::job_fields::{FIELDS, JobRow};
use super::layout::{Layout, Style};
use super::{Filters, Presentation};
use crate::tool::{Dialect, Invocation};

const COLUMNS: &str =
    "JobID,Partition,Name,User,State,Elapsed,TimeLeft,NextWarning,NNodes,ReasonList";
const SLURM_COLUMNS: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";

#[derive(Args)]
struct Options {
    /// Only these jobs
    #[arg(short, long, value_name = "IDS", value_delimiter = ',')]
    jobs: Vec<JobId>,
    /// List steps instead of jobs
    #[arg(short, long)]
    steps: bool,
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
    let layout = Layout::new(
        FIELDS,
        &options.presentation,
        dialect.pick(COLUMNS, SLURM_COLUMNS),
        Style::Queue,
        dialect,
    )?;
    let query = JobQuery {
        ids: options.jobs,
        steps: StepSelection::Unfinished,
        ..options.filters.query(dialect)?
    };
    let mut reports = invocation.controller()?.jobs(&query).await?;
    reports.sort_by_key(|report| (report.job.state(), report.job.id));
    let rows = reports
        .into_iter()
        .flat_map(JobRow::all)
        .filter(|row| row.step().is_some() == options.steps);
    layout.print(&rows.collect::<Vec<_>>())?;
    Ok(0)
}
