//! TCP connections between hosts.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use crane_model::node::Address;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::CONTROLLER_NAME;

/// How long either side waits for a connection to be made and secured.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

const REDIAL: Duration = Duration::from_millis(200);

/// The pause after `accept` fails. The usual cause is a lack of descriptors, which an immediate
/// retry would not fix.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Sets `TCP_NODELAY`, and keepalive probes that drop a host after five minutes of silence.
pub fn set_tcp_options(socket: &impl AsFd) -> io::Result<()> {
    let pause = Duration::from_secs(30);
    let probes = TcpKeepalive::new().with_time(pause).with_interval(pause).with_retries(9);
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true).and_then(|()| socket.set_tcp_keepalive(&probes))
}

/// Connects with TLS. The server's certificate must be for `name`.
pub async fn dial(
    address: &Address,
    name: &'static str,
    config: Arc<ClientConfig>,
) -> io::Result<TlsStream<TcpStream>> {
    let dialling = async {
        let socket = TcpStream::connect(address.target()).await?;
        set_tcp_options(&socket)?;
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        TlsConnector::from(config).connect(name, socket).await
    };
    tokio::time::timeout(HANDSHAKE_TIMEOUT, dialling).await.map_err(|_| io::ErrorKind::TimedOut)?
}

/// The addresses at which the active controller may be, and the TLS configuration for connecting.
#[derive(Clone)]
pub struct ControllerEndpoint {
    pub controllers: Vec<Address>,
    pub config: Arc<ClientConfig>,
}

impl ControllerEndpoint {
    /// Connects to all addresses at once, so that a hung controller causes no delay. Only the
    /// active controller listens. An address that refuses is retried while another hangs, because
    /// it may be a standby that is about to take over.
    pub async fn dial(self) -> io::Result<TlsStream<TcpStream>> {
        let attempt = |index: usize, pause: Duration| {
            let (address, config) = (self.controllers[index].clone(), self.config.clone());
            async move {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                let dialled = dial(&address, CONTROLLER_NAME, config).await;
                dialled.map_err(|error| (index, format!("{address}: {error}")))
            }
        };
        let all = (0..self.controllers.len()).map(|index| attempt(index, Duration::ZERO));
        let (mut attempts, mut failures) = (all.collect::<JoinSet<_>>(), BTreeMap::new());
        while failures.len() < self.controllers.len()
            && let Some(outcome) = attempts.join_next().await
        {
            match outcome? {
                Ok(connection) => return Ok(connection),
                Err((index, why)) => {
                    failures.insert(index, why);
                    attempts.spawn(attempt(index, REDIAL));
                }
            }
        }
        Err(io::Error::other(Vec::from_iter(failures.into_values()).join("; ")))
    }
}

/// Whether a handshake failed because the other side's certificate is from another CA.
pub fn is_unknown_ca(error: &io::Error) -> bool {
    use CertificateError::{BadSignature, UnknownIssuer};
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)))
}
