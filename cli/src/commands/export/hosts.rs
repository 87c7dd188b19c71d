//! What every export starts from: whole nodes. A filter that chose among a node's GPUs would shrink
//! its count.

use std::collections::HashMap;

use gpuinv_client::Client;
use gpuinv_proto::v1::{
    GpuFacts, GpuState, ListNodesRequest, Node, NodeFacts, Obstacle, Selection,
};

use crate::details::gpus_of;

pub(super) struct Host {
    pub node: Node,
    /// In the order of their addresses, with the missing ones and without the retired.
    pub gpus: Vec<GpuFacts>,
    /// Retired cards that are still fitted.
    pub retired: Vec<GpuFacts>,
}

impl Host {
    pub(super) fn facts(&self) -> Option<&NodeFacts> {
        self.node.facts.as_ref()
    }
}

/// A suspended GPU wakes when it is opened.
pub(super) fn works(gpu: &GpuFacts) -> bool {
    matches!(gpu.state(), GpuState::Ok | GpuState::Suspended)
}

/// The commonest of the items, and the first of those that tie.
pub(super) fn commonest<T: PartialEq>(items: &[T]) -> Option<&T> {
    items.iter().rev().max_by_key(|&item| items.iter().filter(|&other| other == item).count())
}

pub(super) async fn fetch(
    client: &Client,
    selection: Option<Selection>,
) -> anyhow::Result<Vec<Host>> {
    let request = ListNodesRequest { selection };
    let nodes = client.all(client.fleet().list_nodes(request), |part| part.nodes).await?;
    if nodes.is_empty() {
        return Ok(Vec::new());
    }
    let names = nodes.iter().map(|node| node.name.clone()).collect();
    let mut gpus = HashMap::<_, (Vec<_>, Vec<_>)>::new();
    for gpu in gpus_of(client, names).await? {
        let is_retired = gpu.obstacles().any(|obstacle| obstacle == Obstacle::Retired);
        let (in_service, retired) = gpus.entry(gpu.node).or_default();
        if is_retired { retired } else { in_service }.extend(gpu.facts);
    }
    let host = |node: Node| {
        let (gpus, retired) = gpus.remove(&node.name).unwrap_or_default();
        Host { node, gpus, retired }
    };
    Ok(nodes.into_iter().map(host).collect())
}
