//! The flags that choose nodes, GPUs and lengths of time.

use clap::Args;
use gpuinv_model::{
    text::join_filters,
    time::{millis, parse_duration},
};
use gpuinv_proto::v1::Selection;

#[derive(Args, Clone, Default)]
pub(crate) struct SelectorArgs {
    /// A node, a host list, NODE/PCI, NODE/INDEX, a UUID or a serial number
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub filter: Where,
}

#[derive(Args, Clone, Default)]
pub(crate) struct Where {
    /// Only what matches, as in 'model ~ h100 and not stale'; if repeated, all must. `gpuinv fields` lists the fields
    #[arg(long = "where", short = 'w', value_name = "EXPR")]
    filters: Vec<String>,
}

impl Where {
    /// One filter that is true where all of them are.
    pub(crate) fn text(&self) -> String {
        join_filters(&self.filters)
    }

    pub(crate) fn with_targets(&self, targets: Vec<String>) -> Option<Selection> {
        Some(Selection { targets, filter: self.text(), at_ms: None })
    }
}

impl SelectorArgs {
    /// Whether it has neither a target nor a filter.
    pub(crate) fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.filter.text().is_empty()
    }

    pub(crate) fn selection(&self) -> Option<Selection> {
        self.filter.with_targets(self.targets.clone())
    }

    pub(crate) fn at(&self, at_ms: Option<i64>) -> Option<Selection> {
        self.selection().map(|selection| Selection { at_ms, ..selection })
    }
}

pub(crate) fn select_targets(targets: impl IntoIterator<Item = String>) -> Option<Selection> {
    Where::default().with_targets(targets.into_iter().collect())
}

pub(crate) fn parse_millis(text: &str) -> Result<i64, String> {
    parse_duration(text).map(millis)
}
