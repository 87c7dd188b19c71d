//! One simulated card. It keeps its ids and its troubles when it moves to another slot.

use xxhash_rust::xxh3::xxh3_128;

use crate::{Trouble, shapes::Model};

#[derive(Clone)]
pub(crate) struct Card {
    /// The card's UUID and serial are derived from this.
    pub identity: u128,
    pub troubles: Vec<Trouble>,
}

impl Card {
    /// The same seed gives the same card, so a fleet that is started again is recognised.
    pub(crate) fn new(seed: &str) -> Self {
        Self { identity: xxh3_128(seed.as_bytes()), troubles: Vec::new() }
    }

    pub(crate) fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    pub(crate) fn power_limit_w(&self, model: &Model) -> i64 {
        model.power_limit_w * if self.has(Trouble::LowPowerLimit) { 6 } else { 10 } / 10
    }
}
