//! The frames to and from the supervisor, whose socket is standard input.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use crane_model::wire::{Envelope, Frame, FromPmi, ToPmi};
use crane_protos::Codec;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, Encoder};

static SENDING: Mutex<()> = Mutex::new(());

#[derive(Default)]
pub(crate) struct Receiver {
    codec: Codec<Frame<ToPmi>>,
    buffer: BytesMut,
}

impl Receiver {
    /// Returns `None` once the supervisor has closed the socket.
    pub(crate) fn next(&mut self) -> io::Result<Option<ToPmi>> {
        let mut chunk = vec![0; 64 << 10];
        loop {
            if let Some(frame) = self.codec.decode(&mut self.buffer)? {
                return Ok(Some(frame.body));
            }
            match io::stdin().read(&mut chunk)? {
                0 => return Ok(None),
                length => self.buffer.extend_from_slice(&chunk[..length]),
            }
        }
    }

    /// For each fence in order, calls `pass` with the data from all nodes.
    pub(crate) fn each_fence(mut self, mut pass: impl FnMut(Vec<u8>)) -> io::Result<()> {
        while let Some(ToPmi::Fenced(all)) = self.next()? {
            pass(all.into_vec());
        }
        Ok(())
    }
}

/// May be called from any thread. Errors are ignored: if the supervisor has gone, this process is
/// about to exit.
pub(crate) fn send(message: FromPmi) {
    let mut frame = BytesMut::new();
    let encoded =
        Codec::<()>::default().encode(Envelope::new(0, 0).next_frame(message), &mut frame);
    let (_guard, socket) = (SENDING.lock(), io::stdin().as_fd().try_clone_to_owned());
    encoded.and(socket).and_then(|socket| UnixStream::from(socket).write_all(&frame)).ok();
}

pub(crate) fn fence(data: Vec<u8>) {
    send(FromPmi::Fence(OsString::from_vec(data)));
}

/// An exit code keeps only its lowest byte, so 0 becomes 1: an abort must not look like success.
pub(crate) fn abort(task: u32, code: i32, why: String) {
    send(FromPmi::Abort { task, code: (code as u8).max(1), why });
}
