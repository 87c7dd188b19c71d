//! Tables that sum the fleet up.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    Column, Metric, Table, Value, ValueType,
    fields::{GpuRow, NodeRow},
    hostlist,
    time::{HOUR, SECOND},
};
use gpuinv_proto::v1::{GpuFacts, GpuState, Health, NodeFacts, Obstacle, Process, Subject};

use super::{Catalogue, Chosen, Field, Row, field::keep_distinct, groups};
use crate::{
    fleet::{Fleet, record::Slot, view::NodeView},
    series::{NodeUsage, Sums, Usage},
};

const MOST_KEYS: usize = 16;
const MILLIJOULES_IN_KWH: f64 = 3.6e9;

pub(crate) struct Reporter<'a> {
    fleet: &'a Fleet,
    chosen: &'a Chosen,
    keys: Vec<Field>,
    now_ms: i64,
}

type Cell<T> = (Column, fn(&[T]) -> Value);

fn number(name: &str) -> Column {
    Column::new(name, ValueType::Number)
}

fn hundredths(number: f64) -> Value {
    ((number * 100.0).round() / 100.0).into()
}

impl<'a> Reporter<'a> {
    pub(crate) fn new(
        fleet: &'a Fleet,
        chosen: &'a Chosen,
        group_by: &[String],
        now_ms: i64,
    ) -> Result<Self, String> {
        if group_by.len() > MOST_KEYS {
            return Err(format!("a report groups by at most {MOST_KEYS} fields"));
        }
        let catalogue =
            Catalogue { ledger: &fleet.ledger, subject: Subject::Gpus, ledger_only: false };
        let names =
            group_by.iter().map(String::as_str).chain(group_by.is_empty().then_some("model"));
        let mut keys = names.map(|name| catalogue.find(name)).collect::<Result<_, _>>()?;
        keep_distinct(&mut keys);
        Ok(Self { fleet, chosen, keys, now_ms })
    }

    fn key(&self, node: &NodeRow, gpu: &GpuRow) -> Vec<Value> {
        self.keys
            .iter()
            .map(|field| field.value(Row { ledger: &self.fleet.ledger, node, gpu: Some(gpu) }))
            .collect()
    }

    fn table<T>(&self, items: Vec<(Vec<Value>, T)>, cells: &[Cell<T>]) -> Table {
        let keys: Vec<_> = self.keys.iter().map(|field| field.column.clone()).collect();
        let is_key = |column: &Column| keys.iter().any(|key| key.name == column.name);
        let cells: Vec<_> = cells.iter().filter(|(column, _)| !is_key(column)).collect();
        let row = |(key, members): (Vec<Value>, Vec<T>)| {
            key.into_iter().chain(cells.iter().map(|(_, cell)| cell(&members))).collect()
        };
        let rows = groups(&keys, items).into_iter().map(row).collect();
        Table {
            columns: keys
                .into_iter()
                .chain(cells.iter().map(|(column, _)| column.clone()))
                .collect(),
            rows,
        }
    }

    fn of_gpus(&self, cells: &[Cell<GpuRow<'a>>]) -> Table {
        let mut items = Vec::new();
        for (node, slots) in self.chosen.nodes(self.fleet, self.now_ms) {
            let node_row = node.row();
            items.extend(
                slots
                    .into_iter()
                    .map(|slot| node.gpu_row(slot))
                    .map(|gpu| (self.key(&node_row, &gpu), gpu)),
            );
        }
        self.table(items, cells)
    }

    pub(crate) fn summary(&self) -> Table {
        fn count(gpus: &[GpuRow], counts: fn(&GpuRow) -> bool) -> Value {
            gpus.iter().filter(|gpu| counts(gpu)).count().into()
        }
        self.of_gpus(&[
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
        let catalogue =
            Catalogue { ledger: &self.fleet.ledger, subject: Subject::Gpus, ledger_only: false };
        for name in ["driver", "cuda", "vbios"] {
            self.keys.push(catalogue.find(name)?);
        }
        keep_distinct(&mut self.keys);
        Ok(self.of_gpus(&[
            (number("count"), |gpus| gpus.len().into()),
            (number("nodes"), |gpus| nodes(gpus).len().into()),
            (Column::new("hosts", ValueType::Text), |gpus| hostlist::compress(nodes(gpus)).into()),
        ]))
    }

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
                (number("energy").in_unit("kWh"), |used| {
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

    /// The GPUs that have held memory or a lease, and done no work, since a time. Longest idle first.
    pub(crate) fn idle(&self, since_ms: i64) -> Table {
        let gpus = self.chosen.gpus(self.fleet, self.now_ms);
        let mut idle: Vec<_> = gpus
            .filter_map(|(node, slot)| Some((wasted_since_ms(node, slot)?, node.gpu_row(slot))))
            .collect();
        idle.retain(|(began_ms, _)| *began_ms <= since_ms);
        idle.sort_by_key(|(began_ms, _)| *began_ms);
        let columns = [
            Column::new("node", ValueType::Host),
            Column::new("pci", ValueType::Address),
            Column::new("model", ValueType::Text),
            number("idle_for").in_unit("s"),
            Metric::MemoryUsed.column(),
        ];
        let lists = ["users", "jobs", "processes", "leases", "lease_owners"]
            .map(|name| Column::new(name, ValueType::List));
        let row = |(began_ms, gpu): (i64, GpuRow)| {
            let distinct = |name: fn(&Process) -> Option<&String>| {
                BTreeSet::from_iter(gpu.own_processes().filter_map(name)).into_iter().collect()
            };
            vec![
                gpu.node.into(),
                (&gpu.facts.pci).into(),
                (&gpu.facts.model).into(),
                ((self.now_ms - began_ms) / SECOND).into(),
                gpu.latest[Metric::MemoryUsed].into(),
                distinct(|process| process.user.as_ref()),
                distinct(|process| process.slurm_job.as_ref().or(process.pod.as_ref())),
                distinct(|process| process.name.as_ref()),
                gpu.leases.iter().collect(),
                gpu.leases
                    .iter()
                    .filter_map(|id| Some(&self.fleet.ledger.lease(id)?.owner))
                    .collect(),
            ]
        };
        Table {
            columns: columns.into_iter().chain(lists).collect(),
            rows: idle.into_iter().map(row).collect(),
        }
    }
}

fn wasted_since_ms(node: NodeView, slot: &Slot) -> Option<i64> {
    let gpu = node.gpu_row(slot);
    gpu.latest[Metric::Util]?;
    let idle_since_ms = gpu.idle_since_ms?;
    let leased = gpu
        .leases
        .iter()
        .filter_map(|id| Some(node.ledger().lease(id)?.since_ms.max(idle_since_ms)));
    leased.chain(node.vitals(slot)?.hoarding_since_ms).min()
}

fn nodes<'a>(gpus: &[GpuRow<'a>]) -> BTreeSet<&'a str> {
    gpus.iter().map(|gpu| gpu.node).collect()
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
