//! Warnings about nodes. Nodes with the same warning are printed as one host list.

use std::collections::HashMap;

use gpuinv_model::hostlist;
use gpuinv_terminal::escape;

#[derive(Default)]
pub(super) struct Remarks {
    /// In the order in which they were first made.
    all: Vec<(String, Vec<String>)>,
    places: HashMap<String, usize>,
}

impl Remarks {
    pub(super) fn add(&mut self, node: &str, remark: &str) {
        let place = *self.places.entry(remark.to_owned()).or_insert_with(|| {
            self.all.push((remark.to_owned(), Vec::new()));
            self.all.len() - 1
        });
        self.all[place].1.push(node.to_owned());
    }

    /// Each remark after its host list.
    pub(super) fn grouped(&self) -> impl Iterator<Item = (String, &str)> {
        self.all.iter().map(|(remark, nodes)| {
            (hostlist::compress(nodes.iter().map(String::as_str)), remark.as_str())
        })
    }

    /// For people. No text can end its line early.
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        self.grouped().map(|(nodes, remark)| escape(&format!("{nodes}: {remark}")).into_owned())
    }
}
