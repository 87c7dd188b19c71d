//! Packing a node's samples into a tick, and reading them back.

use gpuinv_proto::v1::Tick;

use crate::{DeviceClass, Readings};

/// Packs a tick. Each GPU has one cell for each GPU metric, in the order of [`DeviceClass::metrics`].
/// `present` has one bit for each cell, and `values` holds only the cells that are known.
pub fn pack(layout: u32, gpus: &[Readings]) -> Tick {
    let metrics = DeviceClass::Gpu.metrics();
    let cells = gpus.iter().flat_map(|readings| metrics.clone().map(|metric| readings[metric]));
    let mut present = vec![0; (gpus.len() * metrics.clone().count()).div_ceil(8)];
    let mut values = Vec::new();
    for (at, cell) in cells.enumerate() {
        if let Some(value) = cell {
            present[at / 8] |= 1 << (at % 8);
            values.push(value);
        }
    }
    Tick { layout, present, values }
}

/// The tick's `count` cells, or `None` if it does not hold exactly that many.
pub fn unpack(tick: &Tick, count: usize) -> Option<Vec<Option<i64>>> {
    if tick.present.len() != count.div_ceil(8) {
        return None;
    }
    let mut values = tick.values.iter().copied();
    let mut cells = Vec::with_capacity(count);
    for at in 0..count {
        let present = tick.present[at / 8] >> (at % 8) & 1 == 1;
        cells.push(if present { Some(values.next()?) } else { None });
    }
    values.next().is_none().then_some(cells)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn unknown_and_zero_stay_apart(gpus in vec(vec(any::<Option<i64>>(), DeviceClass::Gpu.metrics().count()), 0..9)) {
            let readings: Vec<Readings> = gpus
                .iter()
                .map(|cells| DeviceClass::Gpu.metrics().zip(cells).filter_map(|(m, &v)| Some((m, v?))).collect())
                .collect();
            let cells = gpus.concat();
            prop_assert_eq!(unpack(&pack(1, &readings), cells.len()), Some(cells));
        }
    }

    #[test]
    fn a_tick_of_another_shape_is_refused() {
        let tick = |present: &[u8], values: &[i64]| Tick {
            layout: 0,
            present: present.to_vec(),
            values: values.to_vec(),
        };
        assert_eq!(unpack(&tick(&[0b01], &[5]), 2), Some(vec![Some(5), None]));
        assert_eq!(unpack(&tick(&[0b11], &[5]), 2), None);
        assert_eq!(unpack(&tick(&[0b01], &[5, 6]), 2), None);
        assert_eq!(unpack(&tick(&[0b01], &[5]), 9), None);
    }
}
