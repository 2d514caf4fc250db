//! `ccontrol update JobId=`. For a time limit, it says what the change does to each warning.

use crane_model::api::{Change, Changed, JobPatch, JobQuery, LimitChange, StepSelection};
use crane_model::job::{Job, JobRef, JobState, Rounding, TimeLimit};
use crane_model::step::StepId;
use crane_model::text::{Invalid, LocalTime, suggestions};
use crane_model::warnings::{Warning, WarningSchedule};
use serde_json::json;

use super::job_keys;
use super::options::{Options, is_job_key, job_ids};
use crate::base::datetime::{self, Day};
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::output::outln;
use crate::base::usage::UsageError;
use crate::client::controller::Controller;
use crate::client::notices::print_notices;
use crate::format::value::Value;
use crate::slurm::job_errors;

pub(super) async fn run(
    invocation: &Invocation,
    options: &Options,
    words: &[String],
) -> anyhow::Result<u8> {
    let (jobs, change, fields) = parse(words, invocation.dialect.rounding())?;
    let (mut controller, mut code, mut answers) =
        (Controller::find(invocation.config())?, 0, Vec::new());
    for job in jobs {
        let Some(change) = change else {
            code = code.max(job_keys::apply(invocation, &mut controller, &job, &fields).await);
            continue;
        };
        // Read first, so that a warning which the change makes overdue is still seen as unsent.
        let before = controller
            .jobs(&JobQuery {
                steps: StepSelection::Unfinished,
                ids: vec![job.job],
                ..JobQuery::default()
            })
            .await?;
        // A limit is lowered before a move to another partition and raised after it, so that it
        // always suits the one that the job is in.
        let is_cut = before.iter().all(|report| match change {
            LimitChange::Set(limit) => limit < report.job.limit(),
            other => matches!(other, LimitChange::Shorten(_)),
        });
        let amends = fields != JobPatch::default();
        if amends && !is_cut {
            let refused = job_keys::apply(invocation, &mut controller, &job, &fields).await;
            if refused != 0 {
                code = refused;
                continue;
            }
        }
        let mut is_changed = false;
        for answer in controller.change_all(&job, Change::Limit(change), options.force).await {
            let changed = match answer {
                Ok(changed) => changed,
                Err(error) => {
                    code = job_errors::report(invocation, &job, Change::Limit(change), &error);
                    continue;
                }
            };
            let job = changed.after.reference();
            let mut warnings: Vec<String> = changed
                .after
                .warnings()
                .into_iter()
                .map(|planned| describe(&changed, None, planned))
                .collect();
            for step in before.iter().flat_map(|report| &report.steps).filter(|step| {
                step.key.job == changed.after.id && step.state() == JobState::Running
            }) {
                let own = step.planned_warnings(&changed.after.terms).into_iter();
                warnings
                    .extend(own.map(|planned| describe(&changed, Some(step.key.step), planned)));
            }
            if options.json {
                answers.push(json!({
                    "job_id": changed.after.id.0,
                    "time_limit": Value::limit(changed.after.limit()).json(),
                    "end_time": Value::moment(changed.after.end_time(changed.at)).json(),
                    "warnings": warnings,
                    "unconfirmed_nodes": changed.unconfirmed.to_string(),
                }));
            } else if invocation.dialect == Dialect::Crane {
                outln!(
                    "Job {job}: the time limit is {} (was {}); {}",
                    changed.after.limit(),
                    changed.before.limit(),
                    end(&changed)
                )?;
                warnings.iter().try_for_each(|line| outln!("  {line}"))?;
            }
            print_notices(invocation, &changed);
            is_changed = true;
        }
        if amends && is_cut && is_changed {
            code = code.max(job_keys::apply(invocation, &mut controller, &job, &fields).await);
        }
    }
    if options.json {
        outln!("{:#}", json!(answers))?;
    }
    Ok(code)
}

fn parse(
    words: &[String],
    rounding: Rounding,
) -> Result<(Vec<JobRef>, Option<LimitChange>, JobPatch), UsageError> {
    let (mut jobs, mut changes, mut fields) = (Vec::new(), Vec::new(), JobPatch::default());
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let (key, value) = match word.split_once('=') {
            Some(pair) => pair,
            None if is_job_key(word) => (word.as_str(), words.next().map_or("", String::as_str)),
            None => {
                return Err(UsageError(format!(
                    "{word:?} is not Key=Value (there are no spaces around the =)"
                )));
            }
        };
        let located = |why| UsageError(format!("{word}: {why}"));
        if is_job_key(key) {
            jobs.extend(job_ids::<JobRef>(&[value])?);
        } else if !job_keys::read(&mut fields, key, value).map_err(located)? {
            changes.push(limit_change(key, value, rounding).map_err(located)?);
        }
    }
    match changes[..] {
        _ if jobs.is_empty() => Err(UsageError("name the job to update, with JobId=".to_owned())),
        [] if fields == JobPatch::default() => {
            Err(UsageError("give something to change, such as TimeLimit= or Name=".to_owned()))
        }
        [] | [_] => Ok((jobs, changes.pop(), fields)),
        _ => Err(UsageError("give one TimeLimit= or one EndTime=".to_owned())),
    }
}

fn limit_change(key: &str, value: &str, rounding: Rounding) -> Result<LimitChange, Invalid> {
    let amount = |text: &str| match TimeLimit::parse(text, rounding)? {
        TimeLimit::Seconds(seconds) => Ok(seconds),
        TimeLimit::Unlimited => Err(Invalid(format!("{text:?} is no time to add or take away"))),
    };
    let (plus, minus) = (value.strip_prefix('+'), value.strip_prefix('-'));
    match (key.to_ascii_lowercase().as_str(), plus, minus) {
        ("timelimit+", ..) => amount(value).map(LimitChange::Extend),
        ("timelimit-", ..) => amount(value).map(LimitChange::Shorten),
        ("timelimit", Some(value), _) => amount(value).map(LimitChange::Extend),
        ("timelimit", _, Some(value)) => amount(value).map(LimitChange::Shorten),
        ("timelimit", ..) => TimeLimit::parse(value, rounding).map(LimitChange::Set),
        ("endtime", ..) => datetime::parse(value, Day::Next).map(LimitChange::EndAt),
        _ => {
            let keys = ["JobId", "TimeLimit", "EndTime"].into_iter().chain(job_keys::KEYS);
            let near = suggestions(key, keys);
            Err(Invalid(format!("unknown key {key:?} (try {})", near.join(" or "))))
        }
    }
}

fn end(Changed { after: job, at, .. }: &Changed) -> String {
    match job.end_time(*at) {
        _ if job.run().is_none() => "it has not started".to_owned(),
        None => "it has no end".to_owned(),
        Some(end) if end <= *at => "it ends now".to_owned(),
        Some(end) => format!("it ends at {:#}{}", LocalTime(end), if_resumed(job)),
    }
}

fn describe(
    Changed { after: job, at, .. }: &Changed,
    step: Option<StepId>,
    (warning, plan): (Warning, WarningSchedule),
) -> String {
    let again = if warning.spent_at.is_some() { " again" } else { "" };
    let what = match plan {
        WarningSchedule::Due(due) => match job.wall_time(due, *at) {
            None => format!("is due {} s after the start", due.as_secs()),
            Some(due) if due <= *at => {
                format!("is overdue, and goes{again} now{}", if_resumed(job))
            }
            Some(due) => format!("is due{again} at {:#}{}", LocalTime(due), if_resumed(job)),
        },
        WarningSchedule::Spent => "has been sent, and is not due again".to_owned(),
        WarningSchedule::NoLimit => "is not armed: there is no time limit".to_owned(),
        WarningSchedule::LeadExceedsLimit => {
            "is not armed: its lead is longer than the time limit".to_owned()
        }
    };
    let whose = step.map(|step| format!(" of step {step}")).unwrap_or_default();
    format!("{}{whose} {what}", warning.spec)
}

fn if_resumed(job: &Job) -> &'static str {
    if job.terms.suspended { " if it is resumed now" } else { "" }
}
