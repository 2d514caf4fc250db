//! Decides when a job's owner gets mail.
//!
//! A run records the mail that it has caused, so each goes once, whatever restarts. The records of
//! an array that is mailed about as a whole all say the same.

use crane_model::{
    Cause, ConditionState, Hook, Job, JobId, JobRef, JobSpec, JobState, MailTypes, Refusal,
    mail_addresses,
};

use super::{Cluster, Now};

const MILESTONES: [(MailTypes, u32); 3] = [
    (MailTypes::TIME_LIMIT_50, 50),
    (MailTypes::TIME_LIMIT_80, 80),
    (MailTypes::TIME_LIMIT_90, 90),
];

#[derive(Debug)]
pub(crate) struct Mail {
    pub program: Hook,
    pub cluster: String,
    pub job: Job,
    /// One type. `END` also stands for `FAIL`, since only the store knows how an array's tasks went.
    pub occasion: MailTypes,
    pub at: jiff::Timestamp,
}

impl Cluster {
    /// Returns a notice if no mail can be sent.
    pub(super) fn check_mail(&self, spec: &mut JobSpec) -> Result<Option<String>, Refusal> {
        spec.mail_user = mail_addresses(&spec.mail_user)
            .map_err(|why| Refusal::Invalid(format!("--mail-user: {why}")))?;
        Ok((spec.mail_types != MailTypes::NONE && self.config.mail_program.is_none())
            .then(|| "no mail will be sent, because this cluster has no MailProg".to_owned()))
    }

    /// Sends what is due about an unfinished job.
    pub(super) fn mail_news(&mut self, id: JobId, now: Now) {
        let job = self.jobs.get(&id).map(|live| &live.job);
        let Some(job) = job.filter(|job| self.wants_mail(job)).cloned() else { return };
        self.mail_if_hopeless(&job, now);
        if job.run().is_some() {
            self.mail_once(&job, MailTypes::BEGIN, now);
        }
        let Some(limit) = job.limit().duration().filter(|_| job.is_ticking()) else { return };
        for (occasion, percent) in MILESTONES {
            match job.wall_time(limit * percent / 100, now.wall) {
                Some(due) if due <= now.wall => self.mail_once(&job, occasion, now),
                due => self.alarms.extend(due.filter(|_| owes(&job, occasion)).zip(Some(id))),
            }
        }
    }

    /// `job` is a run that has ended. The next, if there is one, has been added.
    pub(super) fn mail_end(&mut self, job: &Job, now: Now) {
        if !self.wants_mail(job) {
            return;
        }
        self.mail_if_hopeless(job, now);
        if job.outcome().is_some_and(|outcome| outcome.verdict.cause == Cause::TimeLimit) {
            self.mail_once(job, MailTypes::TIME_LIMIT, now);
        }
        let array = JobRef { job: job.family(), tasks: None };
        if job.state() == JobState::Requeued {
            self.mail_once(job, MailTypes::REQUEUE, now);
        } else if job.spec.mail_types.has(MailTypes::END | MailTypes::FAIL)
            && !(job.spec.mails_as_array() && self.members(&array).next().is_some())
        {
            self.post(job, MailTypes::END, now);
        }
    }

    pub(super) fn mail_once(&mut self, job: &Job, occasion: MailTypes, now: Now) {
        if !owes(job, occasion) {
            return;
        }
        self.post(job, occasion, now);
        let records: Vec<JobId> = match job.spec.mails_as_array() {
            true => self.census.kin(job.family()).collect(),
            false => job.outcome().is_none().then_some(job.id).into_iter().collect(),
        };
        for id in records {
            if let Some(live) = self.jobs.get_mut(&id) {
                live.job.mailed = live.job.mailed | occasion;
                self.journal.job_changed(id);
            }
        }
    }

    fn mail_if_hopeless(&mut self, job: &Job, now: Now) {
        if job.spec.dependency.state() == ConditionState::Failed {
            self.mail_once(job, MailTypes::INVALID_DEPEND, now);
        }
    }

    fn wants_mail(&self, job: &Job) -> bool {
        job.spec.mail_types != MailTypes::NONE && self.config.mail_program.is_some()
    }

    fn post(&mut self, job: &Job, occasion: MailTypes, now: Now) {
        if let Some(program) = self.config.mail_program.clone() {
            let cluster = self.config.cluster_name.clone();
            self.journal.mail(Mail { program, cluster, job: job.clone(), occasion, at: now.wall });
        }
    }
}

fn owes(job: &Job, occasion: MailTypes) -> bool {
    job.spec.mail_types.has(occasion) && !job.mailed.has(occasion)
}
