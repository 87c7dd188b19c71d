//! Bytes that are compressed where that pays.

use std::cell::RefCell;

use prost::Message;
use zstd::bulk::{Compressor, decompress};

/// Higher levels find repeats in noise, and come out larger.
const LEVEL: i32 = 1;

thread_local! {
    /// Making one costs more than compressing a series.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = Compressor::new(LEVEL).ok().into();
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Packed {
    #[prost(bytes = "vec", tag = "1")]
    bytes: Vec<u8>,
    /// With Zstandard.
    #[prost(bool, tag = "2")]
    compressed: bool,
}

impl Packed {
    pub(crate) fn compress(plain: Vec<u8>) -> Self {
        let compressed = COMPRESSOR.with_borrow_mut(|zstd| zstd.as_mut()?.compress(&plain).ok());
        match compressed.filter(|bytes| bytes.len() < plain.len()) {
            Some(bytes) => Self { bytes, compressed: true },
            None => Self { bytes: plain, compressed: false },
        }
    }

    /// `None` if it is damaged, or claims more than `most_bytes`.
    pub(crate) fn unpack(&self, most_bytes: usize) -> Option<Vec<u8>> {
        if !self.compressed {
            return Some(self.bytes.clone());
        }
        let size = zstd::zstd_safe::get_frame_content_size(&self.bytes).ok()??;
        decompress(&self.bytes, most_bytes.min(usize::try_from(size).ok()?)).ok()
    }
}
