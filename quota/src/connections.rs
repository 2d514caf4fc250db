//! Shares a Unix socket's connections out among its users.
//!
//! Nobody gets more connections than the daemon has descriptors left. So the first user to flood it
//! stops at half of them, the second at half of the rest, and there is room for one more.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crane_model::bounds::CONNECTIONS;
use crane_protos::socket;
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tracing::warn;

/// How many of a user's surplus connections are kept at once, to be told why. The rest are closed.
const MOST_SURPLUS: usize = 32;
/// How long one is kept.
const SURPLUS_LIFE: Duration = Duration::from_secs(5);
/// Without it, a daemon that has no descriptor left would spin.
const PAUSE: Duration = Duration::from_millis(50);

/// The connections to `path` that are within their users' shares. The daemon's own user has no limit.
pub fn listen(
    path: &Path,
) -> io::Result<impl Stream<Item = io::Result<Connection<UnixStream>>> + use<>> {
    let arrivals = socket::serve_all(path)?.then(async |arrival| {
        if let Err(error) = &arrival {
            warn!("cannot accept a connection: {error}");
            tokio::time::sleep(PAUSE).await;
        }
        arrival.ok()
    });
    let mut door = Door {
        operator: nix::unistd::geteuid().as_raw(),
        file_limit: file_limit(),
        users: HashMap::new(),
        surplus: turn_away(),
    };
    Ok(arrivals.filter_map(move |arrival| door.admit(arrival?).map(Ok)))
}

/// How many descriptors this process may have.
pub fn file_limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize)
}

struct Door {
    operator: u32,
    file_limit: usize,
    /// Each of a user's connections holds a clone of the first or, if it is surplus, the second.
    users: HashMap<u32, [Arc<()>; 2]>,
    surplus: UnboundedSender<io::Result<Connection<UnixStream>>>,
}

impl Door {
    fn admit(&mut self, stream: UnixStream) -> Option<Connection<UnixStream>> {
        let uid = stream.peer_cred().ok()?.uid();
        let [admitted, surplus] = self.users.entry(uid).or_default();
        // The kernel gave it the lowest number that was free.
        let left = self.file_limit.saturating_sub(stream.as_raw_fd() as usize);
        if uid == self.operator || Arc::strong_count(admitted) <= left.min(CONNECTIONS.most) {
            return Some(Connection::new(stream, admitted));
        }
        if Arc::strong_count(surplus) == 1 {
            warn!(uid, has = Arc::strong_count(admitted) - 1, "refusing a user more connections");
        }
        if Arc::strong_count(surplus) <= MOST_SURPLUS {
            self.surplus.send(Ok(Connection::new(stream, surplus))).ok();
        }
        None
    }
}

/// Starts a server that refuses every call. It ends with the sender.
fn turn_away() -> UnboundedSender<io::Result<Connection<UnixStream>>> {
    let refuse = tower::service_fn(async |_| {
        let why = format!(
            "you have all the connections that one user may have on this host, which is at most {} \
             (end some of your waiting commands)",
            CONNECTIONS.most
        );
        Ok::<_, Infallible>(Status::failed_precondition(why).into_http::<Body>())
    });
    let server = Server::builder()
        .max_concurrent_streams(1)
        .max_connection_age(SURPLUS_LIFE)
        .max_connection_age_grace(Duration::ZERO);
    let (surplus, arrivals) = unbounded_channel();
    tokio::spawn(server.serve_with_incoming(refuse, UnboundedReceiverStream::new(arrivals)));
    surplus
}

/// A stream that is counted while it is open.
pub struct Connection<S> {
    stream: S,
    _counted: Arc<()>,
}

impl<S> Connection<S> {
    /// It adds one to the strong count of `tally`.
    pub fn new(stream: S, tally: &Arc<()>) -> Self {
        Self { stream, _counted: tally.clone() }
    }
}

impl<S: Connected> Connected for Connection<S> {
    type ConnectInfo = S::ConnectInfo;

    fn connect_info(&self) -> S::ConnectInfo {
        self.stream.connect_info()
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Connection<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Connection<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
