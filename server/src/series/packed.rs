//! Compresses bytes with Zstandard, if that makes them smaller.

use std::cell::RefCell;

use zstd::bulk::{Compressor, decompress};

use super::Packed;

/// Higher levels find repeats in noise, and come out larger.
const LEVEL: i32 = 1;

thread_local! {
    /// Reused, because creating a compressor costs more than compressing a series.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = Compressor::new(LEVEL).ok().into();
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
        decompress(&self.bytes, max_bytes.min(usize::try_from(size).ok()?)).ok()
    }
}
