//! What one GPU's ticks add up to: the little that health rules and reports need of its past.
//!
//! These types are stored in checkpoints. Tags are for ever: add new ones, and reuse none.

pub(crate) mod levels;
mod usage;

use gpuinv_model::{Metric, Readings, time::MINUTE};
use prost::Message;
pub(crate) use usage::usage_by_hour;
use usage::{Hour, Span};
use xxhash_rust::xxh3::xxh3_64;

use crate::series::SlotCard;
use levels::{Level, SUSTAINED, Since, Throttle};

const THERMAL_BITS: i64 = 0x20 | 0x40;
const SLOWDOWN_BITS: i64 = 0x08 | 0x80;
/// Energy is read once a minute, and stays the latest value in between.
const ENERGY_LASTS: i64 = 3 * MINUTE;
const LOADED_UTIL: i64 = 50;
const IDLE_UTIL: i64 = 2;
/// More than a desktop or a bare context takes.
pub(crate) const HELD_BYTES: i64 = 1 << 30;

/// It seldom holds anything on the heap, since each commit copies it.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Derived {
    /// A [`slot_key`].
    #[prost(fixed64, tag = "1")]
    pub slot: u64,
    #[prost(uint64, tag = "2")]
    pub card: u64,
    #[prost(int64, optional, tag = "3")]
    last_ms: Option<i64>,
    #[prost(int64, tag = "4")]
    last_gap_ms: i64,
    #[prost(message, optional, tag = "5")]
    energy: Option<Since>,
    /// Usage since the last seal. A block overlaps at most two clock hours: one even, one odd.
    #[prost(message, optional, tag = "6")]
    even_hour: Option<Hour>,
    #[prost(message, optional, tag = "7")]
    odd_hour: Option<Hour>,
    #[prost(int64, optional, tag = "8")]
    pub idle_since_ms: Option<i64>,
    /// Since when it has been idle with its memory in use.
    #[prost(int64, optional, tag = "9")]
    pub idle_with_memory_since_ms: Option<i64>,
    #[prost(int64, optional, tag = "10")]
    pub ecc_corrected_lifetime: Option<i64>,
    #[prost(int64, optional, tag = "11")]
    pub ecc_uncorrected_lifetime: Option<i64>,
    #[prost(message, optional, tag = "12")]
    pub uncorrected: Option<Since>,
    #[prost(message, required, tag = "13")]
    pub thermal: Throttle,
    #[prost(message, required, tag = "14")]
    pub slowdown: Throttle,
    /// The PCIe generation under load.
    #[prost(message, required, tag = "15")]
    pub generation: Level,
    /// The PCIe width while the link is not resting.
    #[prost(message, required, tag = "16")]
    pub width: Level,
    /// Energy that was counted from power samples since the counter was read.
    #[prost(int64, tag = "17")]
    estimated_mj: i64,
    /// Time since the counter was read for which no energy was counted.
    #[prost(int64, tag = "18")]
    unmetered_ms: i64,
    /// The power when the counter was read.
    #[prost(int64, optional, tag = "19")]
    counter_power_mw: Option<i64>,
    /// Usage since the last seal that belongs to no one hour, as that of a gap.
    #[prost(message, repeated, tag = "20")]
    spans: Vec<Span>,
}

pub(crate) fn slot_key(slot: &str) -> u64 {
    xxh3_64(slot.as_bytes())
}

impl Derived {
    pub(crate) fn new(seat: &SlotCard) -> Self {
        Self { slot: slot_key(&seat.slot), card: seat.card, ..Self::default() }
    }

    /// What a tick does not know changes nothing.
    pub(crate) fn note(&mut self, time_ms: i64, readings: &Readings) {
        self.note_usage(time_ms, readings);
        if let Some(util) = readings[Metric::Util] {
            let holds_memory = readings[Metric::MemoryUsed] >= Some(HELD_BYTES);
            // After a clock was set back, the old start lies in the future.
            let since = |old_ms: Option<i64>| old_ms.unwrap_or(time_ms).min(time_ms);
            let is_idle = util <= IDLE_UTIL;
            self.idle_since_ms = is_idle.then(|| since(self.idle_since_ms));
            self.idle_with_memory_since_ms =
                (is_idle && holds_memory).then(|| since(self.idle_with_memory_since_ms));
        }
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
    }

    /// An idle card rests its link, which tells nothing of what the link can do.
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
        (self.last_ms? - energy.since_ms <= ENERGY_LASTS).then_some(energy.value)
    }
}
