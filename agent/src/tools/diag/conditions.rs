//! Sums up the samples of one test, and judges what they show.

use std::collections::BTreeSet;

use gpuinv_model::{Metric, Readings, Value, text::counted};

use super::{monitor::Sample, result::Conditions};

/// `hw_slowdown`, `sw_thermal`, `hw_thermal` and `hw_power_brake`. The power cap is not among them,
/// because a good card reaches it under load.
const HARMFUL_THROTTLE_BITS: i64 = 1 << 3 | 1 << 5 | 1 << 6 | 1 << 7;
/// `hw_slowdown` also shows for a moment when the clocks change.
const MAX_THROTTLED_SAMPLES: u32 = 2;
/// A good card and link correct an error now and then.
const MAX_CORRECTED_ERRORS: i64 = 10;
const MAX_PCIE_REPLAYS: i64 = 80;

pub(super) struct Tally {
    before: Readings,
    latest: Readings,
    temp: Gauge,
    memory_temp: Gauge,
    power: Gauge,
    sm_clock: Gauge,
    throttle: Option<i64>,
    throttled_samples: u32,
    xids: BTreeSet<u32>,
    lost: Option<String>,
}

#[derive(Default)]
struct Gauge {
    count: u32,
    sum: f64,
    peak: Option<f64>,
}

impl Gauge {
    fn add(&mut self, metric: Metric, readings: &Readings) {
        let Some(value) = plausible(metric, readings).map(|it| metric.to_unit(it)) else { return };
        self.count += 1;
        self.sum += value;
        self.peak = Some(self.peak.map_or(value, |peak| peak.max(value)));
    }

    fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| (self.sum / f64::from(self.count)).round())
    }
}

fn plausible(metric: Metric, readings: &Readings) -> Option<i64> {
    readings[metric].filter(|value| metric.plausible_range().contains(value))
}

impl Tally {
    /// `before` has the counters at the start of the test.
    pub(super) fn new(before: Readings) -> Self {
        Self {
            before,
            latest: before,
            temp: Gauge::default(),
            memory_temp: Gauge::default(),
            power: Gauge::default(),
            sm_clock: Gauge::default(),
            throttle: None,
            throttled_samples: 0,
            xids: BTreeSet::new(),
            lost: None,
        }
    }

    pub(super) fn add(&mut self, sample: &Sample) {
        let readings = &sample.readings;
        self.latest = readings.or(&self.latest);
        self.temp.add(Metric::Temp, readings);
        self.memory_temp.add(Metric::MemoryTemp, readings);
        self.power.add(Metric::Power, readings);
        self.sm_clock.add(Metric::SmClock, readings);
        if let Some(bits) = readings[Metric::Throttle] {
            *self.throttle.get_or_insert(0) |= bits;
            self.throttled_samples += u32::from(bits & HARMFUL_THROTTLE_BITS != 0);
        }
        self.xids.extend(&sample.xids);
        self.lost = self.lost.take().or(sample.lost.clone());
    }

    pub(super) fn latest(&self) -> Readings {
        self.latest
    }

    fn increase(&self, metric: Metric) -> Option<i64> {
        Some((plausible(metric, &self.latest)? - plausible(metric, &self.before)?).max(0))
    }

    /// Why the test has failed, even if its results are right.
    pub(super) fn failure(&self) -> Option<String> {
        let mut reasons = Vec::from_iter(self.lost.clone());
        reasons.extend(self.xids.iter().map(|code| format!("Xid {code}")));
        if let Some(count @ 1..) = self.increase(Metric::EccUncorrected) {
            reasons.push(counted(count as usize, "uncorrected memory error"));
        }
        (!reasons.is_empty()).then(|| reasons.join(", "))
    }

    /// Why the GPU counts as slow, whatever its speed.
    pub(super) fn warning(&self) -> Option<String> {
        let mut reasons = Vec::new();
        if self.throttled_samples > MAX_THROTTLED_SAMPLES {
            let harmful = self.throttle.map(|bits| bits & HARMFUL_THROTTLE_BITS);
            reasons.push(format!("throttled by {}", Metric::Throttle.value(harmful)));
        }
        let counts = [
            (self.increase(Metric::EccCorrected), MAX_CORRECTED_ERRORS, "corrected memory error"),
            (self.increase(Metric::PcieReplays), MAX_PCIE_REPLAYS, "PCIe replay"),
        ];
        for (count, limit, noun) in counts {
            if let Some(count) = count.filter(|&count| count > limit) {
                reasons.push(counted(count as usize, noun));
            }
        }
        (!reasons.is_empty()).then(|| reasons.join(", "))
    }

    pub(super) fn conditions(&self) -> Conditions {
        Conditions {
            temp_peak: self.temp.peak,
            memory_temp_peak: self.memory_temp.peak,
            power_mean: self.power.mean(),
            sm_clock_mean: self.sm_clock.mean(),
            throttle: match Metric::Throttle.value(self.throttle) {
                Value::List(names) => Some(names.iter().map(Value::to_string).collect()),
                _ => None,
            },
            ecc_corrected: self.increase(Metric::EccCorrected),
            ecc_uncorrected: self.increase(Metric::EccUncorrected),
            pcie_replays: self.increase(Metric::PcieReplays),
            xids: self.xids.iter().copied().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first value is from before the test.
    fn tally(metric: Metric, values: &[i64]) -> Tally {
        let readings = |value| Readings::from_iter([(metric, value)]);
        let mut tally = Tally::new(readings(values[0]));
        for &value in &values[1..] {
            tally.add(&Sample {
                job: None,
                time: tokio::time::Instant::now(),
                is_silent: false,
                lost: None,
                readings: readings(value),
                processes: Vec::new(),
                xids: Vec::new(),
            });
        }
        tally
    }

    #[test]
    fn only_errors_from_during_the_test_count() {
        let failure = |values| tally(Metric::EccUncorrected, values).failure();
        assert_eq!(failure(&[3, 3, 3]), None);
        assert_eq!(failure(&[3, 3, u32::MAX as i64]), None);
        assert_eq!(failure(&[3, 3, 4]).unwrap(), "1 uncorrected memory error");
    }

    #[test]
    fn many_corrected_errors_warn_and_a_few_do_not() {
        assert_eq!(tally(Metric::EccCorrected, &[500, 502]).warning(), None);
        let warning = tally(Metric::EccCorrected, &[500, 540]).warning();
        assert_eq!(warning.unwrap(), "40 corrected memory errors");
        assert_eq!(tally(Metric::PcieReplays, &[9000, 9003]).warning(), None);
        assert_eq!(tally(Metric::PcieReplays, &[0, 200]).warning().unwrap(), "200 PCIe replays");
    }

    #[test]
    fn lasting_heat_warns_but_not_the_power_cap_or_a_moments_slowdown() {
        let warning = |values| tally(Metric::Throttle, values).warning();
        assert_eq!(warning(&[0, 4, 4, 4, 4]), None);
        assert_eq!(warning(&[0, 4, 8, 4, 4]), None);
        assert_eq!(warning(&[0, 0x24, 0x24, 0x24]).unwrap(), "throttled by sw_thermal");
    }
}
