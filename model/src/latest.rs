//! A device's newest readings, looked up one by one. A query of a large fleet wants few of them.

use crate::{Metric, Readings, tick::is_set};

/// One device's cells in a tick.
#[derive(Clone, Copy, Default)]
pub struct DeviceValues<'a> {
    /// The id of each of its cells' metrics.
    pub metrics: &'a [u32],
    pub first_cell: usize,
    /// The whole tick's bitmap and values.
    pub known: &'a [u8],
    pub values: &'a [i64],
}

impl DeviceValues<'_> {
    #[inline]
    fn cell(self, at: usize) -> Option<i64> {
        let cell = self.first_cell + at;
        self.values.get(cell).copied().filter(|_| is_set(self.known, cell))
    }

    #[inline]
    pub fn get(self, metric: Metric) -> Option<i64> {
        // A GPU's metrics are usually all there, and in order.
        match self.metrics.get(metric as usize) == Some(&metric.id()) {
            true => self.cell(metric as usize),
            false => self.cell(self.metrics.iter().position(|&id| id == metric.id())?),
        }
    }

    /// Metrics that only a newer agent knows are left out.
    #[inline]
    pub fn known(self) -> impl Iterator<Item = (Metric, i64)> {
        let ids = self.metrics.iter().enumerate();
        ids.filter_map(move |(at, &id)| Some((Metric::from_id(id)?, self.cell(at)?)))
    }
}

#[derive(Clone)]
pub enum Latest<'a> {
    /// Energy is not in every tick, and so stands apart.
    InTick {
        values: DeviceValues<'a>,
        energy: Option<i64>,
    },
    Owned(Box<Readings>),
}

impl Latest<'_> {
    #[inline]
    pub fn get(&self, metric: Metric) -> Option<i64> {
        match self {
            Self::InTick { energy, .. } if metric == Metric::Energy => *energy,
            Self::InTick { values, .. } => values.get(metric),
            Self::Owned(readings) => readings[metric],
        }
    }

    pub fn to_readings(&self) -> Readings {
        Metric::ALL.iter().filter_map(|&metric| Some((metric, self.get(metric)?))).collect()
    }
}

impl Default for Latest<'_> {
    fn default() -> Self {
        Self::InTick { values: DeviceValues::default(), energy: None }
    }
}

impl From<Readings> for Latest<'_> {
    fn from(readings: Readings) -> Self {
        Self::Owned(readings.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_by_its_metric_in_any_layout() {
        let (util, temp, power) = (Metric::Util.id(), Metric::Temp.id(), Metric::Power.id());
        let values = DeviceValues {
            metrics: &[temp, 999, util, power],
            first_cell: 1,
            known: &[0b01111],
            values: &[0, 40, 1, 99, 7],
        };
        assert_eq!(Vec::from_iter(values.known()), [(Metric::Temp, 40), (Metric::Util, 99)]);
        let latest = Latest::InTick { values, energy: Some(5) };
        let expected = [(Metric::Util, 99), (Metric::Temp, 40), (Metric::Energy, 5)];
        assert_eq!(latest.to_readings(), expected.into_iter().collect());
    }
}
