//! Compares the speeds that `diag` measured with those of a card's siblings, its peers and its own past.
//!
//! Speeds are alike if they are of one model, power limit, level and test. Copies to and from the
//! host must also be of one kind of machine and link.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use gpuinv_model::diag::{self, Test};
use gpuinv_proto::v1::DiagSpeed;

use crate::state::{
    Ledger, NodeState,
    record::{Slot, SpeedHistory, SpeedSeries},
};

/// Minimum number of the fleet's other GPUs that set a norm. As on the node, one sibling is enough.
const MIN_PEERS: usize = 2;
/// A lone card's first speed is taken for a freak if none of this many runs comes near it.
const MAX_RUNS_ON_FIRST: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key<'a> {
    /// `None` for the whole fleet.
    node: Option<&'a str>,
    model: u64,
    power_limit_mw: Option<u32>,
    level: i32,
    test: Test,
    host: Option<Host<'a>>,
}

/// The node's product, and the link's generation and width.
type Host<'a> = (&'a str, u32, u32);

/// One value for each card, in rising order.
#[derive(Default)]
struct Population {
    steady: Vec<f32>,
    highest: Vec<f32>,
}

pub(crate) struct SpeedNorms<'a> {
    ledger: &'a Ledger,
    populations: HashMap<Key<'a>, Population, RandomState>,
}

fn key<'a>(node: &'a NodeState, slot: &Slot, series: &SpeedSeries, test: Test) -> Key<'a> {
    let host = (node.facts.product(), slot.facts.pcie_max_gen(), slot.facts.pcie_max_width());
    Key {
        node: None,
        model: node.availability(slot).make.model,
        power_limit_mw: series.power_limit_mw,
        level: series.level,
        test,
        host: Some(host).filter(|_| test.depends_on_host()),
    }
}

fn speeds(series: &SpeedSeries) -> impl Iterator<Item = (Test, &SpeedHistory)> {
    series.speeds.iter().filter_map(|speed| Some((Test::from_number(speed.test)?, speed)))
}

/// The lower of the last two speeds, so that one high value sets no norm.
fn steady(speed: &SpeedHistory) -> f32 {
    if speed.runs > 1 { speed.latest.min(speed.previous) } else { speed.latest }
}

/// The median without `own`. It is the lower of two middle values, so that one fast card makes no other slow.
fn median_of_others(sorted: &[f32], own: f32) -> Option<f32> {
    let middle = sorted.len().checked_sub(2)? / 2;
    Some(if sorted[middle] < own { sorted[middle] } else { sorted[middle + 1] })
}

/// A card's highest speed counts only as far as a second run, or other cards, confirm it.
fn own_best(speed: &SpeedHistory, others_highest: Option<f32>) -> Option<f32> {
    let confirmed = match others_highest {
        Some(others) => speed.highest.min(others),
        None if speed.runs <= MAX_RUNS_ON_FIRST => speed.first,
        None => 0.0,
    };
    (speed.runs > 1).then_some(confirmed.max(speed.second_highest))
}

/// A more thorough run says more. But it ends a shortfall only if it has none itself, and either other
/// cards have had such a run, or it reaches what the card fell short of.
fn supersedes(test: Test, later: &DiagSpeed, earlier: &DiagSpeed) -> bool {
    let is_still_short =
        || diag::references(earlier).any(|(usual, _)| test.shortfall(later.value, usual).is_some());
    later.level > earlier.level
        && !(1..earlier.slow_runs).contains(&later.slow_runs)
        && (earlier.slow_runs == 0 || later.siblings.or(later.peers).is_some() || !is_still_short())
}

/// Speeds have four digits, and are kept as `f32`. This drops the digits that widening would add.
fn widen(speed: f32) -> f64 {
    (f64::from(speed) * 1e3).round() / 1e3
}

impl<'a> SpeedNorms<'a> {
    pub(crate) fn collect(ledger: &'a Ledger) -> Self {
        let mut populations = HashMap::<_, Population, _>::default();
        for (name, node) in ledger.nodes() {
            for slot in &node.slots {
                let all_series = ledger.card_diag(slot.card).into_iter().flat_map(|it| &it.series);
                for series in all_series {
                    for (test, speed) in speeds(series) {
                        let key = key(node, slot, series, test);
                        for node in [None, Some(name)] {
                            let population = populations.entry(Key { node, ..key }).or_default();
                            population.steady.push(steady(speed));
                            population.highest.push(speed.highest);
                        }
                    }
                }
            }
        }
        for population in populations.values_mut() {
            population.steady.sort_unstable_by(f32::total_cmp);
            population.highest.sort_unstable_by(f32::total_cmp);
        }
        Self { ledger, populations }
    }

    /// The current speeds of the card in a slot, those of its newest run first.
    pub(crate) fn judge(&self, slot: &'a Slot) -> Vec<DiagSpeed> {
        self.judge_if(slot, |_| true)
    }

    /// Those of them that fell short in at least so many runs in a row.
    pub(super) fn short_speeds(&self, slot: &'a Slot, runs: u32) -> Vec<DiagSpeed> {
        self.judge_if(slot, |speed| speed.slow_runs >= runs)
    }

    fn judge_if(&self, slot: &'a Slot, is_wanted: impl Fn(&DiagSpeed) -> bool) -> Vec<DiagSpeed> {
        let mut judged = Vec::new();
        let Some(card) = self.ledger.card_diag(slot.card) else { return judged };
        let Some(node) = self.ledger.node(&slot.node) else { return judged };
        let mut all = Vec::<(Test, DiagSpeed)>::new();
        for series in card.current_series() {
            for (test, history) in speeds(series) {
                let speed = self.compare(key(node, slot, series, test), &slot.node, history);
                let mut later = all.iter().filter(|(other, _)| *other == test);
                if !later.any(|(_, later)| supersedes(test, later, &speed)) {
                    all.push((test, speed));
                }
            }
        }
        for (test, speed) in all.into_iter().filter(|(_, speed)| is_wanted(speed)) {
            judged.push(DiagSpeed { test: test.name().to_owned(), ..speed });
        }
        judged
    }

    fn compare(&self, key: Key<'a>, node: &'a str, speed: &SpeedHistory) -> DiagSpeed {
        let board = self.populations.get(&Key { node: Some(node), ..key });
        let fleet = self.populations.get(&key);
        let size = |population: Option<&Population>| population.map_or(0, |it| it.steady.len());
        let peers = fleet.filter(|_| size(fleet) > MIN_PEERS.max(size(board)));
        let usual = |population: &Population| median_of_others(&population.steady, steady(speed));
        let others_highest = fleet.and_then(|it| median_of_others(&it.highest, speed.highest));
        let mut judged = DiagSpeed {
            level: key.level,
            value: widen(speed.latest),
            siblings: board.and_then(usual).map(widen),
            peers: peers.and_then(usual).map(widen),
            own_best: own_best(speed, others_highest).map(widen),
            ..DiagSpeed::default()
        };
        let is_short = |value: &f32| {
            diag::references(&judged)
                .any(|(usual, _)| key.test.shortfall(widen(*value), usual).is_some())
        };
        let last_runs = [speed.latest, speed.previous].into_iter().take(speed.runs as usize);
        judged.slow_runs = last_runs.take_while(is_short).count() as u32;
        judged
    }
}
