//! A TLS connection that never blocks, and that can read while it has output waiting.
//!
//! rustls's own stream reads nothing until it has written everything, and a signal from crun must not
//! wait behind the tasks' output.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use nix::poll::{PollFd, PollFlags};
use rustls::ClientConnection;

use crate::control::channel::Socket;

pub(crate) struct TlsSocket {
    tls: ClientConnection,
    socket: TcpStream,
}

impl TlsSocket {
    /// `socket` must not block. `first` is sent once the server's certificate has been verified.
    pub(crate) fn new(
        mut tls: ClientConnection,
        socket: TcpStream,
        first: &[u8],
    ) -> io::Result<Self> {
        tls.writer().write_all(first)?;
        Ok(Self { tls, socket })
    }

    pub(crate) fn poll_fd(&self) -> PollFd<'_> {
        let writing = if self.tls.wants_write() { PollFlags::POLLOUT } else { PollFlags::empty() };
        PollFd::new(self.socket.as_fd(), PollFlags::POLLIN | writing)
    }
}

impl Read for TlsSocket {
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

impl Write for TlsSocket {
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

impl AsFd for TlsSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Socket for TlsSocket {
    fn must_close_last(&self) -> bool {
        true
    }
}
