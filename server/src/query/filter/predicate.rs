//! A condition on one field's value. The field's type decides how the typed text is read.

use std::{cmp::Ordering, collections::HashSet, ops::RangeInclusive};

use gpuinv_model::{
    Column, PciAddress, SortOrder, Value, ValueType,
    dates::{Date, WrittenDate},
    hostlist,
    text::{closest, version_order},
};

use super::quantity;
use crate::query::{Field, sort::order, targets::LazyNames};

const TOO_MANY_HOSTS: &str = "the filter's host lists name too many nodes";

/// A condition on a value. Its texts are in lower case, unless a variant says otherwise.
pub(super) enum Predicate {
    Unknown,
    Flag(bool),
    Within(Vec<RangeInclusive<f64>>),
    Text(String),
    /// Any of these names.
    Hosts(HashSet<String>),
    /// Any of these nodes, spelt exactly.
    Nodes(HashSet<String>),
    Contains(String),
    /// The value is on this side of the version, or equal to it.
    Version(Ordering, String),
    /// The value is on this side of that one.
    Order(Ordering, Value),
    /// The value is a date on this side of that one, or equal to it.
    Date(Ordering, Date),
    OneOf(Vec<Predicate>),
}

impl Predicate {
    /// `hosts_left` is how many more names the filter's host lists may have.
    pub(super) fn equal(
        field: &Field,
        text: &str,
        hosts_left: &mut usize,
        nodes: &LazyNames,
    ) -> Result<Self, String> {
        let (column, lower) = (&field.column, text.to_lowercase());
        match column.value_type {
            ValueType::Flag => match lower.as_str() {
                "true" | "yes" | "on" | "1" | "enabled" | "cl_true" => Ok(Self::Flag(true)),
                "false" | "no" | "off" | "0" | "disabled" | "cl_false" => Ok(Self::Flag(false)),
                _ => Err(format!("'{0}' is true or false; write {0}, or not {0}", column.name)),
            },
            ValueType::Number | ValueType::Bytes => {
                quantity::equal_values(column, text).map(Self::Within)
            }
            ValueType::Records => {
                Err(format!("'{}' holds records; look for text in them with ~", column.name))
            }
            _ if text.contains('*') => Err(format!(
                "there are no wildcards; write {} ~ {}",
                column.name,
                text.replace('*', "")
            )),
            ValueType::Host => Self::nodes(hostlist::expand(text)?, hosts_left, nodes),
            ValueType::Time => Err(format!("'{}' is a time; compare it with < or >", column.name)),
            ValueType::Version | ValueType::Address => Self::compare(field, Ordering::Equal, text),
            _ if field.is_label
                && let Some(date) = read_date(text) =>
            {
                Ok(Self::Date(Ordering::Equal, date))
            }
            // A label accepts a host list too, as in `label.rack = r[1-4]`.
            _ if field.is_label
                && lower.contains('[')
                && let Ok(names) = hostlist::expand(&lower) =>
            {
                Ok(Self::OneOf(vec![Self::hosts(names, hosts_left)?, Self::Text(lower)]))
            }
            _ => check_choice(field, lower).map(Self::Text),
        }
    }

    /// A name that means no node yet matches one that joins later, in any case.
    fn nodes(
        typed: Vec<String>,
        hosts_left: &mut usize,
        nodes: &LazyNames,
    ) -> Result<Self, String> {
        *hosts_left = hosts_left.checked_sub(typed.len()).ok_or(TOO_MANY_HOSTS)?;
        let (mut known, mut unknown) = (HashSet::new(), HashSet::new());
        for name in typed {
            let meant = nodes.candidates(&name);
            if meant.is_empty() {
                unknown.insert(name.to_lowercase());
            }
            known.extend(meant.into_iter().map(str::to_owned));
        }
        Ok(Self::OneOf(vec![Self::Nodes(known), Self::Hosts(unknown)]))
    }

    fn hosts(names: Vec<String>, hosts_left: &mut usize) -> Result<Self, String> {
        *hosts_left = hosts_left.checked_sub(names.len()).ok_or(TOO_MANY_HOSTS)?;
        Ok(Self::Hosts(names.into_iter().collect()))
    }

    pub(super) fn compare(field: &Field, side: Ordering, text: &str) -> Result<Self, String> {
        let name = &field.column.name;
        let value = match field.column.value_type {
            ValueType::Number | ValueType::Bytes => {
                Value::Number(quantity::number(&field.column, text)?)
            }
            ValueType::Time => Value::Time(quantity::moment(text)?),
            ValueType::Address => text.parse::<PciAddress>()?.to_string().into(),
            ValueType::Version => {
                let version = text.trim_start_matches(['v', 'V', 'r', 'R']).trim_end_matches(".x");
                let first_part = version.split(['.', '-']).next().unwrap_or_default();
                let is_number = first_part.starts_with(|c: char| c.is_ascii_digit())
                    && first_part.bytes().all(|digit| digit.is_ascii_hexdigit());
                return match is_number {
                    true => Ok(Self::Version(side, version.to_owned())),
                    false => Err(format!(
                        "'{name}' is a version, such as 550.90; ~ looks for text in it"
                    )),
                };
            }
            ValueType::Text if matches!(field.column.sort_order, SortOrder::Ranked(_)) => {
                check_choice(field, text.to_lowercase())?.into()
            }
            _ if field.is_label
                && WrittenDate::parse(text)
                    .is_some_and(|it| !it.is_doubtful && it.time.is_empty()) =>
            {
                let date =
                    read_date(text).ok_or("write a date as 2027-03-01, and one that exists")?;
                return Ok(Self::Date(side, date));
            }
            ValueType::Host | ValueType::Unspecified => text.into(),
            _ => return Err(format!("'{name}' has no order; compare it with =, != or ~")),
        };
        Ok(Self::Order(side, value))
    }

    pub(super) fn containing(field: &Field, text: &str) -> Result<Self, String> {
        let (name, lower, choices) =
            (&field.column.name, text.to_lowercase(), &field.traits.choices);
        match field.column.value_type {
            ValueType::Flag | ValueType::Number | ValueType::Bytes | ValueType::Time => {
                Err(format!("~ looks for text, and '{name}' is none; compare it with =, < or >"))
            }
            ValueType::Host if text.contains('[') => {
                Err(format!("~ takes no host list; write {name} in {text}"))
            }
            _ if text.contains(['*', '|']) || text.starts_with('^') || text.ends_with('$') => {
                Err("~ looks for plain text, and takes no pattern; join several tests with 'or'"
                    .to_owned())
            }
            _ if choices.iter().any(|choice| choice.contains(&lower)) => Ok(Self::Contains(lower)),
            _ => check_choice(field, lower).map(Self::Contains),
        }
    }

    /// `None` for an unknown value. A list passes if any item does.
    pub(super) fn passes(&self, column: &Column, value: &Value) -> Option<bool> {
        let lower = || value.to_string().to_lowercase();
        Some(match (self, value) {
            (Self::Unknown, _) => !value.is_known(),
            (Self::OneOf(predicates), _) => {
                return predicates
                    .iter()
                    .filter_map(|predicate| predicate.passes(column, value))
                    .max();
            }
            (_, Value::Unknown) => return None,
            (_, Value::List(items)) => {
                items.iter().any(|item| self.passes(column, item) == Some(true))
            }
            (Self::Flag(flag), _) => *value == Value::Flag(*flag),
            (Self::Within(ranges), _) => value
                .as_number()
                .is_some_and(|number| ranges.iter().any(|range| range.contains(&number))),
            (Self::Text(text), _) => lower() == *text,
            (Self::Nodes(nodes), _) => matches!(value, Value::Text(name) if nodes.contains(name)),
            (Self::Hosts(hosts), _) => hosts.contains(&lower()),
            (Self::Contains(text), _) => lower().contains(text),
            (Self::Version(side, typed), _) => version_order(&value.to_string(), typed) == *side,
            // What is no date is unequal to any, but neither before nor after it.
            (Self::Date(side, date), _) => {
                match WrittenDate::parse(&value.to_string()).and_then(|it| it.certain()) {
                    Some(own) => own.cmp(date) == *side,
                    None => return side.is_eq().then_some(false),
                }
            }
            // Nor is a label such as `n/a` above or below any number.
            (Self::Order(_, Value::Text(typed)), Value::Text(text))
                if column.value_type == ValueType::Unspecified
                    && typed.parse::<f64>().is_ok_and(f64::is_finite)
                    && !text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit()) =>
            {
                return None;
            }
            (Self::Order(side, other), _) => order(column, value, other) == *side,
        })
    }
}

/// A whole day, in a spelling that has one meaning.
fn read_date(text: &str) -> Option<Date> {
    WrittenDate::parse(text).filter(|written| written.time.is_empty())?.certain()
}

/// Returns the text, or an error if it is not among the values that the field can have.
fn check_choice(field: &Field, text: String) -> Result<String, String> {
    let choices = &field.traits.choices;
    if choices.is_empty() || choices.contains(&text) {
        return Ok(text);
    }
    Err(match closest(&text, choices.iter().map(String::as_str)) {
        Some(near) => format!("'{}' is never '{text}'; did you mean '{near}'?", field.column.name),
        None => format!("'{}' is one of {}", field.column.name, choices.join(", ")),
    })
}
