//! The records and tables that scripts get, both from `-o json` and over HTTP.

pub mod details;
pub mod diag;
pub mod jobs;
pub mod leases;
pub mod reports;
pub mod samples;

use gpuinv_proto::v1::Changed;

use crate::{Table, Value};

/// A record whose last entries are lists. Their items are made one by one, since they can be very many.
pub struct Document<'a> {
    pub entries: Vec<(String, Value)>,
    pub lists: Vec<(&'static str, Box<dyn Iterator<Item = Value> + 'a>)>,
}

impl<'a> Document<'a> {
    pub fn new(record: Value) -> Self {
        let entries = if let Value::Record(entries) = record { entries } else { Vec::new() };
        Self { entries, lists: Vec::new() }
    }

    fn with_list(mut self, name: &'static str, items: impl Iterator<Item = Value> + 'a) -> Self {
        self.lists.push((name, Box::new(items)));
        self
    }

    pub fn into_value(self) -> Value {
        let mut record = Value::Record(self.entries);
        for (name, items) in self.lists {
            record = record.with(name, items.collect());
        }
        record
    }
}

/// The table has its columns even with no rows, for the header line of a CSV file.
pub fn table_of<T: Default>(items: &[T], record: impl Fn(&T) -> Value) -> Table {
    let mut table = Table::from_records([&T::default()].into_iter().chain(items).map(record));
    table.rows.remove(0);
    table
}

/// What an administrator's request has changed.
pub fn changed(changed: &Changed) -> Value {
    Value::record([
        ("revision", changed.revision.into()),
        ("nodes", changed.nodes.iter().collect()),
        ("gpus", changed.gpus.iter().collect()),
        ("kept_cordons", changed.kept_cordons.iter().collect()),
    ])
}
