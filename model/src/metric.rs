//! The table of metrics, and one GPU's values at one moment.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
};

use serde::{Deserialize, Serialize};

use crate::{Column, Value, ValueType};

struct Row {
    id: u32,
    name: &'static str,
    unit: &'static str,
    /// Stored integers in one `unit`.
    scale: i64,
    help: &'static str,
}

macro_rules! metrics {
    ($($variant:ident = $id:literal, $name:literal, $unit:literal / $scale:literal, $help:literal;)*) => {
        /// A number that is sampled over time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Metric { $($variant),* }

        impl Metric {
            pub const ALL: &[Metric] = &[$(Metric::$variant),*];
            const ROWS: &[Row] =
                &[$(Row { id: $id, name: $name, unit: $unit, scale: $scale, help: $help }),*];
        }
    };
}

// Stored data depends on each id and its scale: never change or reuse one.
metrics! {
    Util = 1, "util", "%" / 1, "Share of time in which a kernel ran";
    MemoryUtil = 2, "memory_util", "%" / 1, "Share of time in which memory was read or written";
    MemoryUsed = 3, "memory_used", "B" / 1, "Memory in use, without the driver's reserve";
    Temp = 4, "temp", "°C" / 1, "Temperature of the GPU";
    MemoryTemp = 5, "memory_temp", "°C" / 1, "Temperature of the memory";
    Power = 6, "power", "W" / 1000, "Power draw";
    Energy = 7, "energy", "J" / 1000, "Energy used since the driver loaded; NVML's is read once a minute";
    SmClock = 8, "sm_clock", "MHz" / 1, "Clock of the compute units";
    MemoryClock = 9, "memory_clock", "MHz" / 1, "Clock of the memory";
    Fan = 10, "fan", "%" / 1, "Fan speed";
    Pstate = 11, "pstate", "" / 1, "Performance state, from 0 (fastest) to 15";
    Throttle = 12, "throttle", "" / 1, "Reasons why the clocks are held down";
    PcieGen = 13, "pcie_gen", "" / 1, "PCIe generation in use";
    PcieWidth = 14, "pcie_width", "" / 1, "PCIe lanes in use";
    EccCorrected = 15, "ecc_corrected", "" / 1, "Corrected memory errors since the driver loaded";
    EccUncorrected = 16, "ecc_uncorrected", "" / 1, "Uncorrected memory errors since the driver loaded";
    ProcessCount = 17, "process_count", "" / 1, "Processes that have the GPU open";
    FanRpm = 18, "fan_rpm", "rpm" / 1, "Fan speed, where the kernel counts revolutions";
    EccCorrectedLifetime = 19, "ecc_corrected_lifetime", "" / 1, "Corrected memory errors in the card's life";
    EccUncorrectedLifetime = 20, "ecc_uncorrected_lifetime", "" / 1, "Uncorrected memory errors in the card's life";
}

/// NVML's clock event reasons, from the lowest bit up.
pub const THROTTLE_REASONS: [&str; 9] = [
    "idle",
    "application_clocks",
    "sw_power_cap",
    "hw_slowdown",
    "sync_boost",
    "sw_thermal",
    "hw_thermal",
    "hw_power_brake",
    "display_clocks",
];

impl Metric {
    fn row(self) -> &'static Row {
        &Self::ROWS[self as usize]
    }

    /// The permanent id that ticks and stored blocks use.
    pub fn id(self) -> u32 {
        self.row().id
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn help(self) -> &'static str {
        self.row().help
    }

    /// `None` for a metric of a newer agent.
    pub fn from_id(id: u32) -> Option<Self> {
        // Ids count up from 1, which spares each value of each tick a search.
        let in_order =
            Self::ALL.get((id as usize).wrapping_sub(1)).filter(|metric| metric.id() == id);
        in_order.or_else(|| Self::ALL.iter().find(|metric| metric.id() == id)).copied()
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|metric| metric.name() == name)
    }

    /// It only grows, so over a period its highest value stands for it, and not its mean.
    pub fn is_counter(self) -> bool {
        self == Self::Energy || self.name().starts_with("ecc_")
    }

    pub fn column(self) -> Column {
        match (self, self.row().unit) {
            (Self::Throttle, _) => Column::new(self.name(), ValueType::List),
            (_, "B") => Column::new(self.name(), ValueType::Bytes),
            (_, unit) => Column::new(self.name(), ValueType::Number).in_unit(unit),
        }
    }

    /// A stored integer in the unit that people see.
    pub fn to_unit(self, stored: i64) -> f64 {
        stored as f64 / self.row().scale as f64
    }

    /// The stored integer nearest to a number in the unit that people see.
    pub fn from_unit(self, number: f64) -> i64 {
        (number * self.row().scale as f64).round() as i64
    }

    /// A stored integer as people see it.
    pub fn value(self, stored: Option<i64>) -> Value {
        match stored {
            None => Value::Unknown,
            Some(bits) if self == Self::Throttle => throttle_reasons(bits).collect(),
            Some(stored) if self.row().scale == 1 => Value::Integer(stored),
            Some(stored) => Value::Number(self.to_unit(stored)),
        }
    }
}

fn throttle_reasons(bits: i64) -> impl Iterator<Item = String> {
    (0..64).filter(move |bit| bits >> bit & 1 == 1).map(|bit| match THROTTLE_REASONS.get(bit) {
        Some(reason) => (*reason).to_owned(),
        None => format!("bit_{bit}"),
    })
}

/// One GPU's stored integers at one moment. Any of them may be unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, i64>", into = "BTreeMap<String, i64>")]
pub struct Readings([Option<i64>; Metric::ALL.len()]);

impl Readings {
    pub fn known(&self) -> impl Iterator<Item = (Metric, i64)> {
        Metric::ALL.iter().filter_map(|&metric| Some((metric, self[metric]?)))
    }

    /// These readings, with their unknown values taken from `fallback`.
    pub fn or(mut self, fallback: &Readings) -> Self {
        for (metric, value) in fallback.known() {
            self[metric].get_or_insert(value);
        }
        self
    }
}

impl Index<Metric> for Readings {
    type Output = Option<i64>;

    fn index(&self, metric: Metric) -> &Option<i64> {
        &self.0[metric as usize]
    }
}

impl IndexMut<Metric> for Readings {
    fn index_mut(&mut self, metric: Metric) -> &mut Option<i64> {
        &mut self.0[metric as usize]
    }
}

impl FromIterator<(Metric, i64)> for Readings {
    fn from_iter<I: IntoIterator<Item = (Metric, i64)>>(values: I) -> Self {
        let mut readings = Self::default();
        for (metric, value) in values {
            readings[metric] = Some(value);
        }
        readings
    }
}

impl From<BTreeMap<String, i64>> for Readings {
    fn from(named: BTreeMap<String, i64>) -> Self {
        named.iter().filter_map(|(name, &value)| Some((Metric::from_name(name)?, value))).collect()
    }
}

impl From<Readings> for BTreeMap<String, i64> {
    fn from(readings: Readings) -> Self {
        readings.known().map(|(metric, value)| (metric.name().to_owned(), value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_names_are_unique() {
        for &metric in Metric::ALL {
            assert_eq!(Metric::from_id(metric.id()), Some(metric));
            assert_eq!(Metric::from_name(metric.name()), Some(metric));
        }
    }

    #[test]
    fn values_are_shown_in_their_unit() {
        assert_eq!(Metric::Power.value(Some(72_174)), Value::Number(72.174));
        assert_eq!(Metric::Util.value(Some(0)), Value::Integer(0));
        assert_eq!(Metric::Util.value(None), Value::Unknown);
    }

    #[test]
    fn throttle_bits_that_have_no_name_are_kept() {
        let reasons: Value = ["sw_power_cap", "bit_20"].into_iter().collect();
        assert_eq!(Metric::Throttle.value(Some(0x10_0004)), reasons);
    }
}
