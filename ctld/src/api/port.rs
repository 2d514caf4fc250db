//! The controller's one TCP port. The name that a caller asks for decides which of two servers gets
//! it, so one with no certificate can reach nothing but joining.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use crane_model::Address;
use crane_quota::{Connection, file_limit};
use crane_tls::{ACCEPT_PAUSE, Credentials, HANDSHAKE, JOINING};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tracing::warn;

type Arrival = io::Result<Connection<TlsStream<TcpStream>>>;

/// Of connections in their handshake, and of newcomers'. Ten thousand nodes may come at once, but
/// those who have shown no certificate must not use up the descriptors.
fn most_strangers() -> usize {
    (file_limit() / 8).min(16_384)
}

pub(super) struct Port {
    /// Connections with a certificate from the cluster's CA.
    pub members: UnboundedReceiverStream<Arrival>,
    pub newcomers: UnboundedReceiverStream<Arrival>,
}

struct Door {
    settings: Arc<ServerConfig>,
    arrivals: UnboundedSender<Arrival>,
    /// Each open connection holds a clone.
    tally: Arc<()>,
    most: usize,
}

impl Door {
    fn new(settings: Arc<ServerConfig>, most: usize) -> (Self, UnboundedReceiverStream<Arrival>) {
        let (arrivals, stream) = unbounded_channel();
        (Self { settings, arrivals, tally: Arc::default(), most }, stream.into())
    }
}

impl Port {
    /// Those of the controllers' addresses that may be this host's. A single one is taken on trust.
    pub(super) fn candidates(controllers: &[Address]) -> impl Iterator<Item = &Address> {
        let is_own = |address: &Address| UdpSocket::bind((address.host.as_str(), 0)).is_ok();
        controllers.iter().filter(move |address| controllers.len() == 1 || is_own(address))
    }

    /// Listens at the first of them that is free.
    pub(super) async fn open(
        controllers: &[Address],
        own: &Credentials,
    ) -> anyhow::Result<(Address, Self)> {
        let mut bound = Err(anyhow!("no address under ControllerAddress is this host's"));
        for address in Self::candidates(controllers) {
            let listener = TcpListener::bind(&address.bindings()[..]).await;
            let listener = listener.with_context(|| format!("cannot listen at {address}"));
            bound = bound.or(listener.map(|listener| (address.clone(), listener)));
        }
        let (address, listener) = bound?;
        let (for_members, members) = Door::new(own.server()?, usize::MAX);
        let (for_newcomers, newcomers) = Door::new(own.open_server()?, most_strangers());
        tokio::spawn(accept(listener, Arc::new([for_members, for_newcomers])));
        Ok((address, Self { members, newcomers }))
    }
}

async fn accept(listener: TcpListener, doors: Arc<[Door; 2]>) {
    let (mut latest, most) = (VecDeque::new(), most_strangers());
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                // The oldest gives way, since an honest handshake is soon over.
                latest.push_front(tokio::spawn(admit(socket, peer, doors.clone())));
                latest.drain(most.min(latest.len())..).for_each(|handshake| handshake.abort());
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn admit(socket: TcpStream, peer: SocketAddr, doors: Arc<[Door; 2]>) {
    let handshake = async {
        crane_tls::tune(&socket)?;
        let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let door = &doors[usize::from(hello.client_hello().server_name() == Some(JOINING))];
        let connection = hello.into_stream(door.settings.clone()).await?;
        if Arc::strong_count(&door.tally) > door.most {
            return Err(io::Error::other("too many hosts are joining"));
        }
        door.arrivals.send(Ok(Connection::new(connection, &door.tally))).ok();
        io::Result::Ok(())
    };
    if let Ok(Err(error)) = tokio::time::timeout(HANDSHAKE, handshake).await {
        warn!(%peer, "refused a connection: {error}");
    }
}
