//! The host's copy of the hash functions in `common.cl`.

const INCREMENT: u32 = 0x7F4A_7C15;
const FACTOR: u32 = 0x9E37_79B1;
const INVERSE_FACTOR: u32 = 0x0E8B_2F51;

pub(super) fn scramble(word: u32) -> u32 {
    let word = word.wrapping_add(INCREMENT).wrapping_mul(FACTOR);
    word ^ word >> 16
}

pub(super) fn unscramble(word: u32) -> u32 {
    (word ^ word >> 16).wrapping_mul(INVERSE_FACTOR).wrapping_sub(INCREMENT)
}

/// Adds a word to a checksum. One wrong word always changes the final checksum.
pub(super) fn fold(checksum: u32, word: u32) -> u32 {
    scramble(checksum ^ word)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn scrambling_loses_nothing(word: u32) {
            assert_eq!(unscramble(scramble(word)), word);
        }
    }
}
