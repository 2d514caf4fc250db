//! The connection to one supervisor, split into a reader and a writer of frames.

use crane_model::wire::{Envelope, Frame, FromCrun, ToCrun};
use crane_protos::Codec;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{ReadHalf, WriteHalf};
use tokio_util::codec::{FramedRead, FramedWrite};

/// A connection whose other end has been authenticated as a supervisor.
pub(crate) type Connection = Box<dyn crane_protos::Connection>;

pub(crate) struct FrameWriter {
    frames: FramedWrite<WriteHalf<Connection>, Codec<()>>,
    envelope: Envelope,
}

pub(crate) struct FrameReader(FramedRead<ReadHalf<Connection>, Codec<Frame<ToCrun>>>);

pub(crate) fn split(connection: Connection) -> (FrameReader, FrameWriter) {
    let (read_half, write_half) = tokio::io::split(connection);
    let frames = FramedWrite::new(write_half, Codec::default());
    let writer = FrameWriter { frames, envelope: Envelope::new(0, 0) };
    (FrameReader(FramedRead::new(read_half, Codec::default())), writer)
}

impl FrameWriter {
    /// Errors are ignored here. The caller learns of them when the [`FrameReader`] closes.
    pub(crate) async fn send(&mut self, message: FromCrun) {
        self.frames.send(self.envelope.next_frame(message)).await.ok();
    }
}

impl FrameReader {
    /// `None` once the connection has closed. Cancel-safe.
    pub(crate) async fn next(&mut self) -> Option<ToCrun> {
        Some(self.0.next().await?.ok()?.body)
    }
}
