//! Remembers what each network port has been, and keeps those that have vanished.

use gpuinv_model::limits::PORTS_PER_NODE;
use gpuinv_proto::v1::{NetworkPort, NodeFacts, PortState, Source, SourceStatus};

use crate::state::{NodeState, events::former_port, record::PortHistory};

/// Adds to the facts the ports that were active and are gone, and returns the history of each port.
pub(super) fn follow(facts: &mut NodeFacts, before: &NodeState, time_ms: i64) -> Vec<PortHistory> {
    let old_ports = &before.facts.ports;
    let mut formers: Vec<_> =
        facts.ports.iter().map(|port| former_port(old_ports, &facts.ports, port)).collect();
    let sysfs = facts.sources.iter().find(|report| report.source() == Source::Sysfs);
    let was_looked_for = sysfs.is_none_or(|report| report.status() == SourceStatus::Ok);
    for (at, (old, history)) in before.ports().enumerate() {
        if formers.contains(&Some(at)) || formers.len() >= 2 * PORTS_PER_NODE {
            continue;
        }
        if !was_looked_for {
            facts.ports.push(old.clone());
        } else if history.was_active {
            let state = PortState::Missing.into();
            facts.ports.push(NetworkPort {
                state,
                physical_state: None,
                rate_mbps: None,
                ..old.clone()
            });
        } else {
            continue;
        }
        formers.push(Some(at));
    }
    let history = |(port, former): (&NetworkPort, Option<usize>)| {
        let old = former.and_then(|at| before.ports().nth(at));
        let mut history = old.map(|(_, history)| history.clone()).unwrap_or_default();
        if old.is_none_or(|(old, _)| (old.state, old.rate_mbps) != (port.state, port.rate_mbps)) {
            history.changed_ms = time_ms;
        }
        // A card that was switched between InfiniBand and Ethernet has other speeds.
        if old.is_some_and(|(old, _)| old.link_layer != port.link_layer)
            && port.link_layer.is_some()
        {
            history.best_rate_mbps = None;
        }
        if port.state() == PortState::Active {
            history.was_active = true;
            history.best_rate_mbps = history.best_rate_mbps.max(port.rate_mbps);
        }
        if let Some(card) = facts.network_cards.iter().find(|card| card.pci == port.pci) {
            history.attachment = card.attachment.clone();
        }
        history
    };
    facts.ports.iter().zip(formers).map(history).collect()
}
