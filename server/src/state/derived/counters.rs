//! Notices error counters that rise faster than their limit. Old errors, however many, are no fault.

use gpuinv_model::{
    Metric,
    time::{DAY, HOUR, MINUTE},
};

pub(crate) use crate::state::stored::{Counter, Counters, Excess};

/// A counter that rises by `rise` or more within `window_ms` is in excess for `lasts_ms`.
pub(crate) struct Limit {
    pub metric: Metric,
    pub rise: i64,
    pub window_ms: i64,
    /// `None` means until the counter starts again from 0. Such errors count even if they came
    /// before the first reading.
    lasts_ms: Option<i64>,
}

const fn limit(metric: Metric, rise: i64, window_ms: i64, lasts_ms: Option<i64>) -> Limit {
    Limit { metric, rise, window_ms, lasts_ms }
}

/// Discarded packets and timeouts have none: they come from congestion, or from the far end.
pub(crate) const LIMITS: &[Limit] = &[
    limit(Metric::EccCorrected, 1000, HOUR, Some(DAY)),
    // More than a Gen5 x16 link may have at the standard's bit error rate of 1e-12.
    limit(Metric::PcieReplays, 32, MINUTE, Some(HOUR)),
    limit(Metric::AerCorrected, 32, MINUTE, Some(HOUR)),
    limit(Metric::AerNonfatal, 1, DAY, Some(DAY)),
    limit(Metric::AerFatal, 1, DAY, None),
    limit(Metric::LinkErrors, 6000, MINUTE, Some(HOUR)),
    limit(Metric::LinkRecoveries, 1, DAY, Some(DAY)),
    limit(Metric::LinkFailures, 1, DAY, None),
    // One or two are a cable that was plugged in again, or a switch that restarted.
    limit(Metric::Flaps, 3, 12 * HOUR, Some(12 * HOUR)),
    limit(Metric::SymbolErrors, 120, HOUR, Some(DAY)),
    limit(Metric::ErrorRecoveries, 5, MINUTE, Some(HOUR)),
    limit(Metric::ReceiveErrors, 600, MINUTE, Some(HOUR)),
    limit(Metric::IntegrityErrors, 1, DAY, Some(DAY)),
    limit(Metric::BufferOverruns, 1, DAY, Some(DAY)),
];

impl Limit {
    pub(crate) fn find(metric: Metric) -> Option<&'static Self> {
        // Each value of each tick is looked up.
        static BY_METRIC: [Option<&Limit>; Metric::ALL.len()] = {
            let (mut table, mut at) = ([None; _], 0);
            while at < LIMITS.len() {
                table[LIMITS[at].metric as usize] = Some(&LIMITS[at]);
                at += 1;
            }
            table
        };
        BY_METRIC[metric as usize]
    }

    fn is_over(&self, excess: Excess, time_ms: i64) -> bool {
        self.lasts_ms.is_some_and(|lasts_ms| time_ms.abs_diff(excess.last_ms) > lasts_ms as u64)
    }

    #[cfg(test)]
    pub(crate) fn lasts_ms(&self) -> Option<i64> {
        self.lasts_ms
    }
}

impl Counters {
    /// `gap_ms` is the time since the last tick.
    pub(crate) fn note(
        &mut self,
        time_ms: i64,
        gap_ms: i64,
        values: impl IntoIterator<Item = (Metric, i64)>,
    ) {
        for (metric, value) in values {
            let Some(limit) = Limit::find(metric) else { continue };
            let (metric, old) = (limit.metric.id(), self.get(limit).map_or(0, |old| old.value));
            let is_first = self.seen >> metric & 1 == 0 || value < old;
            self.seen |= 1 << metric;
            if value == old {
                continue;
            }
            let known = self.counters.extract_if(.., |counter| counter.metric == metric).next();
            // A reboot mends no cable, so an excess that ends with time outlasts the counter.
            let kept = known.filter(|_| !is_first || limit.lasts_ms.is_some());
            let mut counter = Counter { metric, value, ..kept.unwrap_or_default() };
            if !is_first {
                counter.add(limit, value - old, time_ms, gap_ms);
            } else if limit.lasts_ms.is_none() {
                counter.add(limit, value, time_ms, 0);
            }
            if value > 0 || counter.excess.is_some() {
                self.counters.push(counter);
            }
        }
    }

    fn get(&self, limit: &Limit) -> Option<&Counter> {
        self.counters.iter().find(|counter| counter.metric == limit.metric.id())
    }

    pub(crate) fn excess(&self, limit: &Limit, now_ms: i64) -> Option<Excess> {
        self.get(limit)?.excess.filter(|&excess| !limit.is_over(excess, now_ms))
    }

    /// The largest rise within one window that still counts.
    pub(crate) fn recent_rise(&self, limit: &Limit, now_ms: i64) -> i64 {
        let open = self.get(limit).filter(|counter| counter.is_in_window(limit, now_ms));
        let peak = self.excess(limit, now_ms).map(|excess| excess.peak);
        peak.or(open.map(|counter| counter.rise)).unwrap_or(0)
    }
}

impl Counter {
    fn is_in_window(&self, limit: &Limit, time_ms: i64) -> bool {
        (0..limit.window_ms).contains(&time_ms.saturating_sub(self.window_start_ms))
    }

    fn add(&mut self, limit: &Limit, mut rise: i64, time_ms: i64, gap_ms: i64) {
        // Only a window's share of what came during a long silence is sure to be within one.
        if gap_ms > limit.window_ms {
            rise = (rise as f64 * limit.window_ms as f64 / gap_ms as f64).ceil() as i64;
        }
        if !self.is_in_window(limit, time_ms) {
            self.window_start_ms = time_ms;
            self.rise = 0;
        }
        self.rise = self.rise.saturating_add(rise);
        if self.rise >= limit.rise {
            self.excess.take_if(|excess| limit.is_over(*excess, time_ms));
            let excess =
                self.excess.get_or_insert(Excess { since_ms: time_ms, ..Excess::default() });
            excess.last_ms = time_ms;
            excess.peak = excess.peak.max(self.rise);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    const START_MS: i64 = 20_000 * DAY;

    /// Whether the counter is in excess after these readings, which are this far apart.
    fn is_in_excess(metric: Metric, gap_ms: i64, values: &[i64]) -> bool {
        let (mut counters, mut time_ms) = (Counters::default(), START_MS);
        for &value in values {
            time_ms += gap_ms;
            counters.note(time_ms, gap_ms, [(metric, value)]);
        }
        counters.excess(Limit::find(metric).unwrap(), time_ms).is_some()
    }

    #[test]
    fn each_limit_has_a_bit_in_the_stored_mask() {
        assert!(LIMITS.iter().all(|limit| limit.metric.id() < u64::BITS));
    }

    #[test]
    fn only_a_fast_rise_is_an_excess() {
        for (gap_ms, values, expected) in [
            (MINUTE, &[5000, 5000, 5000][..], false),
            (MINUTE, &[0, 31, 62, 93], false),
            (MINUTE, &[0, 32], true),
            (MINUTE / 6, &[7, 27, 47], true),
            (5 * HOUR, &[0, 1000], false),
            (MINUTE, &[5000, 40], false),
            (MINUTE, &[0, 100, 0], true),
            (HOUR, &[0, 6000, 0, 0], false),
        ] {
            assert_eq!(is_in_excess(Metric::PcieReplays, gap_ms, values), expected, "{values:?}");
        }
    }

    #[test]
    fn an_excess_ends_with_time_unless_the_link_broke() {
        assert!(is_in_excess(Metric::AerNonfatal, 30 * DAY, &[0, 1]));
        assert!(!is_in_excess(Metric::AerNonfatal, 2 * DAY, &[0, 1, 1]));
        assert!(is_in_excess(Metric::AerFatal, 2 * DAY, &[1, 1, 1]));
        assert!(!is_in_excess(Metric::AerFatal, MINUTE, &[1, 0]));
    }

    proptest! {
        #[test]
        fn any_readings_keep_one_entry(ticks in vec((0..i64::MAX, 0..i64::MAX, 0..i64::MAX), 0..20)) {
            let mut counters = Counters::default();
            for (time_ms, gap_ms, value) in ticks {
                counters.note(time_ms, gap_ms, [(Metric::Flaps, value)]);
                prop_assert!((usize::from(value > 0)..=1).contains(&counters.counters.len()));
            }
        }
    }
}
