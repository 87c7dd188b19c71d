//! Matches typed node names and label keys to the stored ones.
//!
//! Names are stored as they were given. An exact spelling always wins, so that two stored names
//! that differ only in case can each be selected.

use std::collections::{BTreeMap, HashMap};

/// An index of node names, by their first part in lower case.
pub struct NodeNames<'a>(HashMap<String, Vec<&'a str>>);

fn short_name(name: &str) -> String {
    name.split('.').next().unwrap_or(name).to_ascii_lowercase()
}

/// Whether `full` is `name` with more of a domain.
fn extends(full: &str, name: &str) -> bool {
    let parts = full.split_at_checked(name.len());
    parts.is_some_and(|(start, domain)| start.eq_ignore_ascii_case(name) && domain.starts_with('.'))
}

impl<'a> FromIterator<&'a str> for NodeNames<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut by_short_name = HashMap::<_, Vec<_>>::new();
        for name in names {
            by_short_name.entry(short_name(name)).or_default().push(name);
        }
        for names in by_short_name.values_mut() {
            names.sort_unstable();
            names.dedup();
        }
        Self(by_short_name)
    }
}

impl<'a> NodeNames<'a> {
    /// The nodes that `typed` could mean: the exact name, else names in another letter case, else
    /// names with a longer or shorter domain.
    pub fn candidates(&self, typed: &str) -> Vec<&'a str> {
        let alike = self.0.get(&short_name(typed)).map_or(&[][..], Vec::as_slice);
        let relative = typed.strip_suffix('.').unwrap_or(typed);
        let tests: [&dyn Fn(&str) -> bool; 4] = [
            &|name| name == typed,
            &|name| name == relative,
            &|name| name.eq_ignore_ascii_case(relative),
            &|name| extends(name, relative) || extends(relative, name),
        ];
        let passing =
            |test: &dyn Fn(&str) -> bool| alike.iter().copied().filter(|name| test(name)).collect();
        tests.into_iter().map(passing).find(|names: &Vec<_>| !names.is_empty()).unwrap_or_default()
    }

    /// The one node that `typed` means, if any. Fails if the name is ambiguous.
    pub fn resolve(&self, typed: &str) -> Result<Option<&'a str>, String> {
        match self.candidates(typed)[..] {
            [] => Ok(None),
            [name] => Ok(Some(name)),
            [first, second, ..] => {
                Err(format!("'{typed}' could be {first} or {second}; write the one that you mean"))
            }
        }
    }

    /// Another node whose name differs from this one's only in case.
    pub fn twin(&self, name: &str) -> Option<&'a str> {
        let alike = self.0.get(&short_name(name))?;
        alike.iter().copied().find(|other| *other != name && other.eq_ignore_ascii_case(name))
    }
}

pub type Labels = BTreeMap<String, String>;

/// The stored key that a typed one means.
pub fn label_key<'a>(keys: impl IntoIterator<Item = &'a str>, typed: &str) -> Option<&'a str> {
    let alike = keys.into_iter().filter(|key| key.eq_ignore_ascii_case(typed));
    alike.min_by_key(|key| *key != typed)
}

pub fn label<'a>(labels: &'a Labels, typed: &str) -> Option<&'a String> {
    labels.get(label_key(labels.keys().map(String::as_str), typed)?)
}

/// Returns whether the label existed.
pub fn remove_label(labels: &mut Labels, typed: &str) -> bool {
    let key = label_key(labels.keys().map(String::as_str), typed).map(str::to_owned);
    key.and_then(|key| labels.remove(&key)).is_some()
}

/// Both sets of labels. Where both have a key, `over` wins.
pub fn merge_labels(under: &Labels, over: &Labels) -> Labels {
    let kept = under.iter().filter(|(key, _)| label(over, key).is_none());
    kept.chain(over).map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_means_its_node_in_any_case_and_with_any_part_of_its_domain() {
        let names = NodeNames::from_iter([
            "gpu02",
            "gpu020",
            "gpu03.hpc.org",
            "gpu01.a",
            "gpu01.b",
            "GPU04",
            "gpu04",
        ]);
        for (typed, meant) in [
            ("GPU02", Some("gpu02")),
            ("gpu02.hpc.example.org.", Some("gpu02")),
            ("Gpu03", Some("gpu03.hpc.org")),
            ("gpu03.hpc", Some("gpu03.hpc.org")),
            ("gpu03.elsewhere", None),
            ("GPU01.A", Some("gpu01.a")),
            ("GPU04", Some("GPU04")),
            ("gpu04", Some("gpu04")),
            ("gpu0", None),
            ("gpu02é", None),
            ("", None),
        ] {
            assert_eq!(names.resolve(typed), Ok(meant), "{typed}");
        }
        assert!(names.resolve("gpu01").unwrap_err().contains("could be gpu01.a or gpu01.b"));
        assert!(names.resolve("Gpu04").unwrap_err().contains("could be GPU04 or gpu04"));
        assert_eq!(["gpu04", "gpu01.a"].map(|name| names.twin(name)), [Some("GPU04"), None]);
    }

    #[test]
    fn a_label_is_one_in_any_case_unless_both_spellings_are_stored() {
        let labels = |pairs: &[(&str, &str)]| -> Labels {
            pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        let mut both = labels(&[("Rack", "1"), ("rack", "2")]);
        assert_eq!(["rack", "Rack", "RACK"].map(|key| label(&both, key).unwrap()), ["2", "1", "1"]);
        assert_eq!(merge_labels(&both, &labels(&[("RACK", "3")])), labels(&[("RACK", "3")]));
        assert_eq!(merge_labels(&Labels::new(), &both), both);
        assert!(
            remove_label(&mut both, "rack") && remove_label(&mut both, "rack") && both.is_empty()
        );
    }
}
