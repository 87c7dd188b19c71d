//! Chooses the server's time by a vote of all the clocks that it knows.
//!
//! Each clock is given as its offset from the server's boot clock, which stays the same until it is set.

use std::collections::HashMap;

use gpuinv_model::time::SECOND;

use super::MIN_LEAP;

/// Clocks that are this near each other agree.
const TOLERANCE: i64 = 30 * SECOND;
/// A vote outlasts its connection by this long, so that reconnecting does not change the result.
const VOTE_LINGERS: i64 = 15 * SECOND;

const CLOCK_WEIGHT: usize = 2;

/// How many clocks it takes to move the server away from the time that it has kept so far.
#[derive(Clone, Copy)]
pub(super) enum Incumbent {
    /// A simple majority.
    None = 0,
    /// A majority of two.
    Weak = 3,
    /// A majority of three, since the server and an agent beside it share one clock.
    Strong = 5,
    Unbeatable = 1 << 30,
}

pub(super) fn agree(a_ms: i64, b_ms: i64) -> bool {
    (a_ms - b_ms).abs() <= TOLERANCE
}

#[derive(Default)]
pub(super) struct Votes {
    by_node: HashMap<String, Vote>,
    /// Some node's clock has agreed with the server's time.
    pub confirmed: bool,
}

struct Vote {
    offset_ms: i64,
    until_ms: i64,
}

impl Votes {
    pub(super) fn cast(&mut self, node: &str, offset_ms: i64) {
        self.by_node.insert(node.to_owned(), Vote { offset_ms, until_ms: i64::MAX });
    }

    pub(super) fn withdraw(&mut self, node: &str, boot_ms: i64) {
        if let Some(vote) = self.by_node.get_mut(node) {
            vote.until_ms = vote.until_ms.min(boot_ms + VOTE_LINGERS);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.by_node.len()
    }

    pub(super) fn count_for(&self, offset_ms: i64) -> usize {
        self.by_node.values().filter(|vote| agree(vote.offset_ms, offset_ms)).count()
    }

    /// Returns the wall clock, the current time or the nodes' median. A tie goes to the first of those.
    pub(super) fn elect(
        &mut self,
        wall_ms: i64,
        current_ms: i64,
        incumbent: Incumbent,
        boot_ms: i64,
    ) -> i64 {
        self.by_node.retain(|_, vote| vote.until_ms > boot_ms);
        let support = |&offset_ms: &i64| {
            let clocks = self.count_for(offset_ms) + usize::from(agree(offset_ms, wall_ms));
            let is_incumbent = (offset_ms - current_ms).abs() < MIN_LEAP;
            clocks * CLOCK_WEIGHT + if is_incumbent { incumbent as usize } else { 0 }
        };
        // In a tie, `max_by_key` returns the last.
        let candidates = self.median().into_iter().chain([current_ms, wall_ms]);
        let chosen_ms = candidates.max_by_key(support).unwrap_or(wall_ms);
        self.confirmed =
            self.confirmed && agree(chosen_ms, current_ms) || self.count_for(chosen_ms) > 0;
        chosen_ms
    }

    /// The nodes' median offset, if over half of them agree with it.
    fn median(&self) -> Option<i64> {
        let mut offsets: Vec<_> = self.by_node.values().map(|vote| vote.offset_ms).collect();
        let middle = offsets.len().checked_sub(1)? / 2;
        let median_ms = *offsets.select_nth_unstable(middle).1;
        (2 * self.count_for(median_ms) > self.len()).then_some(median_ms)
    }
}
