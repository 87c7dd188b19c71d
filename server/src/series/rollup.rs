//! The count, sum, minimum and maximum of each metric of a node's devices in a period.

use std::{collections::BTreeMap, ops::Range};

use gpuinv_model::{Metric, MetricKind, Value};

use super::{
    Packed, Rollup, Samples, Series, SlotCard, Sums,
    stored::{GpuRollup, Summary},
};

/// Whether the metric with this id is a set of bits, which are combined with OR.
fn is_bit_set(id: u32) -> bool {
    Metric::from_id(id).is_some_and(|metric| matches!(metric.kind(), MetricKind::Bits(_)))
}

impl Summary {
    fn add(&mut self, other: Self, is_bits: bool) {
        if self.count == 0 {
            *self = other;
            return;
        }
        self.count = self.count.saturating_add(other.count);
        self.sum = self.sum.saturating_add(other.sum);
        self.min = self.min.min(other.min);
        self.max = if is_bits { self.max | other.max } else { self.max.max(other.max) };
    }

    /// The value to show for the period: the mean of a gauge, and otherwise the maximum.
    pub(crate) fn value(self, metric: Metric) -> Value {
        if metric.kind() != MetricKind::Gauge || self.min == self.max {
            return metric.value(Some(self.max));
        }
        metric.mean_value(self.sum as f64 / self.count as f64)
    }
}

impl Series {
    fn summarize(&self, ticks: Range<usize>, is_bits: bool) -> Summary {
        let mut all = Summary::default();
        for (run, value) in self.runs(ticks) {
            let (count, sum) = (run.len() as u64, value.saturating_mul(run.len() as i64));
            all.add(Summary { count, sum, min: value, max: value }, is_bits);
        }
        all
    }
}

impl Rollup {
    /// Rolls up the samples within a period, one rollup for each step, by the step's start.
    pub(crate) fn by_step(
        samples: &Samples,
        step_ms: i64,
        period: &Range<i64>,
    ) -> BTreeMap<i64, Self> {
        let (layout, mut steps, mut first) = (&samples.layout, BTreeMap::<_, Self>::new(), 0);
        let step =
            |time_ms: &i64| period.contains(time_ms).then(|| time_ms - time_ms.rem_euclid(step_ms));
        for run in samples.times_ms.chunk_by(|a, b| step(a) == step(b)) {
            let ticks = first..first + run.len();
            first = ticks.end;
            let Some(start_ms) = step(&run[0]) else { continue };
            let rollup = steps.entry(start_ms).or_default();
            for cells in layout.devices().filter(|cells| !cells.metrics.is_empty()) {
                let gpu = rollup.gpu(cells.device);
                for (&id, series) in cells.metrics.iter().zip(&samples.series[cells.first_cell..]) {
                    let is_bits = is_bit_set(id);
                    let summary = series.summarize(ticks.clone(), is_bits);
                    if summary.count > 0 {
                        gpu.metrics.entry(id).or_default().add(summary, is_bits);
                    }
                }
            }
        }
        steps
    }

    /// The number of values that the rollup covers.
    pub(crate) fn count(&self) -> u64 {
        let summaries = self.gpus.iter().flat_map(|gpu| gpu.metrics.values());
        summaries.fold(0, |count, summary| count.saturating_add(summary.count))
    }

    fn gpu(&mut self, seat: &SlotCard) -> &mut GpuRollup {
        let at = self.gpus.iter().position(|gpu| gpu.seat == *seat).unwrap_or_else(|| {
            self.gpus.push(GpuRollup { seat: seat.clone(), metrics: BTreeMap::new() });
            self.gpus.len() - 1
        });
        &mut self.gpus[at]
    }
}

impl Sums for Rollup {
    fn to_row(&self) -> Vec<u8> {
        Packed::pack_message(self)
    }

    fn from_row(row: &[u8]) -> Option<Self> {
        Packed::unpack_message(row)
    }

    fn add(&mut self, other: &Self) {
        for theirs in &other.gpus {
            let ours = self.gpu(&theirs.seat);
            theirs.metrics.iter().for_each(|(&id, &summary)| {
                ours.metrics.entry(id).or_default().add(summary, is_bit_set(id))
            });
        }
    }
}
