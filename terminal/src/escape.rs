//! Keeps text from nodes and users from acting on a terminal.

use std::borrow::Cow;

/// Control characters, and the marks that reorder or break the line around them.
pub(crate) fn is_dangerous(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with such characters spelt out.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_dangerous) {
        return text.into();
    }
    let spelt = |c: char| if is_dangerous(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(spelt).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(escape("a\u{1b}[2J\r\n\u{9b}\u{202e}°"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}°");
    }
}
