//! A pure function from gpuinv's state and the cluster's to the changes that the cluster needs.
//! Once they are made, the same state gives none.

mod change;
mod jobs;
mod matching;
mod status;
mod taints;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use change::{Change, Event};
pub(crate) use jobs::{Jobs, jobs};
use matching::{Match, MatchedNode, match_nodes};
pub(crate) use taints::TaintLimit;

use crate::{
    cluster::{Cluster, HEALTH_LABEL},
    fleet::Fleet,
};

#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// For each node, in the order in which they must be made.
    pub changes: BTreeMap<String, Vec<Change>>,
    /// The nodes that lack a taint because of the limit.
    pub over_limit: Vec<String>,
}

impl Plan {
    fn add(&mut self, node: &str, changes: impl IntoIterator<Item = Change>) {
        for change in changes {
            self.changes.entry(node.to_owned()).or_default().push(change);
        }
    }
}

/// `fleet` is `None` while the server is lost, and `limit` without `--taint`.
pub(crate) fn plan(fleet: Option<&Fleet>, cluster: &Cluster, limit: Option<TaintLimit>) -> Plan {
    let mut plan = Plan::default();
    if !cluster.nodes.is_synced {
        return plan;
    }
    let nodes = match_nodes(fleet, cluster);
    match limit {
        _ if fleet.is_none() => {}
        None => taints::remove_all(cluster, &mut plan),
        Some(limit) if cluster.slices.is_synced && cluster.rules.is_synced => {
            taints::reconcile(&nodes, cluster, limit, &mut plan);
        }
        Some(_) => {}
    }
    for matched in nodes.iter().filter(|matched| is_of_interest(matched)) {
        let is_over_limit = plan.over_limit.iter().any(|name| name == matched.name);
        plan.add(matched.name, status::reconcile(matched, is_over_limit));
    }
    plan
}

/// A node is left alone if nobody thinks that it has GPUs.
fn is_of_interest(MatchedNode { node, slices, in_fleet, .. }: &MatchedNode) -> bool {
    matches!(in_fleet, Match::Found(..) | Match::Ambiguous(_))
        || node.condition.is_some()
        || node.labels.contains_key(HEALTH_LABEL)
        || node.has_gpu_label
        || !node.gpu_capacity.is_empty()
        || slices.iter().any(|slice| slice.is_of_gpus())
}

/// Removes all that the controller has written, but for events, which expire.
pub(crate) fn clean_up(cluster: &Cluster) -> Plan {
    let mut plan = Plan::default();
    taints::remove_all(cluster, &mut plan);
    for (name, node) in cluster.nodes.iter() {
        plan.add(name, node.condition.as_ref().map(|_| Change::RemoveCondition));
        plan.add(name, status::change_labels(node, &BTreeMap::new()));
    }
    plan
}
