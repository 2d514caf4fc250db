//! Who may do what. Every check of a caller's rights is a call to [`Authorizer::authorize`].
//!
//! Access to a reservation belongs to a job and not to a caller, since it is checked again when the
//! job starts. That rule is [`Admins::denies_reservation`].

use crane_model::api::{ApiError, Change, ErrorCode, NodeChange, NodeUpdate};
use crane_model::config::Config;
use crane_model::job::{Hold, Job, JobSpec, Phase, User};

use super::hosts::HostRegistry;
use super::reservations::Reservations;

/// Who is asking, according to the kernel or to a joined host's certificate.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub user: User,
    /// On any other host, an admin has the rights of an ordinary user.
    pub on_admin_host: bool,
    /// For root on a compute node: that node's enrolment number. Root there may act only on the
    /// jobs that run there, so that root on one node does not become root on the others.
    pub confined_to: Option<u64>,
}

impl From<User> for Caller {
    /// A user on the controller's own host.
    fn from(user: User) -> Self {
        Self { user, on_admin_host: true, confined_to: None }
    }
}

/// Something that needs permission.
#[derive(Clone, Copy)]
pub enum UserAction<'a> {
    SubmitJob,
    /// Cancel, hold, signal, requeue or update the job, or read its trace.
    ControlJob(&'a Job),
    StartStep(&'a Job),
    /// Holds the option's name as the user would write it.
    SetNegativeNice(&'static str),
    RaiseTimeLimit(&'a Job),
    ReleaseAdminHold(&'a Job),
    SuspendOrResume,
    ChangeReservations,
    ChangeNodes,
    /// For root on a compute node, which may drain, evict and resume that node.
    ChangeOwnNode(&'a NodeUpdate),
    Reconfigure,
    CreateJoinToken,
    RemoveHosts,
}

impl<'a> UserAction<'a> {
    /// The permission that a change needs besides [`Self::ControlJob`]. A new time limit is judged
    /// by admission, once it is known whether it is higher.
    pub(crate) fn needed_for(change: Change, job: &'a Job) -> Option<Self> {
        match change {
            Change::Suspend | Change::Resume => Some(Self::SuspendOrResume),
            Change::Release if job.phase == (Phase::Pending { hold: Some(Hold::Admin) }) => {
                Some(Self::ReleaseAdminHold(job))
            }
            _ => None,
        }
    }
}

/// The users who are admins: root, the user who runs the controller, and those under `Admins`.
#[derive(Clone, Copy)]
pub(crate) struct Admins<'a> {
    pub config: &'a Config,
    /// The uid that runs the controller.
    pub operator: u32,
}

impl Admins<'_> {
    fn contains(self, User { uid, .. }: User) -> bool {
        uid == 0 || uid == self.operator || self.config.access.admins.contains(&uid)
    }

    /// Whether the job names a reservation that is for other users or accounts. An admin may use
    /// any maintenance reservation, to test its nodes.
    pub(crate) fn denies_reservation(self, all: &Reservations, owner: User, job: &JobSpec) -> bool {
        all.get(&job.reservation).is_some_and(|reservation| {
            !(reservation.admits(owner.uid, &job.account)
                || reservation.maintenance && self.contains(owner))
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Authorizer<'a> {
    pub admins: Admins<'a>,
    pub hosts: &'a HostRegistry,
}

impl Authorizer<'_> {
    pub(crate) fn authorize(self, caller: Caller, action: UserAction<'_>) -> Result<(), ApiError> {
        let is_admin = caller.on_admin_host && self.admins.contains(caller.user);
        let admin_only = |what: String| {
            Err(ApiError::new(ErrorCode::AdminRequired, format!("only an admin may {what}")))
        };
        let cluster_wide = |what: &str| match self.admins.contains(caller.user) {
            true => admin_only(format!(
                "{what}, and only from the controller's host or one under AdminHosts"
            )),
            false => admin_only(what.to_owned()),
        };
        match action {
            UserAction::SubmitJob if caller.confined_to.is_some() => denied(
                "root may submit no job from a compute node (use the controller's host)".to_owned(),
            ),
            UserAction::SubmitJob => Ok(()),
            UserAction::ControlJob(job) if is_admin => self.check_node(caller, job),
            // A step runs as the job's owner, so not even an admin may start one for another user.
            UserAction::ControlJob(job) | UserAction::StartStep(job) => {
                if caller.user.uid != job.owner.uid {
                    return denied(format!("job {} belongs to another user", job.id));
                }
                self.check_node(caller, job)
            }
            _ if is_admin => Ok(()),
            UserAction::SetNegativeNice(option) => admin_only(format!("give a negative {option}")),
            UserAction::RaiseTimeLimit(job) => {
                admin_only(format!("raise a time limit (job {}'s is {})", job.id, job.own_limit()))
            }
            UserAction::ReleaseAdminHold(job) => {
                denied(format!("an admin holds job {}, and only an admin may release it", job.id))
            }
            UserAction::SuspendOrResume => admin_only("suspend or resume a job".to_owned()),
            UserAction::ChangeReservations => cluster_wide("make or change a reservation"),
            UserAction::ChangeNodes => cluster_wide("change a node's state"),
            UserAction::ChangeOwnNode(NodeUpdate { nodes, change, .. }) => {
                let is_own = |node| {
                    self.hosts
                        .identity(node)
                        .is_some_and(|host| Some(host.enrolment) == caller.confined_to)
                };
                match !matches!(change, NodeChange::Down | NodeChange::DetectHardware)
                    && nodes.0.iter().all(is_own)
                {
                    true => Ok(()),
                    false => {
                        cluster_wide("set a node down, accept its hardware or change another node")
                    }
                }
            }
            UserAction::Reconfigure => cluster_wide("reconfigure the cluster"),
            UserAction::CreateJoinToken => cluster_wide("make a token"),
            UserAction::RemoveHosts => cluster_wide("remove a host"),
        }
    }

    /// See [`Caller::confined_to`].
    fn check_node(self, caller: Caller, job: &Job) -> Result<(), ApiError> {
        let Some(enrolment) = caller.confined_to else { return Ok(()) };
        let mut hosts = job.allocations().iter().filter_map(|part| self.hosts.identity(&part.node));
        if job.outcome().is_none() && hosts.any(|host| host.enrolment == enrolment) {
            return Ok(());
        }
        denied(format!(
            "job {} is not on this node, and from a compute node root may act only on the jobs there",
            job.id
        ))
    }
}

fn denied(message: String) -> Result<(), ApiError> {
    Err(ApiError::new(ErrorCode::PermissionDenied, message))
}
