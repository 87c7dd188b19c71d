//! Reports on a period that follow the ledger through it: failures and availability.

mod condition;
mod replacements;
mod tables;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ops::Range,
};

use condition::{Condition, critical_since_ms, is_being_serviced, is_watched};
use gpuinv_model::Value;
use gpuinv_proto::v1::Health;
pub(crate) use replacements::{Replacement, replacements};

use crate::{
    error::RequestError,
    policy::{Policy, XidClass},
    query::{PastQuery, Selected, touched::touched_nodes},
    state::{
        Fleet, Ledger,
        record::{FaultRecord, FindingRecord, Record, Slot},
    },
};

const MAX_GROUPS: usize = 100_000;

/// The position of a group, and a card.
type Member = (usize, u64);

#[derive(Default)]
struct Sums {
    by_condition_ms: [i64; Condition::COUNT],
    watched_ms: i64,
    faults: i64,
    critical: i64,
    replaced: i64,
    repairs: i64,
    repair_ms: i64,
    unrepaired: i64,
}

impl Sums {
    fn length_ms(&self) -> i64 {
        self.by_condition_ms.iter().sum()
    }
}

/// A chosen GPU, as it has been since its node was last read.
struct Reading {
    member: Member,
    condition: Condition,
    is_watched: bool,
}

/// A slot's time from a fault until it is fit again, with the same card or another.
struct Outage {
    since_ms: i64,
    /// The card that failed. `None` if it was not chosen.
    member: Option<Member>,
}

#[derive(Default)]
struct NodeProgress {
    read_ms: i64,
    readings: Vec<Reading>,
    /// By slot.
    outages: HashMap<String, Outage>,
}

enum Failure {
    Fault,
    CriticalFinding,
}

pub(crate) struct ReliabilityReport<'a> {
    /// The present fleet.
    fleet: &'a Fleet,
    targets: &'a Selected,
    policy: &'a Policy,
    query: PastQuery,
    period: Range<i64>,
    /// The keys of each group.
    groups: Vec<Vec<Value>>,
    group_by_keys: HashMap<String, usize>,
    sums: HashMap<Member, Sums>,
    nodes: HashMap<String, NodeProgress>,
    /// The nodes that must be read again.
    touched: BTreeSet<String>,
    /// The failures since the last update, with their nodes and cards.
    failures: Vec<(Failure, String, u64)>,
    /// Each critical finding's card, rule, detail and start. A renamed node's findings open again.
    seen_findings: HashSet<(u64, String, String, i64)>,
}

impl<'a> ReliabilityReport<'a> {
    /// The first [`Self::update`] reads all nodes of `start`, which is a ledger from before the period.
    pub(crate) fn new(
        fleet: &'a Fleet,
        targets: &'a Selected,
        policy: &'a Policy,
        query: PastQuery,
        period: Range<i64>,
        start: &Ledger,
    ) -> Self {
        let touched = start.nodes().map(|(name, _)| name.to_owned()).collect();
        let (groups, group_by_keys, sums, nodes, failures, seen_findings) = Default::default();
        Self {
            fleet,
            targets,
            policy,
            query,
            period,
            groups,
            group_by_keys,
            sums,
            nodes,
            touched,
            failures,
            seen_findings,
        }
    }

    /// Notes that a record is about to change.
    pub(crate) fn touch(&mut self, ledger: &Ledger, record: &Record) {
        self.touched.extend(touched_nodes(ledger, record));
        match record {
            Record::Fault(new) => self.note_fault(ledger, new),
            Record::Finding(new) => self.note_finding(ledger, new),
            _ => {}
        }
    }

    /// A burst counts once, from when it is known to be more than a program's mistake or a notice.
    fn note_fault(&mut self, ledger: &Ledger, new: &FaultRecord) {
        let counts = |record: &FaultRecord| self.policy.class_of(&record.fault) > XidClass::Ignore;
        let mut known = ledger.faults(&new.owner()).iter();
        let is_counted = known.any(|old| old.fault.id == new.fault.id && counts(old));
        if let Some(card) = new.card.filter(|_| counts(new) && !is_counted) {
            self.failures.push((Failure::Fault, new.node.clone(), card));
        }
    }

    fn note_finding(&mut self, ledger: &Ledger, new: &FindingRecord) {
        let counts = |it: &FindingRecord| it.counts() && it.finding.severity() == Health::Critical;
        let (finding, Some(card)) = (&new.finding, new.finding.card_id) else { return };
        let mut known = ledger.node(&finding.node).into_iter().flat_map(|node| &node.findings);
        if !counts(new) || known.any(|old| old.identity() == new.identity() && counts(old)) {
            return;
        }
        let identity = (card, finding.rule.clone(), new.detail.clone(), finding.since_ms);
        if self.seen_findings.insert(identity) {
            self.failures.push((Failure::CriticalFinding, finding.node.clone(), card));
        }
    }

    /// Reads what has been touched, once `past` has all the changes up to a time.
    pub(crate) fn update(&mut self, past: &Fleet, time_ms: i64) -> Result<(), RequestError> {
        for name in std::mem::take(&mut self.touched) {
            if self.targets.may_include(&name) {
                self.read_node(past, name, time_ms);
            }
        }
        if time_ms < self.period.start {
            self.failures.clear();
        }
        for (failure, node, card) in std::mem::take(&mut self.failures) {
            let seat = past.view(&node, 0).and_then(|node| Some((node, node.state.slot_of(card)?)));
            let is_serviced = seat.is_some_and(|(node, slot)| is_being_serviced(node, slot));
            match (failure, self.sums_of(past, &node, card)) {
                (Failure::Fault, Some(sums)) => sums.faults += 1,
                (Failure::CriticalFinding, Some(sums)) if !is_serviced => sums.critical += 1,
                _ => {}
            }
        }
        if self.groups.len() > MAX_GROUPS {
            return Err(RequestError::Invalid(format!(
                "these fields have over {MAX_GROUPS} values in that period; ask for a shorter one, or for fewer nodes"
            )));
        }
        Ok(())
    }

    /// Counts a replacement against the card that went. `past` is from just before.
    pub(crate) fn add_replacement(&mut self, past: &Fleet, replacement: &Replacement) {
        if let Some(sums) = self.sums_of(past, &replacement.node, replacement.card) {
            sums.replaced += 1;
        }
    }

    /// Counts the rest of the period, once `past` is at its end.
    pub(crate) fn finish(&mut self, past: &Fleet) {
        for (name, mut progress) in std::mem::take(&mut self.nodes) {
            self.add_time(&mut progress, self.period.end);
            for (slot, outage) in progress.outages {
                let slot = past.ledger.node(&name).and_then(|node| node.slot(&slot));
                let is_expected = slot.is_some_and(|slot| is_in_service(&past.ledger, slot));
                if let Some(member) = outage.member.filter(|_| is_expected) {
                    self.sums.entry(member).or_default().unrepaired += 1;
                }
            }
        }
    }

    fn read_node(&mut self, past: &Fleet, name: String, time_ms: i64) {
        let known = self.nodes.remove(&name);
        let is_first = known.is_none();
        let mut progress = known.unwrap_or_default();
        self.add_time(&mut progress, time_ms);
        if let Some(node) = past.view(&name, 0) {
            for ((card, keys), slot) in self.query.read_cards(node).into_iter().zip(node.slots()) {
                if !is_in_service(&past.ledger, slot) {
                    continue;
                }
                let keys = keys.filter(|_| self.targets.includes(&name, &slot.facts.slot, card));
                let member = keys.map(|keys| (self.group(keys), card));
                let condition = Condition::read(node, slot, self.policy);
                if condition.is_faulty() {
                    let earlier_ms =
                        critical_since_ms(node, slot, self.policy).filter(|_| is_first);
                    let outage = Outage { since_ms: earlier_ms.unwrap_or(time_ms), member };
                    progress.outages.entry(slot.facts.slot.clone()).or_insert(outage);
                } else if condition == Condition::Fit
                    && let Some(outage) = progress.outages.remove(&slot.facts.slot)
                {
                    self.add_repair(outage, time_ms);
                }
                let is_watched = is_watched(node, slot);
                progress.readings.extend(member.map(|member| Reading {
                    member,
                    condition,
                    is_watched,
                }));
            }
        }
        self.nodes.insert(name, progress);
    }

    /// Uses up a node's readings, which held until a time.
    fn add_time(&mut self, progress: &mut NodeProgress, until_ms: i64) {
        let length_ms = until_ms - progress.read_ms.max(self.period.start);
        progress.read_ms = until_ms;
        for reading in progress.readings.drain(..).filter(|_| length_ms > 0) {
            let sums = self.sums.entry(reading.member).or_default();
            sums.by_condition_ms[reading.condition as usize] += length_ms;
            if reading.is_watched {
                sums.watched_ms += length_ms;
            }
        }
    }

    /// A repair belongs to the period in which it ends.
    fn add_repair(&mut self, outage: Outage, time_ms: i64) {
        if let Some(member) = outage.member.filter(|_| time_ms >= self.period.start) {
            let sums = self.sums.entry(member).or_default();
            sums.repairs += 1;
            sums.repair_ms += (time_ms - outage.since_ms).max(0);
        }
    }

    /// `None` for a card that is not chosen.
    fn sums_of(&mut self, past: &Fleet, node: &str, card: u64) -> Option<&mut Sums> {
        // The kernel's log can tell of a time before the card was first seen.
        let fleet = if past.ledger.card(card).is_some() { past } else { self.fleet };
        let mut stays = fleet.ledger.card(card).into_iter().flat_map(|card| &card.stays);
        let slot = stays.rfind(|stay| stay.node == node).map_or("", |stay| &stay.slot);
        if !self.targets.includes(node, slot, card) {
            return None;
        }
        let group = self.group(self.query.read_last_known(fleet, node, Some(card))?);
        Some(self.sums.entry((group, card)).or_default())
    }

    fn group(&mut self, keys: Vec<Value>) -> usize {
        *self.group_by_keys.entry(format!("{keys:?}")).or_insert_with(|| {
            self.groups.push(keys);
            self.groups.len() - 1
        })
    }
}

/// A card that two nodes list counts in the one that it came to last.
fn is_in_service(ledger: &Ledger, slot: &Slot) -> bool {
    let home = ledger.slots_of(slot.card).into_iter().next();
    !ledger.is_retired(slot.card)
        && home.is_none_or(|home| (&home.node, &home.facts.slot) == (&slot.node, &slot.facts.slot))
}
