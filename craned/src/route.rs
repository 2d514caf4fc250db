//! The way from this host to the controller.

use std::io;
use std::path::PathBuf;

use crane_model::{Address, Reach, Site};
use crane_protos::{CallError, Client};
use crane_tls::{CONTROLLER, Credentials};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

#[derive(Clone)]
pub(crate) enum Route {
    /// The controller's own socket.
    Local(PathBuf),
    Remote(Remote),
}

#[derive(Clone)]
pub(crate) struct Remote {
    pub address: Address,
    /// It is read for each connection, since renewals replace it.
    pub credentials: PathBuf,
}

impl Route {
    pub(crate) fn of(Site { paths, reach }: &Site) -> Self {
        match reach {
            Reach::Joined(address) => {
                Self::Remote(Remote { address: address.clone(), credentials: paths.credentials() })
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
        Client::over(self.dial().await.map_err(CallError::Unreachable)?).await
    }

    pub(crate) async fn dial(&self) -> io::Result<TlsStream<TcpStream>> {
        // The controller would only hang up on a certificate that has expired.
        let own = Credentials::load(&self.credentials);
        let settings = own.and_then(|own| own.check_expiry().and_then(|()| own.client()));
        let settings = settings.map_err(|error| io::Error::other(format!("{error:#}")))?;
        let dialled = crane_tls::dial(&self.address, CONTROLLER, settings).await;
        dialled.map_err(|error| io::Error::other(format!("{}: {error}", self.address)))
    }
}
