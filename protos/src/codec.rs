//! Length-delimited protobuf frames, for a supervisor's sockets.

use std::io;
use std::marker::PhantomData;

use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

use crate::{LARGEST_MESSAGE, Message};

/// Decodes messages of type `In`, and encodes messages of any type.
pub struct Codec<In> {
    lengths: LengthDelimitedCodec,
    incoming: PhantomData<In>,
}

impl<In> Default for Codec<In> {
    fn default() -> Self {
        let lengths = LengthDelimitedCodec::builder().max_frame_length(LARGEST_MESSAGE).new_codec();
        Self { lengths, incoming: PhantomData }
    }
}

impl<In: Message> Decoder for Codec<In> {
    type Item = In;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<In>> {
        Ok(self.lengths.decode(buffer)?.map(|bytes| In::from_bytes(&bytes)).transpose()?)
    }
}

impl<In, Out: Message> Encoder<Out> for Codec<In> {
    type Error = io::Error;

    fn encode(&mut self, message: Out, buffer: &mut BytesMut) -> io::Result<()> {
        self.lengths.encode(tokio_util::bytes::Bytes::from(message.to_bytes()), buffer)
    }
}
