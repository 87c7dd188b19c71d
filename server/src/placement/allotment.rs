//! Tells a job what it has been given, and how to use just that.

use std::collections::BTreeMap;

use gpuinv_model::{ranges, topology::connection};
use gpuinv_proto::v1::{Allotment, GpuFacts, GpuState};

use super::topology::pair_score;
use crate::state::{
    Fleet, Ledger,
    record::{Hold, Slot},
    view::NodeView,
};

/// One allotment for each node that the held cards are in now.
pub(crate) fn allotments(
    ledger: &Ledger,
    holds: &[Hold],
    now_ms: i64,
) -> impl Iterator<Item = Allotment> + use<> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    for hold in holds {
        let node = ledger.slots_of(hold.card).first().map_or(&hold.node, |slot| &slot.node).clone();
        by_node.entry(node).or_default().push(hold.clone());
    }
    let fleet = Fleet::ledger_only(ledger.clone());
    by_node
        .into_iter()
        .filter_map(move |(node, holds)| Some(allotment(fleet.view(&node, now_ms)?, &holds)))
}

fn allotment(node: NodeView, holds: &[Hold]) -> Allotment {
    let held = |slot: &Slot| Vec::from_iter(holds.iter().filter(|hold| hold.card == slot.card));
    let slots: Vec<_> = node.slots().filter(|slot| !held(slot).is_empty()).collect();
    let named = |slot| {
        held(slot)
            .into_iter()
            .map(move |hold| (slot, hold.partition.clone().or(slot.facts.uuid.clone())))
    };
    let units: Vec<_> = slots.iter().copied().flat_map(named).collect();
    let pairs = slots
        .iter()
        .enumerate()
        .flat_map(|(at, a)| slots[..at].iter().map(|b| (&a.facts, &b.facts)));
    let local_cpus =
        slots.iter().map(|slot| ranges::parse(slot.facts.attachment.as_ref()?.cpus.as_ref()?));
    Allotment {
        node: node.name.to_owned(),
        gpus: slots.iter().map(|slot| node.gpu_message(slot)).collect(),
        uuids: units.iter().filter_map(|(_, uuid)| uuid.clone()).collect(),
        environment: environment(node, &units),
        cpus: local_cpus
            .collect::<Option<Vec<_>>>()
            .filter(|each| !each.is_empty())
            .map(|each| ranges::format(&each.into_iter().flatten().collect())),
        connection: pairs
            .filter(|_| holds.iter().all(|hold| hold.partition.is_none()))
            .min_by_key(|(a, b)| pair_score(a, b))
            .and_then(|(a, b)| connection(a, b))
            .map(|way| way.to_string()),
    }
}

/// The variables that show a job only its GPUs. They hold UUIDs if the vendor's runtime accepts those,
/// and otherwise positions, with a second variable that fixes the order.
fn environment(node: NodeView, units: &[(&Slot, Option<String>)]) -> BTreeMap<String, String> {
    let vendors = [
        ("nvidia", "CUDA_VISIBLE_DEVICES", Some(("CUDA_DEVICE_ORDER", "PCI_BUS_ID"))),
        ("amd", "ROCR_VISIBLE_DEVICES", None),
        ("intel", "ZE_AFFINITY_MASK", Some(("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1"))),
    ];
    let mut environment = BTreeMap::new();
    for (vendor, variable, order) in vendors {
        let own = units.iter().filter(|(slot, _)| slot.facts.vendor() == vendor);
        if own.clone().next().is_none() {
            continue;
        }
        let uuids: Option<Vec<_>> =
            own.clone().map(|(_, uuid)| uuid.clone().filter(|_| vendor != "intel")).collect();
        let devices = uuids.unwrap_or_else(|| {
            environment.extend(order.map(|(name, value)| (name.to_owned(), value.to_owned())));
            // A runtime counts only the GPUs that its driver has.
            let seen = |gpu: &&GpuFacts| {
                gpu.vendor() == vendor && matches!(gpu.state(), GpuState::Ok | GpuState::Suspended)
            };
            let mut all: Vec<_> = node.slots().map(|slot| &slot.facts).filter(seen).collect();
            // ROCm has no variable for the order. It counts in the order in which the kernel made the render nodes.
            all.sort_by_key(|gpu| gpu.render_minor.filter(|_| order.is_none()));
            own.filter_map(|(slot, _)| all.iter().position(|gpu| gpu.slot == slot.facts.slot))
                .map(|at| at.to_string())
                .collect()
        });
        // Set the variable even if it is empty: without it, a program would see every GPU.
        environment.insert(variable.to_owned(), devices.join(","));
    }
    environment
}
