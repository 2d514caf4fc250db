//! An array waits as one record. Tasks are split off it as they start, or as they are singled out.

use crane_model::{ArrayPart, Job, JobId, JobRef, JobState, Refusal, Selection, TaskSet};

use super::{Caller, Cluster, Live, Now};

impl Cluster {
    /// The unfinished records that `wanted` names, pending ones first. If there are none, an id
    /// stands for itself, so that a change to it can say what became of it.
    pub(crate) fn select(&mut self, caller: Caller, wanted: &JobRef) -> Result<Selection, Refusal> {
        let mut found: Vec<(JobState, JobId)> =
            self.members(wanted).map(|job| (job.state(), job.id)).collect();
        found.sort();
        let mut jobs = Vec::new();
        for (_, id) in found {
            self.check_owner(caller, &self.jobs[&id].job)?;
            jobs.extend(wanted.tasks.as_ref().map_or(Some(id), |tasks| self.split(id, tasks)));
        }
        match &wanted.tasks {
            _ if !jobs.is_empty() => Ok(Selection { jobs }),
            None => Ok(Selection { jobs: vec![wanted.job] }),
            Some(_) => Err(Refusal::NotFound(format!("there is no job {wanted}"))),
        }
    }

    pub(super) fn members<'a>(&'a self, wanted: &'a JobRef) -> impl Iterator<Item = &'a Job> {
        self.census
            .kin(wanted.job)
            .filter_map(|id| Some(&*self.jobs.get(&id)?.job))
            .filter(|job| job.is_among(wanted))
    }

    /// The record to start: the job itself, or its lowest task.
    pub(super) fn next_task(&mut self, id: JobId, now: Now) -> JobId {
        let first = self.jobs[&id].job.array.as_ref().and_then(|part| part.tasks.first());
        let task = first.and_then(|first| self.split(id, &TaskSet::one(first))).unwrap_or(id);
        let ticket = self.jobs[&id].ticket.map(|ticket| ticket.restarted(now.wall));
        self.set_ticket(id, ticket);
        task
    }

    /// A record of just those of `id`'s tasks that are `chosen`, which is `id` if they all are.
    pub(super) fn split(&mut self, id: JobId, chosen: &TaskSet) -> Option<JobId> {
        let job = &mut self.jobs.get_mut(&id)?.job;
        let ArrayPart { job: array, mut tasks } = job.array.clone()?;
        let taken = Some(tasks.extract(chosen)).filter(|taken| !taken.is_empty())?;
        if tasks.is_empty() {
            return Some(id);
        }
        self.census.count(job, false);
        job.array = Some(ArrayPart { job: array, tasks });
        self.census.count(job, true);
        self.journal.job_changed(id);

        self.last_job += 1;
        let offshoot = Job {
            id: JobId(self.last_job),
            array: Some(ArrayPart { job: array, tasks: taken }),
            ..Job::clone(job)
        };
        self.add(offshoot);
        Some(JobId(self.last_job))
    }

    /// Takes in a pending record.
    pub(super) fn add(&mut self, job: Job) {
        self.census.set(&job, true);
        self.journal.job_changed(job.id);
        self.jobs.insert(job.id, Live::new(job.into()));
    }
}
