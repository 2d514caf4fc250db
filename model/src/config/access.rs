//! The settings for the controller's addresses, its admins and its certificates.

use std::time::Duration;

use super::file::ConfigFile;
use super::key_error::{KeyError, KeyPath};
use super::lenient::Text;
use super::values::{Lifetime, ListenAddress, Uid, hosts};
use crate::node::{Address, Ports};
use crate::text::{HostList, Invalid};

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

const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(90 * 86_400);

pub(super) fn read(file: &ConfigFile) -> AccessConfig {
    AccessConfig {
        controllers: file.controller_address.all(),
        metrics: file.metrics_address.as_ref().map(|Text(ListenAddress(address))| address.clone()),
        admins: admins(file).filter_map(|(_, uid)| uid.clone().ok()).collect(),
        admin_hosts: hosts(&file.admin_hosts),
        certificate_lifetime: (file.certificate_lifetime.as_ref())
            .map_or(CERTIFICATE_LIFETIME, |Text(Lifetime(time))| *time),
        crun_ports: file.crun_port_range.as_ref().map(|Text(ports)| *ports).unwrap_or_default(),
    }
}

/// Each with the number of its entry.
fn admins(file: &ConfigFile) -> impl Iterator<Item = (usize, &Result<u32, Invalid>)> {
    let entries = file.admins.0.iter().enumerate();
    entries.flat_map(|(entry, Text(users))| users.iter().map(move |Uid(uid)| (entry, uid)))
}

pub(super) fn unknown_admins(file: &ConfigFile) -> impl Iterator<Item = KeyError> {
    admins(file).filter_map(|(entry, uid)| {
        Some(KeyPath { key: "Admins", entry: Some(entry) }.error(uid.as_ref().err()?))
    })
}
