//! Who is calling, by the word of the kernel or of a host's certificate.

use std::net::IpAddr;

use crane_model::{HostIdentity, HostRole, NodeName, Refusal, User};
use crane_protos::{to_status, vouch};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::{Connected, UdsConnectInfo};
use tonic::{Request, Status};

use crate::core::Caller;
use crate::runtime::Handle;

#[derive(Clone)]
pub(super) enum Origin {
    /// A process on this host, or on that of the standby at this address.
    Controller(User, Option<IpAddr>),
    /// A joined host's craned, for one of its users or else for itself.
    Remote { host: HostIdentity, ip: IpAddr, user: Option<User> },
}

impl Origin {
    /// Runs on the headers alone. Later, a request's trailers are mixed in with them, and those are
    /// the user's own words.
    pub(super) fn stamp(mut request: Request<()>, operator: u32) -> Result<Request<()>, Status> {
        let origin = Self::identify(&request)
            .ok_or_else(|| Status::permission_denied("cannot tell who is calling"))?;
        // A controller that is not root can run jobs only as its own user.
        if origin.user().is_some_and(|user| operator != 0 && user.uid != operator) {
            let why = format!("this cluster serves only the user with uid {operator}");
            return Err(Status::permission_denied(why));
        }
        request.extensions_mut().insert(origin);
        Ok(request)
    }

    fn identify(request: &Request<()>) -> Option<Self> {
        if let Some(local) = request.extensions().get::<UdsConnectInfo>() {
            let peer = local.peer_cred?;
            return Some(Self::Controller(User { uid: peer.uid(), gid: peer.gid() }, None));
        }
        let remote =
            request.extensions().get::<<TlsStream<TcpStream> as Connected>::ConnectInfo>()?;
        let (chain, user) = (remote.peer_certs()?, vouch::read(request.metadata()).ok()?);
        let ip = remote.get_ref().remote_addr()?.ip().to_canonical();
        Some(match crane_tls::is_standbys(chain.first()?) {
            true => Self::Controller(user?, Some(ip)),
            false => Self::Remote { host: crane_tls::host_of(chain.first()?)?, ip, user },
        })
    }

    pub(super) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        let origin = request.extensions().get().cloned();
        origin.ok_or_else(|| Status::permission_denied("cannot tell who is calling"))
    }

    pub(super) fn user(&self) -> Option<User> {
        match self {
            Self::Controller(user, _) => Some(*user),
            Self::Remote { user, .. } => *user,
        }
    }

    /// For listings, which are the same for everyone.
    pub(super) async fn may_look(self, owner: &Handle) -> Result<(), Status> {
        let Self::Remote { host, .. } = self else { return Ok(()) };
        owner.look(move |cluster| cluster.check_member(&host)).await.flatten().map_err(to_status)
    }

    /// For anything that is done in a user's name.
    pub(super) async fn caller(self, owner: &Handle) -> Result<Caller, Status> {
        match self {
            Self::Controller(user, _) => Ok(user.into()),
            Self::Remote { host, user: Some(user), .. } => {
                owner.look(move |cluster| cluster.vouch(&host, user)).await.flatten()
            }
            Self::Remote { .. } => Err(Refusal::Forbidden("the host named no user".to_owned())),
        }
        .map_err(to_status)
    }

    /// For what only a joined host's own daemon may do.
    pub(super) async fn host(self, owner: &Handle) -> Result<HostIdentity, Status> {
        match &self {
            Self::Remote { host, user: None, .. } => {
                let host = host.clone();
                self.may_look(owner).await.map(|()| host)
            }
            _ => Err(Status::permission_denied("only a joined host's craned may ask for that")),
        }
    }

    /// The one node that a link may be for. On the controller's host it may be for any.
    pub(super) async fn node(
        self,
        owner: &Handle,
        operator: u32,
    ) -> Result<Option<NodeName>, Status> {
        match self {
            Self::Controller(user, _) if user.uid == operator => Ok(None),
            Self::Controller(..) => {
                Err(Status::permission_denied("craned must run as the same user as the controller"))
            }
            Self::Remote { .. } => match self.host(owner).await? {
                HostIdentity { name, role: HostRole::Compute, .. } => Ok(Some(name)),
                _ => Err(Status::permission_denied("a login host runs no jobs")),
            },
        }
    }
}
