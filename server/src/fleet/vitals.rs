//! What one GPU's ticks add up to: the little that health rules and reports need of its past.
//!
//! These types are stored in checkpoints. Tags are for ever: add new ones, and reuse none.

use std::collections::BTreeMap;

use gpuinv_model::{
    Metric, Readings,
    time::{HOUR, MINUTE, SECOND},
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::levels::{Level, SUSTAINED, Since, Throttle};
use crate::series::{NodeUsage, Seat, Sums, Usage};

const THERMAL_BITS: i64 = 0x20 | 0x40;
const SLOWDOWN_BITS: i64 = 0x08 | 0x80;
/// Energy is read once a minute, and stays the latest value in between.
const ENERGY_LASTS: i64 = 3 * MINUTE;
/// A tick speaks for the time since the last, unless that is both this long and unusual.
const LONGEST_GAP: i64 = 10 * MINUTE;
const LOADED_UTIL: i64 = 50;
const IDLE_UTIL: i64 = 2;
/// More than a desktop or a bare context takes.
pub(super) const HELD_BYTES: i64 = 1 << 30;

/// It holds nothing on the heap, since each commit copies it.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Vitals {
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
    /// Usage since the last seal. A block spans an hour at most, and so touches one hour of each kind.
    #[prost(message, optional, tag = "6")]
    even_hour: Option<Hour>,
    #[prost(message, optional, tag = "7")]
    odd_hour: Option<Hour>,
    #[prost(int64, optional, tag = "8")]
    pub idle_since_ms: Option<i64>,
    /// Since when it has been idle with its memory in use.
    #[prost(int64, optional, tag = "9")]
    pub hoarding_since_ms: Option<i64>,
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
}

#[derive(Clone, Copy, PartialEq, Message)]
struct Hour {
    #[prost(int64, tag = "1")]
    start_ms: i64,
    #[prost(message, required, tag = "2")]
    usage: Usage,
}

pub(super) fn slot_key(slot: &str) -> u64 {
    xxh3_64(slot.as_bytes())
}

impl Vitals {
    pub(super) fn new(seat: &Seat) -> Self {
        Self { slot: slot_key(&seat.slot), card: seat.card, ..Self::default() }
    }

    pub(super) fn forget_usage(&mut self) {
        (self.even_hour, self.odd_hour) = (None, None);
    }

    /// What a tick does not know changes nothing.
    pub(super) fn note(&mut self, time_ms: i64, readings: &Readings) {
        self.note_usage(time_ms, readings);
        if let Some(util) = readings[Metric::Util] {
            let holds_memory = readings[Metric::MemoryUsed] >= Some(HELD_BYTES);
            self.idle_since_ms = self.idle_since_ms.or(Some(time_ms)).filter(|_| util <= IDLE_UTIL);
            self.hoarding_since_ms = self
                .hoarding_since_ms
                .or(Some(time_ms))
                .filter(|_| util <= IDLE_UTIL && holds_memory);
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

    fn note_usage(&mut self, time_ms: i64, readings: &Readings) {
        let gap_ms = self.last_ms.replace(time_ms).map_or(0, |last_ms| (time_ms - last_ms).max(0));
        let usual = gap_ms <= LONGEST_GAP.max(2 * std::mem::replace(&mut self.last_gap_ms, gap_ms));
        let length_ms = if usual { gap_ms } else { 0 };
        let mut usage = Usage::default();
        if let Some(util) = readings[Metric::Util] {
            (usage.watched_ms, usage.percent_ms) = (length_ms, util.clamp(0, 100) * length_ms);
        }
        let counter = readings[Metric::Energy].map(|value| Since { value, since_ms: time_ms });
        usage.energy_mj = match (self.energy, counter, readings[Metric::Power]) {
            // A counter starts again with its driver.
            (Some(old), Some(new), _) if new.value < old.value => new.value.max(0),
            (Some(old), Some(new), _) => new.value.saturating_sub(old.value),
            (None, None, Some(power_mw)) => power_mw.max(0).saturating_mul(length_ms) / SECOND,
            _ => 0,
        };
        self.energy = counter.or(self.energy);
        if readings[Metric::Power].is_some() || self.recent_energy().is_some() {
            usage.metered_ms = if usual || usage.energy_mj > 0 { gap_ms } else { 0 };
        }
        let start_ms = time_ms - time_ms % HOUR;
        let hour = if time_ms / HOUR % 2 == 0 { &mut self.even_hour } else { &mut self.odd_hour };
        hour.get_or_insert(Hour { start_ms, usage: Usage::default() }).usage.add(&usage);
    }

    pub(super) fn recent_energy(&self) -> Option<i64> {
        let energy = self.energy?;
        (self.last_ms? - energy.since_ms <= ENERGY_LASTS).then_some(energy.value)
    }
}

/// What a node's GPUs have used since its last seal.
pub(crate) fn usage_by_hour(vitals: &[Vitals]) -> BTreeMap<i64, NodeUsage> {
    let mut hours = BTreeMap::<_, NodeUsage>::new();
    for vitals in vitals {
        for hour in vitals.even_hour.iter().chain(&vitals.odd_hour) {
            hours
                .entry(hour.start_ms)
                .or_default()
                .cards
                .entry(vitals.card)
                .or_default()
                .add(&hour.usage);
        }
    }
    hours
}
