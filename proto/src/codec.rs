//! Protobuf with small buffers. A server holds two for each node, and a tick needs few bytes.

use std::marker::PhantomData;

use prost::{
    Message,
    bytes::{Buf, Bytes},
};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

/// A buffer grows when a message needs it to.
const FIRST_BYTES: usize = 256;
const BYTES_BETWEEN_YIELDS: usize = 32 << 10;

pub(crate) struct LeanCodec<Out, In>(BufferSettings, PhantomData<(Out, In)>);

impl<Out, In> Default for LeanCodec<Out, In> {
    fn default() -> Self {
        Self(BufferSettings::new(FIRST_BYTES, BYTES_BETWEEN_YIELDS), PhantomData)
    }
}

impl<Out: Message + 'static, In: Message + Default + 'static> Codec for LeanCodec<Out, In> {
    type Encode = Out;
    type Decode = In;
    type Encoder = ProstEncoder<Out>;
    type Decoder = LeanDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(self.0)
    }

    fn decoder(&mut self) -> Self::Decoder {
        LeanDecoder { settings: self.0, last: Bytes::new(), message: PhantomData }
    }
}

pub(crate) struct LeanDecoder<In> {
    settings: BufferSettings,
    /// While this is held, tonic takes a new buffer for the next message. It would otherwise keep one of up
    /// to four times the largest message, for as long as the stream lasts.
    last: Bytes,
    message: PhantomData<In>,
}

impl<In: Message + Default> Decoder for LeanDecoder<In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        self.last = buffer.copy_to_bytes(buffer.remaining());
        In::decode(self.last.clone()).map(Some).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        self.settings
    }
}
