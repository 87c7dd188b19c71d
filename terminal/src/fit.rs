//! Which columns of a table a terminal has room for, and how wide each may be.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The gap between two columns.
pub const GAP: usize = 2;
/// Text is not squeezed below this, unless it stands alone.
const NARROWEST_TEXT: usize = 22;
/// A word up to this long, such as a UUID, stays in one piece so that it can be copied.
const MAX_WHOLE_WORD: usize = 40;
/// The columns that a narrow table drops first. After them it drops columns from the right.
const MINOR: &str =
    "uuid revision note drivers driver memory author past sources serial memory_used gpus_ok since";
/// The columns that a narrow table drops last: the main results, and those that mark data as stale.
const MAJOR: &str = "summary help reason evidence count expires stale";

/// The room that a column asks for.
pub struct Need<'a> {
    name: &'a str,
    least: usize,
    most: usize,
    is_major: bool,
}

impl<'a> Need<'a> {
    /// `cells` include the heading.
    pub fn measure<'c>(name: &'a str, cells: impl IntoIterator<Item = &'c str>) -> Self {
        let (mut most, mut word) = (1, 0);
        for cell in cells {
            most = most.max(cell.width());
            word = cell.split(' ').map(str::width).fold(word, usize::max);
        }
        let least = most.min(word.clamp(NARROWEST_TEXT, MAX_WHOLE_WORD));
        Self { name, least, most, is_major: MAJOR.split(' ').any(|major| major == name) }
    }

    pub fn at_least(self, width: usize) -> Self {
        Self { least: self.least.max(width), most: self.most.max(width), ..self }
    }

    pub fn least(&self) -> usize {
        self.least
    }

    pub fn major_if(self, is_major: bool) -> Self {
        Self { is_major: self.is_major || is_major, ..self }
    }
}

/// Each column's width, or `None` if it is left out. The first column always stays.
pub fn widths(needs: &[Need], room: usize) -> Vec<Option<usize>> {
    let used = |widths: &[Option<usize>]| {
        widths.iter().flatten().map(|width| width + GAP).sum::<usize>().saturating_sub(GAP)
    };
    let mut widths: Vec<_> =
        needs.iter().enumerate().map(|(at, need)| (at == 0).then_some(need.least)).collect();
    let mut by_worth: Vec<_> = (1..needs.len()).collect();
    by_worth.sort_by_key(|&at| {
        let minor = MINOR.split(' ').position(|minor| minor == needs[at].name);
        (!needs[at].is_major, minor.map(std::cmp::Reverse))
    });
    for at in by_worth {
        widths[at] = Some(needs[at].least);
        if used(&widths) > room {
            widths[at] = None;
        }
    }
    if let Some(Some(first)) = widths.first_mut() {
        *first = room.clamp(1, *first);
    }
    // What room is left goes, cell by cell, to the narrowest column that wants more.
    for _ in used(&widths)..room {
        let squeezed = widths
            .iter_mut()
            .zip(needs)
            .filter_map(|(width, need)| width.as_mut().filter(|width| **width < need.most));
        let Some(narrowest) = squeezed.min() else { break };
        *narrowest += 1;
    }
    widths
}

/// `text` in at most `room` cells, with a mark where it was cut.
pub fn shortened(text: &str, room: usize) -> Cow<'_, str> {
    if text.width() <= room {
        return text.into();
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < room
    };
    text.chars().take_while(fits).chain((room > 0).then_some('…')).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_squeezed_and_then_minor_columns_go_before_those_on_the_right() {
        let prose = "word ".repeat(10);
        let needs =
            [("node", "gpu001"), ("driver", "550.90.07"), ("temp", "80°C"), ("summary", &prose)]
                .map(|(name, cell)| Need::measure(name, [cell]));
        assert_eq!(widths(&needs, 200), [Some(6), Some(9), Some(4), Some(50)]);
        assert_eq!(widths(&needs, 50), [Some(6), Some(9), Some(4), Some(25)]);
        assert_eq!(widths(&needs, 40), [Some(6), None, Some(4), Some(26)]);
        assert_eq!(widths(&needs, 31), [Some(6), None, None, Some(23)]);
        assert_eq!(widths(&needs, 3), [Some(3), None, None, None]);
    }

    #[test]
    fn a_cut_is_marked_and_counts_wide_letters_twice() {
        assert_eq!(
            [6, 5, 4, 0].map(|room| shortened("日本語", room)),
            ["日本語", "日本…", "日…", ""]
        );
    }
}
