//! A block as it is stored: the times, then each metric compressed on its own.
//!
//! A series is a bitmap of the ticks at which it is known, and then, unless there is none, its first
//! value, the greatest divisor of its steps, and each step in that unit.

use gpuinv_model::limits::{GPUS_PER_NODE, METRICS_PER_GPU};
use prost::Message;

use super::{
    Layout, Samples,
    numbers::{bitmap, is_set, put, take, take_bitmap},
};

const COMPRESSION_LEVEL: i32 = 3;
/// No block comes near this; it bounds what a damaged one can claim.
const MOST_TICKS: usize = 4096;
const LONGEST_NUMBER: usize = 10;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SealedBlock {
    #[prost(message, required, tag = "1")]
    layout: Layout,
    #[prost(uint32, tag = "2")]
    ticks: u32,
    #[prost(message, required, tag = "3")]
    times: Packed,
    /// For each metric of the layout, the series of all GPUs. Empty for one that is never known.
    #[prost(message, repeated, tag = "4")]
    metrics: Vec<Packed>,
}

#[derive(Clone, PartialEq, Message)]
struct Packed {
    #[prost(bytes = "vec", tag = "1")]
    bytes: Vec<u8>,
    /// Zstandard was used, which does not pay for the shortest.
    #[prost(bool, tag = "2")]
    compressed: bool,
}

impl SealedBlock {
    pub(crate) fn of(samples: &Samples) -> Self {
        let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL).ok();
        let mut pack = |plain: Vec<u8>| {
            let compressed = compressor.as_mut().and_then(|zstd| zstd.compress(&plain).ok());
            match compressed.filter(|bytes| bytes.len() < plain.len()) {
                Some(bytes) => Packed { bytes, compressed: true },
                None => Packed { bytes: plain, compressed: false },
            }
        };
        let mut times = Vec::new();
        put_steps(&samples.times_ms, &mut times);
        let times = pack(times);
        let count = samples.layout.metrics.len();
        let metric = |metric: usize| {
            let series = samples.series.iter().skip(metric).step_by(count);
            if series.clone().flatten().all(Option::is_none) {
                return Packed::default();
            }
            let mut plain = Vec::new();
            series
                .clone()
                .for_each(|series| plain.extend(bitmap(series.iter().map(Option::is_some))));
            series.for_each(|series| {
                put_steps(&Vec::from_iter(series.iter().flatten().copied()), &mut plain)
            });
            pack(plain)
        };
        let metrics = (0..count).map(metric).collect();
        Self {
            layout: samples.layout.clone(),
            ticks: samples.times_ms.len() as u32,
            times,
            metrics,
        }
    }

    /// `None` for a damaged block.
    pub(crate) fn samples(&self) -> Option<Samples> {
        let (ticks, gpus, count) =
            (self.ticks as usize, self.layout.gpus.len(), self.layout.metrics.len());
        if ticks > MOST_TICKS
            || gpus > GPUS_PER_NODE
            || count > METRICS_PER_GPU
            || count != self.metrics.len()
        {
            return None;
        }
        let times_ms = take_steps(&mut &self.times.unpack(ticks)?[..], ticks)?;
        let mut series = vec![vec![None; ticks]; gpus * count];
        for (metric, packed) in
            self.metrics.iter().enumerate().filter(|(_, packed)| !packed.bytes.is_empty())
        {
            let plain = packed.unpack(gpus * (ticks + 2))?;
            let mut rest = &plain[..];
            let bitmaps: Vec<_> =
                (0..gpus).map(|_| take_bitmap(&mut rest, ticks)).collect::<Option<_>>()?;
            for (gpu, known) in bitmaps.into_iter().enumerate() {
                let known = (0..ticks).filter(|&tick| is_set(known, tick));
                let values = take_steps(&mut rest, known.clone().count())?;
                known
                    .zip(values)
                    .for_each(|(tick, value)| series[gpu * count + metric][tick] = Some(value));
            }
        }
        Some(Samples { layout: self.layout.clone(), times_ms, series })
    }
}

impl Packed {
    fn unpack(&self, numbers: usize) -> Option<Vec<u8>> {
        match self.compressed {
            true => zstd::bulk::decompress(&self.bytes, (numbers + 2) * (LONGEST_NUMBER + 1)).ok(),
            false => Some(self.bytes.clone()),
        }
    }
}

fn put_steps(values: &[i64], out: &mut Vec<u8>) {
    let Some(&first) = values.first() else { return };
    let steps = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
    let divisor = steps.clone().fold(0, |divisor, step| gcd(divisor, step.unsigned_abs()));
    let divisor = i64::try_from(divisor).unwrap_or(1);
    put(first, out);
    put(divisor, out);
    if divisor != 0 {
        steps.for_each(|step| put(step / divisor, out));
    }
}

fn take_steps(bytes: &mut &[u8], count: usize) -> Option<Vec<i64>> {
    let mut values = Vec::with_capacity(count);
    if count > 0 {
        let (mut value, divisor) = (take(bytes)?, take(bytes)?);
        values.push(value);
        for _ in 1..count {
            let step = if divisor == 0 { 0 } else { take(bytes)? };
            value = value.wrapping_add(step.wrapping_mul(divisor));
            values.push(value);
        }
    }
    Some(values)
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 && a != 1 {
        (a, b) = (b, a % b);
    }
    a
}
