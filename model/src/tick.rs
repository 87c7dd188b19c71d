//! Packing a node's samples into a tick, and reading them back.

use std::collections::BTreeSet;

use gpuinv_proto::v1::{GpuFacts, Inventory, NetworkPort, Tick};

use crate::{DeviceClass, Metric, Readings};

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
            let inventory = Inventory { gpus: vec![GpuFacts::default(); gpus.len()], ..Inventory::default() };
            let mut readings = readings.into_iter();
            let tick = pack(&inventory, |_| readings.next().unwrap());
            prop_assert_eq!(unpack(&tick, cells.len()), Some(cells));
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
