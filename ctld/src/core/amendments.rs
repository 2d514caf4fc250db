//! Changes what was submitted: a job's labels at any time, and its place in the queue until it starts.

use crane_model::{Amended, Amendment, Dependency, Done, Job, JobSpec, JobState, Refusal};

use super::{Caller, Cluster, Now, find};

impl Cluster {
    /// Changes all of the named records, or none. Of an array, what is only for pending jobs passes
    /// over the tasks that have started.
    pub(crate) fn amend(
        &mut self,
        caller: Caller,
        Amendment { job: wanted, fields: amendment }: &Amendment,
        now: Now,
    ) -> Result<Done, Refusal> {
        let ids = self.select(caller, wanted)?.jobs;
        let (mut specs, mut notices) = (Vec::new(), Vec::new());
        for id in ids {
            find(&mut self.jobs, self.last_job, id)?;
            let job = &self.jobs[&id].job;
            // Pending records come first, so there is none if the first has started.
            if specs.is_empty() && job.state() != JobState::Pending && amendment.needs_pending() {
                return Err(Refusal::WrongState(format!(
                    "job {id} is {}, not PENDING",
                    job.state()
                )));
            }
            specs.push((id, self.amended(caller, job, amendment, &mut notices, now)?));
        }
        for (id, spec) in specs {
            // The queue and the census find a job by what is about to change.
            self.set_ticket(id, None);
            let Some(job) = self.jobs.get_mut(&id).map(|live| &mut live.job) else { continue };
            let before = job.clone();
            job.spec = spec;
            self.census.set(&before, false);
            self.census.set(job, true);
            self.journal.job_changed(id);
            self.wake_namesakes(&before);
        }
        self.needs_pass = true;
        notices.dedup();
        Ok(Done { notices })
    }

    fn amended(
        &self,
        caller: Caller,
        job: &Job,
        amendment: &Amended,
        notices: &mut Vec<String>,
        now: Now,
    ) -> Result<JobSpec, Refusal> {
        let mut spec = job.spec.clone();
        set(&mut spec.name, &amendment.name);
        set(&mut spec.comment, &amendment.comment);
        set(&mut spec.qos, &amendment.qos);
        set(&mut spec.wckey, &amendment.wckey);
        if amendment.nice.is_some_and(|nice| nice < spec.nice.min(0)) && !self.is_admin(caller) {
            return Err(Refusal::Forbidden("only an admin may give a negative Nice".to_owned()));
        }
        set(&mut spec.nice, &amendment.nice);
        if let Some(most) = amendment.throttle {
            let none = || Refusal::Invalid(format!("job {} is not an array", job.id));
            spec.array.as_mut().ok_or_else(none)?.throttle = Some(most).filter(|most| *most > 0);
        }
        let is_pending = job.state() == JobState::Pending;
        if is_pending {
            set(&mut spec.account, &amendment.account);
            set(&mut spec.partition, &amendment.partition);
        }
        spec.check_bounds().map_err(|why| Refusal::Invalid(why.0))?;
        if !is_pending {
            return Ok(spec);
        }
        if amendment.account.is_some() && self.is_shut_out(job.owner, &spec) {
            let name = &spec.reservation;
            return Err(Refusal::Forbidden(format!("reservation {name} is not for that account")));
        }
        spec.begin = amendment.begin.or(spec.begin);
        if amendment.drops_dependency {
            spec.dependency = Dependency::default();
        }
        if amendment.partition.is_some() {
            // The job keeps its limit, whatever the new partition's default.
            let mut moved = JobSpec { limit: Some(job.limit()), ..spec.clone() };
            self.choose_partitions(&mut moved, notices, now)?;
            spec.partition = moved.partition;
        }
        Ok(spec)
    }
}

fn set<T: Clone>(field: &mut T, value: &Option<T>) {
    value.iter().for_each(|value| field.clone_from(value));
}
