//! How much cards were used in a period, weighted by time. Reports read nothing else.

use std::collections::BTreeMap;

use prost::Message;

use super::Sums;

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Usage {
    /// The time for which its utilisation is known.
    #[prost(int64, tag = "1")]
    pub watched_ms: i64,
    /// Utilisation in percent, times that time.
    #[prost(int64, tag = "2")]
    pub percent_ms: i64,
    /// The time for which its energy is known.
    #[prost(int64, tag = "3")]
    pub metered_ms: i64,
    #[prost(int64, tag = "4")]
    pub energy_mj: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodeUsage {
    #[prost(btree_map = "uint64, message", tag = "1")]
    pub cards: BTreeMap<u64, Usage>,
}

impl Sums for Usage {
    fn add(&mut self, other: &Self) {
        self.watched_ms = self.watched_ms.saturating_add(other.watched_ms);
        self.percent_ms = self.percent_ms.saturating_add(other.percent_ms);
        self.metered_ms = self.metered_ms.saturating_add(other.metered_ms);
        self.energy_mj = self.energy_mj.saturating_add(other.energy_mj);
    }
}

impl Sums for NodeUsage {
    fn add(&mut self, other: &Self) {
        other
            .cards
            .iter()
            .for_each(|(&card, usage)| self.cards.entry(card).or_default().add(usage));
    }
}
