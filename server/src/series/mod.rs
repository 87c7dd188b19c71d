//! Stores samples in blocks, one node to a block, and sums them up by hour and by day.
//!
//! # Format
//!
//! A tick has a time and one cell for each device and metric, in the order of its [`Layout`].
//!
//! | Form | Arranged by | Where it is stored |
//! | --- | --- | --- |
//! | [`OpenBlock`] | tick: each row has the differences from the last | memory, and the journal |
//! | [`SealedBlock`] | metric: a trend and its residues, compressed | one row for each block |
//! | [`Rollup`], [`NodeUsage`] | GPU: sums | one row for each node and hour or day |
//!
//! The journal is the write-ahead log of the open block. Sealing writes the sealed block, adds it to
//! the sums and writes the node's checkpoint, all in one commit. `open`, `sealed` and `trend` describe
//! the bytes, and `server/stored/series.proto` defines the messages.
//!
//! # Invariants
//!
//! - Both kinds of block are lossless: every `i64`, and every absent value, is read back as it was.
//! - A block has one layout and at most 360 ticks, all within an hour of each other.
//! - A node's blocks are numbered in the order of sealing, and never change. A row of sums records how
//!   many blocks it includes, so that a reader does not count a block twice.
//! - Unpacking damaged bytes allocates a bounded amount, and gives `None` or samples of a valid shape.

mod divider;
mod layout;
mod numbers;
mod open;
mod packed;
mod rollup;
mod runs;
mod sealed;
pub(crate) mod shared;
mod stored;
mod trend;
mod usage;

use std::ops::Range;

pub(crate) use divider::Divider;
use gpuinv_model::{
    Metric, Readings,
    time::{DAY, HOUR},
};
pub(crate) use layout::DeviceCells;
use prost::Message;
use runs::Series;
pub(crate) use stored::{
    Layout, NodeUsage, OpenBlock, Packed, Rollup, SealedBlock, SlotCard, Usage,
};
pub(crate) use usage::{MAX_TICK_GAP, hundredths, kilowatt_hours};

/// Sums over a period that can be added to those of another.
pub(crate) trait Sums: Message + Default + Clone {
    fn add(&mut self, other: &Self);

    /// What an hour's sums add to their day.
    fn for_day(self) -> Self {
        self
    }

    fn to_row(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// `None` for a damaged row.
    fn from_row(row: &[u8]) -> Option<Self> {
        Self::decode(row).ok()
    }
}

/// The fewest rollup rows that cover a period: hours, then whole days, then hours. Returns each
/// part with the span of its rows.
pub(crate) fn spans(period: &Range<i64>) -> impl Iterator<Item = (i64, Range<i64>)> + use<> {
    let hours = period.start / HOUR * HOUR..(period.end + HOUR - 1) / HOUR * HOUR;
    let first_day = ((period.start + DAY - 1) / DAY * DAY).min(hours.end);
    let days = first_day..(period.end / DAY * DAY).max(first_day);
    let parts = [(HOUR, hours.start..days.start), (DAY, days.clone()), (HOUR, days.end..hours.end)];
    parts.into_iter().filter(|(_, part)| !part.is_empty())
}

/// A block, unpacked.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Samples {
    pub layout: Layout,
    pub times_ms: Vec<i64>,
    /// One for each cell of the layout.
    pub series: Vec<Series>,
}

impl Samples {
    /// Metrics that only a newer agent knows are stored, but left out here.
    pub(crate) fn readings(&self, device: DeviceCells, tick: usize) -> Readings {
        let cells = device.metrics.iter().zip(self.series.iter().skip(device.first_cell));
        cells.filter_map(|(&id, series)| Some((Metric::from_id(id)?, series.get(tick)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn layout() -> Layout {
        let device = |card| SlotCard::new(&format!("slot {card}"), card);
        let (gpus, metrics) = ((1..=2).map(device).collect(), vec![1, 6, 999]);
        let others =
            vec![stored::DeviceGroup { devices: vec![device(3)], metrics: vec![41, 42, 999] }];
        Layout { id: 7, gpus, metrics, others }
    }

    fn value() -> impl Strategy<Value = Option<i64>> {
        prop_oneof![
            any::<Option<i64>>(),
            Just(Some(i64::MIN)),
            (-3..3i64).prop_map(|n| Some(n << 20))
        ]
    }

    #[test]
    fn noise_drift_and_counters_each_take_little_room() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise = (0..360).map(|_| Some(700_000 + 10 * rng.i64(0..16))).collect();
        let drift = (0..360).map(|tick| Some(40 + tick / 100)).collect();
        let counter = (0..360).map(|tick| Some(tick * tick + tick * 1_000_003)).collect();
        let layout = Layout { gpus: vec![SlotCard::default()], others: Vec::new(), ..layout() };
        let times_ms = (0..360).map(|tick| (1 << 40) + tick * 10_000).collect();
        let samples = Samples { layout, times_ms, series: vec![noise, drift, counter] };
        let block = SealedBlock::seal(&samples);
        // The noise alone holds 180 bytes.
        assert!(block.encoded_len() < 420, "{} bytes", block.encoded_len());
        assert_eq!(block.samples(), Some(samples));
    }

    proptest! {
        #[test]
        fn every_value_comes_back_from_open_and_sealed_blocks(
            ticks in vec((any::<i64>(), vec(value(), 9)), 2..60),
        ) {
            let mut open = OpenBlock::new(layout());
            for (number, (time_ms, cells)) in ticks.iter().enumerate() {
                if number == 1 {
                    open.clear_rows();
                }
                open.append(&open.row(*time_ms, &cells.iter().copied().collect())).unwrap();
            }
            let ticks = &ticks[1..];
            let expected = Samples {
                layout: layout(),
                times_ms: ticks.iter().map(|tick| tick.0).collect(),
                series: (0..9).map(|cell| ticks.iter().map(|tick| tick.1[cell]).collect()).collect(),
            };
            prop_assert_eq!(&open.samples(), &expected);
            let last_metric = SealedBlock::seal(&expected).unpack(|id| id == 999).unwrap().series;
            prop_assert!(last_metric.iter().eq(expected.series.iter().skip(2).step_by(3)));
            prop_assert_eq!(SealedBlock::seal(&expected).samples(), Some(expected));
        }

        #[test]
        fn a_damaged_block_never_has_the_wrong_shape(at: prop::sample::Index, byte: u8) {
            let series = vec![Series::from_iter([Some(1), None, Some(900)]); 9];
            let samples = Samples { layout: layout(), times_ms: vec![0, 10, 20], series };
            let mut bytes = SealedBlock::seal(&samples).encode_to_vec();
            *at.get_mut(&mut bytes) = byte;
            if let Some(read) = SealedBlock::decode(&bytes[..]).ok().and_then(|block| block.samples()) {
                prop_assert_eq!(read.series.len(), read.layout.cells());
                let ticks = read.times_ms.len();
                prop_assert!(read.series.iter().all(|it| it.runs(0..ticks + 1).all(|run| run.0.start < ticks)));
            }
        }
    }
}
