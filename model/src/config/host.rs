//! The part of the configuration that commands and craned read: how to reach the controller. They
//! ignore the rest, so a mistake elsewhere in `config.yaml` affects only the controller.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::lenient::{SomeKeys, Text};
use super::paths::Paths;
use super::values::Addresses;
use super::yaml::{read_file, read_yaml};
use crate::node::Address;
use crate::text::Invalid;

#[derive(Clone, Debug, PartialEq)]
pub struct HostConfig {
    pub paths: Paths,
    pub reach: ControllerLocation,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ControllerLocation {
    /// The whole cluster is on this host.
    OneHost,
    /// This host runs one of these controllers, and other hosts may join.
    Controller(Vec<Address>),
    /// This host has joined the controller at that address.
    Joined(Address),
}

impl ControllerLocation {
    pub fn addresses(&self) -> &[Address] {
        match self {
            Self::OneHost => &[],
            Self::Controller(addresses) => addresses,
            Self::Joined(address) => std::slice::from_ref(address),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ConfigFile {
    crane_base_dir: Option<PathBuf>,
    #[serde(default, alias = "ControlMachine")]
    controller_address: Addresses,
    joined_to: Option<Text<Address>>,
}

impl HostConfig {
    /// `path` is a controller's `config.yaml`, or the `host.yaml` that `crane join` wrote.
    pub fn load(path: &Path) -> Result<Self, Invalid> {
        read_file(path, Self::parse)
    }

    /// Reads `text` as if it were the file at the absolute `path`.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Invalid> {
        let SomeKeys::<ConfigFile>(file) = read_yaml(text)?;
        let reach = match (file.joined_to, file.controller_address.all()) {
            (Some(Text(address)), _) => ControllerLocation::Joined(address),
            (None, addresses) if addresses.is_empty() => ControllerLocation::OneHost,
            (None, addresses) => ControllerLocation::Controller(addresses),
        };
        Ok(Self { paths: Paths::new(path, file.crane_base_dir.as_deref()), reach })
    }

    /// The socket that commands connect to: the controller's, or on a joined host that of the
    /// craned which forwards their calls.
    pub fn socket(&self) -> PathBuf {
        match self.reach {
            ControllerLocation::Joined(_) => self.paths.relay_socket(),
            ControllerLocation::OneHost | ControllerLocation::Controller(_) => {
                self.paths.controller_socket()
            }
        }
    }
}
