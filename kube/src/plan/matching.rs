//! Pairs the cluster's nodes with gpuinv's, with or without their domains.

use gpuinv_model::names::NodeNames;

use crate::{
    cluster::{Cluster, Node, Slice},
    fleet::{Fleet, FleetNode},
};

pub(super) struct MatchedNode<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    pub slices: Vec<&'a Slice>,
    pub in_fleet: Match<'a>,
}

pub(super) enum Match<'a> {
    /// With its name in gpuinv.
    Found(&'a str, &'a FleetNode),
    NotFound,
    /// These names cannot be told apart.
    Ambiguous(Vec<&'a str>),
    ServerLost,
}

pub(super) fn match_nodes<'a>(
    fleet: Option<&'a Fleet>,
    cluster: &'a Cluster,
) -> Vec<MatchedNode<'a>> {
    let in_cluster: NodeNames = cluster.nodes.iter().map(|(name, _)| name).collect();
    let in_fleet: NodeNames = fleet.into_iter().flatten().map(|(name, _)| name.as_str()).collect();
    let find = |name: &str| {
        let Some(fleet) = fleet else { return Match::ServerLost };
        // A match must hold both ways, or gpu1.a and gpu1.b would both get the health of gpu1.
        let mut candidates = in_fleet.candidates(name);
        candidates.retain(|candidate| in_cluster.candidates(candidate).contains(&name));
        match candidates[..] {
            [] => Match::NotFound,
            [only] => match in_cluster.candidates(only) {
                rivals if rivals.len() > 1 => Match::Ambiguous(rivals),
                _ => Match::Found(only, &fleet[only]),
            },
            _ => Match::Ambiguous(candidates),
        }
    };
    let mut slices = cluster.slices_by_node();
    let nodes = cluster.nodes.iter().map(|(name, node)| MatchedNode {
        name,
        node,
        slices: slices.remove(name).unwrap_or_default(),
        in_fleet: find(name),
    });
    nodes.collect()
}
