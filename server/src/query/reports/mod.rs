//! Reports that summarize the fleet.

mod arrangement;
mod idle;
mod jobs;
mod outliers;
mod reliability;
mod usage;

use std::collections::BTreeSet;

pub(crate) use arrangement::Arrangement;
use gpuinv_model::{
    Column, Table, Value, ValueType,
    fields::{GpuRow, NodeRow},
    hostlist,
};
use gpuinv_proto::v1::{GpuState, Health, Obstacle};
pub(crate) use jobs::{JobQuery, JobReport};
pub(crate) use reliability::{ReliabilityReport, Replacement, replacements};
pub(crate) use usage::UsageReport;

use super::{Catalogue, Field, Row, Selected, field::keep_distinct, groups};
use crate::state::Fleet;

const MAX_KEYS: usize = 16;

pub(crate) struct Reporter<'a> {
    fleet: &'a Fleet,
    selected: &'a Selected,
    keys: Vec<Field>,
    now_ms: i64,
}

type Cell<T> = (Column, fn(&[T]) -> Value);

fn number(name: &str) -> Column {
    Column::new(name, ValueType::Number)
}

pub(super) fn group_keys(catalogue: Catalogue, group_by: &[String]) -> Result<Vec<Field>, String> {
    if group_by.len() > MAX_KEYS {
        return Err(format!("a report groups by at most {MAX_KEYS} fields"));
    }
    let mut keys = group_by.iter().map(|name| catalogue.find(name)).collect::<Result<_, _>>()?;
    keep_distinct(&mut keys);
    Ok(keys)
}

fn tabulate<T>(
    keys: Vec<Column>,
    items: impl IntoIterator<Item = (Vec<Value>, T)>,
    cells: &[Cell<T>],
) -> Table {
    let is_key = |column: &Column| keys.iter().any(|key| key.name == column.name);
    let cells: Vec<_> = cells.iter().filter(|(column, _)| !is_key(column)).collect();
    let row = |(key, members): (Vec<Value>, Vec<T>)| {
        key.into_iter().chain(cells.iter().map(|(_, cell)| cell(&members))).collect()
    };
    let rows = groups(&keys, items).into_iter().map(row).collect();
    Table {
        columns: keys.into_iter().chain(cells.iter().map(|(column, _)| column.clone())).collect(),
        rows,
    }
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        selected: &'a Selected,
        group_by: &[String],
        now_ms: i64,
    ) -> Result<Self, String> {
        let by_model = ["model".to_owned()];
        let group_by = if group_by.is_empty() { &by_model } else { group_by };
        let keys = group_keys(Catalogue::of_gpus(&fleet.ledger), group_by)?;
        Ok(Self { fleet, selected, keys, now_ms })
    }

    fn key(&self, node: &NodeRow, gpu: &GpuRow) -> Vec<Value> {
        self.keys
            .iter()
            .map(|field| field.value(Row { gpu: Some(gpu), ..Row::new(&self.fleet.ledger, node) }))
            .collect()
    }

    fn tabulate_gpus(&self, cells: &[Cell<GpuRow<'a>>]) -> Table {
        let mut items = Vec::new();
        for (node, slots) in self.selected.nodes(self.fleet, self.now_ms) {
            let node_row = node.row();
            items.extend(
                slots
                    .into_iter()
                    .map(|slot| node.gpu_row(slot))
                    .map(|gpu| (self.key(&node_row, &gpu), gpu)),
            );
        }
        tabulate(self.keys.iter().map(|field| field.column.clone()).collect(), items, cells)
    }

    pub(crate) fn summary(&self) -> Table {
        fn count(gpus: &[GpuRow], counts: fn(&GpuRow) -> bool) -> Value {
            gpus.iter().filter(|gpu| counts(gpu)).count().into()
        }
        self.tabulate_gpus(&[
            (number("nodes"), |gpus| nodes(gpus).len().into()),
            (number("count"), |gpus| gpus.len().into()),
            (number("available"), |gpus| count(gpus, |gpu| gpu.obstacles.is_empty())),
            (number("in_use"), |gpus| {
                count(gpus, |gpu| gpu.obstacles.contains(Obstacle::Busy) || !gpu.leases.is_empty())
            }),
            (number("cordoned"), |gpus| count(gpus, |gpu| gpu.cordon.is_some())),
            (number("unhealthy"), |gpus| count(gpus, |gpu| gpu.health > Health::Ok)),
            (number("critical"), |gpus| count(gpus, |gpu| gpu.health == Health::Critical)),
            (number("missing"), |gpus| count(gpus, |gpu| gpu.facts.state() == GpuState::Missing)),
            (number("stale"), |gpus| count(gpus, |gpu| gpu.stale)),
        ])
    }

    pub(crate) fn versions(mut self) -> Result<Table, String> {
        let catalogue = Catalogue::of_gpus(&self.fleet.ledger);
        for name in ["driver", "cuda", "vbios"] {
            self.keys.push(catalogue.find(name)?);
        }
        keep_distinct(&mut self.keys);
        Ok(self.tabulate_gpus(&[
            (number("count"), |gpus| gpus.len().into()),
            (number("nodes"), |gpus| nodes(gpus).len().into()),
            (Column::new("hosts", ValueType::Text), |gpus| hostlist::compress(nodes(gpus)).into()),
        ]))
    }
}

fn nodes<'a>(gpus: &[GpuRow<'a>]) -> BTreeSet<&'a str> {
    gpus.iter().map(|gpu| gpu.node).collect()
}
