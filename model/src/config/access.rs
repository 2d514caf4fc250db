//! The settings that say who may reach the cluster, and who runs it.

use std::net::SocketAddr;
use std::time::Duration;

use super::lenient::{List, Scalar, Text};
use crate::node::{Address, Ports};
use crate::text::{HostList, Invalid};
use crate::text::{digits, invalid};

#[derive(Clone, Debug, PartialEq)]
pub struct AccessConfig {
    /// With none, the cluster is this host alone. Of several, all but one stand by.
    pub controllers: Vec<Address>,
    /// Where Prometheus may scrape.
    pub metrics: Option<Address>,
    /// Besides root and the controller's own user.
    pub admins: Vec<u32>,
    /// The login hosts from which admins have their rights, besides the controller's.
    pub admin_hosts: HostList,
    pub certificate_lifetime: Duration,
    pub crun_ports: Ports,
}

pub(super) const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(90 * 86_400);

pub(super) type Addresses = List<Text<Vec<Address>>>;

impl Addresses {
    pub(super) fn all(&self) -> Vec<Address> {
        self.0.iter().flat_map(|Text(addresses)| addresses.clone()).collect()
    }
}

/// A user's name or number. That there is no such user is for the reader to judge.
pub(super) struct Uid(pub Result<u32, Invalid>);

impl Scalar for Uid {
    fn read(text: &str) -> Result<Self, Invalid> {
        let named = || Some(nix::unistd::User::from_name(text).ok()??.uid.as_raw());
        Ok(Self(digits(text).or_else(named).ok_or_else(|| invalid!("there is no user {text:?}"))))
    }
}

pub(super) struct Lifetime(pub Duration);

impl Scalar for Lifetime {
    fn read(text: &str) -> Result<Self, Invalid> {
        let super::WithUnit(time) = Scalar::read(text)?;
        let is_usable = time >= Duration::from_secs(5);
        is_usable.then_some(Self(time)).ok_or_else(|| invalid!("{text} leaves no time to renew"))
    }
}

/// An address to bind and not to dial, so it may be every interface. It has no usual port.
pub(super) struct Listener(pub Address);

impl Scalar for Listener {
    fn read(text: &str) -> Result<Self, Invalid> {
        let everywhere = if text.starts_with(':') { "0.0.0.0" } else { "" };
        let numeric = format!("{everywhere}{text}").parse::<SocketAddr>().ok();
        let numeric = numeric.map(|at| Address { host: at.ip().to_string(), port: at.port() });
        let has_port = |address: &Address| address.to_string().eq_ignore_ascii_case(text);
        let address = numeric.or_else(|| text.parse().ok().filter(has_port));
        address.filter(|address| address.port != 0).map(Self).ok_or_else(|| {
            invalid!("{text:?} is not a host and a port (try 127.0.0.1:10012 or 0.0.0.0:10012)")
        })
    }
}

impl Scalar for Address {
    fn read(text: &str) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl Scalar for Ports {
    fn read(text: &str) -> Result<Self, Invalid> {
        text.parse()
    }
}
