//! Packing a node's samples into a tick, and reading them back.

use std::collections::BTreeSet;

use gpuinv_proto::v1::{GpuFacts, Inventory, NetworkPort, Tick};

use crate::{DeviceClass, Metric, Readings, limits::CELLS_PER_TICK};

/// A device that has cells in a tick.
#[derive(Clone, Copy)]
pub enum Device<'a> {
    Gpu(&'a GpuFacts),
    /// With the id of the GPU instance.
    Mig(&'a GpuFacts, u32),
    Port(&'a NetworkPort),
}

impl Device<'_> {
    pub fn class(self) -> DeviceClass {
        match self {
            Self::Gpu(_) => DeviceClass::Gpu,
            Self::Mig(..) => DeviceClass::MigDevice,
            Self::Port(_) => DeviceClass::NetworkPort,
        }
    }
}

/// The ids of a GPU's MIG GPU instances.
pub fn gpu_instances(gpu: &GpuFacts) -> BTreeSet<u32> {
    gpu.partitions.iter().filter_map(|partition| partition.gpu_instance).collect()
}

/// An inventory's devices, in the order of their cells.
pub fn devices(inventory: &Inventory) -> impl Iterator<Item = Device<'_>> {
    let instances = |gpu| gpu_instances(gpu).into_iter().map(move |id| Device::Mig(gpu, id));
    let ports = inventory.node.iter().flat_map(|node| &node.ports);
    let gpus = inventory.gpus.iter();
    gpus.clone().map(Device::Gpu).chain(gpus.flat_map(instances)).chain(ports.map(Device::Port))
}

/// Lists in an inventory the metrics that [`pack`] gives its devices.
pub fn declare_metrics(inventory: &mut Inventory) {
    let ids = |class: DeviceClass| class.metrics().map(Metric::id).collect();
    inventory.metrics = ids(DeviceClass::Gpu);
    inventory.mig_metrics = ids(DeviceClass::MigDevice);
    inventory.port_metrics = ids(DeviceClass::NetworkPort);
}

/// Packs a tick, with a cell for each metric of each of the [`devices`].
pub fn pack(inventory: &Inventory, mut read: impl FnMut(Device) -> Readings) -> Tick {
    let mut tick = Tick { layout: inventory.layout, ..Tick::default() };
    let cells = devices(inventory).flat_map(|device| {
        let readings = read(device);
        device.class().metrics().map(move |metric| readings[metric])
    });
    for (at, cell) in cells.enumerate() {
        tick.present.resize(at / 8 + 1, 0);
        if let Some(value) = cell {
            tick.present[at / 8] |= 1 << (at % 8);
            tick.values.push(value);
        }
    }
    tick
}

/// The tick's `count` cells, or `None` if it does not hold exactly that many.
pub fn unpack(tick: &Tick, count: usize) -> Option<Vec<Option<i64>>> {
    if tick.present.len() != count.div_ceil(8) || !tick.changed.is_empty() {
        return None;
    }
    let (mut cells, mut values) = (vec![None; count], tick.values.iter());
    for at in set_bits(&tick.present).take_while(|&at| at < count) {
        cells[at] = Some(*values.next()?);
    }
    values.next().is_none().then_some(cells)
}

/// The indexes of the bits that are set, in order.
#[inline]
pub fn set_bits(bitmap: &[u8]) -> impl Iterator<Item = usize> + Clone {
    let (mut bytes, mut end, mut rest) = (bitmap.iter(), 0, 0u8);
    std::iter::from_fn(move || {
        while rest == 0 {
            (rest, end) = (*bytes.next()?, end + 8);
        }
        let at = end - 8 + rest.trailing_zeros() as usize;
        rest &= rest - 1;
        Some(at)
    })
}

/// Delta coding of one batch's ticks, in order. Most values stay the same, so a batch holds five times as many.
#[derive(Default)]
pub struct Deltas {
    layout: u32,
    present: Vec<u8>,
    /// The last known value of each cell.
    values: Vec<i64>,
    /// A tick could not be read, and so neither can those that build on it.
    is_broken: bool,
}

impl Deltas {
    fn begin(&mut self, layout: u32, bytes: usize) {
        if (layout, bytes * 8) != (self.layout, self.values.len()) {
            (self.layout, self.present, self.values) = (layout, Vec::new(), vec![0; bytes * 8]);
        }
    }

    /// A tick of the wrong shape stays as it is, for the server to refuse.
    pub fn encode(&mut self, tick: &mut Tick) {
        if tick.present.is_empty() || set_bits(&tick.present).count() != tick.values.len() {
            return;
        }
        self.begin(tick.layout, tick.present.len());
        tick.changed = vec![0; tick.present.len()];
        for (at, value) in set_bits(&tick.present).zip(std::mem::take(&mut tick.values)) {
            let change = value.wrapping_sub(std::mem::replace(&mut self.values[at], value));
            if change != 0 {
                tick.changed[at / 8] |= 1 << (at % 8);
                tick.values.push(change);
            }
        }
        match tick.present == self.present {
            true => tick.present.clear(),
            false => self.present.clone_from(&tick.present),
        }
    }

    /// A tick that cannot be read is left with its `changed`, and [`unpack`] refuses it.
    pub fn decode(&mut self, tick: &mut Tick) {
        if tick.changed.is_empty() {
            return;
        }
        self.is_broken |= tick.changed.len() > CELLS_PER_TICK.div_ceil(8)
            || set_bits(&tick.changed).count() != tick.values.len();
        if self.is_broken {
            return;
        }
        self.begin(tick.layout, tick.changed.len());
        match tick.present.is_empty() {
            true => tick.present.clone_from(&self.present),
            false => self.present.clone_from(&tick.present),
        }
        self.is_broken = tick.present.len() != tick.changed.len();
        if self.is_broken {
            return;
        }
        for (at, change) in set_bits(&tick.changed).zip(&tick.values) {
            self.values[at] = self.values[at].wrapping_add(*change);
        }
        (tick.changed, tick.values) = (Vec::new(), Vec::with_capacity(self.values.len()));
        tick.values.extend(set_bits(&tick.present).map(|at| self.values[at]));
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn any_tick() -> impl Strategy<Value = Tick> {
        let value = prop_oneof![0..3i64, any::<i64>()];
        (0..2u32, vec(prop_oneof![Just(0xff), any::<u8>()], 0..3), vec(value, 16)).prop_map(
            |(layout, present, mut values)| {
                values.truncate(set_bits(&present).count());
                Tick { layout, present, values, changed: Vec::new() }
            },
        )
    }

    proptest! {
        #[test]
        fn ticks_come_back_from_their_deltas(ticks in vec(any_tick(), 0..9)) {
            let (mut sender, mut receiver) = (Deltas::default(), Deltas::default());
            for tick in ticks {
                let mut sent = tick.clone();
                sender.encode(&mut sent);
                receiver.decode(&mut sent);
                prop_assert_eq!(sent, tick);
            }
        }

        #[test]
        fn after_a_delta_that_cannot_be_read_none_is_believed(
            ticks in vec((any_tick(), vec(any::<u8>(), 1..3)), 0..9),
        ) {
            let (mut receiver, mut has_failed) = (Deltas::default(), false);
            for (mut tick, changed) in ticks {
                tick.changed = changed;
                receiver.decode(&mut tick);
                has_failed |= !tick.changed.is_empty();
                prop_assert_eq!(unpack(&tick, tick.present.len() * 8).is_none(), has_failed);
            }
        }

        #[test]
        fn unknown_and_zero_stay_apart(gpus in vec(vec(any::<Option<i64>>(), DeviceClass::Gpu.metrics().count()), 0..9)) {
            let readings: Vec<Readings> = gpus
                .iter()
                .map(|cells| DeviceClass::Gpu.metrics().zip(cells).filter_map(|(m, &v)| Some((m, v?))).collect())
                .collect();
            let cells = gpus.concat();
            let inventory = Inventory { gpus: vec![GpuFacts::default(); gpus.len()], ..Inventory::default() };
            let mut readings = readings.into_iter();
            let tick = pack(&inventory, |_| readings.next().unwrap());
            prop_assert_eq!(unpack(&tick, cells.len()), Some(cells));
        }
    }

    #[test]
    fn a_tick_of_another_shape_is_refused() {
        let tick = |present: &[u8], values: &[i64]| Tick {
            present: present.to_vec(),
            values: values.to_vec(),
            ..Tick::default()
        };
        assert_eq!(unpack(&tick(&[0b01], &[5]), 2), Some(vec![Some(5), None]));
        assert_eq!(unpack(&tick(&[0b11], &[5]), 2), None);
        assert_eq!(unpack(&tick(&[0b01], &[5, 6]), 2), None);
        assert_eq!(unpack(&tick(&[0b01], &[5]), 9), None);
    }
}
