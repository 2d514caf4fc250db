//! Names what a pending job waits for.
//!
//! Beyond one set of estimates, it looks at the nodes and their tenants a fixed number of times, and
//! at no more of the queue than `BackfillDepth` jobs.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::{
    Absence, Cap, Contest, HostList, Job, JobId, JobState, Licence, MOST_LISTED, Obstacle, Peer,
    Peers, Refusal, Seats, Shortage, Wait, Waits,
};
use jiff::Timestamp;

use super::fit::Fit;
use super::nodes::NodeId;
use super::pool::{Pool, Window};
use super::preemption::is_preempted;
use super::queue::{Lane, Walk};
use super::stock::{NO_DEVICES, Stock};
use super::{Cluster, QueueSnapshot};

impl Cluster {
    pub(crate) fn waits(&self, ids: &[JobId], now: Timestamp) -> Result<Waits, Refusal> {
        if ids.len() > MOST_LISTED {
            return Err(Refusal::Invalid(format!("ask about {MOST_LISTED} jobs at most")));
        }
        let outlook = self.queue_snapshot(ids.iter().any(|id| self.queued(*id).is_some()), now);
        let jobs = ids.iter().filter_map(|id| Some(&self.jobs.get(id)?.job));
        let pending = jobs.filter(|job| job.state() == JobState::Pending);
        Ok(Waits { waits: pending.map(|job| self.wait(job, &outlook, now)).collect() })
    }

    fn wait(&self, job: &Job, outlook: &QueueSnapshot, now: Timestamp) -> Wait {
        let (fits, misfits) = self.fits(job);
        // A pass stops asking why once it has a lane's head, so the jobs behind that are asked now.
        let obstacle = outlook.obstacle(job).map(|found| match found {
            Obstacle::Priority | Obstacle::Resources | Obstacle::Licences => {
                let lasting = fits.iter().map(|fit| self.lasting_obstacle(fit, now));
                let lasting =
                    lasting.reduce(Option::and).unwrap_or(Some(Obstacle::PartitionConfig));
                self.quota_obstacle(job).or(lasting).unwrap_or(found)
            }
            _ => found,
        });
        let expected_start = outlook.expected_start(job);
        let is_contested = matches!(
            obstacle,
            Some(
                Obstacle::Priority
                    | Obstacle::Resources
                    | Obstacle::Licences
                    | Obstacle::NodeDown
                    | Obstacle::NodesReserved
            )
        );
        Wait {
            job: job.id,
            obstacle,
            expected_start,
            reservation: self.nodes.reservation(&job.spec.reservation).cloned(),
            namesake: self.census.first_namesake(job),
            cap: obstacle.and_then(|obstacle| self.cap(job, obstacle)),
            misfits,
            contest: is_contested.then(|| self.contest(job, &fits, expected_start, now)),
        }
    }

    /// The job in each partition that could run it, and why the others could not.
    fn fits<'a>(&'a self, job: &'a Job) -> (Vec<Fit<'a>>, Vec<String>) {
        let (mut fits, mut misfits) = (Vec::new(), Vec::new());
        for name in job.spec.partitions() {
            let gone = || Refusal::Invalid(format!("there is no partition {name} any more"));
            let fit = (self.nodes.partition_id(name).ok_or_else(gone))
                .and_then(|id| Fit::new(self, &job.spec, job.limit(), id))
                .and_then(|fit| self.check_fit(&fit).map(|()| fit));
            match fit {
                Ok(fit) => fits.push(fit),
                Err(refusal) => misfits.push(refusal.to_string()),
            }
        }
        (fits, misfits)
    }

    fn cap(&self, job: &Job, obstacle: Obstacle) -> Option<Cap> {
        let (most, shares_it): (u32, &dyn Fn(&Job) -> bool) = match obstacle {
            Obstacle::UserJobLimit => {
                (self.config.policy.max_jobs_per_user?, &|other| other.owner.uid == job.owner.uid)
            }
            Obstacle::ArrayTaskLimit => {
                (job.spec.array.as_ref()?.throttle?, &|other| other.family() == job.family())
            }
            _ => return None,
        };
        let running = self.nodes.ids().flat_map(|id| self.jobs_on(id));
        let filling = running.filter(|id| shares_it(&self.jobs[id].job));
        Some(Cap { most, filled_by: self.first_to_end(filling) })
    }

    fn contest(
        &self,
        job: &Job,
        fits: &[Fit<'_>],
        start: Option<Timestamp>,
        now: Timestamp,
    ) -> Contest {
        let (mut nodes, mut reservations) = (BTreeSet::new(), BTreeMap::new());
        for fit in fits {
            let window = Window { from: now, ..fit.window(start.unwrap_or(now)) };
            for id in self.nodes_of_use(fit) {
                nodes.insert(id);
                let in_the_way = fit.barriers(&self.nodes[id], window);
                reservations.extend(in_the_way.map(|other| ((other.start, &other.name), other)));
            }
        }
        let (serving, absent): (Vec<NodeId>, Vec<NodeId>) =
            nodes.iter().partition(|id| self.nodes[**id].status.takes_work());

        let shortages = fits.iter().map(|fit| self.shortages(fit, now));
        let shortages = shortages.min_by_key(Vec::len).unwrap_or_default();
        let tenants = serving.iter().flat_map(|id| &self.nodes[*id].pool.tenants);
        let holders = tenants.clone().filter(|tenant| match shortages[..] {
            [] => false,
            [Shortage::Devices] => tenant.resources.devices != NO_DEVICES,
            _ => true,
        });
        let is_preempting = self.findings.preempting.contains(&job.id);
        let victims =
            tenants.filter(|tenant| is_preempting && is_preempted(&self.jobs[&tenant.job]));

        let (ahead, is_far_back) = self.ahead_of(job, &nodes, now);
        let (absences, more_absences) = first_few(self.absences(&absent));
        let (reservations, more_reservations) = first_few(reservations.into_values());
        Contest {
            ahead: self.peers(ahead),
            is_far_back,
            holders: self.first_to_end(holders.map(|tenant| tenant.job)),
            victims: self.first_to_end(victims.map(|tenant| tenant.job)),
            shortages,
            licences: job
                .spec
                .licences
                .iter()
                .filter_map(|wanted| self.seats(job, wanted))
                .collect(),
            absences,
            reservations: reservations.into_iter().cloned().collect(),
            more_absences,
            more_reservations,
        }
    }

    /// The nodes that could take a task of the job, or just those that it names if they are enough.
    fn nodes_of_use(&self, fit: &Fit<'_>) -> Vec<NodeId> {
        let total = |id: NodeId| self.nodes[id].pool.total;
        match fit.place(std::iter::empty(), total) {
            Some(named) => named.into_iter().map(|(id, _)| id).collect(),
            None => fit
                .partition
                .members
                .iter()
                .copied()
                .filter(|id| fit.room(*id, &total) > 0)
                .collect(),
        }
    }

    /// Something is short if the job would not fit with what is free of that, and all of the rest.
    fn shortages(&self, fit: &Fit<'_>, now: Timestamp) -> Vec<Shortage> {
        let fits_with = |stock: &dyn Fn(Stock, Stock) -> Stock| {
            let available = |id: NodeId| match &self.nodes[id] {
                node if !node.status.takes_work() || fit.is_barred(node, fit.window(now)) => {
                    Stock::default()
                }
                node => stock(node.pool.total, node.pool.free()),
            };
            fit.place(fit.usable(), available).is_some()
        };
        // No job's end would help one that does not fit the nodes that are left to it.
        if fits_with(&|_, free| free) || !fits_with(&|total, _| total) {
            return Vec::new();
        }
        let tried = [
            (Shortage::Cpus, fits_with(&|total, free| Stock { cpus: free.cpus, ..total })),
            (Shortage::Memory, fits_with(&|total, free| Stock { memory: free.memory, ..total })),
            (Shortage::Devices, fits_with(&|total, free| Stock { devices: free.devices, ..total })),
        ];
        let short =
            Vec::from_iter(tried.into_iter().filter(|(_, fits)| !fits).map(|(what, _)| what));
        if short.is_empty() { vec![Shortage::Room] } else { short }
    }

    /// The jobs before it that want its nodes or its licences, and whether there may be more.
    fn ahead_of(&self, job: &Job, nodes: &BTreeSet<NodeId>, now: Timestamp) -> (Vec<JobId>, bool) {
        let is_live = |lane: &Lane, user: Option<u32>| {
            self.reservation_obstacle(&lane.reservation, now).is_none()
                && user.is_none_or(|uid| !self.is_at_job_limit(uid))
        };
        let (mut walk, mut ahead) = (Walk::new(self, now), Vec::new());
        let (mut seen, mut shares_nodes) = (BTreeSet::new(), BTreeMap::new());
        for _ in 0..=self.config.policy.backfill_depth {
            let next = walk.next(self, is_live).filter(|candidate| candidate.job != job.id);
            let Some(candidate) = next else { return (ahead, false) };
            let Some(other) = self.queued(candidate.job) else { continue };
            let partition = candidate.lane.partition;
            let wants_nodes = *shares_nodes
                .entry(partition)
                .or_insert_with(|| !self.nodes[partition].members.is_disjoint(nodes))
                && other.spec.reservation == job.spec.reservation;
            let wants_seats = (other.spec.licences.iter())
                .any(|its| job.spec.licences.iter().any(|own| own.name == its.name));
            // One that waits for anything but room holds nobody up.
            let is_in_line = matches!(
                self.findings.obstacles.get(&other.id),
                None | Some(Obstacle::Priority | Obstacle::Resources | Obstacle::Licences)
            );
            if (wants_nodes || wants_seats) && is_in_line && seen.insert(other.id) {
                ahead.push(other.id);
            }
        }
        (ahead, true)
    }

    /// `None` if the licence is not what the job waits for.
    fn seats(&self, job: &Job, wanted: &Licence) -> Option<Seats> {
        let none = Pool::new(Stock::default());
        let pool = self.nodes.licence(&wanted.name).unwrap_or(&none);
        let (total, free) = (pool.total.cpus, pool.free().cpus);
        let is_blamed = self.findings.obstacles.get(&job.id) == Some(&Obstacle::Licences);
        (free < wanted.count || is_blamed).then(|| Seats {
            wanted: wanted.clone(),
            total,
            free,
            holders: self.first_to_end(pool.tenants.iter().map(|tenant| tenant.job)),
        })
    }

    fn absences(&self, nodes: &[NodeId]) -> Vec<Absence> {
        let mut by_reason = BTreeMap::new();
        for node in nodes.iter().map(|id| &self.nodes[*id]) {
            let (outage, connected) = (&node.status.record.outage, node.status.boot.is_some());
            let reason = outage.as_ref().map(|outage| (outage.kind as u8, &outage.reason));
            let absence = by_reason.entry(reason.ok_or(connected)).or_insert_with(|| Absence {
                nodes: HostList::default(),
                outage: outage.clone(),
                connected,
            });
            absence.nodes.0.push(node.name.clone());
        }
        by_reason.into_values().collect()
    }

    fn first_to_end(&self, running: impl Iterator<Item = JobId>) -> Peers {
        let by_end: BTreeSet<_> = running.map(|id| (self.jobs[&id].gone_by, id)).collect();
        self.peers(by_end.into_iter().map(|(_, id)| id))
    }

    fn peers(&self, ids: impl IntoIterator<Item = JobId>) -> Peers {
        let (ids, more) = first_few(ids);
        let named = ids.iter().map(|id| &self.jobs[id]).map(|live| Peer {
            job: live.job.reference(),
            name: live.job.spec.name.clone(),
            owner: live.job.owner.uid,
            state: live.job.state(),
            nodes: live.job.nodes(),
            gone_by: Some(live.gone_by).filter(|end| *end < Timestamp::MAX),
        });
        Peers { named: named.collect(), more }
    }
}

/// With how many are left out.
fn first_few<T>(items: impl IntoIterator<Item = T>) -> (Vec<T>, u32) {
    let mut items = items.into_iter();
    (items.by_ref().take(MOST_LISTED).collect(), items.count() as u32)
}
