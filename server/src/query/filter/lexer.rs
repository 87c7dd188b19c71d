//! Cuts a filter into words, quoted texts and signs.

use std::ops::Range;

use super::FilterError;

/// Longer signs come first, so that `<=` is not read as `<`.
const SIGNS: [&str; 21] = [
    "==", "!=", "<>", "<=", ">=", "=~", "~=", "!~", "&&", "||", "=", "<", ">", "~", "!", "&", "|",
    "(", ")", ",", "[",
];
/// Chat programs and word processors turn straight quotes into curly ones.
const QUOTES: [(char, char); 4] = [('\'', '\''), ('"', '"'), ('‘', '’'), ('“', '”')];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Word,
    Quoted,
    Sign,
}

#[derive(Clone)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    /// The text, without any quotes around it.
    pub text: &'a str,
    pub span: Range<usize>,
}

impl Token<'_> {
    /// Whether it is one of these keywords or signs, in any letter case.
    pub(super) fn is(&self, spellings: &[&str]) -> bool {
        self.kind != Kind::Quoted
            && spellings.iter().any(|spelling| self.text.eq_ignore_ascii_case(spelling))
    }
}

pub(super) fn tokens(filter: &str) -> Result<Vec<Token<'_>>, FilterError> {
    let mut tokens = Vec::new();
    let mut rest = filter.trim_start();
    while !rest.is_empty() {
        let start = filter.len() - rest.len();
        let quote = QUOTES.iter().find(|(open, _)| rest.starts_with(*open));
        let sign = SIGNS.iter().chain(&["]"]).find(|sign| rest.starts_with(**sign));
        let (kind, text, length) = match (quote, sign) {
            (Some(&(open, close)), _) => {
                let unclosed = || {
                    FilterError(
                        format!("this quote is not closed; add a {close}"),
                        start..start + open.len_utf8(),
                    )
                };
                let (text, _) = rest[open.len_utf8()..].split_once(close).ok_or_else(unclosed)?;
                (Kind::Quoted, text, open.len_utf8() + text.len() + close.len_utf8())
            }
            (None, Some(sign)) => (Kind::Sign, *sign, sign.len()),
            (None, None) => (Kind::Word, word(rest), word(rest).len()),
        };
        tokens.push(Token { kind, text, span: start..start + length });
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

/// Brackets within a word belong to it, with all that they hold, as in `gpu[01-08, 12]`.
fn word(rest: &str) -> &str {
    let mut bracketed = false;
    let end = rest.char_indices().find(|&(at, c)| match c {
        '[' => {
            bracketed = true;
            rest[..at].eq_ignore_ascii_case("in")
        }
        ']' => !std::mem::take(&mut bracketed),
        ',' | ' ' if bracketed => false,
        _ => c.is_whitespace() || "=!<>~&|(),'\"".contains(c),
    });
    &rest[..end.map_or(rest.len(), |(at, _)| at)]
}
