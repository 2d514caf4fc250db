//! Requests to join, list and remove hosts and to issue certificates, with their replies.

use std::time::Duration;

use jiff::Timestamp;

use crate::config::NodeConfig;
use crate::node::{
    Address, CertificateChain, HostRole, JoinToken, JoinedHost, Ports, PublicKey, Secret,
};

#[derive(Clone, Debug, PartialEq)]
pub struct JoinTokenRequest {
    pub role: HostRole,
    pub lifetime: Duration,
    pub uses: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IssuedJoinToken {
    pub controller: Address,
    pub token: JoinToken,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JoinRequest {
    pub secret: Secret,
    /// With the host's name. The token decides whether the rest is used.
    pub hardware: NodeConfig,
    pub key: PublicKey,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CertificateRequest {
    pub key: PublicKey,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostCertificate {
    pub certified: CertificateChain,
    pub lifetime: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CrunCertificate {
    pub certified: CertificateChain,
    /// The caller's host, as the nodes can reach it.
    pub host: String,
    pub ports: Ports,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoveHostsRequest {
    pub hosts: crate::text::HostList,
}

/// The first is the one that leads. A cluster of one host has none.
#[derive(Clone, Debug, PartialEq)]
pub struct ControllerAddresses {
    pub addresses: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JoinedHosts {
    pub members: Vec<JoinedHost>,
}
