//! Moving averages, so that a GPU is compared with others at like load, and not by one tick.

use gpuinv_model::{Metric, Readings, time::SECOND};

use super::{Derived, levels::SUSTAINED};
pub(crate) use crate::state::stored::Averages;

/// About the time in which a heat sink follows the load.
const TIME_CONSTANT: i64 = 45 * SECOND;
/// However seldom a node ticks, one tick must not decide.
const MAX_WEIGHT: f32 = 0.5;

impl Averages {
    pub(super) fn note(&mut self, time_ms: i64, gap_ms: i64, readings: &Readings) {
        self.since_ms = Some(self.since_ms.unwrap_or(time_ms).min(time_ms));
        let weight = (gap_ms as f32 / (gap_ms as f32 + TIME_CONSTANT as f32)).min(MAX_WEIGHT);
        for (average, metric) in [
            (&mut self.temp, Metric::Temp),
            (&mut self.power, Metric::Power),
            (&mut self.sm_clock, Metric::SmClock),
            (&mut self.util, Metric::Util),
        ] {
            if let Some(value) = readings.in_unit(metric) {
                let average = average.get_or_insert(value as f32);
                *average += (value as f32 - *average) * weight;
            }
        }
    }
}

impl Derived {
    /// `None` until they rest on more than a moment.
    pub(crate) fn settled_averages(&self) -> Option<&Averages> {
        (self.last_ms? - self.averages.since_ms? >= SUSTAINED).then_some(&self.averages)
    }
}
