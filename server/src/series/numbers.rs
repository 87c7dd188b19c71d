//! Signed numbers and bitmaps as bytes. Small numbers of either sign take one byte.

pub(super) use gpuinv_model::tick::set_bits;
use prost::encoding::{decode_varint, encode_varint};

pub(super) fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

pub(super) fn unzigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

pub(super) fn write_number(number: i64, out: &mut Vec<u8>) {
    encode_varint(zigzag(number), out);
}

pub(super) fn read_number(bytes: &mut &[u8]) -> Option<i64> {
    decode_varint(bytes).ok().map(unzigzag)
}

pub(super) fn bitmap(bits: impl ExactSizeIterator<Item = bool>) -> Vec<u8> {
    let mut bitmap = vec![0; bits.len().div_ceil(8)];
    for (at, bit) in bits.enumerate() {
        bitmap[at / 8] |= u8::from(bit) << (at % 8);
    }
    bitmap
}

pub(super) fn read_bitmap<'a>(bytes: &mut &'a [u8], bits: usize) -> Option<&'a [u8]> {
    bytes.split_off(..bits.div_ceil(8))
}

pub(super) fn is_set(bitmap: &[u8], at: usize) -> bool {
    bitmap.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}
