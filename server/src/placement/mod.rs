//! Chooses GPUs for a job. Nothing here does I/O.
//!
//! A job gets one model if it can, and else one vendor's. Within a node it takes the healthiest and
//! best connected set. Among nodes it takes those with the fewest warnings, then those whose worst
//! connection is best, and of those the fullest, so that whole nodes stay free.

mod abridge;
mod allotment;
mod environment;
mod offers;
mod reservation;
mod start_time;
#[cfg(test)]
mod tests;
mod topology;

use std::{borrow::Cow, collections::BTreeMap};

pub(crate) use abridge::allotments_within_limit;
pub(crate) use allotment::allotments;
use gpuinv_model::limits::GPUS_PER_NODE;
use gpuinv_proto::v1::Demand;
pub(crate) use offers::is_free;
use offers::{Offer, Supply, Unit};
pub(crate) use reservation::{Reservation, Reserved};
use start_time::StartTime;
use topology::{Quality, Tier};

use crate::{
    error::RequestError,
    state::{
        Fleet, Ledger, Make,
        record::{Hold, Lease},
    },
};

/// The nodes that could serve one job together, each with its GPUs of the job's kind.
type Pool<'a> = Vec<(&'a Offer<'a>, Cow<'a, [Unit<'a>]>)>;

/// The cost of a plan. It is compared field by field, and less is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    warnings: usize,
    worst_tier: Tier,
    whole_nodes_used: usize,
    free_on_the_nodes: usize,
    /// The smallest pool that serves leaves the most room for a large job.
    nodes_in_pool: usize,
}

/// Chooses GPUs for a demand, and returns their holds, sorted.
pub(crate) fn place(
    fleet: &Fleet,
    demand: &Demand,
    reserved: &Reserved,
    now_ms: i64,
) -> Result<Vec<Hold>, RequestError> {
    let count = demand.gpus_per_node as usize;
    if !(1..=GPUS_PER_NODE).contains(&count) {
        return Err(RequestError::Invalid(format!(
            "ask for 1 to {GPUS_PER_NODE} GPUs on each node"
        )));
    }
    let supply = |min_available| {
        Supply::collect(fleet, demand, StartTime::Now(reserved), min_available, now_ms)
    };
    // Nodes with too few free GPUs matter only for saying why nothing fits.
    let min_available = if demand.mig_profile.trim().is_empty() { count } else { 0 };
    // A third of the search is reading when each node last ticked, and the ledger knows nearly all that are stale.
    if demand.filter.trim().is_empty() && demand.within.trim().is_empty() {
        let ledger = Fleet::ledger_only(fleet.ledger.clone());
        let offers =
            Supply::collect(&ledger, demand, StartTime::Now(reserved), min_available, now_ms)?;
        if let Ok(holds) = choose(&offers, demand)
            && holds.iter().all(|hold| is_free(fleet, hold, now_ms))
        {
            return Ok(holds);
        }
    }
    match choose(&supply(min_available)?, demand) {
        Err(_) if min_available > 0 => choose(&supply(0)?, demand),
        chosen => chosen,
    }
}

/// The reservation of a demand that does not fit now: every GPU that it could use once the present jobs
/// have ended. It is empty while the demand also waits for a repair. A demand that can never fit is refused.
pub(crate) fn reserve(
    fleet: &Fleet,
    demand: &Demand,
    now_ms: i64,
) -> Result<Reservation, RequestError> {
    let (count, nodes) = (demand.gpus_per_node as usize, demand.node_count.max(1) as usize);
    let usable = |supply: &Supply| {
        let mut pools = pools(&supply.offers, |make| make.vendor);
        pools.iter_mut().for_each(|pool| pool.retain(|(_, units)| units.len() >= count));
        pools.retain(|pool| pool.len() >= nodes);
        let units = pools.iter().flatten().flat_map(|(_, units)| units.iter());
        (!pools.is_empty()).then(|| units.map(Unit::key).collect::<Reservation>())
    };
    if let Some(reservation) =
        usable(&Supply::collect(fleet, demand, StartTime::AfterJobs, 0, now_ms)?)
    {
        return Ok(reservation);
    }
    let after_repairs = Supply::collect(fleet, demand, StartTime::AfterRepairs, 0, now_ms)?;
    if usable(&after_repairs).is_none() {
        // `choose` fails too, with an error that says why.
        choose(&after_repairs, demand)?;
    }
    Ok(Reservation::default())
}

fn choose(supply: &Supply, demand: &Demand) -> Result<Vec<Hold>, RequestError> {
    let (count, nodes) = (demand.gpus_per_node as usize, demand.node_count.max(1) as usize);
    let (mut max_units, mut max_nodes) = (0, 0);
    let kinds: [fn(Make) -> u64; 2] = [|make| make.model, |make| make.vendor];
    for kind in kinds {
        let mut pools = pools(&supply.offers, kind);
        for pool in &mut pools {
            max_units = pool.iter().map(|(_, units)| units.len()).fold(max_units, usize::max);
            pool.retain(|(_, units)| units.len() >= count);
            max_nodes = max_nodes.max(pool.len());
        }
        let plans = pools.into_iter().filter_map(|pool| plan(pool, count, nodes));
        if let Some((_, mut holds)) = plans.min_by(|(a, _), (b, _)| a.cmp(b)) {
            holds.sort();
            return Ok(holds);
        }
    }
    Err(RequestError::NothingFits(supply.explain(demand, max_units, max_nodes)))
}

/// One pool for each domain and kind of GPU. Pools are in the order of their first nodes, which breaks ties.
fn pools<'a>(offers: &'a [Offer<'a>], kind: fn(Make) -> u64) -> Vec<Pool<'a>> {
    let (mut pools, mut positions) = (Vec::<Pool>::new(), BTreeMap::new());
    let key = |unit: &Unit| (unit.domain, kind(unit.make));
    for offer in offers {
        for alike in offer.units.chunk_by(|a, b| key(a) == key(b)) {
            let at = *positions.entry(key(&alike[0])).or_insert_with(|| {
                pools.push(Pool::new());
                pools.len() - 1
            });
            match pools[at].last_mut().filter(|(last, _)| std::ptr::eq(*last, offer)) {
                Some((_, units)) => units.to_mut().extend(alike),
                None => pools[at].push((offer, Cow::Borrowed(alike))),
            }
        }
    }
    pools
}

fn plan(mut pool: Pool, count: usize, nodes: usize) -> Option<(Cost, Vec<Hold>)> {
    if pool.len() < nodes {
        return None;
    }
    pool.sort_by_key(|(offer, _)| (offer.untouched, offer.free));
    let (mut picks, mut unbeatable) = (Vec::new(), 0);
    for (offer, units) in &pool {
        let (quality, holds) = topology::choose_best(units, count);
        picks.push((quality, offer, holds));
        unbeatable += usize::from(quality == Quality::BEST);
        if unbeatable == nodes {
            break;
        }
    }
    picks.sort_by_key(|(quality, ..)| *quality);
    picks.truncate(nodes);
    let cost = Cost {
        warnings: picks.iter().map(|(quality, ..)| quality.warnings).sum(),
        worst_tier: picks.iter().map(|(quality, ..)| quality.tier).max()?,
        whole_nodes_used: picks.iter().filter(|(_, offer, _)| offer.untouched).count(),
        free_on_the_nodes: picks.iter().map(|(_, offer, _)| offer.free).sum(),
        nodes_in_pool: pool.len(),
    };
    Some((cost, picks.into_iter().flat_map(|(.., holds)| holds).collect()))
}

/// A lease that already has all or part of what `hold` names.
pub(crate) fn rival<'a>(ledger: &'a Ledger, hold: &Hold) -> Option<&'a Lease> {
    let overlaps = |other: &Hold| {
        other.card == hold.card && (other.partition.is_none() || other.partition == hold.partition)
    };
    let mut leases = ledger.leases_on(hold.card).iter().filter_map(|id| ledger.lease(id));
    leases
        .find(|lease| hold.partition.is_none() || lease.holds.iter().any(overlaps))
        .map(|lease| &**lease)
}
