//! The table of metrics, and one device's values at one moment. A new metric is one new row.

use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut, RangeInclusive},
};

use serde::{Deserialize, Serialize};

use crate::{Column, Value, ValueType};

/// How the samples of a period are summed up as one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// The value rises and falls. A period has the mean of its samples.
    Gauge,
    /// The value only grows. A period has its highest sample.
    Counter,
    /// The value is a set of flags, with these names from the lowest bit up. A period has every
    /// bit that was set in any sample.
    Bits(&'static [&'static str]),
}

/// The kind of device that a metric is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceClass {
    Gpu,
    /// A MIG GPU instance. The driver does not measure the MIG devices within one apart.
    MigDevice,
    NetworkPort,
}

impl DeviceClass {
    /// The metrics of such a device, in the order of its cells in a tick and of its columns.
    pub fn metrics(self) -> impl Iterator<Item = Metric> + Clone {
        Metric::ALL.iter().copied().filter(move |metric| metric.row().classes.contains(&self))
    }
}

struct Row {
    id: u32,
    name: &'static str,
    classes: &'static [DeviceClass],
    kind: MetricKind,
    value_type: ValueType,
    unit: &'static str,
    /// How many stored integers make one `unit`: 1000 if milliwatts are stored and watts are shown.
    scale: i64,
    help: &'static str,
}

/// Builds `Metric` from rows of
/// `Variant = id, "name", DeviceClass + DeviceClass, MetricKind, ValueType "unit" / scale, plausible range, "help";`.
macro_rules! metrics {
    ($($variant:ident = $id:literal, $name:literal, $class:ident $(+ $other_class:ident)*, $kind:ident $(($bits:expr))?,
       $type:ident $unit:literal / $scale:literal, $plausible:expr, $help:literal;)*) => {
        /// A number that is sampled over time.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Metric { $($variant),* }

        impl Metric {
            /// The metrics of all device classes. [`DeviceClass::metrics`] gives those of one.
            pub const ALL: &[Metric] = &[$(Metric::$variant),*];
            const ROWS: &[Row] = &[$(Row {
                id: $id,
                name: $name,
                classes: &[DeviceClass::$class $(, DeviceClass::$other_class)*],
                kind: MetricKind::$kind $(($bits))?,
                value_type: ValueType::$type,
                unit: $unit,
                scale: $scale,
                help: $help,
            }),*];
            /// In stored integers. It is apart from `ROWS`, since each value of each tick is checked.
            const PLAUSIBLE: &[(i64, i64)] = &[$({
                let range: RangeInclusive<i64> = $plausible;
                (range.start().saturating_mul($scale), range.end().saturating_mul($scale))
            }),*];
        }
    };
}

const TIB: i64 = 1 << 40;
/// Ten years at 5 kW, rounded up.
const MAX_JOULES: i64 = 2_000_000_000_000;
/// Below the all-ones value that drivers give for "not available".
const MAX_ERRORS: i64 = u32::MAX as i64 - 1;
/// For counters of 64 bits, which a bad link can take past 32.
const MAX_LINK_ERRORS: i64 = 1 << 53;
/// Several times what the fastest NVLinks carry.
const MAX_MIB_PER_S: i64 = 1 << 24;

// Stored data depends on each id and its scale: never change or reuse one. Ids count up from 1.
metrics! {
    Util = 1, "util", Gpu, Gauge, Number "%" / 1, 0..=100, "Share of time in which a kernel ran";
    MemoryUtil = 2, "memory_util", Gpu, Gauge, Number "%" / 1, 0..=100, "Share of time in which memory was read or written";
    MemoryUsed = 3, "memory_used", Gpu + MigDevice, Gauge, Bytes "" / 1, 0..=4 * TIB, "Memory in use, without the driver's reserve";
    Temp = 4, "temp", Gpu, Gauge, Number "°C" / 1, -50..=150, "Temperature of the GPU";
    MemoryTemp = 5, "memory_temp", Gpu, Gauge, Number "°C" / 1, -50..=150, "Temperature of the memory";
    Power = 6, "power", Gpu, Gauge, Number "W" / 1000, 0..=5000, "Power draw";
    Energy = 7, "energy", Gpu, Counter, Number "J" / 1000, 0..=MAX_JOULES, "Energy used since the driver loaded; NVML's is read once a minute";
    SmClock = 8, "sm_clock", Gpu, Gauge, Number "MHz" / 1, 0..=10_000, "Clock of the compute units";
    MemoryClock = 9, "memory_clock", Gpu, Gauge, Number "MHz" / 1, 0..=50_000, "Clock of the memory";
    Fan = 10, "fan", Gpu, Gauge, Number "%" / 1, 0..=200, "Fan speed";
    Pstate = 11, "pstate", Gpu, Gauge, Number "" / 1, 0..=15, "Performance state, from 0 (fastest) to 15";
    Throttle = 12, "throttle", Gpu, Bits(&THROTTLE_REASONS), List "" / 1, 0..=i64::MAX, "Reasons why the clocks are held down";
    PcieGen = 13, "pcie_gen", Gpu, Gauge, Number "" / 1, 1..=8, "PCIe generation in use";
    PcieWidth = 14, "pcie_width", Gpu, Gauge, Number "" / 1, 1..=32, "PCIe lanes in use";
    EccCorrected = 15, "ecc_corrected", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Corrected memory errors since the driver loaded";
    EccUncorrected = 16, "ecc_uncorrected", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Uncorrected memory errors since the driver loaded";
    ProcessCount = 17, "process_count", Gpu + MigDevice, Gauge, Number "" / 1, 0..=65_535, "Processes that have the GPU open";
    FanRpm = 18, "fan_rpm", Gpu, Gauge, Number "rpm" / 1, 0..=50_000, "Fan speed, where the kernel counts revolutions";
    EccCorrectedLifetime = 19, "ecc_corrected_lifetime", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Corrected memory errors in the card's life";
    EccUncorrectedLifetime = 20, "ecc_uncorrected_lifetime", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Uncorrected memory errors in the card's life";
    SmActive = 21, "sm_active", Gpu + MigDevice, Gauge, Number "%" / 10, 0..=100, "Share of the compute units that had work";
    SmOccupancy = 22, "sm_occupancy", Gpu + MigDevice, Gauge, Number "%" / 1, 0..=100, "Share of the compute units' room for warps that was filled";
    TensorActive = 23, "tensor_active", Gpu + MigDevice, Gauge, Number "%" / 1, 0..=100, "Share of time in which the tensor cores worked";
    MemoryActive = 24, "memory_active", Gpu + MigDevice, Gauge, Number "%" / 1, 0..=100, "Share of the memory's bandwidth that was used";
    EngineActive = 25, "engine_active", Gpu + MigDevice, Gauge, Number "%" / 1, 0..=100, "As util, but a mean over up to a minute";
    PcieTx = 26, "pcie_tx", Gpu, Gauge, Number "MiB/s" / 1, 0..=MAX_MIB_PER_S, "Data sent over PCIe";
    PcieRx = 27, "pcie_rx", Gpu, Gauge, Number "MiB/s" / 1, 0..=MAX_MIB_PER_S, "Data received over PCIe";
    NvlinkTx = 28, "nvlink_tx", Gpu, Gauge, Number "MiB/s" / 1, 0..=MAX_MIB_PER_S, "Data sent over all NVLinks";
    NvlinkRx = 29, "nvlink_rx", Gpu, Gauge, Number "MiB/s" / 1, 0..=MAX_MIB_PER_S, "Data received over all NVLinks";
    EncoderUtil = 30, "encoder_util", Gpu, Gauge, Number "%" / 1, 0..=100, "Use of the video encoders";
    DecoderUtil = 31, "decoder_util", Gpu, Gauge, Number "%" / 1, 0..=100, "Use of the video decoders";
    PcieReplays = 32, "pcie_replays", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "PCIe packets that had to be sent again";
    AerCorrected = 33, "aer_corrected", Gpu, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Corrected PCIe errors in this boot, on the GPU and the bridge above it";
    AerNonfatal = 34, "aer_nonfatal", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Uncorrected PCIe errors there that lost a transaction";
    AerFatal = 35, "aer_fatal", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Uncorrected PCIe errors there that broke the link";
    LinkErrors = 36, "link_errors", Gpu, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Errors that its NVLink or XGMI links corrected";
    LinkRecoveries = 37, "link_recoveries", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Times that one of its NVLinks had to be trained again";
    LinkFailures = 38, "link_failures", Gpu, Counter, Number "" / 1, 0..=MAX_ERRORS, "Errors from which its NVLink or XGMI links did not recover";
    LinkBer = 39, "link_ber", Gpu, Gauge, Number "" / 1_000_000_000_000_000, 0..=1, "Bit error rate of its worst NVLink, after correction";
    FailingSensors = 40, "failing_sensors", Gpu, Bits(&SENSOR_NAMES), List "" / 1, 0..=i64::MAX, "Readings for which the driver gives an error";
    Flaps = 41, "flaps", NetworkPort, Counter, Number "" / 1, 0..=MAX_ERRORS, "Times that the link went down";
    SymbolErrors = 42, "symbol_errors", NetworkPort, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Errors on the link's lanes";
    ErrorRecoveries = 43, "error_recoveries", NetworkPort, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Times that the link had to be trained again";
    ReceiveErrors = 44, "receive_errors", NetworkPort, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Packets that arrived damaged";
    TransmitDiscards = 45, "transmit_discards", NetworkPort, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Packets that were dropped before they were sent";
    IntegrityErrors = 46, "integrity_errors", NetworkPort, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Times that the link's errors passed the card's own limit";
    BufferOverruns = 47, "buffer_overruns", NetworkPort, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Times that the receive buffer kept overflowing";
    AckTimeouts = 48, "ack_timeouts", NetworkPort, Counter, Number "" / 1, 0..=MAX_LINK_ERRORS, "Requests that the far end did not acknowledge in time";
}

/// The names of [`Metric::SENSORS`].
const SENSOR_NAMES: [&str; 6] =
    ["util", "temp", "power", "sm_clock", "memory_used", "process_count"];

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
    /// The readings that `failing_sensors` tells of, from the lowest bit up.
    pub const SENSORS: [Self; 6] =
        [Self::Util, Self::Temp, Self::Power, Self::SmClock, Self::MemoryUsed, Self::ProcessCount];

    #[inline]
    fn row(self) -> &'static Row {
        &Self::ROWS[self as usize]
    }

    /// The permanent id that ticks and stored blocks use.
    #[inline]
    pub fn id(self) -> u32 {
        self.row().id
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn help(self) -> &'static str {
        self.row().help
    }

    /// `None` if the id is unknown, as when a newer agent sends it.
    #[inline]
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.get((id as usize).wrapping_sub(1)).copied()
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|metric| metric.name() == name)
    }

    pub fn kind(self) -> MetricKind {
        self.row().kind
    }

    /// The stored integers that a working sensor can give. The bounds are wide on purpose: they
    /// separate a driver's garbage from real values, not sick devices from healthy ones.
    #[inline]
    pub fn plausible_range(self) -> RangeInclusive<i64> {
        let (min, max) = Self::PLAUSIBLE[self as usize];
        min..=max
    }

    /// This metric's bit in `failing_sensors`, or 0 if it has none.
    pub fn sensor_bit(self) -> i64 {
        Self::SENSORS.iter().position(|&sensor| sensor == self).map_or(0, |bit| 1 << bit)
    }

    pub fn column(self) -> Column {
        Column::new(self.name(), self.row().value_type).in_unit(self.row().unit)
    }

    /// A stored integer in the unit that people see.
    #[inline]
    pub fn to_unit(self, stored: i64) -> f64 {
        stored as f64 / self.row().scale as f64
    }

    /// The stored integer nearest to a number in the unit that people see.
    pub fn from_unit(self, number: f64) -> i64 {
        (number * self.row().scale as f64).round() as i64
    }

    /// A stored integer as people see it.
    pub fn value(self, stored: Option<i64>) -> Value {
        let Some(stored) = stored else { return Value::Unknown };
        match self.kind() {
            MetricKind::Bits(names) => bit_names(names, stored).collect(),
            _ if self.row().scale == 1 => Value::Integer(stored),
            _ => Value::Number(self.to_unit(stored)),
        }
    }

    /// A mean of stored integers as people see it. Bytes and scaled metrics are fine enough to be
    /// rounded to a stored integer. Other metrics get two decimals.
    pub fn mean_value(self, mean: f64) -> Value {
        if self.row().value_type == ValueType::Bytes || self.row().scale > 1 {
            self.value(Some(mean.round() as i64))
        } else {
            ((mean * 100.0).round() / 100.0).into()
        }
    }
}

/// The names of the bits that are set. A bit without a name is `bit_N`.
fn bit_names(names: &'static [&'static str], bits: i64) -> impl Iterator<Item = String> {
    (0..64).filter(move |bit| bits >> bit & 1 == 1).map(|bit| match names.get(bit) {
        Some(name) => (*name).to_owned(),
        None => format!("bit_{bit}"),
    })
}

/// One device's stored integers at one moment. Any of them may be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, i64>", into = "BTreeMap<String, i64>")]
pub struct Readings([Option<i64>; Metric::ALL.len()]);

// `Default` can be derived only for arrays of up to 32 items.
impl Default for Readings {
    #[inline]
    fn default() -> Self {
        Self([None; Metric::ALL.len()])
    }
}

impl Readings {
    pub fn known(&self) -> impl Iterator<Item = (Metric, i64)> {
        Metric::ALL.iter().filter_map(|&metric| Some((metric, self[metric]?)))
    }

    /// A value in the unit that people see.
    #[inline]
    pub fn in_unit(&self, metric: Metric) -> Option<f64> {
        self[metric].map(|stored| metric.to_unit(stored))
    }

    /// These readings, without the values that no working sensor gives.
    pub fn plausible(self) -> Self {
        self.known().filter(|(metric, value)| metric.plausible_range().contains(value)).collect()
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

    #[inline]
    fn index(&self, metric: Metric) -> &Option<i64> {
        &self.0[metric as usize]
    }
}

impl IndexMut<Metric> for Readings {
    #[inline]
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
    fn a_failing_sensor_is_shown_by_its_metrics_name() {
        for metric in Metric::SENSORS {
            let shown = Metric::FailingSensors.value(Some(metric.sensor_bit()));
            assert_eq!(shown, [metric.name()].into_iter().collect());
        }
    }

    #[test]
    fn a_value_outside_its_range_is_unknown() {
        let readings = [(Metric::Util, u32::MAX.into()), (Metric::Temp, 511), (Metric::Fan, 30)];
        let plausible = Readings::from_iter(readings).plausible();
        assert_eq!(Vec::from_iter(plausible.known()), [(Metric::Fan, 30)]);
    }

    #[test]
    fn a_gpus_metrics_fit_in_a_tick() {
        assert!(DeviceClass::Gpu.metrics().count() <= crate::limits::METRICS_PER_GPU);
    }

    #[test]
    fn the_readings_of_a_real_h200_are_plausible() {
        let recording = include_str!("../../agent/tests/recordings/h200-in-a-vm.json");
        let recording: serde_json::Value = serde_json::from_str(recording).unwrap();
        let readings =
            Readings::deserialize(&recording["samples"]["nvml"]["0"]["readings"]).unwrap();
        assert_eq!(readings.known().count(), 18);
        for (metric, value) in readings.known() {
            assert!(metric.plausible_range().contains(&value), "{metric:?} {value}");
        }
    }

    #[test]
    fn a_plausible_range_is_in_stored_integers_and_excludes_a_drivers_error_values() {
        assert_eq!(Metric::Power.plausible_range(), 0..=5_000_000);
        for metric in [Metric::Util, Metric::Temp, Metric::Power, Metric::EccUncorrected] {
            assert!(!metric.plausible_range().contains(&u32::MAX.into()), "{metric:?}");
        }
    }

    #[test]
    fn a_mean_is_rounded_to_a_stored_integer_or_to_two_decimals() {
        assert_eq!(Metric::MemoryUsed.mean_value(10.6), Value::Integer(11));
        assert_eq!(Metric::Power.mean_value(72_174.4), Value::Number(72.174));
        assert_eq!(Metric::Util.mean_value(100.0 / 3.0), Value::Number(33.33));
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
