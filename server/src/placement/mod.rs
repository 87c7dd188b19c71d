//! Chooses GPUs for a job. Nothing here does I/O.
//!
//! Within a node it takes the best connected set. Among nodes it takes those whose worst connection
//! is best, and of those the fullest, so that whole nodes stay free.

mod allotment;
mod choice;
mod offers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use allotment::allotments;
use choice::Tier;
use gpuinv_model::limits::GPUS_PER_NODE;
use gpuinv_proto::v1::Demand;
use offers::{Offer, Survey};

use crate::fleet::{
    Fleet, Ledger, Refusal,
    record::{Hold, Lease},
};

/// The holds are sorted.
pub(crate) fn place(fleet: &Fleet, demand: &Demand, now_ms: i64) -> Result<Vec<Hold>, Refusal> {
    let (count, nodes) = (demand.gpus as usize, demand.nodes.max(1) as usize);
    if !(1..=GPUS_PER_NODE).contains(&count) {
        return Err(Refusal::Malformed(format!("ask for 1 to {GPUS_PER_NODE} GPUs on each node")));
    }
    let survey = Survey::of(fleet, demand, now_ms).map_err(Refusal::Malformed)?;
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for offer in survey.offers.iter().filter(|offer| offer.units.len() >= count) {
        domains.entry(&offer.domain).or_default().push(offer);
    }
    let most_nodes = domains
        .values()
        .map(|offers| BTreeSet::from_iter(offers.iter().map(|offer| offer.node)).len())
        .max();
    // Of domains that serve equally well, the smallest leaves the most room for a large job.
    let plans = domains
        .into_values()
        .filter_map(|offers| Some((offers.len(), plan(offers, count, nodes)?)));
    let best = plans.min_by_key(|(size, (tier, _))| (*tier, *size));
    let (_, (_, mut holds)) =
        best.ok_or_else(|| Refusal::NothingFits(survey.explain(demand, most_nodes.unwrap_or(0))))?;
    holds.sort();
    Ok(holds)
}

/// The worst tier among the chosen nodes, and their holds.
fn plan(mut offers: Vec<&Offer>, count: usize, nodes: usize) -> Option<(Tier, Vec<Hold>)> {
    offers.sort_by_key(|offer| offer.roominess);
    let (mut picks, mut unbeatable) = (Vec::new(), BTreeSet::new());
    for offer in offers {
        let (tier, holds) = choice::best_of(&offer.units, count);
        picks.push((tier, offer.node, holds));
        unbeatable.extend((tier == Tier::Linked).then_some(offer.node));
        if unbeatable.len() == nodes {
            break;
        }
    }
    picks.sort_by_key(|(tier, ..)| *tier);
    let mut taken = BTreeSet::new();
    picks.retain(|(_, node, _)| taken.len() < nodes && taken.insert(*node));
    let worst = picks.get(nodes - 1)?.0;
    Some((worst, picks.into_iter().flat_map(|(.., holds)| holds).collect()))
}

/// A lease that has all or part of what this hold would.
pub(crate) fn rival<'a>(ledger: &'a Ledger, hold: &Hold) -> Option<&'a Lease> {
    let overlaps = |other: &Hold| {
        other.card == hold.card
            && (other.partition.is_none()
                || hold.partition.is_none()
                || other.partition == hold.partition)
    };
    let mut leases = ledger.leases_on(hold.card).iter().filter_map(|id| ledger.lease(id));
    leases.find(|lease| lease.holds.iter().any(overlaps)).map(|lease| &**lease)
}
