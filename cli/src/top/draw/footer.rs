//! The bottom lines: what has gone wrong, and the keys or the filter that is being typed.

use gpuinv_proto::v1::Subject;
use gpuinv_terminal::{escape, human};
use ratatui::{
    style::Stylize,
    text::{Line, Span},
};

use super::{cut, joined};
use crate::top::{editor::Editor, fetch::Answer, request::Question, state::State};

const PROMPT: &str = "where ";
const MAX_LINES_OF_AN_ERROR: usize = 5;

/// Also gives the cursor's column in the last line, while there is one.
pub(super) fn lines(state: &State, width: usize) -> (Vec<Line<'static>>, Option<usize>) {
    let refusal = state.editor.as_ref().and_then(|editor| editor.refusal.as_ref());
    let mut lines: Vec<_> =
        state.page.problem.iter().chain(refusal).flat_map(|text| error(text, width)).collect();
    let (last, cursor) = match &state.editor {
        Some(editor) => typing(editor, width),
        None => (keys(state, width), None),
    };
    lines.push(last);
    (lines, cursor)
}

/// An error's first line wraps. Its other lines mark a position in the filter, so they are cut instead.
fn error(text: &str, width: usize) -> Vec<Line<'static>> {
    let (cause, pointer) = text.split_once('\n').unwrap_or((text, ""));
    let cause = human::wrapped(&escape(cause), width);
    let lines = cause.lines().chain(pointer.lines()).take(MAX_LINES_OF_AN_ERROR);
    lines.map(|line| cut(line, width).red().into()).collect()
}

fn typing(editor: &Editor, width: usize) -> (Line<'static>, Option<usize>) {
    let before = escape(&editor.before);
    let room = width.saturating_sub(PROMPT.len() + 1);
    // A long filter scrolls left, so that the cursor stays visible.
    let starts = before.char_indices().rev().map(|(start, _)| &before[start..]);
    let before =
        starts.take_while(|&end| Span::raw(end).width() <= room).last().unwrap_or_default();
    let mut line = Line::from_iter([PROMPT.bold(), before.to_owned().into()]);
    let cursor = line.width().min(width.saturating_sub(1));
    line.push_span(cut(&editor.after, width));
    line.push_span(match (editor.is_sent, editor.text().is_empty()) {
        (true, _) => "  asking".dim(),
        (false, true) => " such as temp > 80 and model ~ h100; Enter applies, Esc cancels".dim(),
        (false, false) => Span::default(),
    });
    (line, Some(cursor))
}

fn keys(state: &State, width: usize) -> Line<'static> {
    let page = &state.page;
    let keys: &[&str] = match &page.question {
        Question::Fleet(listing) if listing.subject == Subject::Nodes => {
            &["/ filter", "Enter open", "←→ sort", "Tab GPUs", "r reverse"]
        }
        Question::Fleet(_) => {
            &["/ filter", "Enter open", "←→ sort", "Tab nodes", "n node", "r reverse"]
        }
        Question::Node(_) => &["Esc back", "Enter open", "n details", "←→ sort", "/ filter"],
        Question::Gpu { .. } => &["Esc back", "↑↓ scroll", "n node"],
        Question::NodeDetails(_) => &["Esc back", "↑↓ scroll"],
    };
    let place = match &page.answer {
        Some((Answer::Rows(rows), _)) => {
            format!("{}/{}", rows.table.rows.len().min(page.cursor + 1), rows.count())
        }
        Some((Answer::Text(text), _)) => format!("{}/{}", page.cursor + 1, text.lines().count()),
        None => String::new(),
    };
    let keys = ["q quit"].iter().chain(keys).map(|&key| Span::raw(key));
    let mut line = joined(keys, width.saturating_sub(place.len() + 1).max(6));
    if let Some(gap) = width.checked_sub(line.width() + place.len()).filter(|&gap| gap > 0) {
        line.push_span(" ".repeat(gap) + &place);
    }
    line.dim()
}
