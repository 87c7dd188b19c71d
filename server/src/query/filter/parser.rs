//! The grammar: `or` joins `and`s, which join `not`s, which apply to a predicate or to parentheses.

use std::{cmp::Ordering, ops::Range};

use gpuinv_model::{ValueType, hostlist::MAX_HOSTS};

use super::{
    Expression, FilterError,
    lexer::{Kind, Token},
    predicate::Predicate,
    quantity,
};
use crate::query::{Catalogue, Field, targets::LazyNames};

const MAX_DEPTH: usize = 32;
const MAX_PREDICATES: usize = 256;
const AND: &[&str] = &["and", "&&", "&"];
const OR: &[&str] = &["or", "||", "|"];
const NOT: &[&str] = &["not", "!"];
const UNKNOWN: &[&str] = &["unknown", "null", "none"];

pub(super) fn parse(
    tokens: &[Token],
    length: usize,
    catalogue: Catalogue,
) -> Result<Option<Expression>, FilterError> {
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
        predicates: 0,
        hosts_left: MAX_HOSTS,
    };
    let expression = parser.any()?;
    match parser.tokens.first() {
        None => Ok(Some(expression)),
        Some(token) if token.is(&[")"]) => Err(parser.error_here("this ')' closes nothing")),
        Some(_) => Err(parser.error_here("expected 'and' or 'or'; put text with spaces in quotes")),
    }
}

struct Parser<'a> {
    tokens: &'a [Token<'a>],
    end: Range<usize>,
    catalogue: Catalogue<'a>,
    depth: usize,
    predicates: usize,
    hosts_left: usize,
    nodes: &'a LazyNames<'a>,
}

impl<'a> Parser<'a> {
    fn error_here(&self, reason: impl Into<String>) -> FilterError {
        FilterError(
            reason.into(),
            self.tokens.first().map_or(&self.end, |token| &token.span).clone(),
        )
    }

    fn eat_if(&mut self, wanted: impl FnOnce(&Token) -> bool) -> Option<&'a Token<'a>> {
        self.tokens.first().filter(|&token| wanted(token))?;
        self.tokens.split_off_first()
    }

    fn eat(&mut self, spellings: &[&str]) -> bool {
        self.eat_if(|token| token.is(spellings)).is_some()
    }

    fn any(&mut self) -> Result<Expression, FilterError> {
        self.joined(OR, Self::all).map(Expression::Any)
    }

    fn all(&mut self) -> Result<Expression, FilterError> {
        self.joined(AND, Self::one).map(Expression::All)
    }

    fn joined<T>(
        &mut self,
        joint: &[&str],
        part: impl Fn(&mut Self) -> Result<T, FilterError>,
    ) -> Result<Vec<T>, FilterError> {
        let mut parts = vec![part(self)?];
        while self.eat(joint) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn one(&mut self) -> Result<Expression, FilterError> {
        if self.depth == MAX_DEPTH {
            return Err(self.error_here(format!("a filter nests at most {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let expression = if self.eat(NOT) {
            negated(true, self.one()?)
        } else if self.eat(&["("]) {
            let inner = self.any()?;
            self.eat(&[")"])
                .then_some(inner)
                .ok_or_else(|| self.error_here("expected 'and', 'or' or ')'"))?
        } else {
            self.predicate()?
        };
        self.depth -= 1;
        Ok(expression)
    }

    fn predicate(&mut self) -> Result<Expression, FilterError> {
        self.predicates += 1;
        if self.predicates > MAX_PREDICATES {
            return Err(self.error_here(format!(
                "a filter has at most {MAX_PREDICATES} tests; use 'in' for many values"
            )));
        }
        let name = self.eat_if(|token| token.kind == Kind::Word && !token.is(AND) && !token.is(OR));
        let name =
            name.ok_or_else(|| self.error_here("expected a field's name, as in: model ~ h100"))?;
        let at_name = |reason| FilterError(reason, name.span.clone());
        let field = self.catalogue.find(name.text).map_err(at_name)?;

        let is = self.eat(&["is"]);
        let mut negate = self.eat(&["not"]);
        let predicate = if is && self.eat(UNKNOWN) {
            Predicate::Unknown
        } else if is && self.eat(&["known"]) {
            negate = !negate;
            Predicate::Unknown
        } else if self.eat(&["in"]) {
            self.list(&field)?
        } else if let Some(sign) =
            self.eat_if(|token| token.is(&["~", "=~", "~=", "!~", "contains"]))
        {
            negate ^= sign.is(&["!~"]);
            self.value(&field, |text| Predicate::containing(&field, text))?
        } else if let Some(sign) = self.eat_if(|token| token.is(&["<", "<=", ">", ">="])) {
            // `<=` is "not >", and `>=` is "not <".
            negate ^= sign.text.ends_with('=');
            let side = if sign.is(&["<", ">="]) { Ordering::Less } else { Ordering::Greater };
            if let Some(comparison) = self.comparison(&field, side)? {
                return Ok(negated(negate, comparison));
            }
            self.value(&field, |text| Predicate::compare(&field, side, text))?
        } else if let Some(unequal) = self.equality_sign().or(is.then_some(false)) {
            negate ^= unequal;
            if let Some(comparison) = self.comparison(&field, Ordering::Equal)? {
                return Ok(negated(negate, comparison));
            }
            self.equality(&field)?
        } else if field.column.value_type == ValueType::Flag && !negate {
            Predicate::Flag(true)
        } else {
            return Err(self.error_here(format!(
                "expected a comparison after '{}': =, !=, <, >, ~, in, or is unknown",
                name.text
            )));
        };
        Ok(negated(negate, Expression::Predicate(field, predicate)))
    }

    /// Consumes the name of a second field, if one follows. After a text field, a word is a value.
    fn comparison(
        &mut self,
        field: &Field,
        side: Ordering,
    ) -> Result<Option<Expression>, FilterError> {
        use ValueType::{Bytes, Flag, Number, Time, Version};
        let (column, is_name) = (&field.column, |token: &&Token| token.kind == Kind::Word);
        let name = self.tokens.first().filter(is_name);
        let name =
            name.filter(|_| matches!(column.value_type, Bytes | Flag | Number | Time | Version));
        let Some(other) = name.and_then(|name| self.catalogue.find(name.text).ok()) else {
            return Ok(None);
        };
        if (other.column.value_type, &other.column.unit) != (column.value_type, &column.unit) {
            let (a, b) = (&column.name, &other.column.name);
            return Err(self.error_here(format!(
                "'{a}' and '{b}' differ in type or unit, so they cannot be compared"
            )));
        }
        self.tokens.split_off_first();
        Ok(Some(Expression::Comparison(Box::new([field.clone(), other]), side)))
    }

    /// Consumes an equality sign, if there is one. `Some(true)` means "not equal".
    fn equality_sign(&mut self) -> Option<bool> {
        self.eat_if(|token| token.is(&["=", "==", "!=", "<>"])).map(|sign| sign.is(&["!=", "<>"]))
    }

    fn equality(&mut self, field: &Field) -> Result<Predicate, FilterError> {
        if self.eat(&["unknown", "null"]) {
            return Ok(Predicate::Unknown);
        }
        let (mut hosts_left, nodes) = (self.hosts_left, self.nodes);
        let predicate =
            self.value(field, |text| Predicate::equal(field, text, &mut hosts_left, nodes));
        self.hosts_left = hosts_left;
        predicate
    }

    fn list(&mut self, field: &Field) -> Result<Predicate, FilterError> {
        let close = [("(", ")"), ("[", "]")]
            .into_iter()
            .find(|(open, _)| self.eat(&[open]))
            .map(|pair| pair.1);
        let predicates = self.joined(&[","], |parser| parser.equality(field))?;
        match close {
            Some(close) if !self.eat(&[close]) => {
                Err(self.error_here(format!("expected ',' or '{close}'")))
            }
            _ => Ok(Predicate::OneOf(predicates)),
        }
    }

    fn value(
        &mut self,
        field: &Field,
        predicate: impl FnOnce(&str) -> Result<Predicate, String>,
    ) -> Result<Predicate, FilterError> {
        let first =
            self.eat_if(|token| token.kind != Kind::Sign && !token.is(AND) && !token.is(OR));
        let first = first.ok_or_else(|| {
            self.error_here(format!("expected a value for '{}'", field.column.name))
        })?;
        let (mut text, mut span) = (first.text.to_owned(), first.span.clone());
        // A unit may follow as further words, as in `80 GiB` and `10 min ago`.
        while quantity::may_have_unit(&field.column)
            && let Some(unit) =
                self.eat_if(|token| token.kind == Kind::Word && !token.is(AND) && !token.is(OR))
        {
            (text, span.end) = (format!("{text} {}", unit.text), unit.span.end);
        }
        predicate(&text).map_err(|reason| FilterError(reason, span))
    }
}

fn negated(negate: bool, expression: Expression) -> Expression {
    if negate { Expression::Not(Box::new(expression)) } else { expression }
}
