//! Limits each user's connections to a Unix socket.
//!
//! A user may have no more connections than the daemon has descriptors left. The first user to
//! flood the socket therefore stops at half of the descriptors, the second at half of the rest, and
//! another user can always connect.

use std::collections::{HashMap, VecDeque};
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
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;
use tokio_stream::{Stream, StreamExt};
use tonic::Status;
use tonic::body::Body;
use tonic::transport::server::Connected;
use tracing::warn;

/// How many of a user's surplus connections are kept open to receive an error message. Beyond this,
/// the oldest is closed.
const MAX_SURPLUS: usize = 32;
/// How long a surplus connection is kept open.
const SURPLUS_TIMEOUT: Duration = Duration::from_secs(5);
/// The pause after `accept` fails. Without it, a daemon that has no descriptors left would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Accepts connections at `path`, and yields those within their user's limit. The daemon's own user
/// has no limit.
pub fn listen(
    path: &Path,
) -> io::Result<impl Stream<Item = io::Result<Connection<UnixStream>>> + use<>> {
    let arrivals = socket::serve_all(path)?.then(async |arrival| {
        if let Err(error) = &arrival {
            warn!("cannot accept a connection: {error}");
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
        arrival.ok()
    });
    let mut acceptor = Acceptor {
        daemon_uid: nix::unistd::geteuid().as_raw(),
        file_limit: file_limit(),
        users: HashMap::new(),
    };
    Ok(arrivals.filter_map(move |arrival| acceptor.admit(arrival?).map(Ok)))
}

/// How many descriptors this process may have.
pub fn file_limit() -> usize {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize)
}

struct Acceptor {
    daemon_uid: u32,
    file_limit: usize,
    users: HashMap<u32, UserConnections>,
}

#[derive(Default)]
struct UserConnections {
    /// Each admitted connection holds a clone.
    admitted: Arc<()>,
    /// The latest first.
    surplus: VecDeque<JoinHandle<()>>,
}

impl Acceptor {
    fn admit(&mut self, stream: UnixStream) -> Option<Connection<UnixStream>> {
        let uid = stream.peer_cred().ok()?.uid();
        let UserConnections { admitted, surplus } = self.users.entry(uid).or_default();
        // The kernel assigns the lowest free descriptor, so this number shows how many are in use.
        let left = self.file_limit.saturating_sub(stream.as_raw_fd() as usize);
        if uid == self.daemon_uid || Arc::strong_count(admitted) <= left.min(CONNECTIONS.most) {
            return Some(Connection::new(stream, admitted));
        }
        let has = Arc::strong_count(admitted) - 1;
        if surplus.iter().all(JoinHandle::is_finished) {
            warn!(uid, has, "refusing a user more connections");
        }
        surplus.push_front(tokio::spawn(refuse_calls(stream, has)));
        surplus.drain(MAX_SURPLUS.min(surplus.len())..).for_each(|oldest| oldest.abort());
        None
    }
}

async fn refuse_calls(stream: UnixStream, has: usize) {
    let refuse = hyper::service::service_fn(move |_| async move {
        let why = format!(
            "you have {has} connections on this host, which is all that one user may (end some of your waiting commands)"
        );
        Ok::<_, Infallible>(Status::failed_precondition(why).into_http::<Body>())
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    let serving = server.max_concurrent_streams(1).serve_connection(TokioIo::new(stream), refuse);
    tokio::time::timeout(SURPLUS_TIMEOUT, serving).await.ok();
}

/// A stream that is counted while it is open.
pub struct Connection<S> {
    stream: S,
    _counted: Arc<()>,
}

impl<S> Connection<S> {
    /// Adds one to the strong count of `counter` until the connection is dropped.
    pub fn new(stream: S, counter: &Arc<()>) -> Self {
        Self { stream, _counted: counter.clone() }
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
