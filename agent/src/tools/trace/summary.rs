//! Energy, peaks and means of a trace, kept in constant memory.

use super::Sample;

/// The tolerance in seconds for rounding errors in the sum of the gaps between samples.
const ROUNDING: f64 = 1e-6;

#[derive(Default)]
pub(crate) struct Summary {
    pub samples: u64,
    pub power: Series,
    pub temperature: Series,
    /// The first and the last reading of the energy counter, as (seconds, joules).
    counter: Option<[(f64, f64); 2]>,
}

/// A value over time, interpolated linearly between its samples.
#[derive(Default)]
pub(crate) struct Series {
    pub peak: Option<f64>,
    last: Option<(f64, f64)>,
    area: f64,
    seconds: f64,
}

impl Series {
    fn add(&mut self, seconds: f64, value: Option<f64>) {
        let Some(value) = value else { return };
        self.peak = Some(self.peak.map_or(value, |peak| peak.max(value)));
        if let Some((then, before)) = self.last.replace((seconds, value)) {
            self.area += (seconds - then) * (before + value) / 2.0;
            self.seconds += seconds - then;
        }
    }

    /// The mean, weighted by time so that a late sample does not skew it.
    pub(crate) fn mean(&self) -> Option<f64> {
        if self.seconds > 0.0 { Some(self.area / self.seconds) } else { self.peak }
    }
}

impl Summary {
    pub(crate) fn add(&mut self, seconds: f64, sample: Sample) {
        self.samples += u64::from(sample != Sample::default());
        self.power.add(seconds, sample.watts);
        self.temperature.add(seconds, sample.celsius);
        if let Some(joules) = sample.joules {
            let first = self.counter.map_or((seconds, joules), |[first, _]| first);
            self.counter = Some([first, (seconds, joules)]);
        }
    }

    /// The energy in joules, and its source. The counter is used only if it rose and covers the
    /// whole trace.
    pub(crate) fn energy(&self) -> Option<(f64, &'static str)> {
        let counted = self.counter.and_then(|[(from, before), (to, after)]| {
            (after > before && to - from + ROUNDING >= self.power.seconds)
                .then_some((after - before, "counter"))
        });
        counted.or((self.power.seconds > 0.0).then_some((self.power.area, "samples")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(samples: &[(f64, Option<f64>, Option<f64>)]) -> Summary {
        let mut summary = Summary::default();
        for &(seconds, watts, joules) in samples {
            summary.add(seconds, Sample { watts, joules, celsius: None });
        }
        summary
    }

    #[test]
    fn samples_are_weighted_by_time_and_a_gap_is_not_zero() {
        let summary = summary(&[
            (0.0, Some(100.0), None),
            (1.0, Some(300.0), None),
            (2.0, None, None),
            (4.0, Some(300.0), None),
        ]);
        assert_eq!(summary.energy(), Some((1100.0, "samples")));
        assert_eq!((summary.power.mean(), summary.power.peak), (Some(275.0), Some(300.0)));
        assert_eq!((summary.samples, summary.temperature.mean()), (3, None));
    }

    #[test]
    fn rounding_never_sets_the_counter_aside() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let sample = |n: i32| (4f64.powi(n) * (1.0 + rng.f64()), Some(50.0), Some(n.into()));
            let samples: Vec<_> = (0..5).map(sample).collect();
            assert_eq!(summary(&samples).energy(), Some((4.0, "counter")));
        }
    }

    #[test]
    fn the_counter_is_used_only_if_it_moved_forward() {
        let energy =
            |end| summary(&[(0.0, Some(50.0), Some(7.0)), (2.0, Some(50.0), end)]).energy();
        assert_eq!(energy(Some(120.0)), Some((113.0, "counter")));
        for end in [Some(7.0), Some(1.0), None] {
            assert_eq!(energy(end), Some((100.0, "samples")));
        }
    }
}
