//! Connects to a step's crun: on its abstract socket or, in a cluster of several hosts, over TLS.
//! Either way no daemon is on the path, so none can lose output by restarting.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

use crane_model::{Callback, crun_socket_name};
use crane_tls::{Credentials, HANDSHAKE, crun_name};
use nix::sys::socket::{getsockopt, sockopt};
use rustls::ClientConnection;

use crate::control::channel::Socket;

pub(crate) fn on_this_host(number: u64, uid: u32) -> io::Result<Box<dyn Socket>> {
    let address = SocketAddr::from_abstract_name(crun_socket_name(number))?;
    let socket = UnixStream::connect_addr(&address)?;
    // Anyone may take over an abstract name once its holder has gone.
    if getsockopt(&socket, sockopt::PeerCredentials)?.uid() != uid {
        return Err(ErrorKind::PermissionDenied.into());
    }
    socket.set_nonblocking(true)?;
    Ok(Box::new(socket))
}

/// It waits, which it may since the step has no timers yet. The listener must have the certificate
/// of a crun of `uid`'s before it is shown the token, and it answers with one byte.
pub(crate) fn on_any_host(
    Callback { address, token }: &Callback,
    uid: u32,
    credentials: &Path,
) -> anyhow::Result<Box<dyn Socket>> {
    let mut socket = Err(ErrorKind::AddrNotAvailable.into());
    for candidate in address.target().to_socket_addrs()? {
        socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, HANDSHAKE));
    }
    let mut socket = socket?;
    crane_tls::tune(&socket)?;
    socket.set_read_timeout(Some(HANDSHAKE))?;
    let settings = Credentials::load(credentials)?.client()?;
    let mut tls = ClientConnection::new(settings, crun_name(uid).try_into()?)?;
    let mut stream = rustls::Stream::new(&mut tls, &mut socket);
    let greeted = stream.write_all(&token.0).and_then(|()| stream.read_exact(&mut [0]));
    greeted.map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => io::Error::other("it does not answer"),
        _ => error,
    })?;
    socket.set_nonblocking(true)?;
    Ok(Box::new(Secured { tls, socket }))
}

/// rustls's own stream reads nothing while it has something to write, and a signal from crun must
/// not wait behind output.
struct Secured {
    tls: ClientConnection,
    socket: TcpStream,
}

impl Read for Secured {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            self.tls.read_tls(&mut self.socket)?;
            self.tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Secured {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.flush()?;
        self.tls.writer().write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.tls.wants_write() {
            self.tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

impl AsFd for Secured {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Socket for Secured {
    fn must_outlast_peer(&self) -> bool {
        true
    }
}
