//! Which hosts belong to the cluster, and for whom each may speak.

use std::collections::BTreeMap;

use crane_model::{
    Device, Digest, Done, HostIdentity, HostList, HostRole, Invitation, Job, Member, NodeConfig,
    NodeName, Refusal, Roster, User,
};

use super::{Caller, Cluster, Now};

#[derive(Default)]
pub(super) struct Membership {
    members: BTreeMap<NodeName, Member>,
    invitations: Vec<Invitation>,
}

impl Membership {
    pub(super) fn new(members: Vec<Member>, invitations: Vec<Invitation>) -> Self {
        let members = members.into_iter().map(|member| (member.identity.name.clone(), member));
        Self { members: members.collect(), invitations }
    }

    pub(super) fn hardware(&self) -> impl Iterator<Item = &NodeConfig> {
        self.members.values().filter_map(|member| member.hardware.as_ref())
    }

    pub(super) fn role(&self, name: &NodeName) -> Option<HostRole> {
        self.members.get(name).map(|member| member.identity.role)
    }

    /// Root on one node must not become root on the others.
    pub(super) fn check_reach(&self, caller: Caller, job: &Job) -> Result<(), Refusal> {
        let Some(enrolment) = caller.confined_to else { return Ok(()) };
        let mut hosts = job.shares().iter().filter_map(|share| self.members.get(&share.node));
        if job.outcome().is_none() && hosts.any(|host| host.identity.enrolment == enrolment) {
            return Ok(());
        }
        Err(Refusal::Forbidden(format!(
            "job {} is not on this node, and from a compute node root may act only on the jobs there",
            job.id
        )))
    }
}

impl Cluster {
    pub(crate) fn invite(
        &mut self,
        caller: Caller,
        invitation: Invitation,
        now: Now,
    ) -> Result<(), Refusal> {
        self.require_admin(caller, "make a token")?;
        let invitations = &mut self.membership.invitations;
        // Spent ones stay for a while, so that a late host is told what is wrong with its token.
        let week_ago = now.wall - jiff::SignedDuration::from_hours(7 * 24);
        invitations.retain(|invitation| invitation.expires > week_ago);
        invitations.push(invitation);
        self.journal.invitations_changed(invitations);
        Ok(())
    }

    /// `token` is the digest of the secret that the host has shown.
    pub(crate) fn join(
        &mut self,
        token: Digest,
        hardware: NodeConfig,
        enrolment: u64,
        now: Now,
    ) -> Result<HostIdentity, Refusal> {
        let invitations = &self.membership.invitations;
        let index = invitations.iter().position(|invitation| invitation.digest == token);
        let spent = |how| {
            Refusal::Forbidden(format!(
                "the token {how} (`crane token` on the controller makes one)"
            ))
        };
        let index = index.ok_or_else(|| spent("is not one of this cluster's"))?;
        let Invitation { role, expires, uses_left, .. } = invitations[index];
        if expires <= now.wall {
            return Err(spent("has expired"));
        }
        if uses_left == Some(0) {
            return Err(spent("is used up"));
        }
        self.check_newcomer(&hardware, role)?;

        self.membership.invitations[index].uses_left = uses_left.map(|uses| uses - 1);
        self.journal.invitations_changed(&self.membership.invitations);
        let identity = HostIdentity { name: hardware.name.clone(), role, enrolment };
        let hardware = (role == HostRole::Compute).then_some(hardware);
        let member = Member { identity: identity.clone(), joined_at: now.wall, hardware };
        self.set_member(&identity.name, Some(member));
        self.rebuild_nodes(now);
        Ok(identity)
    }

    fn check_newcomer(&self, hardware: &NodeConfig, role: HostRole) -> Result<(), Refusal> {
        let name = &hardware.name;
        let why = match role {
            _ if name.means_all() => {
                format!("{name} stands for every node (choose another --name)")
            }
            _ if self.membership.members.contains_key(name) => format!(
                "{name} has joined already (choose another --name, or first run \
                 `ccontrol delete NodeName={name}`)"
            ),
            HostRole::Login if self.declared.nodes.iter().any(|node| node.name == *name) => {
                format!("{name} is under Nodes, and this token is for a login host")
            }
            HostRole::Login => return Ok(()),
            HostRole::Compute if self.config.access.admin_hosts.0.contains(name) => {
                format!("{name} is under AdminHosts, and this token is for a compute node")
            }
            HostRole::Compute
                if hardware.resources.cpus == 0 || hardware.resources.memory.0 == 0 =>
            {
                format!("{name} has no CPUs or no memory")
            }
            HostRole::Compute => match Device::check_all(&hardware.devices) {
                Ok(()) => return Ok(()),
                Err(why) => format!("on {name}, {why}"),
            },
        };
        Err(Refusal::Invalid(why))
    }

    /// From now on their certificates are refused.
    pub(crate) fn remove_hosts(
        &mut self,
        caller: Caller,
        hosts: &HostList,
        now: Now,
    ) -> Result<Done, Refusal> {
        self.require_admin(caller, "remove a host")?;
        for name in &hosts.0 {
            if !self.membership.members.contains_key(name) {
                return Err(Refusal::NotFound(format!("{name} has not joined this cluster")));
            }
            self.require_vacant(name)?;
        }
        let mut notices = Vec::from_iter(self.litter(hosts.0.iter()));
        hosts.0.iter().for_each(|name| self.set_member(name, None));
        self.rebuild_nodes(now);
        let listed: HostList = hosts.0.iter().filter(|name| self.knows(name)).cloned().collect();
        let notice = format!("{listed} stays in the listings while config.yaml has it under Nodes");
        notices.extend((!listed.0.is_empty()).then_some(notice));
        notices.extend(self.stranded());
        Ok(Done { notices })
    }

    fn set_member(&mut self, name: &NodeName, member: Option<Member>) {
        self.journal.member_changed(name, member.clone());
        match member {
            Some(member) => self.membership.members.insert(name.clone(), member),
            None => self.membership.members.remove(name),
        };
    }

    pub(crate) fn roster(&self) -> Roster {
        Roster { members: self.membership.members.values().cloned().collect() }
    }

    pub(crate) fn check_member(&self, host: &HostIdentity) -> Result<(), Refusal> {
        if self.membership.members.get(&host.name).is_some_and(|member| member.identity == *host) {
            return Ok(());
        }
        Err(Refusal::Forbidden(format!(
            "{} was removed from the cluster, and its certificate is refused (it may join again \
             with a new token)",
            host.name
        )))
    }

    /// Takes a host's word for who is calling, as far as its role allows.
    pub(crate) fn vouch(&self, host: &HostIdentity, user: User) -> Result<Caller, Refusal> {
        self.check_member(host)?;
        let name = &host.name;
        if host.role == HostRole::Login {
            let on_admin_host = self.config.access.admin_hosts.0.contains(name);
            // A job of root's would be root on every node.
            if user.uid == 0 && !on_admin_host {
                return Err(Refusal::Forbidden(format!(
                    "root may only look from {name}, which is not under AdminHosts"
                )));
            }
            return Ok(Caller { user, on_admin_host, confined_to: None });
        }
        let tenants = self.nodes.id(name).into_iter().flat_map(|id| &self.nodes[id].pool.tenants);
        let owners = tenants.filter_map(|tenant| Some(self.jobs.get(&tenant.job)?.job.owner));
        // The node's word is not taken for the group either.
        let owner = owners.filter(|owner| owner.uid == user.uid).max_by_key(|owner| *owner == user);
        let confined_to = (user.uid == 0).then_some(host.enrolment);
        owner.map(|user| Caller { user, on_admin_host: false, confined_to }).ok_or_else(|| {
            Refusal::Forbidden(format!(
                "you have no job on {name}, and a compute node speaks only for users who do (use a \
                 login host)"
            ))
        })
    }
}
