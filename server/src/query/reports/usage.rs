//! Reports on a period: utilisation and energy.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    Table, Value,
    fields::{GpuRow, NodeRow},
    time::HOUR,
};
use gpuinv_proto::v1::{GpuFacts, NodeFacts};

use super::{Reporter, number};
use crate::{
    query::Row,
    series::{NodeUsage, Sums, Usage},
};

const MILLIJOULES_IN_KWH: f64 = 3.6e9;

impl Reporter<'_> {
    /// Each chosen card's usage in each node, under what the card and that node are now.
    fn usage(&self, by_node: &BTreeMap<String, NodeUsage>) -> Vec<(Vec<Value>, (u64, Usage))> {
        let (mut items, unknown_node, unknown_gpu) =
            (Vec::new(), NodeFacts::default(), GpuFacts::default());
        for (name, used) in by_node {
            let node = self.fleet.view(name, self.now_ms);
            let node_row =
                node.map_or_else(|| NodeRow::new(name, &unknown_node), |node| node.row());
            for (&id, &usage) in &used.cards {
                let Some(card) = self.fleet.ledger.card(id) else { continue };
                let here = node.and_then(|node| Some((node, &**node.state.slot_of(id)?)));
                let gpu = here.map(|(node, slot)| node.gpu_row(slot)).unwrap_or_else(|| {
                    let facts =
                        card.parting.as_ref().map_or(&unknown_gpu, |parting| &parting.facts);
                    GpuRow { card: Some(id), ..GpuRow::new(name, facts) }
                });
                if self.chosen.covers_row(
                    name,
                    &gpu,
                    Row { ledger: &self.fleet.ledger, node: &node_row, gpu: Some(&gpu) },
                ) {
                    items.push((self.key(&node_row, &gpu), (id, usage)));
                }
            }
        }
        items
    }

    pub(crate) fn utilization(&self, by_node: &BTreeMap<String, NodeUsage>) -> Table {
        self.table(
            self.usage(by_node),
            &[
                (number("count"), cards),
                (number("util").in_unit("%"), |used| {
                    hundredths(total(used).percent_ms as f64 / total(used).watched_ms as f64)
                }),
                (number("gpu_hours"), |used| {
                    hundredths(total(used).watched_ms as f64 / HOUR as f64)
                }),
                (number("busy_hours"), |used| {
                    known(
                        total(used).watched_ms,
                        total(used).percent_ms as f64 / 100.0 / HOUR as f64,
                    )
                }),
            ],
        )
    }

    pub(crate) fn energy(&self, by_node: &BTreeMap<String, NodeUsage>) -> Table {
        self.table(
            self.usage(by_node),
            &[
                (number("count"), cards),
                (number("energy_kwh").in_unit("kWh"), |used| {
                    let kwh =
                        (total(used).energy_mj as f64 / MILLIJOULES_IN_KWH * 1e6).round() / 1e6;
                    (total(used).metered_ms > 0).then_some(kwh).into()
                }),
                (number("mean_power").in_unit("W"), |used| {
                    hundredths(total(used).energy_mj as f64 / total(used).metered_ms as f64)
                }),
                (number("gpu_hours"), |used| {
                    hundredths(total(used).metered_ms as f64 / HOUR as f64)
                }),
            ],
        )
    }
}

fn cards(used: &[(u64, Usage)]) -> Value {
    BTreeSet::from_iter(used.iter().map(|(card, _)| card)).len().into()
}

fn total(used: &[(u64, Usage)]) -> Usage {
    let mut total = Usage::default();
    used.iter().for_each(|(_, usage)| total.add(usage));
    total
}

/// What was never measured is unknown, not 0.
fn known(measured_ms: i64, number: f64) -> Value {
    if measured_ms > 0 { hundredths(number) } else { Value::Unknown }
}

fn hundredths(number: f64) -> Value {
    ((number * 100.0).round() / 100.0).into()
}
