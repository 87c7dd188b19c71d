//! Which GPUs get no new pods.
//!
//! # Invariants
//!
//! - Only the controller's own taints are removed, and all of them are `NoSchedule`.
//! - A node that no agent is watching keeps the taints that it has, and gets no new ones. One whose agent
//!   cannot ask its driver keeps them too.
//! - A cordon gets no taint that takes the tainted GPUs past the limit. For a failure only the failed ones
//!   count, so that cordons leave it room. No taint is removed because of the limit.
//! - A new taint is added before the one that it replaces is removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use gpuinv_model::text::truncate;
use xxhash_rust::xxh3::xxh3_64;

use super::{Change, Match, MatchedNode, Plan};
use crate::{
    cluster::{Cluster, Device, Node, Rule, Taint},
    fleet::{Cause, FleetNode, Gpu},
};

/// The share of the cluster's GPUs that may be tainted, in percent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TaintLimit(pub u8);

impl FromStr for TaintLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
        let percent = percent.filter(|percent| (1..=100).contains(percent));
        percent.map(Self).ok_or("write a whole percentage from 1% to 100%")
    }
}

/// The controller's taints on a node and its devices.
#[derive(Clone, Default)]
struct Taints {
    on_node: BTreeSet<Cause>,
    /// By name.
    rules: BTreeMap<String, Rule>,
}

impl Taints {
    /// How many of a node's GPUs they keep pods off, for this cause or for any.
    fn gpus_taken_out(&self, gpu_count: usize, only: Option<Cause>) -> usize {
        let counts = |cause: &Cause| only.is_none_or(|only| only == *cause);
        let rules = self.rules.values().filter(|rule| counts(&rule.cause));
        match self.on_node.iter().any(counts) {
            true => gpu_count,
            false => rules.map(|rule| &rule.gpu).collect::<BTreeSet<_>>().len(),
        }
    }
}

/// By node. A rule can outlive its node.
fn existing_taints(cluster: &Cluster) -> BTreeMap<&str, Taints> {
    let mut existing = BTreeMap::<_, Taints>::new();
    for (name, node) in cluster.nodes.iter() {
        for cause in node.taints.iter().filter_map(Taint::cause) {
            existing.entry(name).or_default().on_node.insert(cause);
        }
    }
    for (name, rule) in cluster.rules.iter() {
        existing.entry(&rule.node).or_default().rules.insert(name.to_owned(), rule.clone());
    }
    existing
}

pub(super) fn remove_all(cluster: &Cluster, plan: &mut Plan) {
    for (name, existing) in existing_taints(cluster) {
        plan.add(name, changes(cluster.nodes.get(name), &existing, &Taints::default()));
    }
}

pub(super) fn reconcile(
    nodes: &[MatchedNode],
    cluster: &Cluster,
    limit: TaintLimit,
    plan: &mut Plan,
) {
    let (existing, none) = (existing_taints(cluster), Taints::default());
    let existing_on = |matched: &MatchedNode| existing.get(matched.name).unwrap_or(&none);
    let total: usize = nodes.iter().map(gpu_count).sum();
    let largest = nodes.iter().map(gpu_count).max().unwrap_or(0);
    let allowed = (total * usize::from(limit.0) / 100).max(largest);
    // What this plan removes still counts, since the removal may fail.
    let causes = [None, Some(Cause::Unhealthy)];
    let [mut used, mut failed] = causes.map(|only| {
        let taken_out = |node| existing_on(node).gpus_taken_out(gpu_count(node).max(1), only);
        nodes.iter().map(taken_out).sum::<usize>()
    });

    let mut observed: Vec<_> = (nodes.iter())
        .filter_map(|matched| match matched.in_fleet {
            Match::Found(_, known) if known.is_observed() => Some((matched, known)),
            _ => None,
        })
        .collect();
    // Failures get the room that is left before cordons do.
    observed.sort_by_key(|(_, known)| known.gpus.iter().filter_map(|gpu| gpu.withheld).min());
    for (matched, known) in observed {
        let (existing, count) = (existing_on(matched), known.gpus.len());
        let mut wanted = wanted_taints(matched, known, existing, cluster.has_rules);
        if known.is_blind {
            wanted.on_node.extend(&existing.on_node);
            wanted.rules.extend(existing.rules.clone());
        }
        let [more, more_failed] = causes.map(|only| {
            wanted.gpus_taken_out(count, only).saturating_sub(existing.gpus_taken_out(count, only))
        });
        let has_room_for_failure = more_failed > 0 && failed + more_failed <= allowed;
        if more == 0 || used + more <= allowed || has_room_for_failure {
            used += more;
            failed += more_failed;
        } else {
            plan.over_limit.push(matched.name.to_owned());
            wanted = existing.clone();
            wanted.rules.retain(|_, rule| {
                known.is_blind
                    || known.gpus.iter().any(|gpu| gpu.name == rule.gpu && gpu.withheld.is_some())
            });
        }
        plan.add(matched.name, changes(Some(matched.node), existing, &wanted));
    }
    for (name, existing) in existing.iter().filter(|(name, _)| cluster.nodes.get(name).is_none()) {
        plan.add(name, changes(None, existing, &none));
    }
}

/// As gpuinv knows it, else as a device plugin does.
fn gpu_count(matched: &MatchedNode) -> usize {
    /// Time slicing multiplies a plugin's count.
    const MAX_ASSUMED_GPUS: u64 = 8;
    match matched.in_fleet {
        Match::Found(_, known) => known.gpus.len(),
        _ => {
            let capacity = matched.node.gpu_capacity.iter().map(|(_, count)| *count).max();
            capacity.unwrap_or(0).min(MAX_ASSUMED_GPUS) as usize
        }
    }
}

fn wanted_taints(
    matched: &MatchedNode,
    known: &FleetNode,
    existing: &Taints,
    has_rules: bool,
) -> Taints {
    // A device plugin would go on handing out a GPU that a rule taints.
    let can_use_rules = has_rules && matched.node.gpu_capacity.is_empty();
    let mut wanted = Taints::default();
    for gpu in &known.gpus {
        let Some(cause) = gpu.withheld else { continue };
        if !can_use_rules {
            wanted.on_node.insert(cause);
            continue;
        }
        let rules = rules_for(matched, gpu, cause, existing);
        if rules.is_empty() && !all_devices_are_known(matched, known) {
            wanted.on_node.insert(cause);
        }
        wanted.rules.extend(rules.into_iter().map(|rule| (rule_name(&rule), rule)));
    }
    wanted
}

/// One for each device that the GPU is offered as: itself, or its MIG devices.
fn rules_for(matched: &MatchedNode, gpu: &Gpu, cause: Cause, existing: &Taints) -> Vec<Rule> {
    let rule =
        |device| Rule { node: matched.name.to_owned(), gpu: gpu.name.clone(), device, cause };
    let (mut rules, mut offered) = (Vec::new(), BTreeSet::new());
    for slice in &matched.slices {
        for device in &slice.devices {
            if device.is_in(gpu) {
                rules.push(rule(slice.address(device)));
            }
            offered.insert(slice.address(device));
        }
    }
    // A driver that restarts withdraws its devices, and they must still be tainted when they return.
    let withdrawn =
        existing.rules.values().filter(|old| old.gpu == gpu.name && !offered.contains(&old.device));
    rules.extend(withdrawn.map(|old| rule(old.device.clone())));
    rules
}

/// If so, a GPU that no slice names is not on offer, and needs no taint.
fn all_devices_are_known(matched: &MatchedNode, known: &FleetNode) -> bool {
    let slices: Vec<_> = matched.slices.iter().filter(|slice| slice.is_of_gpus()).collect();
    let is_known = |device: &Device| known.gpus.iter().any(|gpu| device.is_in(gpu));
    !slices.is_empty()
        && slices.iter().all(|slice| !slice.has_unidentified && slice.devices.iter().all(is_known))
}

/// Another rule always has another name, so no rule is ever edited.
fn rule_name(rule: &Rule) -> String {
    const MAX_NODE_PART: usize = 63;
    let short_name = rule.node.split('.').next().unwrap_or_default();
    let identity = format!("{} {rule}", rule.node);
    format!("gpuinv-{}-{:016x}", truncate(short_name, MAX_NODE_PART), xxh3_64(identity.as_bytes()))
}

fn changes(node: Option<&Node>, existing: &Taints, wanted: &Taints) -> Vec<Change> {
    let only_in = |these: &Taints, those: &Taints| {
        let mut rules = these.rules.clone();
        rules.retain(|name, _| !those.rules.contains_key(name));
        rules.into_iter()
    };
    let mut changes = Vec::new();
    changes.extend(only_in(wanted, existing).map(|(name, rule)| Change::CreateRule { name, rule }));
    if let Some(node) = node {
        let (own, mut taints): (Vec<_>, Vec<_>) =
            node.taints.iter().cloned().partition(|taint| taint.cause().is_some());
        for taint in wanted.on_node.iter().copied().map(Taint::new) {
            // A node takes each key and effect once, and someone may have set this one by hand.
            if !taints
                .iter()
                .any(|other| (&other.key, &other.effect) == (&taint.key, &taint.effect))
            {
                taints.push(taint);
            }
        }
        let causes = |taints: &[Taint]| BTreeSet::from_iter(taints.iter().filter_map(Taint::cause));
        if causes(&taints) != causes(&own) {
            changes.push(Change::SetTaints(taints));
        }
    }
    changes.extend(only_in(existing, wanted).map(|(name, rule)| Change::DeleteRule { name, rule }));
    changes
}
