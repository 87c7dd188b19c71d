//! Draws the state on the screen. Colour is never the only sign of anything.

mod footer;
mod header;
mod rows;

use gpuinv_terminal::{escape, fit::shortened};
use ratatui::{
    Frame,
    layout::Rect,
    style::{Color, Modifier, Style},
    text::{Line, Span, Text},
};

use super::{fetch::Answer, state::State};

/// The body keeps this many lines, even if the header and the footer must shrink.
const MIN_BODY: u16 = 3;

pub(super) fn draw(frame: &mut Frame, state: &mut State, now_ms: i64, coloured: bool) {
    let all = frame.area();
    let width = usize::from(all.width);
    let (footer, cursor) = footer::lines(state, width);
    let header = header::lines(state, now_ms, width);
    let footer_height = (footer.len() as u16).min(all.height.saturating_sub(1));
    let room = all.height - footer_height;
    let header_height = (header.len() as u16).min(room.saturating_sub(MIN_BODY).max(1)).min(room);
    let body_area = Rect { y: header_height, height: room - header_height, ..all };

    let (page, height) = (&mut state.page, usize::from(body_area.height));
    let body = match &page.answer {
        Some((Answer::Rows(rows), _)) => {
            rows::lines(rows, page.cursor, &mut page.viewport, width, height)
        }
        Some((Answer::Text(text), _)) => {
            page.viewport.height = height;
            text.lines()
                .skip(page.cursor)
                .take(height)
                .map(|line| cut(line, width).into())
                .collect()
        }
        None => Vec::new(),
    };
    // On a low screen the footer's last lines matter most, for the filter is typed there.
    let footer = Vec::from(&footer[footer.len() - usize::from(footer_height)..]);
    frame.render_widget(Text::from(header), Rect { height: header_height, ..all });
    frame.render_widget(Text::from(body), body_area);
    frame.render_widget(Text::from(footer), Rect { y: room, height: footer_height, ..all });

    if let Some(column) = cursor.filter(|_| footer_height > 0) {
        frame.set_cursor_position((column as u16, all.height - 1));
    }
    if state.old_by_ms(now_ms).is_some() {
        frame.buffer_mut().set_style(body_area, Modifier::DIM);
    }
    if !coloured {
        frame.buffer_mut().set_style(all, Color::Reset);
    }
}

/// Text from a node or a user, escaped and no wider than `width`.
fn cut(text: &str, width: usize) -> Span<'static> {
    Span::raw(shortened(&escape(text), width).into_owned())
}

/// As many of `parts` as fit whole.
fn joined(parts: impl IntoIterator<Item = Span<'static>>, width: usize) -> Line<'static> {
    let mut line = Line::default();
    for part in parts {
        let gap = Span::raw(if line.spans.is_empty() { "" } else { "  " });
        if line.width() + gap.width() + part.width() <= width {
            line.spans.extend([gap, part]);
        }
    }
    line
}

/// How a word for a GPU's health or state stands out.
fn alarm(word: &str) -> Style {
    match word {
        "critical" | "missing" | "unresponsive" => Style::new().red().bold(),
        "warning" | "stale" | "no_driver" => Style::new().yellow(),
        _ => Style::new(),
    }
}
