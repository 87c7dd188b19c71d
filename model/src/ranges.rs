//! Sets of small numbers in the kernel's notation: `0-3,8,10-11`.

use std::collections::BTreeSet;

/// No machine has more CPUs than this. The limit keeps a huge range from filling memory.
const MAX_NUMBER: u32 = 65_535;

pub fn parse(text: &str) -> Option<BTreeSet<u32>> {
    let mut numbers = BTreeSet::new();
    for item in text.split(',') {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        let (low, high): (u32, u32) = (low.trim().parse().ok()?, high.trim().parse().ok()?);
        if low > high || high > MAX_NUMBER {
            return None;
        }
        numbers.extend(low..=high);
    }
    Some(numbers)
}

pub fn format(numbers: &BTreeSet<u32>) -> String {
    let numbers: Vec<_> = numbers.iter().copied().collect();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [low, .., high] => format!("{low}-{high}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*};

    use super::*;

    #[test]
    fn reads_the_kernels_lists_only() {
        assert_eq!(parse("0-2,8\n"), Some([0, 1, 2, 8].into()));
        for text in ["", "3-1", "0-4000000000", "a", "1,,2", "-1"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #[test]
        fn printing_and_parsing_agree(numbers in btree_set(0..64u32, 1..40)) {
            prop_assert_eq!(parse(&format(&numbers)), Some(numbers));
        }
    }
}
