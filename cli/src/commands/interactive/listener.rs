//! Accepts connections from a step's supervisors: on a Unix socket in a cluster of one host, and
//! otherwise over TLS. Callers need not know which.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crane_model::config::ControllerLocation;
use crane_model::step::Io;
use crane_model::wire::crun_socket_name;
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::connection::Connection;
use crate::client::controller::Controller;

pub(crate) struct Listener {
    io: Io,
    incoming: Incoming,
}

enum Incoming {
    /// `backlog` is a clone of `socket`, used to accept without waiting for tokio's readiness event.
    Local {
        socket: tokio::net::UnixListener,
        backlog: UnixListener,
    },
    Remote(UnboundedReceiver<Connection>),
}

impl Listener {
    pub(crate) async fn open(controller: &mut Controller) -> anyhow::Result<Self> {
        if controller.config().reach != ControllerLocation::OneHost {
            let (callback, connections) = super::tcp_listener::open(controller).await?;
            return Ok(Self {
                io: Io::Callback(callback),
                incoming: Incoming::Remote(connections),
            });
        }
        let number = u64::from_ne_bytes(crane_process::random());
        let backlog =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(crun_socket_name(number))?)?;
        backlog.set_nonblocking(true)?;
        let socket = backlog.try_clone()?.try_into()?;
        Ok(Self { io: Io::Crun(number), incoming: Incoming::Local { socket, backlog } })
    }

    /// The address to put in the submission, so that the supervisors connect to this listener.
    pub(crate) fn io(&self) -> Io {
        self.io.clone()
    }

    /// Cancel-safe.
    pub(crate) async fn accept(&mut self) -> io::Result<Connection> {
        loop {
            let connection = match &mut self.incoming {
                Incoming::Local { socket, .. } => authenticate(socket.accept().await?.0)?,
                Incoming::Remote(authenticated) => {
                    Some(authenticated.recv().await.ok_or(ErrorKind::NotConnected)?)
                }
            };
            if let Some(connection) = connection {
                return Ok(connection);
            }
        }
    }

    /// Accepts a connection without blocking. A supervisor connects before its first report, so once
    /// the controller says that the step has ended, `None` means that no more will come.
    pub(crate) fn accept_waiting(&mut self) -> io::Result<Option<Connection>> {
        let backlog = match &mut self.incoming {
            Incoming::Local { backlog, .. } => backlog,
            Incoming::Remote(authenticated) => return Ok(authenticated.try_recv().ok()),
        };
        loop {
            let socket = match backlog.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                result => result?.0,
            };
            socket.set_nonblocking(true)?;
            if let Some(connection) = authenticate(UnixStream::from_std(socket)?)? {
                return Ok(Some(connection));
            }
        }
    }
}

/// Anyone may connect to an abstract socket, but a supervisor runs as root or as this user.
fn authenticate(socket: UnixStream) -> io::Result<Option<Connection>> {
    let is_trusted = [0, nix::unistd::geteuid().as_raw()].contains(&socket.peer_cred()?.uid());
    Ok(is_trusted.then(|| Box::new(socket) as Connection))
}
