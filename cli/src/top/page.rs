//! One page of `top`, with its last answer and its cursor.

use std::collections::HashMap;

use gpuinv_proto::v1::Subject;

use super::{
    fetch::Answer,
    request::{Listing, Question, Sort},
};

pub(super) struct Page {
    pub question: Question,
    /// The last good answer, and when it came.
    pub answer: Option<(Answer, i64)>,
    /// Why the last refresh failed.
    pub problem: Option<String>,
    /// The chosen row, or the first line of a text.
    pub cursor: usize,
    pub viewport: Viewport,
    /// The sort order of the other list (nodes or GPUs), kept for switching back.
    other_sort: Sort,
}

/// What drawing remembers from one frame to the next.
#[derive(Default)]
pub(super) struct Viewport {
    pub first_row: usize,
    pub height: usize,
    /// Columns only grow, so that they do not jump as values change.
    pub widths: HashMap<String, usize>,
}

impl Page {
    pub(super) fn new(question: Question) -> Self {
        let (viewport, other_sort) = (Viewport::default(), Sort::WORST_FIRST.into());
        Self { question, answer: None, problem: None, cursor: 0, viewport, other_sort }
    }

    pub(super) fn move_by(&mut self, step: isize) {
        let last = match &self.answer {
            Some((Answer::Rows(rows), _)) => rows.count().saturating_sub(1),
            Some((Answer::Text(text), _)) => {
                text.lines().count().saturating_sub(self.viewport.height)
            }
            None => 0,
        };
        self.cursor = self.cursor.saturating_add_signed(step).min(last);
    }

    pub(super) fn sort(&mut self, change: impl FnOnce(&mut Listing)) {
        if let Some(listing) = self.question.listing_mut() {
            change(listing);
            self.cursor = 0;
        }
    }

    pub(super) fn switch_subject(&mut self) {
        if let Question::Fleet(old) = &self.question {
            let subject =
                if old.subject == Subject::Nodes { Subject::Gpus } else { Subject::Nodes };
            let new = Listing { subject, sort: self.other_sort.clone(), ..old.clone() };
            *self = Self { other_sort: old.sort.clone(), ..Self::new(Question::Fleet(new)) };
        }
    }

    /// A value of the row that is marked, which is the last one while later rows are on their way.
    fn marked(&self, column: &str) -> Option<String> {
        let Some((Answer::Rows(rows), _)) = &self.answer else { return None };
        let row = rows.table.rows.get(self.cursor).or(rows.table.rows.last())?;
        row.get(rows.table.position(column)?)
            .filter(|value| value.is_known())
            .map(ToString::to_string)
    }

    pub(super) fn chosen(&self) -> Option<Question> {
        match self.marked("node").zip(self.marked("pci")) {
            Some((node, pci)) => Some(Question::Gpu { node, pci }),
            None => self.its_node(),
        }
    }

    pub(super) fn its_node(&self) -> Option<Question> {
        let node = match &self.question {
            Question::Fleet(_) => self.marked("name").or_else(|| self.marked("node"))?,
            Question::Gpu { node, .. } => node.clone(),
            Question::Node(listing) => {
                return listing.targets.first().cloned().map(Question::NodeDetails);
            }
            Question::NodeDetails(_) => return None,
        };
        Some(Question::Node(Listing {
            sort: "pci".into(),
            ..Listing::new(Subject::Gpus, vec![node])
        }))
    }
}
