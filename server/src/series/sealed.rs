//! A block as it is stored: the times, then each metric compressed on its own.
//!
//! A series is stored as a bitmap of the ticks that have a value, which goes in `heads`, and then
//! those values as `trend` encodes them.

use gpuinv_model::limits::{GPUS_PER_NODE, METRICS_PER_GPU};

use super::{
    Packed, Samples, SealedBlock,
    numbers::{bitmap, read_bitmap, set_bits},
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
        let count = samples.layout.metrics.len();
        let metric = |metric: usize| {
            for series in samples.series.iter().skip(metric).step_by(count) {
                parts.heads.extend(bitmap(series.iter().map(Option::is_some)));
                parts.write_series(&Vec::from_iter(series.iter().flatten().copied()));
            }
            Residues::pack(&mut parts)
        };
        let metrics = (0..count).map(metric).collect();
        let (layout, ticks) = (samples.layout.clone(), samples.times_ms.len() as u32);
        Self { layout, ticks, heads: Packed::compress(parts.heads), times, metrics }
    }

    /// `None` for a damaged block.
    #[cfg(test)]
    pub(crate) fn samples(&self) -> Option<Samples> {
        self.unpack(|_| true)
    }

    /// The samples of the metrics whose ids are wanted. `None` for a damaged block.
    pub(crate) fn unpack(&self, is_wanted: impl Fn(u32) -> bool) -> Option<Samples> {
        let (ticks, gpus, count) =
            (self.ticks as usize, self.layout.gpus.len(), self.layout.metrics.len());
        if ticks > MAX_TICKS
            || gpus > GPUS_PER_NODE
            || count > METRICS_PER_GPU
            || count != self.metrics.len()
        {
            return None;
        }
        let heads = self.heads.unpack((gpus * count + 1) * (ticks + MAX_BYTES_PER_VALUE))?;
        let (heads, (low, high)) = (&mut &heads[..], self.times.unpack(ticks)?);
        let times_ms = Reader { heads, low: &low, high: &high }.read_series(ticks)?;
        let mut layout = self.layout.clone();
        layout.metrics.retain(|&id| is_wanted(id));
        let (mut series, mut metric) = (vec![vec![None; ticks]; layout.cells()], 0);
        for (&id, residues) in self.layout.metrics.iter().zip(&self.metrics) {
            if !is_wanted(id) {
                for _ in 0..gpus {
                    if set_bits(read_bitmap(heads, ticks)?).next().is_some() {
                        skip_head(heads)?;
                    }
                }
                continue;
            }
            let (low, high) = residues.unpack(gpus * ticks)?;
            let mut reader = Reader { heads, low: &low, high: &high };
            for series in series.iter_mut().skip(metric).step_by(layout.metrics.len()) {
                let known = set_bits(read_bitmap(reader.heads, ticks)?);
                for (tick, value) in known.clone().zip(reader.read_series(known.count())?) {
                    *series.get_mut(tick)? = Some(value);
                }
            }
            metric += 1;
        }
        Some(Samples { layout, times_ms, series })
    }
}
