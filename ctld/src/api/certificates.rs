//! Hands out tokens, and certificates to those who have the right to one.

use std::sync::Arc;
use std::time::Duration;

use crane_model::{
    Address, CrunCertificate, Digest, HostCertificate, HostIdentity, Invitation, InviteRequest,
    Invited, JoinRequest, PublicKey, Refusal, Secret, Token,
};
use crane_protos::pb::joining_server::Joining;
use crane_protos::{Message, pb};
use crane_tls::{Authority, Subject};
use jiff::Timestamp;
use sha2::{Digest as _, Sha256};
use tonic::{Request, Response, Status};
use tracing::{info, warn};

use super::answer;
use super::origin::Origin;
use crate::core::Caller;
use crate::runtime::Handle;

/// A crun may wait long in the queue, and its certificate is no use without a step's token.
const CRUN_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// A controller that other hosts can join.
#[derive(Clone)]
pub(super) struct Registrar {
    pub owner: Handle,
    pub authority: Arc<Authority>,
    pub address: Address,
    /// With its own first.
    pub controllers: Vec<Address>,
}

impl Registrar {
    pub(super) async fn invite(
        &self,
        caller: Caller,
        InviteRequest { role, lifetime, uses }: InviteRequest,
    ) -> Result<Invited, Refusal> {
        let secret = Secret(crane_process::random());
        let expires = Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
        let invitation = Invitation { digest: digest(secret), role, expires, uses_left: uses };
        self.owner.act(move |cluster, now| cluster.invite(caller, invitation, now)).await?;
        let token = Token { secret, authority: self.authority.fingerprint() };
        Ok(Invited { controller: self.address.clone(), token, expires })
    }

    async fn admit(&self, request: JoinRequest) -> Result<HostCertificate, Refusal> {
        let JoinRequest { secret, hardware, key } = request;
        let (name, enrolment) =
            (hardware.name.clone(), u64::from_ne_bytes(crane_process::random()));
        let joining = self
            .owner
            .act(move |cluster, now| cluster.join(digest(secret), hardware, enrolment, now));
        let host = joining.await.inspect_err(|why| warn!(%name, "it may not join: {why}"))?;
        info!(%name, role = %host.role, "joined");
        self.certify_host(&host, &key).await
    }

    pub(super) async fn certify_host(
        &self,
        host: &HostIdentity,
        key: &PublicKey,
    ) -> Result<HostCertificate, Refusal> {
        let lifetime = self.owner.look(|cluster| cluster.access().certificate_lifetime).await?;
        let certified = self.authority.certify(&Subject::Host(host), key, lifetime);
        Ok(HostCertificate { certified: certified.map_err(failure)?, lifetime })
    }

    pub(super) async fn certify_crun(
        &self,
        caller: Caller,
        origin: Origin,
        key: &PublicKey,
    ) -> Result<CrunCertificate, Refusal> {
        let host = match origin {
            Origin::Remote { ip, .. } | Origin::Controller(_, Some(ip)) if !ip.is_loopback() => {
                ip.to_string()
            }
            _ => self.address.host.clone(),
        };
        let ports = self.owner.look(|cluster| cluster.access().crun_ports).await?;
        let certified = self.authority.certify(&Subject::Crun(caller.user.uid), key, CRUN_LIFETIME);
        Ok(CrunCertificate { certified: certified.map_err(failure)?, host, ports })
    }
}

#[tonic::async_trait]
impl Joining for Registrar {
    async fn join(
        &self,
        request: Request<pb::JoinRequest>,
    ) -> Result<Response<pb::HostCertificate>, Status> {
        answer(self.admit(JoinRequest::from_form(request.into_inner())?).await)
    }
}

fn digest(secret: Secret) -> Digest {
    Digest(Sha256::digest(secret.0).into())
}

fn failure(error: anyhow::Error) -> Refusal {
    Refusal::Failed(format!("cannot make a certificate: {error:#}"))
}
