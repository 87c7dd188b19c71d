//! Signed numbers and bitmaps as bytes.

pub(super) use gpuinv_model::tick::{is_set, set_bits};
pub(super) use gpuinv_model::varint::{
    read_number, unzigzag, write_number, write_unsigned, zigzag,
};

pub(super) fn bitmap(bits: usize, set: impl Iterator<Item = usize>) -> Vec<u8> {
    let mut bitmap = vec![0; bits.div_ceil(8)];
    set.for_each(|at| bitmap[at / 8] |= 1 << (at % 8));
    bitmap
}

pub(super) fn read_bitmap<'a>(bytes: &mut &'a [u8], bits: usize) -> Option<&'a [u8]> {
    bytes.split_off(..bits.div_ceil(8))
}
