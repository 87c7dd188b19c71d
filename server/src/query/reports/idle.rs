//! The report on GPUs that are held and do no work.

use std::collections::BTreeSet;

use gpuinv_model::{Column, Metric, Table, ValueType, fields::GpuRow, time::SECOND};
use gpuinv_proto::v1::{Holder, JobKind, Process};

use super::{Reporter, number};
use crate::state::{record::Slot, view::NodeView};

impl Reporter<'_> {
    /// The GPUs that have been held by memory, a lease or a job, and done no work, since a time. Longest idle first.
    pub(crate) fn idle(&self, since_ms: i64) -> Table {
        let gpus = self.selected.gpus(self.fleet, self.now_ms);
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
        let lists = ["users", "jobs", "programs", "leases", "lease_owners"]
            .map(|name| Column::new(name, ValueType::List));
        let shares = [Metric::Util, Metric::SmActive];
        let row = |(began_ms, gpu): (i64, GpuRow)| {
            // Leases have columns of their own.
            let holders = gpu.holders.iter().filter(|holder| holder.kind() != JobKind::Lease);
            let distinct = |of_process: fn(&Process) -> Option<&String>,
                            of_holder: fn(&Holder) -> &Option<String>| {
                let held = holders.clone().filter_map(|holder| of_holder(holder).as_ref());
                BTreeSet::from_iter(gpu.own_processes().filter_map(of_process).chain(held))
                    .into_iter()
                    .collect()
            };
            let mut row = vec![
                gpu.node.into(),
                (&gpu.facts.pci).into(),
                (&gpu.facts.model).into(),
                ((self.now_ms - began_ms) / SECOND).into(),
                gpu.latest.get(Metric::MemoryUsed).into(),
                distinct(|process| process.user.as_ref(), |holder| &holder.user),
                distinct(
                    |process| process.slurm_job.as_ref().or(process.pod.as_ref()),
                    |holder| &holder.job,
                ),
                distinct(|process| process.name.as_ref(), |_| &None),
                gpu.leases.iter().collect(),
                gpu.leases
                    .iter()
                    .filter_map(|id| Some(&self.fleet.ledger.lease(id)?.owner))
                    .collect(),
            ];
            row.extend(shares.map(|metric| metric.value(gpu.latest.get(metric))));
            row
        };
        Table {
            columns: columns.into_iter().chain(lists).chain(shares.map(Metric::column)).collect(),
            rows: idle.into_iter().map(row).collect(),
        }
    }
}

fn wasted_since_ms(node: NodeView, slot: &Slot) -> Option<i64> {
    let gpu = node.gpu_row(slot);
    gpu.latest.get(Metric::SmActive).or(gpu.latest.get(Metric::Util))?;
    let idle_since_ms = gpu.idle_since_ms?;
    let claims = node.live?.jobs.iter().filter(|job| job.claim != 0);
    let claims = claims.filter(|job| job.held_gpus().any(|gpu| gpu.card == slot.card));
    claims
        .map(|job| job.start_ms.max(idle_since_ms))
        .chain(node.derived(slot)?.idle_with_memory_since_ms)
        .min()
}
