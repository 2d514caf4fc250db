//! The frames to and from one supervisor.

use crane_model::{Envelope, Frame, FromCrun, ToCrun};
use crane_protos::Codec;
use futures_util::{SinkExt, StreamExt};
use tokio::io::{ReadHalf, WriteHalf};
use tokio_util::codec::{FramedRead, FramedWrite};

/// To a supervisor that has proved to be one.
pub(crate) type Connection = Box<dyn crane_protos::Connection>;

pub(crate) struct Outbox {
    frames: FramedWrite<WriteHalf<Connection>, Codec<()>>,
    envelope: Envelope,
}

pub(crate) struct Inbox(FramedRead<ReadHalf<Connection>, Codec<Frame<ToCrun>>>);

pub(crate) fn split(connection: Connection) -> (Inbox, Outbox) {
    let (reader, writer) = tokio::io::split(connection);
    let frames = FramedWrite::new(writer, Codec::default());
    let outbox = Outbox { frames, envelope: Envelope::opening(0, 0) };
    (Inbox(FramedRead::new(reader, Codec::default())), outbox)
}

impl Outbox {
    /// A failure shows when the [`Inbox`] closes.
    pub(crate) async fn send(&mut self, message: FromCrun) {
        self.frames.send(self.envelope.seal(message)).await.ok();
    }
}

impl Inbox {
    /// `None` once the supervisor has gone. Dropping the future loses nothing.
    pub(crate) async fn next(&mut self) -> Option<ToCrun> {
        Some(self.0.next().await?.ok()?.body)
    }
}
