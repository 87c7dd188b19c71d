//! Text helpers: ordering, spelling suggestions, truncation and plurals.

use std::cmp::Ordering;

/// Compares runs of digits as numbers, so `gpu2` is before `gpu10` and `550.90` before `550.127`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn parts(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
        text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|part| {
            if !part[0].is_ascii_digit() {
                return (usize::MAX, part);
            }
            let digits = &part[part.iter().take_while(|&&digit| digit == b'0').count()..];
            (digits.len(), digits)
        })
    }
    parts(a).cmp(parts(b)).then_with(|| a.cmp(b))
}

/// Compares a version with one that was typed, in as many parts as were typed: `550.90.07` is `550.90`.
pub fn version_order(version: &str, typed: &str) -> Ordering {
    let parts = version.split(['.', '-']).chain(std::iter::repeat("0"));
    let compare = |(part, typed): (&str, &str)| {
        let [a, b] = [part, typed].map(|part| part.trim_start_matches('0').to_ascii_lowercase());
        // A longer part is larger, whether its digits are decimal or, as in a VBIOS, hexadecimal.
        let hex = |part: &str| part.bytes().all(|digit| digit.is_ascii_hexdigit());
        if hex(&a) && hex(&b) { (a.len(), a).cmp(&(b.len(), b)) } else { natural_order(&a, &b) }
    };
    parts
        .zip(typed.split(['.', '-']))
        .map(compare)
        .find(|order| order.is_ne())
        .unwrap_or(Ordering::Equal)
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(64).flat_map(char::to_lowercase).collect();
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, &candidate.to_lowercase()), candidate));
    scored.filter(|&(score, _)| score > 0.82).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// `"; did you mean 'x'?"`, or nothing when no candidate is close.
pub fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, candidates).map(|name| format!("; did you mean '{name}'?")).unwrap_or_default()
}

/// The longest prefix of `text` that fits in `limit` bytes.
pub fn truncate(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// `1 GPU`, `2 GPUs`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One filter that is true where all of these are.
pub fn join_filters(filters: &[String]) -> String {
    match filters {
        [one] => one.clone(),
        many => many.iter().map(|filter| format!("({filter})")).collect::<Vec<_>>().join(" and "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_within_text_sort_as_numbers() {
        let sorted = ["535.9", "550.90", "550.90.07", "550.127", "gpu", "gpu02", "gpu2", "gpu10"];
        let mut shuffled = sorted;
        shuffled.reverse();
        shuffled.sort_by(|a, b| natural_order(a, b));
        assert_eq!(shuffled, sorted);
    }

    #[test]
    fn versions_compare_in_the_parts_that_were_typed() {
        for (version, typed, order) in [
            ("550.127.05", "550.90", Ordering::Greater),
            ("550.90.07", "550.90", Ordering::Equal),
            ("550.90.07", "550.90.7", Ordering::Equal),
            ("9.0", "9.0.1", Ordering::Less),
            ("96.00.9F", "96.00.10", Ordering::Greater),
            ("6.8.0-52-generic", "6.8.0-100", Ordering::Less),
        ] {
            assert_eq!(version_order(version, typed), order, "{version} {typed}");
        }
    }

    #[test]
    fn only_near_misses_are_suggested() {
        assert_eq!(closest("memroy", ["model", "memory"]), Some("memory"));
        assert_eq!(closest("colour", ["model", "memory"]), None);
    }

    #[test]
    fn truncating_never_splits_a_character() {
        assert_eq!(truncate("a°b", 2), "a");
        assert_eq!(truncate("ab", 9), "ab");
    }
}
