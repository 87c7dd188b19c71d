//! Which network ports a group's nodes have active, and how fast.

use std::collections::BTreeMap;

use gpuinv_proto::v1::{Attachment, NetworkPort, PortState};

use super::Votes;
use crate::state::view::NodeView;

#[derive(Default)]
pub(in crate::health) struct PeerPorts<'a> {
    /// The nodes whose agents report ports.
    nodes: usize,
    /// By the card's address and the port's number, since names shift when a card is missing.
    active: BTreeMap<(&'a str, u32), ActivePort<'a>>,
}

struct ActivePort<'a> {
    /// The port, as the first of the nodes has it.
    example: (&'a NetworkPort, Option<&'a Attachment>),
    nodes: usize,
    rates: Votes<u32>,
}

fn key(port: &NetworkPort) -> (&str, u32) {
    (&port.pci, port.port)
}

impl<'a> PeerPorts<'a> {
    pub(super) fn add(&mut self, node: NodeView<'a>) {
        self.nodes += usize::from(node.has_looked_for_ports());
        for (port, history) in
            node.state.ports().filter(|(port, _)| port.state() == PortState::Active)
        {
            let example = (port, history.attachment.as_ref());
            let new = ActivePort { example, nodes: 0, rates: Votes::default() };
            let active = self.active.entry(key(port)).or_insert(new);
            active.nodes += 1;
            active.rates.add(port.rate_mbps);
        }
    }

    fn is_norm(&self, active: &ActivePort) -> bool {
        let votes = vec![(true, active.nodes), (false, self.nodes.saturating_sub(active.nodes))];
        Votes::<bool>(votes).majority_if_outlier(false).is_some()
    }

    pub(in crate::health) fn is_usually_active(&self, port: &'a NetworkPort) -> bool {
        self.active.get(&key(port)).is_some_and(|active| self.is_norm(active))
    }

    /// The peers' rate, if `rate_mbps` is an outlier.
    pub(in crate::health) fn usual_rate(
        &self,
        port: &'a NetworkPort,
        rate_mbps: u32,
    ) -> Option<u32> {
        self.active.get(&key(port))?.rates.majority_if_outlier(rate_mbps)
    }

    /// The ports that are usually active, and that a node with these ports lacks.
    pub(in crate::health) fn lacking(
        &self,
        own: &[NetworkPort],
    ) -> Vec<(&'a NetworkPort, Option<&'a Attachment>)> {
        let is_lacking = |active: &&ActivePort| {
            self.is_norm(active) && own.iter().all(|port| key(port) != key(active.example.0))
        };
        let mut lacking: Vec<_> =
            self.active.values().filter(is_lacking).map(|active| active.example).collect();
        // The node may have its cards in other slots.
        let is_elsewhere = |port: &&NetworkPort| {
            let active = self.active.get(&key(port));
            port.state() == PortState::Active && !active.is_some_and(|active| self.is_norm(active))
        };
        lacking.truncate(lacking.len().saturating_sub(own.iter().filter(is_elsewhere).count()));
        lacking
    }
}
