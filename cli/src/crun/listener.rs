//! Where a step's supervisors find their crun or calloc. Nothing else knows the transport.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crane_model::{Io, crun_socket_name};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// To a supervisor that has proved to be one.
pub(crate) type Connection = Box<dyn Duplex>;

pub(crate) struct Listener {
    number: u64,
    socket: tokio::net::UnixListener,
    /// The same socket, for asking the kernel without waiting for the runtime to notice.
    backlog: UnixListener,
}

impl Listener {
    pub(crate) fn open() -> anyhow::Result<Self> {
        let number = getrandom::u64()
            .map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
        let socket =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(crun_socket_name(number))?)?;
        socket.set_nonblocking(true)?;
        let backlog = socket.try_clone()?;
        Ok(Self { number, socket: tokio::net::UnixListener::from_std(socket)?, backlog })
    }

    /// What the submission says, so that the supervisors come here.
    pub(crate) fn io(&self) -> Io {
        Io::Crun(self.number)
    }

    /// Dropping the future loses no connection.
    pub(crate) async fn accept(&mut self) -> io::Result<Connection> {
        loop {
            if let Some(connection) = vet(self.socket.accept().await?.0)? {
                return Ok(connection);
            }
        }
    }

    /// A supervisor that has connected already. Each connects before it first reports, so once the
    /// controller says that the step has ended, `None` means that no more will come.
    pub(crate) fn accept_waiting(&mut self) -> io::Result<Option<Connection>> {
        loop {
            let socket = match self.backlog.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                result => result?.0,
            };
            socket.set_nonblocking(true)?;
            if let Some(connection) = vet(UnixStream::from_std(socket)?)? {
                return Ok(Some(connection));
            }
        }
    }
}

/// Anyone may connect to an abstract socket, but a supervisor is root's or this user's.
fn vet(socket: UnixStream) -> io::Result<Option<Connection>> {
    let is_trusted = [0, nix::unistd::geteuid().as_raw()].contains(&socket.peer_cred()?.uid());
    Ok(is_trusted.then(|| Box::new(socket) as Connection))
}
