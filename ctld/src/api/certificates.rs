//! Issues join tokens, and certificates for hosts and for crun.

use std::net::IpAddr;
use std::time::Duration;

use crane_model::api::{
    ApiError, CrunCertificate, ErrorCode, HostCertificate, IssuedJoinToken, JoinRequest,
    JoinTokenRequest,
};
use crane_model::job::Digest;
use crane_model::node::{Address, HostIdentity, JoinToken, JoinTokenRecord, PublicKey, Secret};
use crane_tls::{Authority, Subject};
use jiff::Timestamp;
use sha2::{Digest as _, Sha256};
use tracing::{info, warn};

use crate::core::Caller;
use crate::runtime::Handle;

/// A crun may wait long in the queue, and its certificate is of no use without a step's token.
const CRUN_CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 86_400);

/// Exists only in a cluster that other hosts can join.
pub(super) struct CertificateIssuer {
    pub event_loop: Handle,
    pub authority: Authority,
    /// This controller's address.
    pub address: Address,
    /// The addresses of all controllers, with this one's first.
    pub controllers: Vec<Address>,
}

impl CertificateIssuer {
    pub(super) async fn create_token(
        &self,
        caller: Caller,
        JoinTokenRequest { role, lifetime, uses }: JoinTokenRequest,
    ) -> Result<IssuedJoinToken, ApiError> {
        let secret = Secret(crane_process::random());
        let expires = Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
        let stored = JoinTokenRecord { digest: digest(secret), role, expires, uses_left: uses };
        self.event_loop
            .mutate(move |cluster, now| cluster.add_join_token(caller, stored, now))
            .await?;
        let token = JoinToken { secret, authority: self.authority.fingerprint() };
        Ok(IssuedJoinToken { controller: self.address.clone(), token, expires })
    }

    pub(super) async fn join(&self, request: JoinRequest) -> Result<HostCertificate, ApiError> {
        let JoinRequest { secret, hardware, key } = request;
        let (name, enrolment) =
            (hardware.name.clone(), u64::from_ne_bytes(crane_process::random()));
        let joining = self
            .event_loop
            .mutate(move |cluster, now| cluster.join(digest(secret), hardware, enrolment, now));
        let host =
            joining.await.inspect_err(|why| warn!(%name, "refused to let a host join: {why}"))?;
        info!(%name, role = %host.role, "joined");
        self.certify_host(&host, &key).await
    }

    pub(super) async fn certify_host(
        &self,
        host: &HostIdentity,
        key: &PublicKey,
    ) -> Result<HostCertificate, ApiError> {
        let lifetime = self.event_loop.snapshot.access().certificate_lifetime;
        let certified = self.authority.certify(&Subject::Host(host), key, lifetime);
        Ok(HostCertificate { certified: certified.map_err(signing_failure)?, lifetime })
    }

    /// `ip` is the address of the host where crun runs, if that is not this host.
    pub(super) async fn certify_crun(
        &self,
        caller: Caller,
        ip: Option<IpAddr>,
        key: &PublicKey,
    ) -> Result<CrunCertificate, ApiError> {
        let host = ip.map_or_else(|| self.address.host.clone(), |ip| ip.to_string());
        let ports = self.event_loop.snapshot.access().crun_ports;
        let subject = Subject::Crun(caller.user.uid);
        let certified = self.authority.certify(&subject, key, CRUN_CERTIFICATE_LIFETIME);
        Ok(CrunCertificate { certified: certified.map_err(signing_failure)?, host, ports })
    }
}

fn digest(secret: Secret) -> Digest {
    Digest(Sha256::digest(secret.0).into())
}

fn signing_failure(error: anyhow::Error) -> ApiError {
    ApiError::new(ErrorCode::Internal, format!("cannot make a certificate: {error:#}"))
}
