//! The subjects of certificates. Hosts and standbys get client certificates, and the controller and
//! crun get server certificates, so a user's crun cannot impersonate a host.

use crane_model::node::HostIdentity;
use rcgen::{ExtendedKeyUsagePurpose, SanType};
use rustls::pki_types::CertificateDer;

/// The TLS server name that hosts use for the controller, whatever its address.
pub const CONTROLLER_NAME: &str = "controller.crane";
/// The TLS server name that a host uses for the controller before it has a certificate.
pub const JOIN_NAME: &str = "join.crane";

const STANDBY: &str = "crane://standby";
const HOST_PREFIX: &str = "crane://host/";

pub enum Subject<'a> {
    Controller,
    /// A standby controller, which forwards its host's calls to the active one.
    Standby,
    Host(&'a HostIdentity),
    /// Any crun or calloc of this uid.
    Crun(u32),
}

pub fn crun_name(uid: u32) -> String {
    format!("uid-{uid}.crun.crane")
}

impl Subject<'_> {
    pub(crate) fn names(&self) -> Result<Vec<SanType>, rcgen::Error> {
        Ok(match self {
            Self::Controller => {
                vec![
                    SanType::DnsName(CONTROLLER_NAME.try_into()?),
                    SanType::DnsName(JOIN_NAME.try_into()?),
                ]
            }
            Self::Standby => vec![SanType::URI(STANDBY.try_into()?)],
            Self::Host(HostIdentity { name, role, enrolment }) => {
                vec![SanType::URI(format!("{HOST_PREFIX}{role}/{name}/{enrolment}").try_into()?)]
            }
            Self::Crun(uid) => vec![SanType::DnsName(crun_name(*uid).try_into()?)],
        })
    }

    pub(crate) fn purpose(&self) -> ExtendedKeyUsagePurpose {
        match self {
            Self::Standby | Self::Host(_) => ExtendedKeyUsagePurpose::ClientAuth,
            Self::Controller | Self::Crun(_) => ExtendedKeyUsagePurpose::ServerAuth,
        }
    }
}

/// The host that a certificate names. This does not verify the certificate: the handshake does.
pub fn host_of(certificate: &CertificateDer<'_>) -> Option<HostIdentity> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let path = certificate.valid_uri_names().find_map(|uri| uri.strip_prefix(HOST_PREFIX))?;
    let [role, name, enrolment] = path.split('/').collect::<Vec<_>>()[..] else { return None };
    Some(HostIdentity {
        name: name.parse().ok()?,
        role: role.parse().ok()?,
        enrolment: enrolment.parse().ok()?,
    })
}

/// Like [`host_of`], this does not verify the certificate.
pub fn is_standby_certificate(certificate: &CertificateDer<'_>) -> bool {
    webpki::EndEntityCert::try_from(certificate)
        .is_ok_and(|certificate| certificate.valid_uri_names().any(|uri| uri == STANDBY))
}
