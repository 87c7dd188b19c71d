//! Tells whether a card's trouble followed it, or stayed with its slot.

use std::{collections::BTreeMap, sync::OnceLock};

use gpuinv_model::time::{self, DAY};
use gpuinv_proto::v1::{Suspect, Trouble};

use crate::{
    policy::{Policy, XidClass},
    state::{
        Fleet,
        ledger::FaultOwner,
        record::{Card, Stay},
    },
};

/// A shorter time without a failure proves nothing.
const MIN_CLEAN_TIME: i64 = DAY;

/// A node's present name, and a slot of it.
type Place<'a> = (&'a str, &'a str);

/// A card's time in one slot.
struct Visit<'a> {
    place: Place<'a>,
    since_ms: i64,
    length_ms: i64,
    has_failed: bool,
}

pub(super) struct Troubles<'a> {
    fleet: &'a Fleet,
    policy: &'a Policy,
    /// Made only once a card has failed.
    cards_by_place: OnceLock<BTreeMap<Place<'a>, Vec<&'a Card>>>,
}

impl<'a> Troubles<'a> {
    pub(super) fn new(fleet: &'a Fleet, policy: &'a Policy) -> Self {
        Self { fleet, policy, cards_by_place: OnceLock::new() }
    }

    /// `None` for a card that has never failed.
    pub(super) fn judge(&self, card: &'a Card) -> Option<Trouble> {
        let visits = self.visits(card);
        let last = visits.iter().rfind(|visit| visit.has_failed)?;
        let here = name(last.place);
        if let Some(other) = visits.iter().find(|it| it.has_failed && it.place != last.place) {
            let evidence = format!("It failed in {}, and again in {here}.", name(other.place));
            return Some(Trouble { suspect: Suspect::Card.into(), evidence });
        }
        let others = self.cards_in(last.place).iter().filter(|other| other.id != card.id);
        let others = others.flat_map(|other| self.visits(other));
        let others = Vec::from_iter(others.filter(|visit| visit.place == last.place));
        let clean_time = |visits: &[Visit]| {
            let later = visits.iter().filter(|visit| visit.since_ms > last.since_ms);
            let length_ms = later.map(|visit| visit.length_ms).sum();
            (length_ms >= MIN_CLEAN_TIME).then(|| time::rounded(length_ms))
        };
        let since = clean_time(&visits)
            .map(|time| format!(" It has since run for {time} without failing."));
        let (suspect, finding) = if others.iter().any(|visit| visit.has_failed) {
            (Suspect::Slot, "Another card failed there too.".to_owned())
        } else if let Some(time) = clean_time(&others) {
            // If both have been well since, fitting them anew may have been the cure.
            let suspect = if since.is_none() { Suspect::Card } else { Suspect::Unspecified };
            (suspect, format!("Another card has since run there for {time} without failing."))
        } else {
            (Suspect::Unspecified, "No other card has run there for a day since.".to_owned())
        };
        let evidence = format!("It failed only in {here}. {finding}{}", since.unwrap_or_default());
        Some(Trouble { suspect: suspect.into(), evidence })
    }

    fn visits(&self, card: &'a Card) -> Vec<Visit<'a>> {
        let failures = self.failure_times(card);
        // A failure from before the card was first seen belongs to its first stay.
        let stay_at = |time_ms| card.stays.partition_point(|it| it.since_ms <= time_ms).max(1) - 1;
        let visit = |(at, stay): (usize, &'a Stay)| {
            let place = self.place(stay);
            let next_ms = card.stays.get(at + 1).map(|next| next.since_ms);
            let seen_ms = self.fleet.live.node(place.0).and_then(|live| live.last_seen_ms);
            let until_ms = [stay.until_ms, next_ms, seen_ms].into_iter().flatten().min();
            Visit {
                place,
                since_ms: stay.since_ms,
                length_ms: until_ms.map_or(0, |until_ms| (until_ms - stay.since_ms).max(0)),
                has_failed: failures.iter().any(|&time_ms| stay_at(time_ms) == at),
            }
        };
        card.stays.iter().enumerate().map(visit).collect()
    }

    /// Faults that are no program's mistake, breakdowns, and failed tests.
    fn failure_times(&self, card: &Card) -> Vec<i64> {
        let ledger = &self.fleet.ledger;
        let faults = ledger.faults(&FaultOwner::Card(card.id)).iter().map(|record| &record.fault);
        let faults = faults.filter(|fault| self.policy.class_of(fault) > XidClass::Ignore);
        let mut times = Vec::from_iter(faults.map(|fault| fault.first_time_ms));
        times.extend(card.breakdowns.iter().map(|breakdown| breakdown.time_ms));
        if let Some(diag) = ledger.card_diag(card.id) {
            times.extend(&diag.failures_ms);
            times.extend(diag.failed.as_ref().map(|run| run.end_ms));
        }
        times
    }

    fn place(&self, stay: &'a Stay) -> Place<'a> {
        (self.fleet.ledger.present_name(&stay.node), &stay.slot)
    }

    fn cards_in(&self, place: Place<'a>) -> &[&'a Card] {
        let index = self.cards_by_place.get_or_init(|| {
            let mut index = BTreeMap::<_, Vec<&Card>>::new();
            for card in self.fleet.ledger.cards() {
                for stay in &card.stays {
                    let cards = index.entry(self.place(stay)).or_default();
                    if cards.last().is_none_or(|last| last.id != card.id) {
                        cards.push(card);
                    }
                }
            }
            index
        });
        index.get(&place).map_or(&[], |cards| cards)
    }
}

fn name((node, slot): Place) -> String {
    format!("{node}/{slot}")
}

#[cfg(test)]
mod tests {
    use gpuinv_model::time::HOUR;

    use super::*;
    use crate::testing::Cluster;

    /// Two nodes with one card each. The first card has logged this Xid, and then the two have changed places.
    fn swapped_after(code: u32) -> Cluster {
        let mut cluster = Cluster::joined(2, 1);
        cluster.log_xid(0, 0, code);
        cluster.tick();
        let [first, second] = &mut cluster.agents[..] else { unreachable!() };
        std::mem::swap(&mut first.gpus, &mut second.gpus);
        (0..2).for_each(|node| cluster.reboot(node));
        cluster.tick();
        cluster
    }

    fn judge(cluster: &Cluster) -> Option<(Suspect, String)> {
        let fleet = &cluster.fixture.fleet;
        let card = fleet.ledger.cards_named("S-0.0").next().unwrap();
        let trouble = Troubles::new(fleet, &cluster.policy).judge(card)?;
        Some((trouble.suspect(), trouble.evidence))
    }

    fn wait(cluster: &mut Cluster, length_ms: i64) {
        cluster.fixture.now_ms += length_ms;
        cluster.tick();
    }

    #[test]
    fn trouble_follows_the_card_or_stays_with_the_slot() {
        for (node, expected) in [(1, Suspect::Card), (0, Suspect::Slot)] {
            let mut cluster = swapped_after(48);
            assert_eq!(judge(&cluster).unwrap().0, Suspect::Unspecified);
            cluster.log_xid(node, 0, 119);
            cluster.tick();
            assert_eq!(judge(&cluster).unwrap().0, expected);
        }
    }

    #[test]
    fn a_programs_mistake_points_to_nothing() {
        assert_eq!(judge(&swapped_after(13)), None);
        let mut cluster = swapped_after(48);
        (0..2).for_each(|node| cluster.log_xid(node, 0, 31));
        wait(&mut cluster, 3 * DAY);
        let evidence = "It failed only in n0/0000:00:00.0. Another card has since run there for 3d \
                        without failing. It has since run for 3d without failing.";
        assert_eq!(judge(&cluster), Some((Suspect::Unspecified, evidence.to_owned())));
    }

    #[test]
    fn trouble_has_left_with_a_card_once_its_successor_has_run_for_a_day() {
        let mut cluster = Cluster::joined(1, 1);
        cluster.log_xid(0, 0, 48);
        cluster.tick();
        cluster.agents[0].gpus[0] = crate::testing::gpu(0, "spare");
        cluster.tick();
        wait(&mut cluster, 23 * HOUR);
        assert_eq!(judge(&cluster).unwrap().0, Suspect::Unspecified);
        wait(&mut cluster, HOUR);
        assert_eq!(judge(&cluster).unwrap().0, Suspect::Card);
    }
}
