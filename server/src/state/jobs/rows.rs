//! Shares as the store keeps them: in columns, and with work and energy in units a thousand times
//! as large. A month has millions, and their last digits are noise that does not compress.

use super::{CardShare, JobShares, NodeShares, Share};
use crate::state::stored::SharesRow;

const UNIT: i64 = 1000;

impl Share {
    pub(super) fn in_large_units(self) -> Self {
        self.with_amounts(|amount| amount.saturating_add(UNIT / 2).div_euclid(UNIT))
    }

    pub(super) fn in_small_units(self) -> Self {
        self.with_amounts(|amount| amount.saturating_mul(UNIT))
    }

    /// What a row gives back of it.
    pub(super) fn rounded(self) -> Self {
        self.in_large_units().in_small_units()
    }

    fn with_amounts(self, convert: impl Fn(i64) -> i64) -> Self {
        Self {
            util_percent_ms: convert(self.util_percent_ms),
            sm_percent_ms: convert(self.sm_percent_ms),
            energy_mj: convert(self.energy_mj),
            ..self
        }
    }
}

impl From<&NodeShares> for SharesRow {
    fn from(shares: &NodeShares) -> Self {
        let cards = shares.jobs.iter().flat_map(|job| &job.cards);
        let stored = |card: &CardShare| CardShare { share: card.share.in_large_units(), ..*card };
        let cards = Vec::from_iter(cards.map(stored));
        let column = |read: fn(&CardShare) -> i64| match cards.iter().all(|it| read(it) == 0) {
            true => Vec::new(),
            false => cards.iter().map(read).collect(),
        };
        let differences = |read| {
            let difference =
                |last: &mut i64, it: i64| Some(it.wrapping_sub(std::mem::replace(last, it)));
            column(read).into_iter().scan(0, difference).collect()
        };
        Self {
            holders: shares.jobs.iter().map(|job| job.holder.clone()).collect(),
            card_counts: shares.jobs.iter().map(|job| job.cards.len() as u32).collect(),
            cards: differences(|it| it.card as i64),
            held_ms: differences(|it| it.share.held_ms),
            before_s: differences(|it| it.before_s.into()),
            after_s: differences(|it| it.after_s.into()),
            util_unknown_ms: column(|it| it.share.util_unknown_ms),
            sm_unknown_ms: column(|it| it.share.sm_unknown_ms),
            unmetered_ms: column(|it| it.share.unmetered_ms),
            idle_ms: column(|it| it.share.idle_ms),
            util_percent_s: column(|it| it.share.util_percent_ms),
            sm_percent_s: column(|it| it.share.sm_percent_ms),
            energy_j: column(|it| it.share.energy_mj),
        }
    }
}

impl SharesRow {
    /// `None` for a damaged row.
    pub(super) fn into_shares(mut self) -> Option<NodeShares> {
        // No card has the id 0, so that column is never left out.
        let count: u64 = self.card_counts.iter().copied().map(u64::from).sum();
        if count != self.cards.len() as u64 || self.holders.len() != self.card_counts.len() {
            return None;
        }
        for column in [&mut self.cards, &mut self.held_ms, &mut self.before_s, &mut self.after_s] {
            (1..column.len()).for_each(|at| column[at] = column[at].wrapping_add(column[at - 1]));
        }
        let holders = std::mem::take(&mut self.holders);
        let mut cards = (0..self.cards.len()).map(|at| self.card(at));
        let job = |(holder, &count): (_, &u32)| JobShares {
            holder,
            cards: cards.by_ref().take(count as usize).collect(),
        };
        Some(NodeShares { jobs: holders.into_iter().zip(&self.card_counts).map(job).collect() })
    }

    fn card(&self, at: usize) -> CardShare {
        let read = |column: &[i64]| column.get(at).copied().unwrap_or(0);
        let share = Share {
            held_ms: read(&self.held_ms),
            util_unknown_ms: read(&self.util_unknown_ms),
            util_percent_ms: read(&self.util_percent_s),
            sm_unknown_ms: read(&self.sm_unknown_ms),
            sm_percent_ms: read(&self.sm_percent_s),
            unmetered_ms: read(&self.unmetered_ms),
            energy_mj: read(&self.energy_j),
            idle_ms: read(&self.idle_ms),
        };
        CardShare {
            card: read(&self.cards) as u64,
            share: share.in_small_units(),
            before_s: read(&self.before_s) as i32,
            after_s: read(&self.after_s) as i32,
            follows_change: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::series::Sums;

    fn card() -> impl Strategy<Value = CardShare> {
        let amount = || prop_oneof![Just(0), -(1i64 << 40)..1 << 40];
        (1..u64::MAX, vec(amount(), 8), -600..3600i32, 0..3600i32).prop_map(
            |(card, amounts, before_s, after_s)| {
                let share = Share {
                    held_ms: amounts[0],
                    util_unknown_ms: amounts[1],
                    util_percent_ms: amounts[2],
                    sm_unknown_ms: amounts[3],
                    sm_percent_ms: amounts[4],
                    unmetered_ms: amounts[5],
                    energy_mj: amounts[6],
                    idle_ms: amounts[7],
                };
                CardShare {
                    card,
                    share: share.in_small_units(),
                    before_s,
                    after_s,
                    follows_change: false,
                }
            },
        )
    }

    proptest! {
        #[test]
        fn shares_come_back_from_their_row(jobs in vec(vec(card(), 0..4), 0..4)) {
            let job = |cards| JobShares { cards, ..JobShares::default() };
            let shares = NodeShares { jobs: jobs.into_iter().map(job).collect() };
            prop_assert_eq!(NodeShares::from_row(&shares.to_row()), Some(shares));
        }
    }
}
