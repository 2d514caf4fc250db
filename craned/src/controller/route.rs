//! Where this host connects to the controller: a local socket, or any known controller's TLS port.

use std::path::PathBuf;
use std::{fs, io};

use crane_model::config::{ControllerLocation, HostConfig, Paths};
use crane_model::node::Address;
use crane_protos::{ApiClient, RpcError};
use crane_tls::{ControllerEndpoint, Credentials};
use tokio::sync::watch;

#[derive(Clone)]
pub(crate) enum Route {
    /// The controller's own socket.
    Local(PathBuf),
    Remote(Remote),
}

#[derive(Clone)]
pub(crate) struct Remote {
    /// The address that this host joined. All copies of the route share it.
    address: watch::Sender<Address>,
    /// The credentials and the controllers' addresses change, so they are read for each connection.
    pub paths: Paths,
}

impl Route {
    pub(crate) fn of(HostConfig { paths, reach }: &HostConfig) -> Self {
        match reach {
            ControllerLocation::Joined(address) => Self::Remote(Remote {
                address: watch::Sender::new(address.clone()),
                paths: paths.clone(),
            }),
            ControllerLocation::OneHost | ControllerLocation::Controller(_) => {
                Self::Local(paths.controller_socket())
            }
        }
    }

    pub(crate) async fn connect(&self) -> Result<ApiClient, RpcError> {
        match self {
            Self::Local(socket) => ApiClient::connect(socket).await,
            Self::Remote(remote) => remote.connect().await,
        }
    }
}

impl Remote {
    /// It is used from the next connection on.
    pub(crate) fn set_address(&self, address: Address) {
        self.address.send_replace(address);
    }

    pub(crate) async fn connect(&self) -> Result<ApiClient, RpcError> {
        let dialled = async { self.endpoint()?.dial().await };
        ApiClient::over(dialled.await.map_err(RpcError::Unreachable)?).await
    }

    pub(crate) fn endpoint(&self) -> io::Result<ControllerEndpoint> {
        // The controller would close the connection without saying that the certificate has expired.
        let own = Credentials::load(&self.paths.credentials());
        let settings = own.and_then(|own| own.check_expiry().and_then(|()| own.client()));
        let settings = settings.map_err(|error| io::Error::other(format!("{error:#}")))?;
        let mut addresses = self.known_controllers();
        let joined = self.address.borrow().clone();
        if !addresses.contains(&joined) {
            addresses.push(joined);
        }
        Ok(ControllerEndpoint { controllers: addresses, config: settings })
    }

    /// The leader and its standbys. They are kept in a file, so that a craned that starts while the
    /// controller that it joined is down can find another.
    pub(super) fn known_controllers(&self) -> Vec<Address> {
        let text = fs::read_to_string(self.paths.controllers()).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }
}
