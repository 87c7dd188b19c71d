//! The filter language. A filter is checked against the fields' types as it is read, so a mistake is an
//! error and never an empty answer.

mod lexer;
mod parser;
mod predicate;
mod quantity;
#[cfg(test)]
mod tests;

use std::{cmp::Ordering, ops::Range};

use gpuinv_model::Value;
use predicate::Predicate;

use super::{Catalogue, Field, Row, sort::order};

const MAX_BYTES: usize = 8 << 10;
/// How many bytes of the filter an error shows on each side of the mistake.
const CONTEXT: usize = 60;

#[derive(Default)]
pub(crate) struct Filter(Option<Expression>);

enum Expression {
    All(Vec<Expression>),
    Any(Vec<Expression>),
    Not(Box<Expression>),
    Predicate(Field, Predicate),
    /// The first field's value is on this side of the second's, or equal to it.
    Comparison(Box<[Field; 2]>, Ordering),
}

/// What is wrong, and at which bytes.
struct FilterError(String, Range<usize>);

impl Filter {
    /// An empty filter matches everything.
    pub(crate) fn parse(text: &str, catalogue: Catalogue) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!(
                "a filter has at most {MAX_BYTES} bytes; name many nodes with a host list"
            ));
        }
        let parsed =
            lexer::tokens(text).and_then(|tokens| parser::parse(&tokens, text.len(), catalogue));
        parsed.map(Self).map_err(|error| error.point_at(text))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the filter can tell one of a node's GPUs from another.
    pub(crate) fn looks_at_gpus(&self) -> bool {
        self.uses_field(|field| field.of_gpu)
    }

    pub(super) fn needs_samples(&self) -> bool {
        self.uses_field(Field::needs_samples)
    }

    pub(crate) fn uses_field(&self, sought: fn(&Field) -> bool) -> bool {
        self.0.as_ref().is_some_and(|expression| expression.uses_field(sought))
    }

    pub(super) fn fields(&self) -> Vec<&Field> {
        self.0.as_ref().map(Expression::fields).unwrap_or_default()
    }

    /// The text, in lower case, that a field must have for the filter to match.
    pub(super) fn required_text(&self, field: &str) -> Option<&str> {
        self.0.as_ref()?.required_text(field)
    }

    pub(crate) fn matches(&self, row: Row) -> bool {
        self.evaluate(row) == Some(true)
    }

    /// `None` if that depends on a value that is unknown.
    pub(crate) fn evaluate(&self, row: Row) -> Option<bool> {
        self.0.as_ref().map_or(Some(true), |expression| expression.evaluate(row))
    }

    /// Whether the filter could match. A field for which `value` returns `None` may have any value.
    pub(crate) fn may_match(&self, value: &impl Fn(&Field) -> Option<Value>) -> bool {
        self.0.as_ref().is_none_or(|expression| expression.may_be(true, value))
    }
}

impl Expression {
    /// Three-valued logic, as in SQL: `None` is unknown, and `not` leaves it unknown. So an unknown
    /// value never matches.
    fn evaluate(&self, row: Row) -> Option<bool> {
        let unless_one_is = |decisive: bool, parts: &[Self]| {
            let mut result = Some(!decisive);
            for part in parts {
                match part.evaluate(row) {
                    Some(holds) if holds == decisive => return Some(decisive),
                    Some(_) => {}
                    None => result = None,
                }
            }
            result
        };
        match self {
            Self::All(parts) => unless_one_is(false, parts),
            Self::Any(parts) => unless_one_is(true, parts),
            Self::Not(inner) => inner.evaluate(row).map(|holds| !holds),
            Self::Predicate(field, predicate) => predicate.passes(&field.column, &field.value(row)),
            Self::Comparison(fields, side) => {
                compare(&fields[0], fields.each_ref().map(|field| field.value(row)), *side)
            }
        }
    }

    fn may_be(&self, wanted: bool, value: &impl Fn(&Field) -> Option<Value>) -> bool {
        match (self, wanted) {
            (Self::All(parts), true) | (Self::Any(parts), false) => {
                parts.iter().all(|part| part.may_be(wanted, value))
            }
            (Self::All(parts) | Self::Any(parts), _) => {
                parts.iter().any(|part| part.may_be(wanted, value))
            }
            (Self::Not(inner), _) => inner.may_be(!wanted, value),
            (Self::Predicate(field, predicate), _) => value(field)
                .is_none_or(|value| predicate.passes(&field.column, &value) == Some(wanted)),
            (Self::Comparison(fields, side), _) => (value(&fields[0]).zip(value(&fields[1])))
                .is_none_or(|values| compare(&fields[0], values.into(), *side) == Some(wanted)),
        }
    }

    fn fields(&self) -> Vec<&Field> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::fields).collect(),
            Self::Not(inner) => inner.fields(),
            Self::Predicate(field, _) => vec![field],
            Self::Comparison(fields, _) => fields.iter().collect(),
        }
    }

    fn required_text(&self, name: &str) -> Option<&str> {
        match self {
            Self::All(parts) => parts.iter().find_map(|part| part.required_text(name)),
            Self::Any(parts) if parts.len() == 1 => parts[0].required_text(name),
            Self::Predicate(field, Predicate::Text(text)) if field.column.name == name => {
                Some(text)
            }
            _ => None,
        }
    }

    fn uses_field(&self, sought: fn(&Field) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.uses_field(sought)),
            Self::Not(inner) => inner.uses_field(sought),
            Self::Predicate(field, _) => sought(field),
            Self::Comparison(fields, _) => fields.iter().any(sought),
        }
    }
}

fn compare(field: &Field, [a, b]: [Value; 2], side: Ordering) -> Option<bool> {
    (a.is_known() && b.is_known()).then(|| order(&field.column, &a, &b) == side)
}

impl FilterError {
    fn point_at(self, text: &str) -> String {
        let Self(reason, span) = self;
        let start = text.ceil_char_boundary(span.start.saturating_sub(CONTEXT));
        let end = text.floor_char_boundary(span.start + CONTEXT);
        let one_line = |text: &str| text.replace(char::is_control, " ");
        let indent = " ".repeat(text[start..span.start].chars().count());
        let marks = "^".repeat(text[span.start..span.end.min(end)].chars().count().max(1));
        format!("{}\n  {}\n  {indent}{marks}", one_line(&reason), one_line(&text[start..end]))
    }
}
