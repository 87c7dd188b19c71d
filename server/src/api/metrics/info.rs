//! The `_info` series, which other metrics are joined to: labels, serials, and who holds each GPU.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::names;
use gpuinv_proto::v1::{Holder, JobKind};

use super::{
    dcgm::{HostLabel, bus_id},
    exposition::{Kind::Gauge, Labels, Page},
};
use crate::state::Fleet;

/// A stale node keeps its labels and serials, because its alerts need them. Its holders are unknown.
pub(super) fn page(fleet: &Fleet, host_label: HostLabel, now_ms: i64) -> String {
    // Sets, because holders can differ only in what is left out here, and Prometheus refuses duplicates.
    let [mut nodes, mut cards, mut holders] = [const { BTreeSet::new() }; 3];
    for node in fleet.views(now_ms) {
        let name = Labels::new([("node", node.name)]);
        let chassis = [("chassis_serial", node.state.facts.chassis_serial.as_deref())];
        nodes.insert(with_labels(with_known(name.clone(), chassis), Some(&node.state.labels)));
        let live = node.live.filter(|_| !node.stale);
        for slot in node.slots() {
            // The place is named twice, for joins to gpuinv's metrics and to dcgm-exporter's.
            let place = (name.clone().and("pci", &slot.facts.slot))
                .and(host_label.name(), node.name)
                .and("pci_bus_id", &bus_id(&slot.facts));
            let card = with_known(place.clone(), [("serial", slot.facts.serial.as_deref())]);
            cards.insert(with_labels(card, node.ledger().card_labels(slot.card)));
            let own = live.into_iter().flat_map(|live| live.holders(slot.card));
            holders.extend(own.map(|holder| with_holder(place.clone(), holder)));
        }
    }
    let mut page = Page::default();
    for (name, help, series) in [
        ("gpuinv_node_info", "Its chassis serial, and each of its labels as label_KEY", nodes),
        ("gpuinv_card_info", "The card's serial, and each of its own labels as label_KEY", cards),
        ("gpuinv_holder_info", "A job, pod, lease or user that holds the GPU", holders),
    ] {
        page.family(name, Gauge, help, series.iter().map(|labels| (labels, 1.0)));
    }
    page.0
}

/// Prometheus itself sets the label `job`, so the id has another name.
fn with_holder(place: Labels, holder: &Holder) -> Labels {
    let is_pod = holder.kind() == JobKind::Pod;
    let pairs = [
        ("job_id", holder.job.as_deref()),
        ("user", holder.user.as_deref()),
        ("account", holder.account.as_deref()),
        ("namespace", holder.account.as_deref().filter(|_| is_pod)),
        ("pod", holder.name.as_deref().filter(|_| is_pod)),
    ];
    with_known(place.and("kind", &holder.kind().name()), pairs)
}

fn with_known<const N: usize>(labels: Labels, pairs: [(&str, Option<&str>); N]) -> Labels {
    let known = pairs.into_iter().filter_map(|(name, value)| Some((name, value?)));
    known.fold(labels, |labels, (name, value)| labels.and(name, value))
}

/// Where keys become the same name, the one that needed no change wins, or else the first.
fn with_labels(labels: Labels, stored: Option<&names::Labels>) -> Labels {
    let mut by_name = BTreeMap::new();
    for (key, value) in stored.into_iter().flatten() {
        let name = key.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if name == *key || !by_name.contains_key(&name) {
            by_name.insert(name, value);
        }
    }
    by_name.iter().fold(labels, |labels, (name, value)| labels.and(&format!("label_{name}"), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_become_one_name_give_one_label() {
        let stored = [("Rack", "1"), ("a-b", "2"), ("a.b", "3"), ("rack", "4"), ("9/x", "5")];
        let stored = stored.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let wanted = Labels::new([("label_9_x", "5"), ("label_a_b", "2"), ("label_rack", "4")]);
        assert!(with_labels(Labels::default(), Some(&stored)) == wanted);
    }

    #[test]
    fn only_a_pod_has_a_name_and_a_namespace() {
        let of_kind = |kind: JobKind| {
            let [job, account, name] = ["7", "ml", "train-0"].map(|text| Some(text.to_owned()));
            let holder = Holder { kind: kind.into(), job, user: None, account, name };
            with_holder(Labels::default(), &holder)
        };
        let job = |kind| Labels::new([("kind", kind), ("job_id", "7"), ("account", "ml")]);
        assert!(of_kind(JobKind::Slurm) == job("slurm"));
        assert!(of_kind(JobKind::Pod) == job("pod").and("namespace", "ml").and("pod", "train-0"));
    }
}
