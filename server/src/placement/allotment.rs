//! Tells a job what it has been given, and how to use just that.

use std::collections::BTreeMap;

use gpuinv_model::{ranges, topology::connection};
use gpuinv_proto::v1::Allotment;

use super::{environment::environment, topology::pair_score};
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
