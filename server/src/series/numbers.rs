//! Signed numbers and bitmaps as bytes. Small numbers of either sign take one byte.

use std::ops::Range;

pub(super) use gpuinv_model::tick::{is_set, set_bits};
use prost::encoding::{decode_varint, encode_varint};

pub(super) fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

pub(super) fn unzigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[inline]
pub(super) fn write_number(number: i64, out: &mut Vec<u8>) {
    encode_varint(zigzag(number), out);
}

#[inline]
pub(super) fn read_number(bytes: &mut &[u8]) -> Option<i64> {
    decode_varint(bytes).ok().map(unzigzag)
}

pub(super) fn fill_bits(bitmap: &mut [u8], bits: Range<usize>) {
    for at in bits.start / 8..bits.end.div_ceil(8) {
        let below = |bit: usize| ((1u16 << bit.saturating_sub(at * 8).min(8)) - 1) as u8;
        bitmap[at] |= below(bits.end) & !below(bits.start);
    }
}

pub(super) fn read_bitmap<'a>(bytes: &mut &'a [u8], bits: usize) -> Option<&'a [u8]> {
    bytes.split_off(..bits.div_ceil(8))
}
