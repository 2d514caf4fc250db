//! Where a step's supervisors find their crun or calloc. Nothing else knows the transport.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crane_model::{Io, Reach, crun_socket_name};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::peer::Connection;
use crate::client::controller::Controller;

pub(crate) struct Listener {
    io: Io,
    arrivals: Arrivals,
}

enum Arrivals {
    /// `backlog` is the same socket, for asking the kernel without waiting for the runtime to notice.
    Local {
        socket: tokio::net::UnixListener,
        backlog: UnixListener,
    },
    Remote(UnboundedReceiver<Connection>),
}

impl Listener {
    pub(crate) async fn open(controller: &mut Controller) -> anyhow::Result<Self> {
        if controller.site().reach != Reach::OneHost {
            let (callback, connections) = super::port::open(controller).await?;
            return Ok(Self {
                io: Io::Callback(callback),
                arrivals: Arrivals::Remote(connections),
            });
        }
        let number = u64::from_ne_bytes(crane_process::random());
        let backlog =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(crun_socket_name(number))?)?;
        backlog.set_nonblocking(true)?;
        let socket = backlog.try_clone()?.try_into()?;
        Ok(Self { io: Io::Crun(number), arrivals: Arrivals::Local { socket, backlog } })
    }

    /// What the submission says, so that the supervisors come here.
    pub(crate) fn io(&self) -> Io {
        self.io.clone()
    }

    /// Dropping the future loses no connection.
    pub(crate) async fn accept(&mut self) -> io::Result<Connection> {
        loop {
            let connection = match &mut self.arrivals {
                Arrivals::Local { socket, .. } => vet(socket.accept().await?.0)?,
                Arrivals::Remote(vetted) => {
                    Some(vetted.recv().await.ok_or(ErrorKind::NotConnected)?)
                }
            };
            if let Some(connection) = connection {
                return Ok(connection);
            }
        }
    }

    /// A supervisor that has connected already. Each connects before it first reports, so once the
    /// controller says that the step has ended, `None` means that no more will come.
    pub(crate) fn accept_waiting(&mut self) -> io::Result<Option<Connection>> {
        let backlog = match &mut self.arrivals {
            Arrivals::Local { backlog, .. } => backlog,
            Arrivals::Remote(vetted) => return Ok(vetted.try_recv().ok()),
        };
        loop {
            let socket = match backlog.accept() {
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
