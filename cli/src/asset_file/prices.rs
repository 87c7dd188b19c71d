//! Rewrites a list's prices as `1234.5`, so that they compare and sort. A column has one decimal mark.

use gpuinv_proto::v1::{AssetList, AssetRow};

/// Under any other header, `1.200` or `1,2` could be a version, a tag or a list.
const PRICE_WORDS: [&str; 3] = ["price", "cost", "amount"];
/// A `cost_center` such as `4.100` is a name.
const NAME_WORDS: [&str; 4] = ["center", "centre", "code", "id"];
const CURRENCIES: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];
const MARKS: [char; 2] = ['.', ','];
const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// Returns a note for each column in which a number could be read two ways, or which has other text.
pub(crate) fn normalize_prices(list: &mut AssetList) -> Vec<String> {
    let mut notes = Vec::new();
    for (at, name) in list.columns.iter().enumerate() {
        let has = |words: &[&str]| name.split(['_', '-', '.', '/']).any(|it| words.contains(&it));
        if !has(&PRICE_WORDS) || has(&NAME_WORDS) {
            continue;
        }
        strip_currency(&mut list.rows, at);
        let proven = list.rows.iter().find_map(|row| match read_both_ways(&row.values[at]) {
            [Some(_), None] => Some(0),
            [None, Some(_)] => Some(1),
            _ => None,
        });
        let (mut guessed, mut other) = (None, None);
        for row in list.rows.iter_mut().filter(|row| !row.values[at].is_empty()) {
            let place = || format!("In row {}: '{}' in {name}", row.number, row.values[at]);
            row.values[at] = match (read_both_ways(&row.values[at]), proven) {
                ([Some(one), Some(two)], None) if one != two => {
                    // Prices do not have three decimals.
                    let whole = if one.contains('.') { two } else { one };
                    guessed.get_or_insert_with(|| {
                        format!("{} is taken for {whole}, and other numbers likewise.", place())
                    });
                    whole
                }
                ([Some(_), Some(number)], Some(1)) | ([Some(number), _] | [_, Some(number)], _) => {
                    number
                }
                ([None, None], _) => {
                    other.get_or_insert_with(|| {
                        format!("{} is no plain number, and stays text.", place())
                    });
                    continue;
                }
            };
        }
        notes.extend(guessed.into_iter().chain(other));
    }
    notes
}

/// Prices in different currencies do not compare, so those keep their signs.
fn strip_currency(rows: &mut [AssetRow], column: usize) {
    let is_used = |sign: &&char| rows.iter().any(|row| row.values[column].contains(**sign));
    let [&sign] = Vec::from_iter(CURRENCIES.iter().filter(is_used))[..] else { return };
    for cell in rows.iter_mut().map(|row| &mut row.values[column]) {
        let bare = cell.trim_matches([sign, ' ']);
        if read_both_ways(bare) != [None, None] {
            *cell = bare.to_owned();
        }
    }
}

/// The number with a point as its decimal mark, and with a comma.
fn read_both_ways(text: &str) -> [Option<String>; 2] {
    MARKS.map(|mark| read(text, mark))
}

fn read(text: &str, mark: char) -> Option<String> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, "0"));
    let groups = Vec::from_iter(whole.split(|c| MARKS.contains(&c) || SPACERS.contains(&c)));
    let is_grouped = match groups[..] {
        [] | [_] => true,
        // India writes 12,34,567.
        [first, .., last] => {
            !first.starts_with('0') && last.len() == 3 && groups.iter().all(|it| it.len() <= 3)
        }
    };
    if !is_grouped || !groups.iter().chain([&fraction]).all(|it| is_digits(it)) {
        return None;
    }
    let number = format!("{}.{}", groups.concat(), fraction.trim_end_matches('0'));
    Some(number.trim_end_matches('.').to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// The column's cells afterwards, and how many notes there are.
    fn normalize(header: &str, cells: &str) -> (String, usize) {
        let row = |cell: &str| AssetRow { values: vec![cell.to_owned()], ..AssetRow::default() };
        let (columns, rows) = (vec![header.to_owned()], cells.split(';').map(row).collect());
        let mut list = AssetList { columns, rows, ..AssetList::default() };
        let notes = normalize_prices(&mut list);
        (Vec::from_iter(list.rows.into_iter().flat_map(|row| row.values)).join(";"), notes.len())
    }

    #[test]
    fn prices_are_the_same_however_they_are_written() {
        for cells in [
            "24999.5;18000;",
            "24,999.50;18,000;",
            "24.999,50;18.000;",
            "24 999,5;18 000;",
            "24'999.50;18'000.00;",
            "$24,999.50;$18,000;",
            "24.999,50 €;18.000 €;",
        ] {
            assert_eq!(normalize("price_eur", cells), ("24999.5;18000;".to_owned(), 0), "{cells}");
        }
        assert_eq!(normalize("cost", "125.125;0.5"), ("125.125;0.5".to_owned(), 0));
        assert_eq!(normalize("cost", "18,000;900"), ("18000;900".to_owned(), 1));
        assert_eq!(normalize("cost", "$18,000;€9;1,2,3"), ("$18,000;€9;1,2,3".to_owned(), 1));
        for header in ["firmware", "cost_center"] {
            assert_eq!(normalize(header, "1.200;1,5"), ("1.200;1,5".to_owned(), 0));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_cell_becomes_a_number_or_stays(cell in "[0-9.,' ’]{0,9}") {
            let (text, _) = normalize("price", &cell);
            prop_assert!(text == cell || text.parse::<f64>().is_ok());
        }
    }
}
