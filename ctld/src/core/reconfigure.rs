//! Changes the cluster's settings and its set of nodes, under its running jobs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crane_model::{Config, Done, HostList, HostRole, JobId, NodeConfig, NodeName, Refusal};

use super::queue::Queue;
use super::{Caller, Cluster, Now};

impl Cluster {
    /// Takes all of `declared`, which is the file as it now reads, or none of it.
    pub(crate) fn reconfigure(
        &mut self,
        caller: Caller,
        declared: Config,
        now: Now,
    ) -> Result<Done, Refusal> {
        self.require_admin(caller, "reconfigure the cluster")?;
        let config = declared.with_joined(self.membership.hardware());
        self.check_successor(&declared, &config)?;
        let mut notices = self.oddities(&declared, &config);
        notices.extend(self.litter(self.leaving(&config)));

        Arc::make_mut(&mut self.fair_share).set_half_life(config.policy.half_life, now.wall);
        self.declared = Arc::new(declared);
        self.rebuild_nodes(now);
        self.nodes.ids().for_each(|id| self.apply_timeout(id));
        self.journal.reconfigured(self.declared.clone());
        // Partitions and weights may have changed, so each pending job takes its place anew.
        self.queue = Queue::default();
        for (id, live) in &mut self.jobs {
            live.ticket = None;
            self.journal.stirred.insert(*id);
        }
        notices.extend(self.stranded());
        Ok(Done { notices })
    }

    fn check_successor(&self, declared: &Config, config: &Config) -> Result<(), Refusal> {
        if let Some(key) = config.needs_restart_after(&self.config) {
            return Err(Refusal::Invalid(format!("a change of {key} needs a restart")));
        }
        let is_login = |name: &&NodeName| self.membership.role(name) == Some(HostRole::Login);
        if let Some(name) = declared.nodes.iter().map(|node| &node.name).find(is_login) {
            return Err(Refusal::Invalid(format!(
                "{name} has joined as a login host, so it cannot be under Nodes (first run \
                 `ccontrol delete NodeName={name}`)"
            )));
        }
        self.leaving(config).try_for_each(|name| self.require_vacant(name))?;
        config.nodes.iter().try_for_each(|node| self.check_devices(node))
    }

    fn leaving<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = &'a NodeName> {
        let kept: BTreeSet<&NodeName> = config.nodes.iter().map(|node| &node.name).collect();
        self.config.nodes.iter().map(|node| &node.name).filter(move |name| !kept.contains(name))
    }

    /// Jobs hold devices by index, and in another list an index may stand for another device.
    fn check_devices(&self, NodeConfig { name, devices, .. }: &NodeConfig) -> Result<(), Refusal> {
        let changed = self.nodes.id(name).filter(|id| self.nodes[*id].devices != *devices);
        let holds_some = |job: &JobId| {
            let shares = self.jobs[job].job.shares().iter().filter(|share| share.node == *name);
            shares.flat_map(|share| &share.holding.devices).any(|set| !set.indexes.is_empty())
        };
        match changed.into_iter().flat_map(|id| self.jobs_on(id)).find(holds_some) {
            None => Ok(()),
            Some(job) => Err(Refusal::WrongState(format!(
                "the devices of {name} cannot change while job {job} holds some (drain it first)"
            ))),
        }
    }

    /// What is allowed, but may be a slip.
    fn oddities(&self, declared: &Config, config: &Config) -> Vec<String> {
        let known: BTreeSet<&NodeName> = config.nodes.iter().map(|node| &node.name).collect();
        let named = declared.partitions.iter().flat_map(|partition| &partition.nodes.0);
        let named: BTreeSet<_> =
            named.chain(declared.nodes.iter().map(|node| &node.name)).collect();
        let absent: HostList = named.difference(&known).map(|name| (*name).clone()).collect();
        let admin_hosts = config.access.admin_hosts.0.iter();
        let not_login =
            admin_hosts.filter(|name| self.membership.role(name) != Some(HostRole::Login));
        let mut notices = declared.notices.clone();
        for (hosts, what) in [
            (absent, "no node has joined as"),
            (not_login.cloned().collect(), "AdminHosts: no login host has joined as"),
        ] {
            notices.extend((!hosts.0.is_empty()).then(|| format!("{what} {hosts}")));
        }
        notices
    }

    pub(super) fn require_vacant(&self, name: &NodeName) -> Result<(), Refusal> {
        match self.nodes.id(name).and_then(|id| self.nodes[id].pool.tenants.first()) {
            None => Ok(()),
            Some(tenant) => Err(Refusal::WrongState(format!(
                "{name} cannot go while job {} runs there (drain it, or put it down)",
                tenant.job
            ))),
        }
    }

    /// After a change to the file or to the members.
    pub(super) fn rebuild_nodes(&mut self, now: Now) {
        self.config = Arc::new(self.declared.with_joined(self.membership.hardware()));
        for id in self.nodes.reshape(&self.config) {
            // The store may still have the record of an earlier node of that name.
            self.amend_record(id, |_| {});
            self.expect(id, now);
        }
        for live in self.jobs.values().filter(|live| live.is_running()) {
            self.nodes.allocate(&live.job, live.gone_by);
        }
        self.needs_pass = true;
    }
}
