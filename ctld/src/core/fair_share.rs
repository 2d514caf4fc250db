//! Decayed past use of CPUs, by user and by account.

use std::collections::BTreeMap;
use std::f64::consts::LN_2;
use std::time::Duration;

use crane_model::Job;
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Association {
    User(u32),
    Account(String),
}

/// What the store keeps of one holder. Use since then comes from the jobs that are still running.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub holder: Association,
    pub cpu_seconds: f64,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(super) struct FairShare {
    half_life: f64,
    meters: BTreeMap<Association, Meter>,
    /// Over all users, and over all accounts, with how many of them there are.
    totals: [(Meter, u32); 2],
}

/// Counts running jobs as they run, with no tick: between changes of `cpus` the sum has a closed form.
#[derive(Clone, Copy, Debug, Default)]
struct Meter {
    cpu_seconds: f64,
    at: Timestamp,
    cpus: f64,
}

impl Meter {
    fn read(&self, now: Timestamp, half_life: f64) -> f64 {
        let kept = (-now.duration_since(self.at).as_secs_f64().max(0.0) / half_life).exp2();
        self.cpu_seconds * kept + self.cpus * half_life / LN_2 * (1.0 - kept)
    }

    fn add(&mut self, cpu_seconds: f64, cpus: f64, now: Timestamp, half_life: f64) {
        let cpu_seconds = (self.read(now, half_life) + cpu_seconds).max(0.0);
        *self = Self { cpu_seconds, at: now.max(self.at), cpus: self.cpus + cpus };
    }
}

impl FairShare {
    pub(super) fn restore<'a>(
        half_life: Duration,
        stored: Vec<Usage>,
        running: impl Iterator<Item = &'a Job>,
        now: Timestamp,
    ) -> Self {
        let half_life = seconds(half_life);
        let stored = stored.into_iter().map(|Usage { holder, cpu_seconds, at }| {
            (holder, Meter { cpu_seconds, at, cpus: 0.0 })
        });
        let mut meters: BTreeMap<Association, Meter> = stored.collect();
        for job in running {
            for holder in holders(job.owner.uid, &job.spec.account) {
                meters.entry(holder).or_insert(Meter { at: now, ..Meter::default() }).cpus +=
                    cpus(job);
            }
        }
        let mut totals = [(Meter::default(), 0); 2];
        for (holder, meter) in &meters {
            let (total, count) = &mut totals[kind(holder)];
            total.add(meter.read(now, half_life), meter.cpus, now, half_life);
            *count += 1;
        }
        Self { half_life, meters, totals }
    }

    /// Use until now has decayed by the old one.
    pub(super) fn set_half_life(&mut self, half_life: Duration, now: Timestamp) {
        let totals = self.totals.iter_mut().map(|(total, _)| total);
        self.meters
            .values_mut()
            .chain(totals)
            .for_each(|meter| meter.add(0.0, 0.0, now, self.half_life));
        self.half_life = seconds(half_life);
    }

    pub(super) fn started(&mut self, job: &Job, now: Timestamp) -> Vec<Usage> {
        self.change(job, cpus(job), now)
    }

    pub(super) fn ended(&mut self, job: &Job, now: Timestamp) -> Vec<Usage> {
        self.change(job, -cpus(job), now)
    }

    /// 1 for someone who has used nothing, a half for an equal share, and so on down. With an account
    /// it is the mean of the user's and the account's.
    pub(super) fn factor(&self, uid: u32, account: &str, now: Timestamp) -> f64 {
        let of = |holder: Association| {
            let (total, count) = &self.totals[kind(&holder)];
            let used =
                self.meters.get(&holder).map_or(0.0, |meter| meter.read(now, self.half_life));
            let fraction =
                if used > 0.0 { (used / total.read(now, self.half_life)).min(1.0) } else { 0.0 };
            (-fraction * f64::from(*count)).exp2()
        };
        holders(uid, account).map(of).sum::<f64>() / if account.is_empty() { 1.0 } else { 2.0 }
    }

    fn change(&mut self, job: &Job, cpus: f64, now: Timestamp) -> Vec<Usage> {
        let change = |holder: Association| {
            let (total, count) = &mut self.totals[kind(&holder)];
            *count += u32::from(!self.meters.contains_key(&holder));
            let meter = self.meters.entry(holder.clone()).or_default();
            meter.add(0.0, cpus, now, self.half_life);
            total.add(0.0, cpus, now, self.half_life);
            Usage { holder, cpu_seconds: meter.cpu_seconds, at: meter.at }
        };
        holders(job.owner.uid, &job.spec.account).map(change).collect()
    }
}

/// A half-life of zero means that use never decays.
fn seconds(half_life: Duration) -> f64 {
    if half_life.is_zero() { 1e12 } else { half_life.as_secs_f64() }
}

fn holders(uid: u32, account: &str) -> impl Iterator<Item = Association> + use<> {
    std::iter::once(Association::User(uid))
        .chain((!account.is_empty()).then(|| Association::Account(account.to_owned())))
}

fn kind(holder: &Association) -> usize {
    matches!(holder, Association::Account(_)).into()
}

fn cpus(job: &Job) -> f64 {
    job.shares().iter().map(|share| f64::from(share.resources.cpus)).sum()
}
