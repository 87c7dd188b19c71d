//! The group that each card belonged to at each time of a period.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use foldhash::HashMap;
use gpuinv_model::{Value, time::DAY};

use super::{PastQuery, Selected, touched::touched_nodes};
use crate::{
    error::RequestError,
    state::{Fleet, Ledger, record::Record},
};

const MAX_SEGMENTS: usize = 1_000_000;
const MAX_GROUPS: usize = 100_000;

pub(crate) struct Timeline {
    pub(super) query: PastQuery,
    /// The keys of each group.
    pub(super) groups: Vec<Vec<Value>>,
    group_by_keys: HashMap<String, u32>,
    /// Each card's segments, by node. The first segment has no start, and the last has no end.
    nodes: HashMap<String, BTreeMap<u64, Vec<Segment>>>,
    segment_count: usize,
    /// The nodes that must be read again.
    touched: BTreeSet<String>,
}

#[derive(Clone, Copy)]
struct Segment {
    since_ms: i64,
    /// `None` while the card is not chosen.
    group: Option<u32>,
}

impl Timeline {
    /// The first [`Self::update`] reads all nodes of this ledger.
    pub(crate) fn new(query: PastQuery, ledger: &Ledger) -> Self {
        let touched = ledger.nodes().map(|(name, _)| name.to_owned()).collect();
        let (groups, group_by_keys, nodes) = Default::default();
        Self { query, groups, group_by_keys, nodes, segment_count: 0, touched }
    }

    /// Notes that a record is about to change.
    pub(crate) fn touch(&mut self, ledger: &Ledger, record: &Record) {
        self.touched.extend(touched_nodes(ledger, record));
    }

    /// Reads the touched nodes again, and records their cards' groups from `time_ms` on.
    pub(crate) fn update(
        &mut self,
        fleet: &Fleet,
        targets: &Selected,
        time_ms: i64,
    ) -> Result<(), RequestError> {
        for name in std::mem::take(&mut self.touched) {
            let Some(node) = fleet.view(&name, 0).filter(|_| targets.may_include(&name)) else {
                continue;
            };
            for ((card, keys), slot) in self.query.read_cards(node).into_iter().zip(node.slots()) {
                let keys = keys.filter(|_| targets.includes(&name, &slot.facts.slot, card));
                self.set_group(&name, card, time_ms, keys);
            }
        }
        if self.segment_count > MAX_SEGMENTS || self.groups.len() > MAX_GROUPS {
            return Err(RequestError::Invalid(format!(
                "these fields change over {MAX_SEGMENTS} times, or have over {MAX_GROUPS} values, in that period; ask for a shorter one, or for fewer nodes"
            )));
        }
        Ok(())
    }

    fn set_group(&mut self, node: &str, card: u64, time_ms: i64, keys: Option<Vec<Value>>) {
        let group = keys.map(|keys| {
            *self.group_by_keys.entry(format!("{keys:?}")).or_insert_with(|| {
                self.groups.push(keys);
                self.groups.len() as u32 - 1
            })
        });
        let segments = self.nodes.entry(node.to_owned()).or_default().entry(card).or_default();
        if segments.last().is_none_or(|last| last.group != group) {
            let since_ms = if segments.is_empty() { i64::MIN } else { time_ms };
            segments.push(Segment { since_ms, group });
            self.segment_count += 1;
        }
    }

    /// Gives a group to a card that was used in a node, though the ledger of the period never has it there.
    pub(super) fn complete(&mut self, fleet: &Fleet, targets: &Selected, node: &str, card: u64) {
        if self.segments(node, card).is_empty() {
            let keys = self.query.read_last_known(fleet, node, Some(card));
            self.set_group(node, card, i64::MIN, keys.filter(|_| targets.includes(node, "", card)));
        }
    }

    fn segments(&self, node: &str, card: u64) -> &[Segment] {
        self.nodes.get(node).and_then(|cards| cards.get(&card)).map_or(&[], |segments| segments)
    }

    /// The parts of a period in which a card was chosen, each with its group.
    pub(crate) fn pieces(
        &self,
        node: &str,
        card: u64,
        period: Range<i64>,
    ) -> impl Iterator<Item = (Range<i64>, u32)> {
        let segments = self.segments(node, card);
        let first = segments.partition_point(|it| it.since_ms <= period.start).saturating_sub(1);
        let overlapping =
            (first..segments.len()).take_while(move |&at| segments[at].since_ms < period.end);
        overlapping.filter_map(move |at| {
            let until_ms = segments.get(at + 1).map_or(i64::MAX, |next| next.since_ms);
            let piece = segments[at].since_ms.max(period.start)..until_ms.min(period.end);
            Some((piece, segments[at].group?))
        })
    }

    /// The parts of a period in which the same cards of a node were chosen, each with those cards.
    pub(crate) fn windows(&self, node: &str, period: &Range<i64>) -> Vec<(Range<i64>, Vec<u64>)> {
        let Some(cards) = self.nodes.get(node) else { return Vec::new() };
        let changes = cards.values().flatten().map(|segment| segment.since_ms);
        let cuts =
            changes.filter(|time_ms| period.contains(time_ms)).chain([period.start, period.end]);
        let cuts = Vec::from_iter(BTreeSet::from_iter(cuts));
        let windows = cuts.windows(2).map(|pair| {
            let is_chosen =
                |&card: &u64| self.pieces(node, card, pair[0]..pair[1]).next().is_some();
            (pair[0]..pair[1], Vec::from_iter(cards.keys().copied().filter(is_chosen)))
        });
        windows.filter(|(_, cards)| !cards.is_empty()).collect()
    }

    /// The nodes that have a card whose group changes within a day, by the start of that day.
    pub(crate) fn changes_by_day(&self) -> BTreeMap<i64, BTreeSet<String>> {
        let mut days = BTreeMap::<_, BTreeSet<_>>::new();
        for (node, cards) in &self.nodes {
            for segment in cards.values().flat_map(|segments| &segments[1..]) {
                days.entry(segment.since_ms - segment.since_ms % DAY)
                    .or_default()
                    .insert(node.clone());
            }
        }
        days
    }

    /// The nodes that existed in the period, including retired ones.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &str> {
        self.nodes.keys().map(String::as_str)
    }

    /// An estimate of the timeline's size in memory.
    pub(crate) fn bytes(&self) -> usize {
        self.segment_count * 100
    }
}
