//! Compresses bytes with Zstandard, if that makes them smaller.

use std::cell::RefCell;

use prost::Message;
use zstd::bulk::{Compressor, Decompressor};

use super::Packed;

/// Higher levels find repeats in noise, and come out larger.
const LEVEL: i32 = 1;
/// Limits what a damaged row can allocate. The largest node's row is far smaller.
const MAX_ROW_BYTES: usize = 64 << 20;

thread_local! {
    /// Reused, because creating a compressor costs more than compressing a series.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = Compressor::new(LEVEL).ok().into();
    static DECOMPRESSOR: RefCell<Option<Decompressor<'static>>> = Decompressor::new().ok().into();
}

impl Packed {
    pub(crate) fn compress(plain: Vec<u8>) -> Self {
        let compressed = COMPRESSOR.with_borrow_mut(|zstd| zstd.as_mut()?.compress(&plain).ok());
        match compressed.filter(|bytes| bytes.len() < plain.len()) {
            Some(bytes) => Self { bytes, compressed: true },
            None => Self { bytes: plain, compressed: false },
        }
    }

    /// `None` if the bytes are damaged, or would unpack to more than `max_bytes`.
    pub(crate) fn unpack(&self, max_bytes: usize) -> Option<Vec<u8>> {
        if !self.compressed {
            return Some(self.bytes.clone());
        }
        let size = zstd::zstd_safe::get_frame_content_size(&self.bytes).ok()??;
        let capacity = max_bytes.min(usize::try_from(size).ok()?);
        DECOMPRESSOR.with_borrow_mut(|zstd| zstd.as_mut()?.decompress(&self.bytes, capacity).ok())
    }

    /// A message as a row of the store.
    pub(crate) fn pack_message(message: &impl Message) -> Vec<u8> {
        Self::compress(message.encode_to_vec()).encode_to_vec()
    }

    /// `None` for a damaged row.
    pub(crate) fn unpack_message<T: Message + Default>(row: &[u8]) -> Option<T> {
        T::decode(&Self::decode(row).ok()?.unpack(MAX_ROW_BYTES)?[..]).ok()
    }
}
