//! The flags that choose nodes and GPUs, and who is asking.

use std::env;

use clap::Args;
use gpuinv_model::time::{millis, parse_duration};
use gpuinv_proto::v1::Selection;

#[derive(Args, Clone, Default)]
pub(crate) struct Picking {
    /// A node, a host list, NODE/PCI, NODE/INDEX, a UUID or a serial number
    #[arg(value_name = "TARGET")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub filter: Where,
}

#[derive(Args, Clone, Default)]
pub(crate) struct Where {
    /// Only what matches, as in 'model ~ h100 and not stale'; `gpuinv fields` lists the fields
    #[arg(long = "where", short = 'w', value_name = "EXPR")]
    filters: Vec<String>,
}

impl Where {
    /// All of them must match.
    pub(crate) fn text(&self) -> String {
        match &self.filters[..] {
            [one] => one.clone(),
            many => {
                many.iter().map(|filter| format!("({filter})")).collect::<Vec<_>>().join(" and ")
            }
        }
    }

    pub(crate) fn of(&self, targets: Vec<String>) -> Option<Selection> {
        Some(Selection { targets, filter: self.text(), at_ms: None })
    }
}

impl Picking {
    pub(crate) fn selection(&self) -> Option<Selection> {
        self.filter.of(self.targets.clone())
    }

    pub(crate) fn at(&self, at_ms: Option<i64>) -> Option<Selection> {
        self.selection().map(|selection| Selection { at_ms, ..selection })
    }
}

pub(crate) fn of_targets(targets: impl IntoIterator<Item = String>) -> Option<Selection> {
    Where::default().of(targets.into_iter().collect())
}

pub(crate) fn parse_millis(text: &str) -> Result<i64, String> {
    parse_duration(text).map(millis)
}

/// The person at the keyboard, also under sudo.
pub(crate) fn user() -> String {
    let named = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| env::var(name).ok().filter(|user| !user.is_empty()));
    let listed = || Some(uzers::get_current_username()?.to_string_lossy().into_owned());
    named.or_else(listed).unwrap_or_else(|| format!("uid {}", uzers::get_current_uid()))
}
