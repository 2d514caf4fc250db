//! cqueue: jobs that are waiting or running.

use std::cmp::Reverse;

use clap::{ArgMatches, Args, Command, FromArgMatches};
use crane_model::{JobQuery, JobReport, JobState, StepSelection, TaskSet};

use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::job_ids::{JobOrStep, parse_id_list};
use crate::client::controller::Controller;
use crate::format::filters::{Filters, Labels, Named};
use crate::format::iterate::Repetition;
use crate::format::job_fields::{FIELDS, JobRow};
use crate::format::layout::{Arrangement, Layout, Style, Synonyms};
use crate::format::presentation::Presentation;
use crate::format::slurm_fields;
use crate::slurm::job_errors::report_unknown_job;
use crate::slurm::variables::{self, with_defaults};

const COLUMNS: &str =
    "JobID,Partition,Name,User,State,Elapsed,TimeLeft,NextWarning,NNodes,ReasonList";
const SLURM_COLUMNS: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const START_COLUMNS: &str = "JobID,Partition,Name,User,Priority,Start,NNodes,ReasonList";
const SLURM_START_COLUMNS: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const SLURM_STEP_COLUMNS: &str = "%.15i %.8j %.9P %.8u %.9M %N";
const LONG_COLUMNS: &str =
    "JobID,Partition,Name,User,State,Elapsed,Timelimit,TimeLeft,NextWarning,NNodes,ReasonList";
const SLURM_LONG_COLUMNS: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
#[rustfmt::skip]
const SYNONYMS: Synonyms = &[
    ("ArrayJobID", 'F'), ("ExcNodes", 'x'), ("Feature", 'f'), ("GroupID", 'G'), ("JobArrayID", 'i'),
    ("JobID", 'A'), ("Priority", 'p'), ("ReqNodes", 'n'), ("UserID", 'U'),
];
const VARIABLES: &[(&str, &str)] = &[
    ("account", "SQUEUE_ACCOUNT"),
    ("name", "SQUEUE_NAMES"),
    ("partition", "SQUEUE_PARTITION"),
    ("qos", "SQUEUE_QOS"),
    ("sort", "SQUEUE_SORT"),
    ("states", "SQUEUE_STATES"),
    ("user", "SQUEUE_USERS"),
];

#[derive(Args)]
struct Options {
    #[command(flatten)]
    named: Named,
    /// List steps instead of jobs: all, or these
    #[arg(short, long, alias = "step", value_name = "JOB.STEP", num_args = 0..=1, value_parser = parse_id_list::<JobOrStep>)]
    steps: Option<Option<std::vec::Vec<JobOrStep>>>,
    /// List pending jobs with when they should start, if every job runs to its limit
    #[arg(long, conflicts_with = "steps")]
    start: bool,
    /// Show the time limit, and under squeue the date and the state in full
    #[arg(short, long, conflicts_with = "start")]
    long: bool,
    /// Give each waiting task of an array its own line
    #[arg(short = 'r', long)]
    array: bool,
    #[command(flatten)]
    repetition: Repetition,
    #[command(flatten)]
    arrangement: Arrangement,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    presentation: Presentation,
}

impl Options {
    /// Those of a job's rows that are to be listed.
    fn rows(&self, report: JobReport, dialect: Dialect) -> Vec<JobRow> {
        let mut reports = vec![report];
        self.named.narrow(&mut reports);
        reports.retain(|JobReport { job, .. }| {
            self.labels.admit(job) && (!self.start || job.state() == JobState::Pending)
        });
        if self.array || variables::is_on("SQUEUE_ARRAY", dialect) {
            reports = reports.into_iter().flat_map(each_task).collect();
        }
        reports.into_iter().flat_map(JobRow::all).filter(|row| self.lists(row)).collect()
    }

    /// Where a job's rows go, unless `--sort` says otherwise.
    fn place(&self, report: &JobReport, dialect: Dialect) -> impl Ord + use<> {
        let job = &report.job;
        let by_partition = dialect == Dialect::Slurm && !self.start;
        let start = self.start.then(|| report.expected_start.unwrap_or(jiff::Timestamp::MAX));
        let partition = by_partition.then(|| job.partition().to_owned());
        (partition, job.state(), start, Reverse(report.priority), job.family(), job.id)
    }

    fn lists(&self, row: &JobRow) -> bool {
        let Some(step) = row.step().map(|step| step.key.step) else { return self.steps.is_none() };
        let names = |JobOrStep(job, named): &JobOrStep| {
            row.report.job.is_among(job) && named.is_none_or(|named| named == step)
        };
        self.steps
            .as_ref()
            .is_some_and(|named| named.as_ref().is_none_or(|named| named.iter().any(names)))
    }
}

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    let command = Arrangement::letters(Options::augment_args(command), dialect);
    with_defaults(command, dialect, VARIABLES)
        .mut_arg("start", |argument| argument.short(dialect.pick(Some('S'), None)))
        .about("List waiting and running jobs")
        .mut_arg("noheader", |argument| argument.short(dialect.pick('N', 'h')))
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let options = Options::from_arg_matches(matches)?;
    let dated = options
        .presentation
        .has_header()
        .then_some(options.long && invocation.dialect == Dialect::Slurm);
    options.repetition.run(dated, async || list(invocation, &options).await).await
}

async fn list(invocation: &Invocation, options: &Options) -> anyhow::Result<u8> {
    let dialect = invocation.dialect;
    let preferred = variables::variable("SQUEUE_FORMAT", dialect);
    let columns = if options.start {
        dialect.pick(START_COLUMNS, SLURM_START_COLUMNS)
    } else if options.long {
        dialect.pick(LONG_COLUMNS, SLURM_LONG_COLUMNS)
    } else {
        let slurms = if options.steps.is_some() { SLURM_STEP_COLUMNS } else { SLURM_COLUMNS };
        preferred.as_deref().unwrap_or(dialect.pick(COLUMNS, slurms))
    };
    let fields = match dialect {
        Dialect::Crane => FIELDS,
        Dialect::Slurm if options.steps.is_some() => &slurm_fields::OF_STEPS,
        Dialect::Slurm => &slurm_fields::FIELDS,
    };
    let is_chosen = options.start
        || options.long
        || preferred.is_some()
        || options.presentation.format.is_some();
    let long_format = variables::variable("SQUEUE_FORMAT2", dialect).filter(|_| !is_chosen);
    let layout = Layout::new(fields, &options.presentation, columns, Style::Queue, dialect)?
        .arranged(&options.arrangement.or(long_format), SYNONYMS)?;
    let query = JobQuery {
        ids: options.named.ids(),
        steps: StepSelection::Unfinished,
        estimates: options.start,
        ..options.filters.query(dialect)?
    };
    let mut controller = Controller::find(invocation.config())?;
    let mut cluster = String::new();
    if layout.shows_any(&["Cluster"]) {
        cluster = controller.cluster().await?.name;
    }
    let lines_of = |report| {
        let mut rows = options.rows(report, dialect);
        JobRow::name_cluster(&mut rows, &cluster);
        let line = |row: &JobRow| (options.place(&row.report, dialect), layout.line(row));
        rows.iter().map(line).collect::<Box<[_]>>()
    };
    let jobs = controller.jobs_as(&query, lines_of).await?;
    // Slurm objects to an unknown job only when it is the only one named.
    if dialect == Dialect::Slurm && jobs.is_empty() && query.ids.len() == 1 {
        let ever = JobQuery { ids: query.ids, history: true, ..JobQuery::default() };
        if controller.jobs(&ever).await?.is_empty() {
            return Ok(report_unknown_job());
        }
    }
    let mut lines: Vec<_> = jobs.into_iter().flatten().collect();
    lines.sort_by(|(a, _), (b, _)| a.cmp(b));
    layout.print_lines(lines.into_iter().map(|(_, line)| line).collect())?;
    Ok(0)
}

fn each_task(report: JobReport) -> Vec<JobReport> {
    let Some(part) = report.job.array.as_ref() else { return vec![report] };
    let alone = |task| {
        let mut report = report.clone();
        report.job.array.iter_mut().for_each(|part| part.tasks = TaskSet::one(task));
        report
    };
    part.tasks.iter().map(alone).collect()
}
