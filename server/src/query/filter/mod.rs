//! The filter language. A filter is checked against the fields' types as it is read, so a mistake is an
//! error and never an empty answer.

mod lexer;
mod parser;
mod quantity;
mod test;
#[cfg(test)]
mod tests;

use std::ops::Range;

use gpuinv_model::Value;
use test::Test;

use super::{Catalogue, Field, Row};

const LONGEST: usize = 8 << 10;
/// Of the filter, so much is shown on either side of a mistake.
const CONTEXT: usize = 60;

pub(crate) struct Filter(Option<Expression>);

enum Expression {
    All(Vec<Expression>),
    Any(Vec<Expression>),
    Not(Box<Expression>),
    Test(Field, Test),
}

/// What is wrong, and at which bytes.
struct Mistake(String, Range<usize>);

impl Filter {
    /// An empty filter matches everything.
    pub(crate) fn parse(text: &str, catalogue: Catalogue) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!(
                "a filter has at most {LONGEST} bytes; name many nodes with a host list"
            ));
        }
        let parsed =
            lexer::tokens(text).and_then(|tokens| parser::parse(&tokens, text.len(), catalogue));
        parsed.map(Self).map_err(|mistake| mistake.point_at(text))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether it can tell one of a node's GPUs from another.
    pub(crate) fn looks_at_gpus(&self) -> bool {
        self.names(|field| field.of_gpu)
    }

    pub(super) fn needs_samples(&self) -> bool {
        self.names(Field::needs_samples)
    }

    pub(super) fn names(&self, sought: fn(&Field) -> bool) -> bool {
        self.0.as_ref().is_some_and(|expression| expression.names(sought))
    }

    pub(crate) fn matches(&self, row: Row) -> bool {
        self.0.as_ref().is_none_or(|expression| expression.holds(row) == Some(true))
    }

    /// Whether it could match, if the fields for which `value` gives nothing may have any value.
    pub(crate) fn may_match(&self, value: &impl Fn(&Field) -> Option<Value>) -> bool {
        self.0.as_ref().is_none_or(|expression| expression.may_be(true, value))
    }
}

impl Expression {
    /// `None` when that cannot be told. Negating it leaves it so, which keeps unknown values from matching.
    fn holds(&self, row: Row) -> Option<bool> {
        let unless_one_is = |decisive: bool, parts: &[Self]| {
            let mut result = Some(!decisive);
            for part in parts {
                match part.holds(row) {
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
            Self::Not(inner) => inner.holds(row).map(|holds| !holds),
            Self::Test(field, test) => test.passes(&field.column, &field.value(row)),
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
            (Self::Test(field, test), _) => {
                value(field).is_none_or(|value| test.passes(&field.column, &value) == Some(wanted))
            }
        }
    }

    fn names(&self, sought: fn(&Field) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.names(sought)),
            Self::Not(inner) => inner.names(sought),
            Self::Test(field, _) => sought(field),
        }
    }
}

impl Mistake {
    fn point_at(self, text: &str) -> String {
        let Self(reason, place) = self;
        let start = text.ceil_char_boundary(place.start.saturating_sub(CONTEXT));
        let end = text.floor_char_boundary(place.start + CONTEXT);
        let one_line = |text: &str| text.replace(char::is_control, " ");
        let indent = " ".repeat(text[start..place.start].chars().count());
        let marks = "^".repeat(text[place.start..place.end.min(end)].chars().count().max(1));
        format!("{}\n  {}\n  {indent}{marks}", one_line(&reason), one_line(&text[start..end]))
    }
}
