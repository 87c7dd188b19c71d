//! Slurm host lists: `gpu[001-016,020],login1`.

use std::collections::BTreeMap;

use crate::{limits::MAX_NODE_NAME_BYTES, text::natural_order};

/// Slurm's own limit for one range.
pub const MAX_HOSTS: usize = 65_536;
/// A longer run of digits is treated as text, since it may not fit in a `u64`.
const MAX_DIGITS: usize = 18;

/// The parts between commas or spaces, such as `gpu[1-4,7]`.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0i32;
    let items = list.split(move |c: char| {
        depth += i32::from(c == '[') - i32::from(c == ']');
        depth == 0 && (c == ',' || c.is_whitespace())
    });
    items.filter(|item| !item.is_empty())
}

/// Every name in the list, in the order written.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for item in items(list) {
        hosts.extend(expand_item(item, MAX_HOSTS - hosts.len())?);
    }
    if hosts.is_empty() {
        return Err("the host list is empty".to_owned());
    }
    Ok(hosts)
}

fn too_many() -> String {
    format!("a host list may name at most {MAX_HOSTS} nodes")
}

fn expand_item(item: &str, max_hosts: usize) -> Result<Vec<String>, String> {
    let mut hosts = vec![String::new()];
    let mut rest = item;
    while !rest.is_empty() {
        let (literal, bracketed) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
        if literal.contains(']') {
            return Err("a ']' has no '['".to_owned());
        }
        let numbers;
        (numbers, rest) = match bracketed.strip_prefix('[') {
            None => (vec![String::new()], ""),
            Some(open) => {
                let (ranges, after) = open.split_once(']').ok_or("a '[' has no ']'")?;
                (expand_ranges(ranges)?, after)
            }
        };
        if hosts.len().saturating_mul(numbers.len()) > max_hosts {
            return Err(too_many());
        }
        if hosts[0].len() + literal.len() > MAX_NODE_NAME_BYTES {
            return Err(format!("a node's name has at most {MAX_NODE_NAME_BYTES} characters"));
        }
        hosts = hosts
            .iter()
            .flat_map(|host| numbers.iter().map(move |number| format!("{host}{literal}{number}")))
            .collect();
    }
    Ok(hosts)
}

fn expand_ranges(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let number = |digits: &str| {
            let plain =
                digits.len() <= MAX_DIGITS && digits.bytes().all(|digit| digit.is_ascii_digit());
            let number = digits.parse::<u64>().ok().filter(|_| plain);
            number.ok_or_else(|| format!("'{range}' is not a number or a range such as 01-16"))
        };
        let (first, last, width) = (number(low)?, number(high)?, low.len());
        if first > last {
            return Err(format!("the range '{range}' runs backwards"));
        }
        if last - first >= (MAX_HOSTS - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

/// A short list for these names. Only a number at the end of a name goes into brackets, because
/// Slurm before 23.11 accepts no text after the brackets.
pub fn compress<'a>(hosts: impl IntoIterator<Item = &'a str>) -> String {
    let mut groups: BTreeMap<(&str, bool), Vec<(u64, &str)>> = BTreeMap::new();
    for host in hosts {
        let prefix = host.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &host[prefix.len()..];
        match digits.parse().ok().filter(|_| digits.len() <= MAX_DIGITS) {
            Some(number) => groups.entry((prefix, true)).or_default().push((number, digits)),
            None => drop(groups.entry((host, false)).or_default()),
        }
    }
    let mut items: Vec<_> =
        groups.into_iter().map(|((prefix, _), numbers)| compress_group(prefix, numbers)).collect();
    items.sort_by(|a, b| natural_order(a, b));
    items.join(",")
}

fn compress_group(prefix: &str, mut numbers: Vec<(u64, &str)>) -> String {
    numbers.sort_by_key(|&(number, digits)| (digits.len(), number));
    numbers.dedup();
    match numbers[..] {
        [] => return prefix.to_owned(),
        [(_, digits)] => return format!("{prefix}{digits}"),
        _ => {}
    }
    let mut runs: Vec<Run> = Vec::new();
    for (number, digits) in numbers {
        match runs.last_mut() {
            Some(run) if run.continues_with(digits) => (run.high, run.next) = (digits, number + 1),
            _ => runs.push(Run { low: digits, high: digits, next: number + 1 }),
        }
    }
    format!("{prefix}[{}]", runs.iter().map(Run::text).collect::<Vec<_>>().join(","))
}

/// Consecutive numbers, all padded to the width of the lowest.
struct Run<'a> {
    low: &'a str,
    high: &'a str,
    next: u64,
}

impl Run<'_> {
    fn continues_with(&self, digits: &str) -> bool {
        digits == format!("{:0width$}", self.next, width = self.low.len())
    }

    fn text(&self) -> String {
        let Self { low, high, .. } = *self;
        if low == high { low.to_owned() } else { format!("{low}-{high}") }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::btree_set, prelude::*};

    use super::*;

    #[test]
    fn expands_as_slurm_does() {
        for (list, hosts) in [
            ("n[08-10]", "n08 n09 n10"),
            ("n[8-10]", "n8 n9 n10"),
            ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
            ("n[1-2]-ib, login\nx", "n1-ib n2-ib login x"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), hosts);
        }
    }

    #[test]
    fn names_the_mistake() {
        for (list, cause) in [
            ("n[3-1]", "backwards"),
            ("n[a-c]", "not a number"),
            ("n[1-", "no ']'"),
            ("n1]", "no '['"),
            ("n[]", "not a number"),
            ("n[0-99999999999]", "at most"),
            ("n[1-999][1-999]", "at most"),
            (" , ", "empty"),
        ] {
            assert!(expand(list).unwrap_err().contains(cause), "{list}");
        }
    }

    #[test]
    fn compresses_runs_and_keeps_padding() {
        let hosts = ["gpu010", "gpu009", "gpu012", "login", "n9", "n10", "gpu009"];
        assert_eq!(compress(hosts), "gpu[009-010,012],login,n[9-10]");
    }

    proptest! {
        #[test]
        fn compressing_loses_and_adds_no_name(hosts in btree_set("[ab]{1,2}0?[019]{0,2}x?", 1..30)) {
            let list = compress(hosts.iter().map(String::as_str));
            prop_assert_eq!(expand(&list).unwrap().into_iter().collect::<BTreeSet<_>>(), hosts);
        }

        #[test]
        fn any_text_gives_names_or_a_reason(list in "[a0-9\\[\\],é -]{0,16}") {
            prop_assert!(expand(&list).map_or_else(|reason| !reason.is_empty(), |hosts| !hosts.is_empty()));
        }
    }
}
