//! Decides in which ticks a value is read, if it costs too much to read in each.

use std::time::{Duration, Instant};

/// Due at first, and then after a number of ticks or a time, whichever comes sooner.
#[derive(Clone, Copy)]
pub(crate) struct Cadence {
    ticks: u32,
    period: Duration,
    /// When it was last due, and the ticks since then.
    last: Option<(Instant, u32)>,
}

impl Cadence {
    /// For a state whose change should show soon.
    pub(crate) const STATE: Self = Self::new(3, Duration::from_secs(3));
    /// For the kernel's error counters.
    pub(crate) const COUNTERS: Self = Self::new(6, Duration::from_secs(60));
    /// For a search through many files.
    pub(crate) const SEARCH: Self = Self::new(10, Duration::from_secs(5));

    const fn new(ticks: u32, period: Duration) -> Self {
        Self { ticks, period, last: None }
    }

    /// Counts a tick, and returns whether the read is due in it.
    pub(crate) fn tick(&mut self) -> bool {
        self.tick_at(Instant::now())
    }

    fn tick_at(&mut self, now: Instant) -> bool {
        if let Some((then, ticks)) = &mut self.last {
            *ticks += 1;
            if *ticks < self.ticks && now - *then < self.period {
                return false;
            }
        }
        self.last = Some((now, 0));
        true
    }

    /// Makes the next tick due.
    pub(crate) fn reset(&mut self) {
        self.last = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ticks_or_the_time_make_it_due() {
        for (interval_s, due) in [(1, vec![0, 6, 12]), (15, vec![0, 4, 8, 12])] {
            let (mut cadence, start) = (Cadence::COUNTERS, Instant::now());
            let is_due =
                |tick: &u64| cadence.tick_at(start + Duration::from_secs(tick * interval_s));
            assert_eq!(Vec::from_iter((0..13).filter(is_due)), due);
        }
    }
}
