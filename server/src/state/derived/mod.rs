//! State that is derived from one GPU's ticks, so that health rules and reports need not read
//! blocks.
//!
//! It is updated at each tick, and stored in the node's checkpoint.

mod averages;
pub(crate) mod counters;
pub(crate) mod levels;
mod usage;

pub(crate) use averages::Averages;
use gpuinv_model::{Metric, Readings, time::MINUTE};
pub(crate) use usage::{Counted, usage_by_hour};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) use super::stored::Derived;
use super::stored::Since;
use crate::series::SlotCard;
use counters::LIMITS;
use levels::SUSTAINED;

const THERMAL_BITS: i64 = 0x20 | 0x40;
const SLOWDOWN_BITS: i64 = 0x08 | 0x80;
/// Energy is read once a minute, and stays the latest value in between.
const MAX_ENERGY_AGE: i64 = 3 * MINUTE;
const LOADED_UTIL: i64 = 50;
const IDLE_PERCENT: f64 = 2.0;
/// Memory use that counts as a job. A desktop or an empty context uses less.
pub(crate) const HELD_BYTES: i64 = 1 << 30;

pub(crate) fn slot_key(slot: &str) -> u64 {
    xxh3_64(slot.as_bytes())
}

/// Whether a device does no work. `None` if that is not measured.
pub(crate) fn is_idle(readings: &Readings) -> Option<bool> {
    // One spinning thread makes `util` 100%.
    let percent = readings.in_unit(Metric::SmActive).or(readings.in_unit(Metric::Util))?;
    let video = [Metric::EncoderUtil, Metric::DecoderUtil].map(|it| readings.in_unit(it));
    Some(video.into_iter().flatten().fold(percent, f64::max) <= IDLE_PERCENT)
}

impl Derived {
    pub(crate) fn new(gpu: &SlotCard) -> Self {
        Self { slot: slot_key(&gpu.slot), card: gpu.card, ..Self::default() }
    }

    /// Updates the state with one tick. An unknown reading changes nothing.
    pub(crate) fn note(&mut self, time_ms: i64, readings: &Readings) -> Counted {
        let counted = self.note_usage(time_ms, readings);
        let errors = LIMITS.iter().filter_map(|it| Some((it.metric, readings[it.metric]?)));
        self.counters.note(time_ms, self.last_gap_ms, errors);
        self.averages.note(time_ms, self.last_gap_ms, readings);
        self.note_sensors(time_ms, readings);
        if let Some(is_idle) = is_idle(readings) {
            let holds_memory = readings[Metric::MemoryUsed] >= Some(HELD_BYTES);
            // After a clock was set back, the old start lies in the future.
            let since = |old_ms: Option<i64>| old_ms.unwrap_or(time_ms).min(time_ms);
            self.idle_since_ms = is_idle.then(|| since(self.idle_since_ms));
            self.idle_with_memory_since_ms =
                (is_idle && holds_memory).then(|| since(self.idle_with_memory_since_ms));
        }
        self.link_ber = readings[Metric::LinkBer].or(self.link_ber);
        self.ecc_corrected_lifetime =
            readings[Metric::EccCorrectedLifetime].or(self.ecc_corrected_lifetime);
        self.ecc_uncorrected_lifetime =
            readings[Metric::EccUncorrectedLifetime].or(self.ecc_uncorrected_lifetime);
        if let Some(value) = readings[Metric::EccUncorrected] {
            self.uncorrected = self
                .uncorrected
                .filter(|old| old.value == value)
                .or(Some(Since { value, since_ms: time_ms }));
        }
        if let Some(bits) = readings[Metric::Throttle] {
            let thermal = bits & THERMAL_BITS != 0;
            self.thermal.note(time_ms, thermal);
            // Heat sets the general slowdown bit too.
            self.slowdown.note(time_ms, bits & SLOWDOWN_BITS != 0 && !thermal);
        }
        self.note_link(time_ms, readings);
        counted
    }

    fn note_sensors(&mut self, time_ms: i64, readings: &Readings) {
        for (bit, metric) in Metric::SENSORS.into_iter().enumerate() {
            self.proven_sensors |= i64::from(readings[metric].is_some()) << bit;
        }
        if let Some(mut bits) = readings[Metric::FailingSensors] {
            // No setting takes these away, so one that has worked and gives nothing fails too.
            for metric in [Metric::Temp, Metric::Power, Metric::SmClock] {
                if readings[metric].is_none() {
                    bits |= self.proven_sensors & metric.sensor_bit();
                }
            }
            self.failing_sensors.note(time_ms, bits, 0);
        }
    }

    /// An idle card slows its PCIe link to save power, so such readings do not show a bad link.
    fn note_link(&mut self, time_ms: i64, readings: &Readings) {
        let Some(generation) = readings[Metric::PcieGen] else { return };
        let loaded = readings[Metric::Util] >= Some(LOADED_UTIL);
        if let Some(width) = readings[Metric::PcieWidth] {
            self.width.reach(width);
            if loaded || generation >= self.generation.best.max(2) {
                self.width.note(time_ms, width, 0);
            }
        }
        self.generation.reach(generation);
        if loaded {
            self.generation.note(time_ms, generation, SUSTAINED);
        } else {
            // Short bursts that are hours apart are no sustained load.
            self.generation.interrupt();
        }
    }

    pub(crate) fn recent_energy(&self) -> Option<i64> {
        let energy = self.energy?;
        (self.last_ms? - energy.since_ms <= MAX_ENERGY_AGE).then_some(energy.value)
    }
}
