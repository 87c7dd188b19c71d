//! Signed numbers as Protobuf's `sint64` has them. Small numbers of either sign take one byte.

use prost::encoding::decode_varint;

#[inline]
pub fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[inline]
pub fn unzigzag(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

#[inline]
pub fn write_number(number: i64, out: &mut Vec<u8>) {
    write_unsigned(zigzag(number), out);
}

#[inline]
pub fn write_unsigned(mut rest: u64, out: &mut Vec<u8>) {
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Nearly all of a tick's numbers have one byte or two, and this reads those without a call.
#[inline(always)]
pub fn read_number(bytes: &mut &[u8]) -> Option<i64> {
    let (number, rest) = match *bytes {
        [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
        [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        mut rest => (decode_varint(&mut rest).ok()?, rest),
    };
    *bytes = rest;
    Some(unzigzag(number))
}

/// A packed list of numbers.
pub fn write_all(numbers: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.into_iter().for_each(|number| write_number(number, &mut bytes));
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};
    use prost::encoding::sint64;

    use super::*;

    proptest! {
        #[test]
        fn numbers_are_as_protobuf_packs_them(numbers in vec(prop_oneof![-70..70i64, -9000..9000i64, any::<i64>()], 1..12)) {
            let (bytes, mut field) = (write_all(numbers.clone()), Vec::new());
            sint64::encode_packed(1, &numbers, &mut field);
            prop_assert_eq!(&field[2..], &bytes);
            let mut rest = &bytes[..];
            prop_assert!(std::iter::from_fn(|| read_number(&mut rest)).eq(numbers));
        }
    }
}
