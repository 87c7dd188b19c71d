//! Signed numbers and bitmaps as bytes.

use std::ops::Range;

pub(super) use gpuinv_model::tick::{is_set, set_bits};
pub(super) use gpuinv_model::varint::{read_number, unzigzag, write_number, zigzag};

pub(super) fn fill_bits(bitmap: &mut [u8], bits: Range<usize>) {
    for at in bits.start / 8..bits.end.div_ceil(8) {
        let below = |bit: usize| ((1u16 << bit.saturating_sub(at * 8).min(8)) - 1) as u8;
        bitmap[at] |= below(bits.end) & !below(bits.start);
    }
}

pub(super) fn read_bitmap<'a>(bytes: &mut &'a [u8], bits: usize) -> Option<&'a [u8]> {
    bytes.split_off(..bits.div_ceil(8))
}
