//! `crane why`: asks the controller about a job, and tells its story in plain sentences.
//!
//! This file asks and prints. Each of the others turns one subject's facts into [`Point`]s.

mod array;
mod contention;
mod dependency;
mod ended;
mod pending;
mod reruns;
mod running;
mod warnings;
mod words;

use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::Args;
use crane_model::{
    JobQuery, JobRef, JobReport, JobState, MOST_LISTED, Phase, Printable, Selection, StepSelection,
    Wait,
};
use serde_json::json;

use self::words::Point;
use crate::base::output::outln;
use crate::client::controller::Controller;
use crate::format::filters::Named;
use crate::format::value::Value;

/// How often to start again when a job starts between two questions about it.
const ATTEMPTS: usize = 5;

#[derive(Args)]
pub(crate) struct Options {
    /// A job, an array, or tasks of one, such as 7, 7_3 or 7_[1-4]
    #[arg(value_name = "JOB")]
    job: JobRef,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The cluster's configuration [default: $CRANE_CONF]
    #[arg(short = 'C', long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// What there is to say of one job, or of an array's tasks that are all in one situation.
struct Answer {
    /// The last run of the job that the points are about.
    report: JobReport,
    wait: Option<Wait>,
    alike: Vec<JobRef>,
    points: Vec<Point>,
}

pub(crate) async fn run(Options { job, json, config }: Options) -> anyhow::Result<()> {
    let mut controller = Controller::find(config.as_deref())?;
    for _ in 0..ATTEMPTS {
        let named = Named { jobs: vec![vec![job.clone()]] };
        let query = JobQuery { ids: named.ids(), history: true, ..JobQuery::default() };
        let mut records = controller.jobs(&query).await?;
        named.narrow(&mut records);
        ensure!(!records.is_empty(), "there is no job {job}");

        let groups = array::groups(records);
        let Some(answers) = answers(&mut controller, &groups).await? else { continue };
        let overview = array::overview(&groups);
        return if json { print_json(&job, overview, &answers) } else { print(overview, &answers) };
    }
    bail!("job {job} is changing too fast to explain; try again")
}

/// `None` if a job that was pending no longer is.
async fn answers(
    controller: &mut Controller,
    groups: &[Vec<JobReport>],
) -> anyhow::Result<Option<Vec<Answer>>> {
    let mut histories = Vec::new();
    for group in groups.iter().take(MOST_LISTED) {
        let first = &group[0].job;
        let query = JobQuery {
            steps: StepSelection::All,
            events: true,
            all_runs: true,
            ..JobQuery::of(first.id)
        };
        let mut runs = controller.jobs(&query).await?;
        runs.iter_mut().for_each(|run| run.job.array.clone_from(&first.array));
        let Some(last) = runs.pop() else { return Ok(None) };
        histories.push((group, last, runs));
    }
    let is_pending = |report: &&JobReport| report.job.state() == JobState::Pending;
    let pending = histories.iter().map(|(_, last, _)| last).filter(is_pending);
    let pending = Selection { jobs: pending.map(|report| report.job.id).collect() };
    let waits = match pending.jobs.is_empty() {
        true => Vec::new(),
        false => controller.ask(async |client| client.query_waits(&pending).await).await?.waits,
    };

    let mut answers = Vec::new();
    for (group, mut report, earlier) in histories {
        let wait = waits.iter().find(|wait| wait.job == report.job.id).cloned();
        let mut points = match (&report.job.phase, &wait) {
            (Phase::Pending { .. }, None) => return Ok(None),
            (Phase::Pending { .. }, Some(wait)) => {
                report.waits_for = wait.obstacle;
                pending::points(&report, wait, &dependency::targets(controller, &report).await?)
            }
            (Phase::Running(run), _) => running::points(&report, run, &controller.cluster().await?),
            (Phase::Ended { outcome, .. }, _) => {
                ended::points(&report, outcome, &dependency::targets(controller, &report).await?)
            }
        };
        points.extend(warnings::points(&report));
        points.extend(reruns::point(&earlier));
        let alike = group[1..].iter().map(|other| other.job.reference()).collect();
        answers.push(Answer { report, wait, alike, points });
    }
    Ok(Some(answers))
}

fn print(overview: Option<Point>, answers: &[Answer]) -> anyhow::Result<()> {
    let mut paragraphs = Vec::from_iter(overview.map(|overview| vec![overview]));
    for Answer { points, alike, .. } in answers {
        paragraphs.push(points.iter().cloned().chain(array::likewise(alike)).collect());
    }
    for (index, points) in paragraphs.iter().enumerate() {
        if index > 0 {
            outln!("")?;
        }
        for Point { text, items, .. } in points {
            outln!("{}", Printable(text))?;
            items.iter().try_for_each(|item| outln!("  - {}", Printable(item)))?;
        }
    }
    Ok(())
}

fn print_json(job: &JobRef, overview: Option<Point>, answers: &[Answer]) -> anyhow::Result<()> {
    let point = |Point { topic, text, items }: &Point| json!({ "topic": topic, "text": text, "items": items });
    let answer = |Answer { report, wait, alike, points }: &Answer| {
        json!({
            "job": report.job.reference().to_string(),
            "alike": Vec::from_iter(alike.iter().map(JobRef::to_string)),
            "state": report.job.state().name(),
            "reason": report.reason(),
            "expected_start": Value::moment(wait.as_ref().and_then(|wait| wait.expected_start)).json(),
            "end_time": Value::moment(report.job.end_time(report.now)).json(),
            "points": Vec::from_iter(points.iter().map(point)),
        })
    };
    let answers = Vec::from_iter(answers.iter().map(answer));
    let overview = overview.as_ref().map(point);
    let all = json!({ "job": job.to_string(), "overview": overview, "answers": answers });
    Ok(outln!("{:#}", crane_model::PrintableJson(all))?)
}
