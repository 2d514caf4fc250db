//! cacct: jobs and their steps, finished or not.

mod state_filter;
mod time_range;

use std::collections::{BTreeSet, HashMap};

use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches};
use crane_model::{Job, JobQuery, JobReport, JobState, StepSelection};
use nix::unistd::getuid;

use self::state_filter::Spell;
use self::time_range::Window;
use crate::base::datetime::{self, Day};
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::job_ids::{JobOrStep, parse_id_list};
use crate::base::output::outln;
use crate::client::controller::Controller;
use crate::format::filters::{Filters, Labels, Named};
use crate::format::job_fields::{FIELDS, JobRow};
use crate::format::layout::{Layout, Style};
use crate::format::presentation::Presentation;
use crate::format::sacct_columns::{self, Unit};
use crate::format::sacct_fields;
use crate::slurm::variables;

const COLUMNS: &str = "JobID,JobName,Partition,User,AllocCPUS,State,ExitCode,Elapsed,NodeList";
const LONG_COLUMNS: &str = "JobID,JobName,Partition,User,Account,State,ExitCode,Submit,Start,End,\
    Elapsed,Timelimit,TotalCPU,MaxRSS,AllocTRES,NodeList";
const SLURM_COLUMNS: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_COLUMNS: &str = "JobID,State,ExitCode";

#[derive(Args)]
struct Options {
    /// Only these jobs, arrays, array tasks or steps
    #[arg(short, long, alias = "job", value_name = "IDS", value_parser = parse_id_list::<JobOrStep>)]
    jobs: Vec<std::vec::Vec<JobOrStep>>,
    /// Show only the id, the state and the exit code
    #[arg(short, long)]
    brief: bool,
    /// Show many more columns
    #[arg(short, long)]
    long: bool,
    /// List the names that --format takes
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// Give sizes in this unit: K, M, G, T or P
    #[arg(long, value_name = "UNIT", value_parser = Unit::parse)]
    units: Option<Unit>,
    /// List everyone's jobs, as cacct always does, and as sacct does for root or with --jobs
    #[arg(short, long)]
    allusers: bool,
    /// Leave out the steps
    #[arg(short = 'X', long)]
    allocations: bool,
    /// List every run of a requeued job, as cacct always does
    #[arg(short = 'D', long)]
    duplicates: bool,
    /// Leave out jobs that ended before this, or that did not start within FROM~TO
    #[arg(short = 'S', long, alias = "start-time", value_name = "TIME")]
    starttime: Option<Window>,
    /// Leave out jobs that were submitted after this, or that did not end within FROM~TO
    #[arg(short = 'E', long, alias = "end-time", value_name = "TIME")]
    endtime: Option<Window>,
    /// Only jobs that were submitted within FROM~TO
    #[arg(short, long, value_name = "FROM~TO", value_parser = Window::onwards)]
    submit_time: Option<Window>,
    /// Put | between the fields
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// Put | after each field
    #[arg(long)]
    parsable: bool,
    /// With --parsable or --parsable2, put this in place of |
    #[arg(long, value_name = "TEXT")]
    delimiter: Option<String>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    labels: Labels,
    #[command(flatten)]
    presentation: Presentation,
}

impl Options {
    fn admits(&self, job: &Job) -> bool {
        let moments = [
            (self.submit_time, Some(job.submitted_at)),
            (self.starttime, job.run().map(|run| run.started_at)),
            (self.endtime, job.outcome().map(|outcome| outcome.at)),
        ];
        self.labels.admit(job)
            && moments.iter().all(|(window, at)| window.is_none_or(|window| window.admits(*at)))
    }

    /// A step that is named is listed without its job.
    fn lists(&self, row: &JobRow) -> bool {
        let own = row.step().map(|step| step.key.step);
        let names = |JobOrStep(job, step): &JobOrStep| {
            (step.is_none() || *step == own || self.allocations) && row.report.job.is_among(job)
        };
        (own.is_none() || !self.allocations)
            && (self.jobs.is_empty() || self.jobs.iter().flatten().any(names))
    }

    /// sacct lists a user's own jobs by default, and takes states to be about a span of time.
    fn narrow_as_sacct(&self, query: &mut JobQuery) -> Option<Spell> {
        if query.users.is_empty() && self.jobs.is_empty() && !self.allusers && !getuid().is_root() {
            query.users.push(getuid().as_raw());
        }
        if query.states.is_empty() || query.states == JobState::ALL {
            return None;
        }
        let edges = [self.starttime, self.endtime].map(|window| window.and_then(Window::edge));
        let spell =
            Spell::new(std::mem::take(&mut query.states), edges.into(), !self.jobs.is_empty());
        (query.since, query.until) = (spell.from, Some(spell.to));
        Some(spell)
    }

    fn default_columns(&self, dialect: Dialect) -> String {
        match variables::variable("SACCT_FORMAT", dialect) {
            _ if self.brief => BRIEF_COLUMNS.to_owned(),
            _ if self.long => dialect.pick(LONG_COLUMNS, sacct_columns::LONG).to_owned(),
            Some(columns) => columns,
            None => dialect.pick(COLUMNS, SLURM_COLUMNS).to_owned(),
        }
    }
}

pub(crate) fn command(command: Command, dialect: Dialect) -> Command {
    let slurm_shorts = [
        ("name", None),
        ("submit_time", None),
        ("reservation", None),
        ("wckey", Some('W')),
        ("noheader", Some('n')),
        ("nodelist", Some('N')),
        ("states", Some('s')),
        ("partition", Some('r')),
        ("parsable", Some('p')),
    ];
    let command =
        Options::augment_args(command).about("List jobs and their steps, finished or not");
    let command = command.mut_arg("format", |argument| {
        argument.action(dialect.pick(ArgAction::Set, ArgAction::Append))
    });
    let shorts = slurm_shorts.into_iter().filter(|_| dialect == Dialect::Slurm);
    shorts.fold(command, |command, (name, short)| {
        command.mut_arg(name, |argument| argument.short(short))
    })
}

pub(crate) async fn run(invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
    let (mut options, dialect) = (Options::from_arg_matches(matches)?, invocation.dialect);
    let formats = matches.get_many::<String>("format");
    options.presentation.format = formats.map(|all| all.cloned().collect::<Vec<_>>().join(","));
    let fields = dialect.pick(FIELDS, &sacct_fields::FIELDS);
    if options.helpformat {
        let names: BTreeSet<&str> = fields.iter().map(|field| field.names[0]).collect();
        return Ok(names.iter().try_for_each(|name| outln!("{name}")).map(|()| 0)?);
    }
    let style = if options.parsable || options.parsable2 {
        Style::Parsable { closed: !options.parsable2 }
    } else {
        Style::History
    };
    let mut layout = Layout::new(
        fields,
        &options.presentation,
        &options.default_columns(dialect),
        style,
        dialect,
    )?;
    layout.delimiter.clone_from(&options.delimiter);
    layout.unit = options.units;
    let jobs = options.jobs.iter().map(|list| list.iter().map(|one| one.0.clone()).collect());
    let named = Named { jobs: jobs.collect() };
    let only_today = dialect == Dialect::Slurm && named.jobs.is_empty();
    let today = only_today.then(|| datetime::parse("today", Day::Today)).transpose()?;
    let windows = [options.submit_time, options.starttime, options.endtime];
    let opening = windows.into_iter().flatten().filter_map(Window::opening).max();
    let needs_steps = !options.allocations || layout.shows_any(&["DerivedExitCode"]);
    let mut query = JobQuery {
        ids: named.ids(),
        history: true,
        all_runs: options.duplicates || dialect == Dialect::Crane,
        since: options.starttime.and_then(Window::edge).or(opening).or(today),
        until: options.endtime.and_then(Window::edge),
        steps: if needs_steps { StepSelection::All } else { StepSelection::None },
        ..options.filters.query(dialect)?
    };
    let spell = (dialect == Dialect::Slurm).then(|| options.narrow_as_sacct(&mut query)).flatten();
    let mut controller = Controller::find(invocation.config())?;
    let mut reports = controller.jobs(&query).await?;
    reports.retain(|report| spell.as_ref().is_none_or(|spell| spell.admits(&report.job)));
    if dialect == Dialect::Slurm {
        add_cancels(&mut controller, query, &mut reports).await?;
    }
    named.narrow(&mut reports);
    reports.retain(|report| options.admits(&report.job));
    reports.sort_by_key(|report| {
        (report.job.family(), report.job.array.as_ref().and_then(|part| part.tasks.first()))
    });
    let rows = reports.into_iter().flat_map(JobRow::all).filter(|row| options.lists(row));
    let mut rows: Vec<JobRow> = rows.collect();
    if layout.shows_any(&["Cluster"]) {
        JobRow::name_cluster(&mut rows, &controller.cluster().await?.name);
    }
    layout.print(&rows)?;
    Ok(0)
}

/// Gives cancelled jobs their events, which say who did it. Those of the others would be wasted.
async fn add_cancels(
    controller: &mut Controller,
    query: JobQuery,
    reports: &mut [JobReport],
) -> anyhow::Result<()> {
    if reports.iter().all(|report| report.job.state() != JobState::Cancelled) {
        return Ok(());
    }
    let states = vec![JobState::Cancelled];
    let query = JobQuery { states, events: true, steps: StepSelection::None, ..query };
    let cancelled = controller.jobs(&query).await?.into_iter();
    let mut events: HashMap<_, _> =
        cancelled.map(|report| ((report.job.id, report.job.restarts), report.events)).collect();
    for report in reports {
        report.events = events.remove(&(report.job.id, report.job.restarts)).unwrap_or_default();
    }
    Ok(())
}
