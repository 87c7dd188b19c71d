//! Protobuf with small buffers. A server holds two for each node, and a tick needs few bytes.

use std::marker::PhantomData;

use prost::Message;
use tonic::codec::{BufferSettings, Codec};
use tonic_prost::{ProstDecoder, ProstEncoder};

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
    type Decoder = ProstDecoder<In>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(self.0)
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(self.0)
    }
}
