//! A mail's subject and variables. They are in Slurm's form, which sites' mail scripts parse.

use std::time::Duration;

use crane_model::{ClockTime, Exit, Job, JobBrief, JobState, MailTypes, one_line};

use crate::core::Mail;

pub(super) struct Letter {
    pub subject: String,
    pub brief: JobBrief,
}

impl Letter {
    /// `runs` is the job or, at the end of an array, all of its tasks. There is no letter if only
    /// failures were asked for, and there was none.
    pub(super) fn new(mail: &Mail, runs: &[Job]) -> Option<Self> {
        let Mail { job, occasion, at, .. } = mail;
        let news = news(*occasion, job.spec.mail_types, runs)?;
        let is_summary = job.spec.mails_as_array();
        let (family, id) = (job.family(), job.id);
        let whose = match &job.array {
            None => format!("Job_id={id}"),
            Some(_) if is_summary => format!("Array Summary Job_id={family}_* ({family})"),
            Some(_) => format!("Array Task Job_id={} ({id})", job.reference()),
        };
        let mut subject = format!("Slurm {whose} Name={} {news}", one_line(&job.spec.name));
        let mut brief = JobBrief::new(&mail.cluster, job);
        let state = job.state();
        let state =
            if runs.iter().all(|run| run.state() == state) { state.name() } else { "Mixed" };
        brief.set("JOB_MAIL_TYPE", news);
        brief.set("JOB_STATE", state);

        if *occasion == MailTypes::BEGIN {
            let waited = at.duration_since(job.queued_at.unwrap_or(job.submitted_at));
            let waited = ClockTime(Duration::try_from(waited).unwrap_or_default());
            subject += &format!(", Queued time {waited}");
            brief.set("JOB_QUEUED_TIME", waited);
        } else if *occasion != MailTypes::INVALID_DEPEND {
            let ran = ClockTime(job.elapsed(*at));
            if !is_summary {
                subject += &format!(", Run time {ran}");
            }
            brief.set("JOB_RUN_TIME", ran);
        }
        if *occasion == MailTypes::END {
            let exits = runs.iter().filter_map(Job::outcome).map(|outcome| outcome.verdict.exit);
            let codes = exits.map(Exit::shell_code);
            let (least, most) = (codes.clone().min()?, codes.max()?);
            let codes = if is_summary { format!("[{least}-{most}]") } else { most.to_string() };
            subject += &format!(", {state}, ExitCode {codes}");
            brief.set("JOB_EXIT_CODE_MIN", least);
            brief.set("JOB_EXIT_CODE_MAX", most);
        }
        Some(Self { subject, brief })
    }
}

fn news(occasion: MailTypes, wanted: MailTypes, runs: &[Job]) -> Option<&'static str> {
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
