//! A block as it is stored: the times, then each metric compressed on its own.
//!
//! A series is stored as a bitmap of the ticks that have a value, which goes in `heads`, and then
//! those values as `trend` encodes them.

use gpuinv_model::limits::CELLS_PER_TICK;

use super::{
    Packed, Samples, SealedBlock, Series,
    numbers::{bitmap, is_set, read_bitmap, set_bits},
    stored::Residues,
    trend::{Parts, Reader, skip_head},
};

/// Limits what a damaged block can allocate. A real block is far smaller.
const MAX_TICKS: usize = 4096;
const MAX_BYTES_PER_VALUE: usize = 48;

impl Residues {
    fn pack(parts: &mut Parts) -> Self {
        let pack =
            |part: &mut Vec<u8>| (!part.is_empty()).then(|| Packed::compress(std::mem::take(part)));
        Self { low: pack(&mut parts.low), high: pack(&mut parts.high) }
    }

    fn unpack(&self, values: usize) -> Option<(Vec<u8>, Vec<u8>)> {
        let unpack = |part: &Option<Packed>| {
            part.as_ref().map_or(Some(Vec::new()), |part| part.unpack(values * MAX_BYTES_PER_VALUE))
        };
        unpack(&self.low).zip(unpack(&self.high))
    }
}

impl SealedBlock {
    pub(crate) fn seal(samples: &Samples) -> Self {
        let mut parts = Parts::default();
        parts.write_series(&samples.times_ms);
        let times = Residues::pack(&mut parts);
        let (mut metrics, ticks) = (Vec::new(), samples.times_ms.len());
        let (all_known, mut values) = (bitmap(ticks, 0..ticks), Vec::with_capacity(ticks));
        for group in samples.layout.groups() {
            for metric in 0..group.metrics.len() {
                for series in group.cells_of(metric).map(|cell| &samples.series[cell]) {
                    if let Some(value) = series.constant() {
                        parts.heads.extend(&all_known);
                        parts.write_series(&[value]);
                        continue;
                    }
                    values.clear();
                    for (run, value) in series.runs(0..ticks) {
                        values.resize(values.len() + run.len(), value);
                    }
                    if values.len() == ticks {
                        parts.heads.extend(&all_known);
                    } else {
                        parts
                            .heads
                            .extend(bitmap(ticks, series.runs(0..ticks).flat_map(|run| run.0)));
                    }
                    parts.write_series(&values);
                }
                metrics.push(Residues::pack(&mut parts));
            }
        }
        let (layout, ticks) = (samples.layout.clone(), ticks as u32);
        Self { layout, ticks, heads: Packed::compress(parts.heads), times, metrics }
    }

    /// `None` for a damaged block.
    #[cfg(test)]
    pub(crate) fn samples(&self) -> Option<Samples> {
        self.unpack(|_| true)
    }

    /// The samples of the metrics whose ids are wanted. `None` for a damaged block.
    pub(crate) fn unpack(&self, is_wanted: impl Fn(u32) -> bool) -> Option<Samples> {
        let (ticks, cells) = (self.ticks as usize, self.layout.cells());
        let metric_count: usize = self.layout.groups().map(|group| group.metrics.len()).sum();
        if ticks > MAX_TICKS || cells > CELLS_PER_TICK || metric_count != self.metrics.len() {
            return None;
        }
        let heads = self.heads.unpack((cells + 1) * (ticks + MAX_BYTES_PER_VALUE))?;
        let (heads, (low, high)) = (&mut &heads[..], self.times.unpack(ticks)?);
        let times_ms = Reader { heads, low: &low, high: &high }.read_series(ticks)?;
        let mut layout = self.layout.clone();
        layout.retain_metrics(&is_wanted);
        let mut series = vec![Series::default(); layout.cells()];
        let mut all_residues = self.metrics.iter();
        for (stored, wanted) in self.layout.groups().zip(layout.groups()) {
            let mut metric = 0;
            for (&id, residues) in stored.metrics.iter().zip(all_residues.by_ref()) {
                if !is_wanted(id) {
                    for _ in stored.devices {
                        if set_bits(read_bitmap(heads, ticks)?).next().is_some() {
                            skip_head(heads)?;
                        }
                    }
                    continue;
                }
                let (low, high) = residues.unpack(stored.devices.len() * ticks)?;
                let mut reader = Reader { heads, low: &low, high: &high };
                for cell in wanted.cells_of(metric) {
                    let known = read_bitmap(reader.heads, ticks)?;
                    let mut values = reader.read_series(set_bits(known).count())?.into_iter();
                    for tick in 0..ticks {
                        series[cell]
                            .set(tick, is_set(known, tick).then(|| values.next()).flatten());
                    }
                    // A bit beyond the last tick is damage.
                    values.next().is_none().then_some(())?;
                }
                metric += 1;
            }
        }
        Some(Samples { layout, times_ms, series })
    }
}
