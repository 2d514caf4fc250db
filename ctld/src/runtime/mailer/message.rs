//! A mail's subject and variables. They are in Slurm's form, which sites' mail scripts parse.

use std::time::Duration;

use crane_model::job::{Exit, Job, JobState, MailTypes};
use crane_model::node::{HookEnv, one_line};
use crane_model::text::ClockTime;

use crate::core::Mail;

pub(super) struct MailMessage {
    pub subject: String,
    /// The variables that `MailProg` is given.
    pub env: HookEnv,
}

impl MailMessage {
    /// `runs` is the job or, at the end of an array, all of its tasks. There is no message if
    /// the user asked only for failures, and there was none.
    pub(super) fn new(mail: &Mail, runs: &[Job]) -> Option<Self> {
        let Mail { job, occasion, at, .. } = mail;
        let mail_type = mail_type(*occasion, job.spec.mail_types, runs)?;
        let is_summary = job.spec.mails_as_array();
        let (array, id) = (job.array_job_id(), job.id);
        let job_label = match &job.array {
            None => format!("Job_id={id}"),
            Some(_) if is_summary => format!("Array Summary Job_id={array}_* ({array})"),
            Some(_) => format!("Array Task Job_id={} ({id})", job.reference()),
        };
        let mut subject =
            format!("Slurm {job_label} Name={} {mail_type}", one_line(&job.spec.name));
        let mut env = HookEnv::new(&mail.cluster, job);
        let state = job.state();
        let state =
            if runs.iter().all(|run| run.state() == state) { state.name() } else { "Mixed" };
        env.set("JOB_MAIL_TYPE", mail_type);
        env.set("JOB_STATE", state);

        if *occasion == MailTypes::BEGIN {
            let waited = at.duration_since(job.queued_at.unwrap_or(job.submitted_at));
            let waited = ClockTime(Duration::try_from(waited).unwrap_or_default());
            subject += &format!(", Queued time {waited}");
            env.set("JOB_QUEUED_TIME", waited);
        } else if *occasion != MailTypes::INVALID_DEPEND {
            let ran = ClockTime(job.elapsed(*at));
            if !is_summary {
                subject += &format!(", Run time {ran}");
            }
            env.set("JOB_RUN_TIME", ran);
        }
        if *occasion == MailTypes::END {
            let exits = runs.iter().filter_map(Job::outcome).map(|outcome| outcome.verdict.exit);
            let codes = exits.map(Exit::shell_code);
            let (min, max) = (codes.clone().min()?, codes.max()?);
            let codes = if is_summary { format!("[{min}-{max}]") } else { max.to_string() };
            subject += &format!(", {state}, ExitCode {codes}");
            env.set("JOB_EXIT_CODE_MIN", min);
            env.set("JOB_EXIT_CODE_MAX", max);
        }
        Some(Self { subject, env })
    }
}

/// The words for `occasion` in the subject and in `SLURM_JOB_MAIL_TYPE`.
fn mail_type(occasion: MailTypes, wanted: MailTypes, runs: &[Job]) -> Option<&'static str> {
    let failed = |run: &Job| !matches!(run.state(), JobState::Completed | JobState::Cancelled);
    Some(match occasion {
        MailTypes::BEGIN => "Began",
        MailTypes::REQUEUE => "Requeued",
        MailTypes::INVALID_DEPEND => "Invalid dependency",
        MailTypes::TIME_LIMIT => "Reached time limit",
        MailTypes::TIME_LIMIT_90 => "Reached 90% of time limit",
        MailTypes::TIME_LIMIT_80 => "Reached 80% of time limit",
        MailTypes::TIME_LIMIT_50 => "Reached 50% of time limit",
        _ if wanted.has(MailTypes::FAIL) && runs.iter().any(failed) => "Failed",
        _ => wanted.has(MailTypes::END).then_some("Ended")?,
    })
}
