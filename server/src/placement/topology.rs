//! The healthiest and best connected set among one node's free GPUs.

use std::ops::Add;

use gpuinv_model::topology::{Connection, Distance, connection, distance};
use gpuinv_proto::v1::GpuFacts;

use super::offers::Unit;
use crate::state::record::Hold;

/// The most sets that are tried one by one, enough for 8 of 16 GPUs. Beyond that, a greedy search grows
/// one set from each GPU.
const MAX_SETS: u64 = 20_000;

/// The worst connection in a set, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// NVLink or XGMI between all, or nothing to connect.
    Linked,
    Pcie(Distance),
    Unknown,
}

/// The quality of a chosen set. It is compared field by field, and less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Quality {
    pub warnings: usize,
    pub tier: Tier,
}

impl Quality {
    pub(super) const BEST: Self = Self { warnings: 0, tier: Tier::Linked };
}

/// The score of a GPU, a pair or a set. It is compared field by field, and more is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Score {
    healthy: i64,
    links: i64,
    pcie: i64,
    network: i64,
}

impl Add for Score {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            healthy: self.healthy + other.healthy,
            links: self.links + other.links,
            pcie: self.pcie + other.pcie,
            network: self.network + other.network,
        }
    }
}

fn nearness(distance: Option<Distance>) -> i64 {
    distance.map_or(0, |distance| Distance::Sys as i64 - distance as i64 + 1)
}

pub(super) fn pair_score(a: &GpuFacts, b: &GpuFacts) -> Score {
    let links = match connection(a, b) {
        Some(Connection::NvLink(links)) => links.into(),
        Some(Connection::Xgmi) => 1,
        _ => 0,
    };
    let pcie = nearness(
        a.attachment.as_ref().zip(b.attachment.as_ref()).and_then(|(a, b)| distance(a, b)),
    );
    Score { links, pcie, ..Score::default() }
}

fn gpu_score(unit: &Unit) -> Score {
    let cards = &unit.slot.facts.nearest_network_cards;
    let nearest = cards.first().and_then(|card| Distance::named(&card.distance));
    Score { healthy: (!unit.has_warning).into(), network: nearness(nearest), ..Score::default() }
}

fn tier(a: &GpuFacts, b: &GpuFacts) -> Tier {
    match connection(a, b) {
        Some(Connection::Pcie(distance)) => Tier::Pcie(distance),
        Some(_) => Tier::Linked,
        None => Tier::Unknown,
    }
}

/// Chooses `count` of the units. There must be at least that many.
pub(super) fn choose_best(units: &[Unit], count: usize) -> (Quality, Vec<Hold>) {
    let (set, tier): (Vec<_>, _) = if units.iter().any(|unit| unit.partition.is_some()) {
        // MIG devices cannot reach each other, so they are only packed: the fullest GPUs first.
        let mut by_gpu: Vec<_> = units.chunk_by(|a, b| a.slot.card == b.slot.card).collect();
        by_gpu.sort_by_key(|units| (units[0].has_warning, units.len()));
        (by_gpu.into_iter().flatten().take(count).collect(), Tier::Linked)
    } else {
        let set: Vec<_> = best_set(units, count).into_iter().map(|at| &units[at]).collect();
        let pairs =
            set.iter().enumerate().flat_map(|(at, b)| set[..at].iter().map(move |a| (a, b)));
        let worst = pairs.map(|(a, b)| tier(&a.slot.facts, &b.slot.facts)).max();
        (set, worst.unwrap_or(Tier::Linked))
    };
    let warnings = set.iter().filter(|unit| unit.has_warning).count();
    (Quality { warnings, tier }, set.into_iter().map(Unit::hold).collect())
}

/// The positions of the set with the highest score. A tie goes to the set that leaves the best
/// GPUs free.
fn best_set(gpus: &[Unit], count: usize) -> Vec<usize> {
    if count >= gpus.len() {
        return (0..gpus.len()).collect();
    }
    let row = |a: usize| {
        (0..=a)
            .map(|b| {
                if a == b {
                    gpu_score(&gpus[a])
                } else {
                    pair_score(&gpus[b].slot.facts, &gpus[a].slot.facts)
                }
            })
            .collect()
    };
    let search = Search { scores: (0..gpus.len()).map(row).collect(), count };
    let mut best: Option<((Score, Score), Vec<usize>)> = None;
    let mut consider = |set: &[usize]| {
        let score = search.score(set);
        if best.as_ref().is_some_and(|((best, _), _)| score < *best) {
            return;
        }
        let rest: Vec<_> = (0..gpus.len()).filter(|at| !set.contains(at)).collect();
        let worth = (score, search.score(&rest));
        if best.as_ref().is_none_or(|(best, _)| worth > *best) {
            best = Some((worth, set.to_vec()));
        }
    };
    let smaller = count.min(gpus.len() - count) as u64;
    let sets = (0..smaller).try_fold(1, |sets, n| {
        Some(sets * (gpus.len() as u64 - n) / (n + 1)).filter(|&sets| sets <= MAX_SETS)
    });
    match sets {
        Some(_) => search.each_set(&mut Vec::new(), &mut consider),
        None => (0..gpus.len()).for_each(|seed| consider(&search.grown_from(seed))),
    }
    best.map(|(_, set)| set).unwrap_or_default()
}

struct Search {
    /// A triangular matrix: each pair's score is below the diagonal, and each GPU's own is on it.
    scores: Vec<Vec<Score>>,
    count: usize,
}

impl Search {
    /// `set` is sorted.
    fn score(&self, set: &[usize]) -> Score {
        let cells = set
            .iter()
            .enumerate()
            .flat_map(|(at, &a)| set[..=at].iter().map(move |&b| self.scores[a][b]));
        cells.fold(Score::default(), Score::add)
    }

    fn each_set(&self, set: &mut Vec<usize>, visit: &mut impl FnMut(&[usize])) {
        if set.len() == self.count {
            return visit(set);
        }
        for next in
            set.last().map_or(0, |last| last + 1)..=self.scores.len() - (self.count - set.len())
        {
            set.push(next);
            self.each_set(set, visit);
            set.pop();
        }
    }

    fn grown_from(&self, seed: usize) -> Vec<usize> {
        let mut gains: Vec<_> =
            (0..self.scores.len()).map(|at| Some(self.scores[at][at])).collect();
        let (mut set, mut next) = (Vec::new(), Some(seed));
        while let Some(added) = next.filter(|_| set.len() < self.count) {
            set.push(added);
            gains[added] = None;
            for (at, gain) in gains.iter_mut().enumerate() {
                *gain = gain.map(|gain| gain + self.scores[at.max(added)][at.min(added)]);
            }
            next = (0..gains.len())
                .rev()
                .filter(|&at| gains[at].is_some())
                .max_by_key(|&at| gains[at]);
        }
        set.sort();
        set
    }
}
