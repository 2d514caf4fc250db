//! The way from this host to the controller.

use std::io;
use std::path::PathBuf;

use crane_model::{Address, Paths, Reach, Site};
use crane_protos::{CallError, Client};
use crane_tls::{Credentials, Way};

use crate::controller::standbys;

#[derive(Clone)]
pub(crate) enum Route {
    /// The controller's own socket.
    Local(PathBuf),
    Remote(Remote),
}

#[derive(Clone)]
pub(crate) struct Remote {
    /// The one that it joined.
    address: Address,
    /// Its credentials and the other controllers are read for each connection, since they change.
    pub paths: Paths,
}

impl Route {
    pub(crate) fn of(Site { paths, reach }: &Site) -> Self {
        match reach {
            Reach::Joined(address) => {
                Self::Remote(Remote { address: address.clone(), paths: paths.clone() })
            }
            Reach::OneHost | Reach::Controller(_) => Self::Local(paths.controller_socket()),
        }
    }

    pub(crate) async fn connect(&self) -> Result<Client, CallError> {
        match self {
            Self::Local(socket) => Client::connect(socket).await,
            Self::Remote(remote) => remote.connect().await,
        }
    }
}

impl Remote {
    pub(crate) async fn connect(&self) -> Result<Client, CallError> {
        let dialled = async { self.way()?.dial().await };
        Client::over(dialled.await.map_err(CallError::Unreachable)?).await
    }

    pub(crate) fn way(&self) -> io::Result<Way> {
        // The controller would only hang up on a certificate that has expired.
        let own = Credentials::load(&self.paths.credentials());
        let settings = own.and_then(|own| own.check_expiry().and_then(|()| own.client()));
        let settings = settings.map_err(|error| io::Error::other(format!("{error:#}")))?;
        let mut addresses = standbys::remembered(&self.paths.controllers());
        if !addresses.contains(&self.address) {
            addresses.push(self.address.clone());
        }
        Ok(Way { controllers: addresses, config: settings })
    }
}
