//! What a page wants to know from the server.

use gpuinv_proto::v1::{QueryRequest, Selection, Subject};

/// Each column, with the direction in which it sorts when first chosen.
const GPU_COLUMNS: &str =
    "node pci -health state -stale -util -temp -power -memory_used users jobs model -obstacles";
const NODE_COLUMNS: &str =
    "name -health -stale -gpu_count -gpus_ok -gpus_available -cordoned last_seen models drivers";
/// Rows are requested in multiples of this, so that scrolling seldom waits.
const ROWS_AT_ONCE: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Question {
    /// A part of the fleet.
    Fleet(Listing),
    /// The GPUs and findings of the one node that the listing targets.
    Node(Listing),
    /// All that is known of a node.
    NodeDetails(String),
    /// All that is known of a GPU, and its recent samples.
    Gpu { node: String, pci: String },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listing {
    pub subject: Subject,
    pub targets: Vec<String>,
    pub filter: String,
    pub sort: Sort,
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sort {
    pub field: String,
    pub descending: bool,
}

impl Question {
    pub(super) fn listing(&self) -> Option<&Listing> {
        match self {
            Self::Fleet(listing) | Self::Node(listing) => Some(listing),
            _ => None,
        }
    }

    pub(super) fn listing_mut(&mut self) -> Option<&mut Listing> {
        match self {
            Self::Fleet(listing) | Self::Node(listing) => Some(listing),
            _ => None,
        }
    }
}

impl Sort {
    pub(crate) const WORST_FIRST: &str = "-health";
}

impl From<&str> for Sort {
    fn from(key: &str) -> Self {
        let key = key.trim();
        Self {
            field: key.trim_start_matches(['-', '+']).to_lowercase(),
            descending: key.starts_with('-'),
        }
    }
}

impl Listing {
    pub(crate) fn new(subject: Subject, targets: Vec<String>) -> Self {
        Self { subject, targets, filter: String::new(), sort: Sort::WORST_FIRST.into(), limit: 0 }
    }

    /// Asks for the first `rows`, and some more.
    pub(super) fn reach(&mut self, rows: usize) {
        let limit = (rows + ROWS_AT_ONCE / 2).next_multiple_of(ROWS_AT_ONCE);
        self.limit = limit.try_into().unwrap_or(u32::MAX);
    }

    /// Sorts by the next column to the right, or for -1 to the left.
    pub(super) fn shift_sort(&mut self, step: isize) {
        let mut keys: Vec<_> = self.keys().collect();
        let at = keys.iter().position(|key| key.field == self.sort.field).unwrap_or(keys.len());
        let next = (at as isize + step).rem_euclid(keys.len().max(at + 1) as isize);
        self.sort = keys.swap_remove(next as usize);
    }

    pub(super) fn rows(&self) -> QueryRequest {
        let Sort { field, descending } = &self.sort;
        QueryRequest {
            columns: self.keys().map(|key| key.field).chain([field.clone()]).collect(),
            sort: vec![format!("{}{field}", if *descending { "-" } else { "" })],
            limit: Some(self.limit),
            ..self.request()
        }
    }

    /// A few rows that sum up all that the listing covers.
    pub(super) fn totals(&self) -> QueryRequest {
        let columns = match self.subject {
            Subject::Nodes => "count sum(gpu_count) sum(gpus_available)",
            _ => "count sum(available) sum(busy) sum(cordoned) sum(power)",
        };
        QueryRequest {
            columns: columns.split(' ').map(str::to_owned).collect(),
            group_by: ["health", "stale", "simulated"].map(str::to_owned).into(),
            ..self.request()
        }
    }

    fn keys(&self) -> impl Iterator<Item = Sort> {
        let columns = if self.subject == Subject::Nodes { NODE_COLUMNS } else { GPU_COLUMNS };
        columns.split(' ').map(Sort::from)
    }

    fn request(&self) -> QueryRequest {
        let (targets, filter) = (self.targets.clone(), self.filter.clone());
        QueryRequest {
            subject: self.subject.into(),
            selection: Some(Selection { targets, filter, at_ms: None }),
            ..QueryRequest::default()
        }
    }
}
