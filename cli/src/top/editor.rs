//! The line on which a filter is typed.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Default)]
pub(super) struct Editor {
    /// The text on each side of the cursor.
    pub before: String,
    pub after: String,
    /// The server is checking the filter.
    pub is_sent: bool,
    /// Why the server refused the filter.
    pub refusal: Option<String>,
}

impl Editor {
    pub(super) fn text(&self) -> String {
        format!("{}{}", self.before, self.after).trim().to_owned()
    }

    /// Turns one word, which was no filter, into a search for that name. Returns whether it was one word.
    pub(super) fn search_for_word(&mut self) -> bool {
        let word = self.text();
        let is_name = word.chars().all(|it| it.is_alphanumeric() || "-_.@+".contains(it));
        if is_name {
            let fields = ["node", "serial", "uuid", "jobs", "users"];
            self.before = fields.map(|field| format!("{field} = '{word}'")).join(" or ");
            self.after.clear();
        }
        is_name
    }

    pub(super) fn press(&mut self, key: KeyEvent) {
        self.is_sent = false;
        let Self { before, after, .. } = self;
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char(letter), false) => before.push(letter),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => drop(before.pop()),
            (KeyCode::Delete, _) if !after.is_empty() => drop(after.remove(0)),
            (KeyCode::Left, _) => {
                before.pop().into_iter().for_each(|letter| after.insert(0, letter))
            }
            (KeyCode::Right, _) if !after.is_empty() => before.push(after.remove(0)),
            (KeyCode::Home, _) | (KeyCode::Char('a'), true) => {
                after.insert_str(0, &std::mem::take(before))
            }
            (KeyCode::End, _) | (KeyCode::Char('e'), true) => {
                before.push_str(&std::mem::take(after))
            }
            (KeyCode::Char('u'), true) => before.clear(),
            (KeyCode::Char('k'), true) => after.clear(),
            (KeyCode::Char('w'), true) => {
                before.truncate(before.trim_end().rfind(' ').map_or(0, |space| space + 1))
            }
            _ => {}
        }
    }
}
