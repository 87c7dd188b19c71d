//! What is being looked at, and what keys and answers do to it. There is no I/O here.

use std::time::Duration;

use gpuinv_model::time::SECOND;
use gpuinv_program::Pointed;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    editor::Editor,
    fetch::Answer,
    page::Page,
    request::{Listing, Question},
};

/// Details read the history, which costs the server more than a list does.
const MIN_PAUSE_FOR_DETAILS_MS: i64 = 5 * SECOND;
/// An answer that is overdue by this much counts as old.
const GRACE_MS: i64 = 3 * SECOND;

pub(super) struct State {
    pub server: String,
    pub page: Page,
    /// The pages to go back to.
    below: Vec<Page>,
    pub editor: Option<Editor>,
    every_ms: i64,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Quit,
    Suspend,
}

impl State {
    pub(super) fn new(server: String, listing: Listing, every_ms: i64) -> Self {
        let page = Page::new(Question::Fleet(listing));
        Self { server, page, below: Vec::new(), editor: None, every_ms }
    }

    /// A new filter is tried here first. The page keeps its old filter until the server accepts this one.
    pub(super) fn question(&self) -> Question {
        let mut question = self.page.question.clone();
        if let Some(listing) = question.listing_mut() {
            listing.reach(self.page.cursor + self.page.viewport.height);
            if let Some(editor) = self.editor.as_ref().filter(|editor| editor.is_sent) {
                listing.filter = editor.text();
                listing.reach(self.page.viewport.height);
            }
        }
        question
    }

    /// The pause between an answer and the next request.
    pub(super) fn pause(&self) -> Duration {
        Duration::from_millis(self.pause_ms().unsigned_abs())
    }

    fn pause_ms(&self) -> i64 {
        match self.page.question.listing() {
            Some(_) => self.every_ms,
            None => self.every_ms.max(MIN_PAUSE_FOR_DETAILS_MS),
        }
    }

    /// The age of what the page shows, if that is not current.
    pub(super) fn old_by_ms(&self, now_ms: i64) -> Option<i64> {
        let age_ms = now_ms - self.page.answer.as_ref()?.1;
        (self.page.problem.is_some() || age_ms > self.pause_ms() + GRACE_MS).then_some(age_ms)
    }

    /// Takes the answer to [`Self::question`].
    pub(super) fn receive(&mut self, answer: anyhow::Result<Answer>, now_ms: i64) {
        let question = self.question();
        match (answer, self.editor.as_mut().filter(|editor| editor.is_sent)) {
            (Ok(answer), sent) => {
                if sent.is_some() {
                    (self.page.question, self.page.cursor, self.editor) = (question, 0, None);
                }
                (self.page.answer, self.page.problem) = (Some((answer, now_ms)), None);
                self.page.move_by(0);
            }
            (Err(error), Some(editor)) if error.is::<Pointed>() => {
                if !editor.search_for_word() {
                    (editor.refusal, editor.is_sent) = (Some(error.to_string()), false);
                }
            }
            (Err(error), _) => self.page.problem = Some(format!("{error:#}")),
        }
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Option<Action> {
        let filter = self.page.question.listing().map(|listing| listing.filter.clone());
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL), &mut self.editor) {
            (KeyCode::Char('c'), true, _) | (KeyCode::Char('q'), false, None) => {
                return Some(Action::Quit);
            }
            (KeyCode::Char('z'), true, _) => return Some(Action::Suspend),
            (KeyCode::Esc, _, Some(_)) => self.editor = None,
            (KeyCode::Enter, _, Some(editor)) if Some(editor.text()) == filter => {
                self.editor = None
            }
            (KeyCode::Enter, _, Some(editor)) => (editor.is_sent, editor.refusal) = (true, None),
            (_, _, Some(editor)) => editor.press(key),
            (KeyCode::Char('/'), false, None) => {
                self.editor = filter.map(|before| Editor { before, ..Editor::default() });
            }
            (code, false, None) => self.navigate(code),
            (_, true, None) => {}
        }
        None
    }

    fn navigate(&mut self, key: KeyCode) {
        let page = &mut self.page;
        let screenful = page.viewport.height.max(1) as isize;
        match key {
            KeyCode::Up | KeyCode::Char('k') => page.move_by(-1),
            KeyCode::Down | KeyCode::Char('j') => page.move_by(1),
            KeyCode::PageUp => page.move_by(-screenful),
            KeyCode::PageDown | KeyCode::Char(' ') => page.move_by(screenful),
            KeyCode::Home | KeyCode::Char('g') => page.move_by(isize::MIN),
            KeyCode::End | KeyCode::Char('G') => page.move_by(isize::MAX),
            KeyCode::Left | KeyCode::Char('<') => page.sort(|listing| listing.shift_sort(-1)),
            KeyCode::Right | KeyCode::Char('>') => page.sort(|listing| listing.shift_sort(1)),
            KeyCode::Char('r') => page.sort(|listing| listing.sort.descending ^= true),
            KeyCode::Tab => page.switch_subject(),
            KeyCode::Enter => self.open(Page::chosen),
            KeyCode::Char('n') => self.open(Page::its_node),
            KeyCode::Esc | KeyCode::Backspace => {
                if let Some(below) = self.below.pop() {
                    self.page = below;
                }
            }
            _ => {}
        }
    }

    fn open(&mut self, next: fn(&Page) -> Option<Question>) {
        if let Some(question) = next(&self.page) {
            self.below.push(std::mem::replace(&mut self.page, Page::new(question)));
        }
    }
}
