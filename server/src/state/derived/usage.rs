//! Counts a GPU's utilisation and energy, tick by tick.
//!
//! Each tick adds its power times the time since the previous tick. Each reading of the energy
//! counter then corrects the sum since the previous reading, unless the counter's value is
//! implausible.

use std::{collections::BTreeMap, ops::Range};

use gpuinv_model::{
    Metric, Readings,
    time::{DAY, HOUR, SECOND},
};

use crate::{
    series::{MAX_TICK_GAP, NodeUsage, Sums, Usage},
    state::stored::{Derived, Hour, Since, Span},
};

/// Twice the longest interval between ticks.
const MAX_INTERVAL_GAP: i64 = 2 * DAY;
/// A longer gap would add thousands of rows in one commit, and is far more likely a wrong clock.
const MAX_COUNTER_GAP: i64 = 31 * DAY;
/// The counter may be read this long before or after the time of its tick.
const COUNTER_DELAY: i64 = 2 * SECOND;
/// About twice what the largest card draws.
const MAX_POWER_MW: i64 = 5_000_000;
/// A card at full load draws less than this many times its idle power, or else less than 1 kW.
const MAX_POWER_RATIO: i64 = 20;
const SMALL_CARD_MAX_POWER_MW: i64 = 1_000_000;
const MIN_POWER_MW: i64 = 1_000;

/// What one tick has added to a GPU's usage.
pub(crate) struct Counted {
    /// The time since the previous tick. Empty if that is not known.
    pub period: Range<i64>,
    /// `None` if the tick cannot stand for so long a time.
    pub usage: Option<Usage>,
    pub has_counter: bool,
    pub correction: Option<Correction>,
}

/// What the energy counter adds to the sum of the power samples.
pub(crate) struct Correction {
    pub period: Range<i64>,
    pub usage: Usage,
    /// That sum.
    pub estimated_mj: i64,
}

fn energy_mj(power_mw: i64, length_ms: i64) -> i64 {
    power_mw.saturating_mul(length_ms) / SECOND
}

impl Derived {
    pub(crate) fn clear_usage(&mut self) {
        (self.even_hour, self.odd_hour, self.spans) = Default::default();
    }

    /// The next tick then stands for no time, and the energy counter starts anew.
    pub(crate) fn forget_last_tick(&mut self) {
        (self.last_ms, self.energy, self.estimated_mj, self.unmetered_ms) = Default::default();
    }

    pub(super) fn note_usage(&mut self, time_ms: i64, readings: &Readings) -> Counted {
        let last_ms = self.last_ms.replace(time_ms).unwrap_or(time_ms);
        let gap_ms = match time_ms.saturating_sub(last_ms) {
            // The clock was set back, and the tick came when it was due.
            ..0 if self.last_gap_ms <= MAX_TICK_GAP => self.last_gap_ms,
            gap_ms => gap_ms.max(0),
        };
        // A long gap counts only on a node that always ticks so seldom.
        let usual_ms = std::mem::replace(&mut self.last_gap_ms, gap_ms).saturating_mul(2);
        let is_usual = gap_ms <= usual_ms.clamp(MAX_TICK_GAP, MAX_INTERVAL_GAP);
        let length_ms = if is_usual { gap_ms } else { 0 };
        let power_mw = readings[Metric::Power].filter(|mw| (0..=MAX_POWER_MW).contains(mw));

        let mut usage =
            Usage::from_tick(readings[Metric::Util], readings[Metric::SmActive], length_ms);
        if let Some(power_mw) = power_mw {
            usage.metered_ms = length_ms;
            usage.energy_mj = energy_mj(power_mw, length_ms);
        }
        self.count(time_ms - length_ms..time_ms, usage);
        self.estimated_mj = self.estimated_mj.saturating_add(usage.energy_mj);
        self.unmetered_ms = self.unmetered_ms.saturating_add(gap_ms - usage.metered_ms);

        let mut counted = Counted {
            period: time_ms - if gap_ms <= MAX_COUNTER_GAP { gap_ms } else { 0 }..time_ms,
            usage: is_usual.then_some(usage),
            has_counter: readings[Metric::Energy].is_some(),
            correction: None,
        };
        if let Some(value) = readings[Metric::Energy] {
            let new = Since { value, since_ms: time_ms };
            if let Some(old) = self.energy.replace(new)
                && let Some((period, usage)) = self.correction(old, new, power_mw)
            {
                self.count(period.clone(), usage);
                let estimated_mj = self.estimated_mj;
                counted.correction = Some(Correction { period, usage, estimated_mj });
            }
            (self.estimated_mj, self.unmetered_ms) = (0, 0);
            self.counter_power_mw = power_mw;
        }
        counted
    }

    /// The counter's correction to the sum of the power samples, and its period. `None` if the
    /// counter is implausible.
    fn correction(
        &self,
        old: Since,
        new: Since,
        power_mw: Option<i64>,
    ) -> Option<(Range<i64>, Usage)> {
        let elapsed_ms = new.since_ms.saturating_sub(old.since_ms).max(0);
        let at_most = |power_mw| energy_mj(power_mw, elapsed_ms.saturating_add(COUNTER_DELAY));
        let has_gap = self.unmetered_ms > 0;
        let max_rise_mj = match has_gap {
            true => at_most(MAX_POWER_MW),
            false => (self.estimated_mj.saturating_mul(MAX_POWER_RATIO))
                .clamp(at_most(SMALL_CARD_MAX_POWER_MW), at_most(MAX_POWER_MW)),
        };
        // The counter restarts when the driver does. A small step back is not a restart.
        let restarted = has_gap && new.value < old.value / 2;
        let rise_mj = if restarted { new.value } else { new.value.saturating_sub(old.value) };
        if !(1..=max_rise_mj).contains(&rise_mj) {
            return None;
        }
        let added_mj = if restarted { rise_mj } else { rise_mj - self.estimated_mj };
        let usage = |metered_ms| Usage { metered_ms, energy_mj: added_mj, ..Usage::default() };

        let lower_mw = power_mw.into_iter().chain(self.counter_power_mw).min();
        let idle_mw = lower_mw.map_or(0, |mw| mw / MAX_POWER_RATIO).max(MIN_POWER_MW);
        let ran_throughout = !restarted && rise_mj >= energy_mj(idle_mw, elapsed_ms);
        if ran_throughout && elapsed_ms <= MAX_COUNTER_GAP || !has_gap {
            let start_ms = new.since_ms - elapsed_ms.min(MAX_COUNTER_GAP);
            return Some((start_ms..new.since_ms, usage(self.unmetered_ms.min(elapsed_ms))));
        }
        // The node was off or asleep, or its clock jumped. Estimate the period from the power.
        let length_ms = added_mj.saturating_mul(SECOND).checked_div(power_mw.or(lower_mw)?)?;
        let length_ms = length_ms.min(self.unmetered_ms);
        (!ran_throughout && (1..=MAX_COUNTER_GAP).contains(&length_ms))
            .then(|| (new.since_ms - length_ms..new.since_ms, usage(length_ms)))
    }

    /// Adds usage. A short period counts in the hour in which it ends; a long one is spread.
    fn count(&mut self, period: Range<i64>, usage: Usage) {
        let start_ms = period.end - period.end % HOUR;
        let hour = if start_ms / HOUR % 2 == 0 { &mut self.even_hour } else { &mut self.odd_hour };
        let hour = hour.get_or_insert(Hour { start_ms, usage: Usage::default() });
        if period.end - period.start <= MAX_TICK_GAP && hour.start_ms == start_ms {
            hour.usage.add(&usage);
        } else {
            self.spans.push(Span { start_ms: period.start, end_ms: period.end, usage });
        }
    }
}

/// What a node's GPUs have used since its last seal.
pub(crate) fn usage_by_hour(derived: &[Derived]) -> BTreeMap<i64, NodeUsage> {
    let mut hours = BTreeMap::<_, NodeUsage>::new();
    for derived in derived {
        let mut add = |hour_ms, usage: &Usage| {
            hours.entry(hour_ms).or_default().cards.entry(derived.card).or_default().add(usage);
        };
        for hour in derived.even_hour.iter().chain(&derived.odd_hour) {
            add(hour.start_ms, &hour.usage);
        }
        for span in &derived.spans {
            let period = span.start_ms..span.end_ms.max(span.start_ms + 1);
            let before = |time_ms| span.usage.evenly_before(&period, time_ms);
            for hour_ms in (period.start - period.start % HOUR..period.end).step_by(HOUR as usize) {
                add(hour_ms, &before(hour_ms + HOUR).minus(before(hour_ms)));
            }
        }
    }
    hours
}

#[cfg(test)]
mod tests {
    use gpuinv_model::time::MINUTE;

    use super::*;

    const START_MS: i64 = 20_000 * DAY;
    const TICK: i64 = 10 * SECOND;

    /// A card whose counter begins at 9 MJ, and is read at every sixth tick.
    struct Card {
        derived: Derived,
        hours: BTreeMap<i64, Usage>,
        time_ms: i64,
        counter_mj: i64,
        watts: i64,
        /// What its power sensor says, if not the truth.
        sensor_watts: Option<i64>,
    }

    impl Card {
        fn new() -> Self {
            let (derived, hours, sensor_watts) = Default::default();
            let (time_ms, counter_mj) = (START_MS, 9_000_000_000);
            let mut card = Self { derived, hours, time_ms, counter_mj, watts: 120, sensor_watts };
            card.tick(true);
            card
        }

        fn tick(&mut self, reads_counter: bool) {
            let mut readings = Readings::default();
            readings[Metric::Power] = Some(self.sensor_watts.unwrap_or(self.watts) * 1000);
            readings[Metric::Energy] = reads_counter.then_some(self.counter_mj);
            self.derived.note(self.time_ms, &readings);
            for (hour_ms, used) in usage_by_hour(std::slice::from_ref(&self.derived)) {
                self.hours.entry((hour_ms - START_MS) / HOUR).or_default().add(&used.cards[&0]);
            }
            self.derived.clear_usage();
        }

        fn pass(&mut self, length_ms: i64) {
            self.time_ms += length_ms;
            self.counter_mj += self.watts * length_ms;
        }

        fn run(&mut self, length_ms: i64) {
            for number in 1..=length_ms / TICK {
                self.pass(TICK);
                self.tick(number % 6 == 0);
            }
        }

        /// The seconds that were metered, and the mean power in watts.
        fn total(&self) -> (i64, i64) {
            let mut total = Usage::default();
            self.hours.values().for_each(|usage| total.add(usage));
            (
                total.metered_ms / SECOND,
                (total.energy_mj as f64 / total.metered_ms as f64).round() as i64,
            )
        }
    }

    #[test]
    fn power_stands_in_until_the_counter_is_read_again() {
        let mut card = Card::new();
        card.run(30 * SECOND);
        assert_eq!(card.total(), (30, 120));
    }

    #[test]
    fn the_counter_outranks_the_power_samples() {
        for sensor_watts in [40, 500] {
            let mut card = Card { sensor_watts: Some(sensor_watts), ..Card::new() };
            card.run(5 * MINUTE);
            assert_eq!(card.total(), (300, 120));
        }
    }

    #[test]
    fn a_counter_that_jumps_or_starts_again_adds_nothing() {
        let one_minute_mj = 120 * MINUTE;
        for jump_mj in [-one_minute_mj - 5000, -one_minute_mj, -9_000_000_000, 200_000_000, 1 << 60]
        {
            let mut card = Card::new();
            card.run(MINUTE);
            card.counter_mj += jump_mj;
            card.run(2 * MINUTE);
            assert_eq!(card.total(), (180, 120), "{jump_mj}");
        }
    }

    #[test]
    fn a_step_back_across_a_gap_is_no_new_start() {
        let mut card = Card::new();
        card.run(MINUTE);
        card.time_ms += 5 * HOUR;
        card.counter_mj -= 5000;
        card.tick(true);
        assert_eq!(card.total(), (60, 120));
    }

    #[test]
    fn a_gaps_energy_is_spread_over_its_hours() {
        let mut card = Card::new();
        card.run(30 * MINUTE);
        card.watts = 700;
        card.pass(3 * HOUR);
        card.tick(true);
        let minutes_and_watts =
            |usage: &Usage| (usage.metered_ms / MINUTE, usage.energy_mj / usage.metered_ms);
        let hours = Vec::from_iter(card.hours.values().map(minutes_and_watts));
        assert_eq!(hours, [(60, 410), (60, 700), (60, 700), (30, 700)]);
    }

    #[test]
    fn a_node_that_was_off_counts_from_when_its_driver_loaded() {
        let mut card = Card::new();
        card.run(MINUTE);
        card.time_ms += 5 * HOUR;
        card.counter_mj = 0;
        card.pass(2 * MINUTE);
        card.tick(true);
        assert_eq!(card.total(), (180, 120));
        assert_eq!(Vec::from_iter(card.hours.into_keys()), [0, 5]);
    }

    #[test]
    fn a_clock_that_is_set_changes_neither_the_time_nor_the_power() {
        for leap_ms in [HOUR, 365 * DAY, -MINUTE, -HOUR, -365 * DAY] {
            let mut card = Card::new();
            card.run(10 * MINUTE);
            card.time_ms += leap_ms;
            card.run(10 * MINUTE);
            let (seconds, watts) = card.total();
            assert!(
                (1190..=1200).contains(&seconds) && watts == 120,
                "{leap_ms}: {seconds} s at {watts} W"
            );
        }
    }
}
