//! The grammar: `or` joins `and`s, which join `not`s, which apply to a test or to parentheses.

use std::{cmp::Ordering, ops::Range};

use gpuinv_model::{ValueType, hostlist::MAX_HOSTS};

use super::{
    Expression, Mistake,
    lexer::{Kind, Token},
    quantity,
    test::Test,
};
use crate::query::{Catalogue, Field, targets::LazyNames};

const DEEPEST: usize = 32;
const MAX_TESTS: usize = 256;
const AND: &[&str] = &["and", "&&", "&"];
const OR: &[&str] = &["or", "||", "|"];
const NOT: &[&str] = &["not", "!"];
const UNKNOWN: &[&str] = &["unknown", "null", "none"];

pub(super) fn parse(
    tokens: &[Token],
    length: usize,
    catalogue: Catalogue,
) -> Result<Option<Expression>, Mistake> {
    if tokens.is_empty() {
        return Ok(None);
    }
    let nodes = LazyNames::new(catalogue.ledger, None);
    let mut parser = Parser {
        nodes: &nodes,
        tokens,
        end: length..length,
        catalogue,
        depth: 0,
        tests: 0,
        host_room: MAX_HOSTS,
    };
    let expression = parser.any()?;
    match parser.tokens.first() {
        None => Ok(Some(expression)),
        Some(token) if token.is(&[")"]) => Err(parser.here("this ')' closes nothing")),
        Some(_) => Err(parser.here("expected 'and' or 'or'; put text with spaces in quotes")),
    }
}

struct Parser<'a> {
    tokens: &'a [Token<'a>],
    end: Range<usize>,
    catalogue: Catalogue<'a>,
    depth: usize,
    tests: usize,
    host_room: usize,
    nodes: &'a LazyNames<'a>,
}

impl<'a> Parser<'a> {
    fn here(&self, reason: impl Into<String>) -> Mistake {
        Mistake(reason.into(), self.tokens.first().map_or(&self.end, |token| &token.place).clone())
    }

    fn take_if(&mut self, wanted: impl FnOnce(&Token) -> bool) -> Option<&'a Token<'a>> {
        self.tokens.first().filter(|&token| wanted(token))?;
        self.tokens.split_off_first()
    }

    fn take(&mut self, spellings: &[&str]) -> bool {
        self.take_if(|token| token.is(spellings)).is_some()
    }

    fn any(&mut self) -> Result<Expression, Mistake> {
        self.joined(OR, Self::all).map(Expression::Any)
    }

    fn all(&mut self) -> Result<Expression, Mistake> {
        self.joined(AND, Self::one).map(Expression::All)
    }

    fn joined<T>(
        &mut self,
        joint: &[&str],
        part: impl Fn(&mut Self) -> Result<T, Mistake>,
    ) -> Result<Vec<T>, Mistake> {
        let mut parts = vec![part(self)?];
        while self.take(joint) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn one(&mut self) -> Result<Expression, Mistake> {
        if self.depth == DEEPEST {
            return Err(self.here(format!("a filter nests at most {DEEPEST} deep")));
        }
        self.depth += 1;
        let expression = if self.take(NOT) {
            negated(true, self.one()?)
        } else if self.take(&["("]) {
            let inner = self.any()?;
            self.take(&[")"])
                .then_some(inner)
                .ok_or_else(|| self.here("expected 'and', 'or' or ')'"))?
        } else {
            self.test()?
        };
        self.depth -= 1;
        Ok(expression)
    }

    fn test(&mut self) -> Result<Expression, Mistake> {
        self.tests += 1;
        if self.tests > MAX_TESTS {
            return Err(self.here(format!(
                "a filter has at most {MAX_TESTS} tests; use 'in' for many values"
            )));
        }
        let name =
            self.take_if(|token| token.kind == Kind::Word && !token.is(AND) && !token.is(OR));
        let name = name.ok_or_else(|| self.here("expected a field's name, as in: model ~ h100"))?;
        let at_name = |reason| Mistake(reason, name.place.clone());
        let field = self.catalogue.find(name.text).map_err(at_name)?;

        let is = self.take(&["is"]);
        let mut negate = self.take(&["not"]);
        let test = if is && self.take(UNKNOWN) {
            Test::Unknown
        } else if is && self.take(&["known"]) {
            negate = !negate;
            Test::Unknown
        } else if self.take(&["in"]) {
            self.list(&field)?
        } else if let Some(sign) =
            self.take_if(|token| token.is(&["~", "=~", "~=", "!~", "contains"]))
        {
            negate ^= sign.is(&["!~"]);
            self.value(&field, |text| Test::containing(&field, text))?
        } else if let Some(sign) = self.take_if(|token| token.is(&["<", "<=", ">", ">="])) {
            // At most is "not more than".
            negate ^= sign.text.ends_with('=');
            let side = if sign.is(&["<", ">="]) { Ordering::Less } else { Ordering::Greater };
            self.value(&field, |text| Test::beyond(&field, side, text))?
        } else if let Some(unequal) = self.equality_sign().or(is.then_some(false)) {
            negate ^= unequal;
            self.equality(&field)?
        } else if field.column.value_type == ValueType::Flag && !negate {
            Test::Flag(true)
        } else {
            return Err(self.here(format!(
                "expected a comparison after '{}': =, !=, <, >, ~, in, or is unknown",
                name.text
            )));
        };
        Ok(negated(negate, Expression::Test(field, test)))
    }

    /// Whether it says "not equal".
    fn equality_sign(&mut self) -> Option<bool> {
        self.take_if(|token| token.is(&["=", "==", "!=", "<>"])).map(|sign| sign.is(&["!=", "<>"]))
    }

    fn equality(&mut self, field: &Field) -> Result<Test, Mistake> {
        if self.take(&["unknown", "null"]) {
            return Ok(Test::Unknown);
        }
        let (mut room, nodes) = (self.host_room, self.nodes);
        let test = self.value(field, |text| Test::equal(field, text, &mut room, nodes));
        self.host_room = room;
        test
    }

    fn list(&mut self, field: &Field) -> Result<Test, Mistake> {
        let close = [("(", ")"), ("[", "]")]
            .into_iter()
            .find(|(open, _)| self.take(&[open]))
            .map(|pair| pair.1);
        let tests = self.joined(&[","], |parser| parser.equality(field))?;
        match close {
            Some(close) if !self.take(&[close]) => {
                Err(self.here(format!("expected ',' or '{close}'")))
            }
            _ => Ok(Test::OneOf(tests)),
        }
    }

    fn value(
        &mut self,
        field: &Field,
        test: impl FnOnce(&str) -> Result<Test, String>,
    ) -> Result<Test, Mistake> {
        let first =
            self.take_if(|token| token.kind != Kind::Sign && !token.is(AND) && !token.is(OR));
        let first = first
            .ok_or_else(|| self.here(format!("expected a value for '{}'", field.column.name)))?;
        let (mut text, mut place) = (first.text.to_owned(), first.place.clone());
        // As in `80 GiB` and `10 min ago`.
        while quantity::may_have_unit(&field.column)
            && let Some(unit) =
                self.take_if(|token| token.kind == Kind::Word && !token.is(AND) && !token.is(OR))
        {
            (text, place.end) = (format!("{text} {}", unit.text), unit.place.end);
        }
        test(&text).map_err(|reason| Mistake(reason, place))
    }
}

fn negated(negate: bool, expression: Expression) -> Expression {
    if negate { Expression::Not(Box::new(expression)) } else { expression }
}
