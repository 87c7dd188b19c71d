//! One cell's values in a block, run-length encoded. Most cells never change, and then cost next to nothing.

use std::ops::Range;

/// A cell that changes a few times mostly changes at every tick, so it gets this much room at once.
const RUNS_OF_BUSY_CELL: usize = 180;

/// Each run's first tick and its value. It lasts until the next run, and before the first nothing is known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Series(Vec<(usize, Option<i64>)>);

impl Series {
    /// Sets the value from a tick on. Ticks must come in order.
    #[inline]
    pub(super) fn set(&mut self, tick: usize, value: Option<i64>) {
        if self.0.last().and_then(|run| run.1) != value {
            if self.0.len() == 4 {
                self.0.reserve(RUNS_OF_BUSY_CELL);
            }
            self.0.push((tick, value));
        }
    }

    /// Adds to every known value.
    pub(super) fn shift(&mut self, by: i64) {
        self.0
            .iter_mut()
            .flat_map(|run| &mut run.1)
            .for_each(|value| *value = value.wrapping_add(by));
    }

    pub(super) fn get(&self, tick: usize) -> Option<i64> {
        self.0[..self.0.partition_point(|run| run.0 <= tick)].last()?.1
    }

    /// The value, if it is the same at every tick.
    pub(super) fn constant(&self) -> Option<i64> {
        match self.0[..] {
            [(0, value)] => value,
            _ => None,
        }
    }

    /// The runs of known values, cut to these ticks.
    #[inline]
    pub(super) fn runs(&self, ticks: Range<usize>) -> impl Iterator<Item = (Range<usize>, i64)> {
        let first = self.0.partition_point(|run| run.0 <= ticks.start).saturating_sub(1);
        let last = self.0.partition_point(|run| run.0 < ticks.end);
        let runs = &self.0[first..last.max(first)];
        let ends = runs.iter().skip(1).map(|next| next.0).chain([ticks.end]);
        let run = move |(&(start, value), end): (&(usize, Option<i64>), usize)| {
            Some((start.max(ticks.start)..end, value?))
        };
        runs.iter().zip(ends).filter_map(run)
    }
}

#[cfg(test)]
impl FromIterator<Option<i64>> for Series {
    fn from_iter<I: IntoIterator<Item = Option<i64>>>(values: I) -> Self {
        let mut series = Self::default();
        values.into_iter().enumerate().for_each(|(tick, value)| series.set(tick, value));
        series
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn any_part_has_the_values_that_were_set(
            values in vec(option::of(0..3i64), 20), start in 0..20usize, length in 0..20usize,
        ) {
            let (series, ticks) = (Series::from_iter(values.clone()), start..(start + length).min(20));
            prop_assert!((0..20).all(|tick| series.get(tick) == values[tick]));
            let runs = series.runs(ticks.clone());
            let read = runs.flat_map(|(run, value)| run.map(move |tick| (tick, value)));
            prop_assert!(read.eq(ticks.filter_map(|tick| Some((tick, values[tick]?)))));
        }
    }
}
