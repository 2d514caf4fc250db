//! Creates, changes and deletes advance reservations, and keeps time limits out of them.

use std::collections::BTreeSet;

use crane_model::{
    HostList, Job, JobId, JobSpec, Limit, LocalTime, NodeName, Refusal, Reservation,
    ReservationRequest, ReservationVerb, User, is_plain_name,
};
use jiff::Timestamp;

use super::nodes::Nodes;
use super::{Caller, Cluster, Now};

impl Cluster {
    /// Returns the reservation as it now is or, after a deletion, as it was.
    pub(crate) fn reserve_nodes(
        &mut self,
        caller: Caller,
        request: ReservationRequest,
        now: Now,
    ) -> Result<Reservation, Refusal> {
        self.require_admin(caller, "make or change a reservation")?;
        let name = request.name.clone();
        let reservation = match (request.verb, self.nodes.reservation(&name).cloned()) {
            (ReservationVerb::Create, Some(_)) => {
                return Err(Refusal::WrongState(format!("there is already a reservation {name}")));
            }
            (ReservationVerb::Create, None) => {
                self.apply(self.blank(&request, now.wall)?, request, now.wall)?
            }
            (_, None) => {
                return Err(Refusal::NotFound(format!("there is no reservation {name:?}")));
            }
            (ReservationVerb::Update, Some(old)) => self.apply(old, request, now.wall)?,
            (ReservationVerb::Delete, Some(old)) => {
                if let Some(job) = self.tenants(&old.nodes).find(|job| job.spec.reservation == name)
                {
                    return Err(Refusal::WrongState(format!(
                        "reservation {name} is in use by job {}",
                        job.id
                    )));
                }
                self.set_reservation(&name, None);
                return Ok(old);
            }
        };
        self.set_reservation(&reservation.name, Some(reservation.clone()));
        Ok(reservation)
    }

    /// Whether the job names a reservation that is for others. An admin is free to test nodes that
    /// are under maintenance.
    pub(super) fn is_shut_out(&self, owner: User, spec: &JobSpec) -> bool {
        self.nodes.reservation(&spec.reservation).is_some_and(|known| {
            !(known.admits(owner.uid, &spec.account)
                || known.maintenance && self.is_among_admins(owner))
        })
    }

    /// Notices reservations that have begun or ended since the last batch.
    pub(super) fn turn_reservations(&mut self, now: Timestamp) {
        let over: Vec<String> = self
            .nodes
            .reservations()
            .filter(|known| known.end() <= now)
            .map(|known| known.name.clone())
            .collect();
        over.iter().for_each(|name| self.set_reservation(name, None));
        self.needs_pass |= self
            .nodes
            .reservations()
            .any(|known| self.settled_at < known.start && known.start <= now);
    }

    pub(super) fn next_reservation_turn(&self) -> Option<Timestamp> {
        let turns = self.nodes.reservations().flat_map(|known| [known.start, known.end()]);
        turns.filter(|turn| self.settled_at < *turn && *turn < Timestamp::MAX).min()
    }

    fn set_reservation(&mut self, name: &str, reservation: Option<Reservation>) {
        self.nodes.set_reservation(name, reservation.clone());
        self.journal.reservation_changed(name, reservation);
        self.needs_pass = true;
    }

    fn blank(&self, request: &ReservationRequest, now: Timestamp) -> Result<Reservation, Refusal> {
        if request.duration.is_none() && request.end.is_none() {
            return Err(Refusal::Invalid(
                "a reservation needs a Duration or an EndTime".to_owned(),
            ));
        }
        let unused = (1..)
            .map(|number| format!("resv_{number}"))
            .find(|name| self.nodes.reservation(name).is_none());
        let name = Some(request.name.clone())
            .filter(|name| !name.is_empty())
            .or(unused)
            .unwrap_or_default();
        if !is_plain_name(&name) {
            return Err(Refusal::Invalid(format!(
                "{name:?} is not a name (use letters, digits, dots, dashes and underscores)"
            )));
        }
        Ok(Reservation {
            name,
            start: now,
            duration: Limit::Unlimited,
            nodes: HostList::default(),
            users: Vec::new(),
            accounts: Vec::new(),
            maintenance: false,
            ignores_jobs: false,
            max_start_delay: None,
        })
    }

    fn apply(
        &self,
        old: Reservation,
        request: ReservationRequest,
        now: Timestamp,
    ) -> Result<Reservation, Refusal> {
        let start = request.start.unwrap_or(old.start);
        let uid = |text: &String| {
            text.parse().map_err(|_| Refusal::Invalid(format!("{text:?} is not a uid")))
        };
        let named = self.named_nodes(&request)?;
        let mut new = Reservation {
            start,
            duration: request
                .end
                .map(|end| Limit::between(start, end))
                .or(request.duration)
                .unwrap_or(old.duration),
            nodes: old.nodes,
            users: request
                .users
                .map_or(Ok(old.users), |users| users.names.iter().map(uid).collect())?,
            accounts: request.accounts.map_or(old.accounts, |accounts| accounts.names),
            maintenance: request.maintenance.unwrap_or(old.maintenance),
            ignores_jobs: request.ignores_jobs.unwrap_or(old.ignores_jobs),
            max_start_delay: request.max_start_delay.or(old.max_start_delay),
            name: old.name,
        };
        new.nodes = match request.node_count {
            Some(count) => {
                self.free_nodes(&new, named.unwrap_or_else(|| self.all_nodes()), count, now)?
            }
            None => named.unwrap_or(new.nodes),
        };
        let fault = match () {
            () if request.end.is_some_and(|end| end <= start) => {
                "its EndTime is not after its StartTime"
            }
            () if new.end() <= now => "it would be over already",
            () if new.nodes.0.is_empty() => "it needs Nodes, a NodeCnt or a PartitionName",
            () if new.users.is_empty() && new.accounts.is_empty() && !new.maintenance => {
                "it needs Users, Accounts or Flags=MAINT"
            }
            () => return self.check_overlaps(&new, now).map(|()| new),
        };
        Err(Refusal::Invalid(format!("reservation {}: {fault}", new.name)))
    }

    fn named_nodes(&self, request: &ReservationRequest) -> Result<Option<HostList>, Refusal> {
        let partition = request.partition.as_ref().map(|name| {
            self.nodes
                .partition(name)
                .ok_or_else(|| Refusal::Invalid(format!("there is no partition {name:?}")))
        });
        let is_all =
            matches!(&request.nodes.0[..], [word] if word.as_str().eq_ignore_ascii_case("all"));
        match partition.transpose()? {
            Some(partition) if is_all || request.nodes.0.is_empty() => {
                Ok(Some(partition.config.nodes.clone()))
            }
            None if is_all => Ok(Some(self.all_nodes())),
            None if request.nodes.0.is_empty() => Ok(None),
            _ => {
                let ids = self.node_ids(&request.nodes)?;
                Ok(Some(ids.into_iter().map(|id| self.nodes[id].name.clone()).collect()))
            }
        }
    }

    fn all_nodes(&self) -> HostList {
        self.config.nodes.iter().map(|node| node.name.clone()).collect()
    }

    /// So many of `among` that nothing else has at the time. It keeps those that it has, and then
    /// prefers those that take work.
    fn free_nodes(
        &self,
        wanted: &Reservation,
        among: HostList,
        count: u32,
        now: Timestamp,
    ) -> Result<HostList, Refusal> {
        let had: BTreeSet<&NodeName> = wanted.nodes.0.iter().collect();
        let mut trial = wanted.clone();
        let is_free = |(_, node): &(usize, NodeName)| {
            trial.nodes = HostList(vec![node.clone()]);
            self.check_overlaps(&trial, now).is_ok()
        };
        let mut free: Vec<_> = among.0.into_iter().enumerate().filter(is_free).collect();
        if free.len() < count as usize {
            return Err(Refusal::WrongState(format!(
                "reservation {} needs {count} nodes, and {} are free at that time",
                wanted.name,
                free.len()
            )));
        }
        let takes_work = |node: &NodeName| {
            self.nodes.id(node).is_some_and(|id| self.nodes[id].status.takes_work())
        };
        free.sort_by_key(|(_, node)| (!had.contains(node), !takes_work(node)));
        free.truncate(count as usize);
        free.sort();
        Ok(free.into_iter().map(|(_, node)| node).collect())
    }

    fn check_overlaps(&self, new: &Reservation, now: Timestamp) -> Result<(), Refusal> {
        if new.maintenance {
            return Ok(());
        }
        for node in
            new.nodes.0.iter().filter_map(|node| self.nodes.id(node)).map(|id| &self.nodes[id])
        {
            let others = node
                .reservations
                .iter()
                .filter(|other| other.name != new.name && !other.maintenance);
            if let Some(other) =
                others.into_iter().find(|other| other.overlaps(new.start, new.end()))
            {
                return Err(Refusal::WrongState(format!(
                    "reservation {} has {} at that time",
                    other.name, node.name
                )));
            }
        }
        let clashes = |reservation: &Reservation, job: &Job| {
            job.spec.reservation != reservation.name
                && !reservation.lends_to(&job.spec)
                && reservation.overlaps(now, self.jobs[&job.id].gone_by.max(now))
                && job.shares().iter().any(|share| reservation.nodes.0.contains(&share.node))
        };
        // A job that an admin has already let in does not hold up a later change.
        let old = self.nodes.reservation(&new.name);
        let is_in_the_way =
            |job: &&Job| clashes(new, job) && !old.is_some_and(|old| clashes(old, job));
        match self.tenants(&new.nodes).filter(|_| !new.ignores_jobs).find(is_in_the_way) {
            Some(job) => Err(Refusal::WrongState(format!(
                "job {} may still be running on {} at that time (Flags=IGNORE_JOBS makes the reservation anyway)",
                job.id,
                job.nodes()
            ))),
            None => Ok(()),
        }
    }

    fn tenants(&self, nodes: &HostList) -> impl Iterator<Item = &Job> {
        let pools =
            nodes.0.iter().filter_map(|node| self.nodes.id(node)).map(|id| &self.nodes[id].pool);
        let ids: BTreeSet<JobId> =
            pools.flat_map(|pool| &pool.tenants).map(|tenant| tenant.job).collect();
        ids.into_iter().map(|id| &*self.jobs[&id].job)
    }
}

/// Refuses to let a running job stay from `from` to `until` where a reservation will want its nodes.
pub(super) fn check_extension(
    nodes: &Nodes,
    job: &Job,
    from: Timestamp,
    until: Timestamp,
) -> Result<(), Refusal> {
    for node in job.shares().iter().filter_map(|share| nodes.id(&share.node)).map(|id| &nodes[id]) {
        let is_in_the_way = |other: &&std::sync::Arc<Reservation>| {
            other.name != job.spec.reservation
                && !other.lends_to(&job.spec)
                && other.overlaps(from, until)
        };
        if let Some(other) = node.reservations.iter().find(is_in_the_way) {
            return Err(Refusal::WrongState(format!(
                "that would run job {} into reservation {}, which has {} from {} (--force does it anyway)",
                job.id,
                other.name,
                node.name,
                LocalTime(other.start)
            )));
        }
    }
    Ok(())
}
