//! Packing a node's samples into a tick, and reading them back.

use std::{borrow::Cow, collections::BTreeSet};

use gpuinv_proto::v1::{GpuFacts, Inventory, NetworkPort, Tick};

use crate::{
    DeviceClass, Metric, Readings,
    limits::CELLS_PER_TICK,
    varint::{read_number, write_number},
};

const MAX_BITMAP_BYTES: usize = CELLS_PER_TICK.div_ceil(8);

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
            write_number(value, &mut tick.values);
        }
    }
    tick
}

/// A tick's values, by cell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cells {
    /// A bitmap of the cells that have a value.
    pub known: Vec<u8>,
    /// Eight for each byte of the bitmap. That of an unknown cell means nothing.
    pub values: Vec<i64>,
}

impl Cells {
    /// The cells of a tick that is no delta. `None` if it has not one value for each known cell.
    pub fn from_tick(tick: &Tick) -> Option<Self> {
        if !tick.changed.is_empty() || tick.present.len() > MAX_BITMAP_BYTES {
            return None;
        }
        let mut values = vec![0; tick.present.len() * 8];
        add_numbers(&mut values, &tick.present, &tick.values)?;
        Some(Self { known: tick.present.clone(), values })
    }

    pub fn get(&self, at: usize) -> Option<i64> {
        self.values.get(at).copied().filter(|_| is_set(&self.known, at))
    }

    /// Whether these are the cells of a layout that has `count`.
    pub fn fits(&self, count: usize) -> bool {
        self.known.len() == count.div_ceil(8)
            && (count..self.values.len()).all(|at| !is_set(&self.known, at))
    }

    /// A bitmap of the known cells whose value is not the one in `old`.
    pub fn changed_from(&self, old: &[i64]) -> Vec<u8> {
        let bytes = self.known.iter().zip(self.values.chunks(8).zip(old.chunks(8)));
        let changed = |(known, (new, old)): (&u8, (&[i64], &[i64]))| {
            let pairs = new.iter().zip(old).rev();
            known & pairs.fold(0, |bits, (new, old)| bits << 1 | u8::from(new != old))
        };
        bytes.map(changed).collect()
    }
}

impl FromIterator<Option<i64>> for Cells {
    fn from_iter<I: IntoIterator<Item = Option<i64>>>(values: I) -> Self {
        let mut cells = Self::default();
        for (at, value) in values.into_iter().enumerate() {
            cells.known.resize(at / 8 + 1, 0);
            cells.known[at / 8] |= u8::from(value.is_some()) << (at % 8);
            cells.values.push(value.unwrap_or(0));
        }
        cells.values.resize(cells.known.len() * 8, 0);
        cells
    }
}

/// Adds a number to the value of each bit that is set. `None` unless there is exactly one for each.
fn add_numbers(values: &mut [i64], bitmap: &[u8], mut numbers: &[u8]) -> Option<()> {
    for at in set_bits(bitmap) {
        values[at] = values[at].wrapping_add(read_number(&mut numbers)?);
    }
    numbers.is_empty().then_some(())
}

#[inline]
pub fn is_set(bitmap: &[u8], at: usize) -> bool {
    bitmap.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1)
}

/// The indexes of the bits that are set, in order.
#[inline]
pub fn set_bits(bitmap: &[u8]) -> impl Iterator<Item = usize> + Clone {
    let word = |bytes: &[u8]| match bytes.try_into() {
        Ok(whole) => u64::from_le_bytes(whole),
        Err(_) => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    let (mut words, mut end, mut rest) = (bitmap.chunks(8).map(word), 0, 0u64);
    std::iter::from_fn(move || {
        while rest == 0 {
            (rest, end) = (words.next()?, end + 64);
        }
        let at = end - 64 + rest.trailing_zeros() as usize;
        rest &= rest - 1;
        Some(at)
    })
}

/// Delta coding of one batch's ticks, in order. Most values stay the same, so a batch holds five times as many.
#[derive(Default)]
pub struct Deltas {
    layout: u32,
    /// With the last known value of each cell.
    last: Cells,
    /// A tick could not be read, and so neither can those that build on it.
    is_broken: bool,
}

impl Deltas {
    fn begin(&mut self, layout: u32, bytes: usize) {
        if (layout, bytes * 8) != (self.layout, self.last.values.len()) {
            self.layout = layout;
            self.last = Cells { known: Vec::new(), values: vec![0; bytes * 8] };
        }
    }

    /// A tick of the wrong shape stays as it is, for the server to refuse.
    pub fn encode(&mut self, tick: &mut Tick) {
        let Some(cells) = Cells::from_tick(tick).filter(|cells| !cells.known.is_empty()) else {
            return;
        };
        self.begin(tick.layout, cells.known.len());
        tick.changed = cells.changed_from(&self.last.values);
        tick.values.clear();
        for at in set_bits(&tick.changed) {
            let old = std::mem::replace(&mut self.last.values[at], cells.values[at]);
            write_number(cells.values[at].wrapping_sub(old), &mut tick.values);
        }
        match cells.known == self.last.known {
            true => tick.present.clear(),
            false => self.last.known = cells.known,
        }
    }

    /// `None` for a tick that cannot be read.
    pub fn decode(&mut self, tick: &Tick) -> Option<Cow<'_, Cells>> {
        if tick.changed.is_empty() {
            return Cells::from_tick(tick).map(Cow::Owned);
        }
        self.is_broken = self.is_broken || self.add(tick).is_none();
        (!self.is_broken).then_some(Cow::Borrowed(&self.last))
    }

    fn add(&mut self, delta: &Tick) -> Option<()> {
        if delta.changed.len() > MAX_BITMAP_BYTES {
            return None;
        }
        self.begin(delta.layout, delta.changed.len());
        if !delta.present.is_empty() {
            self.last.known.clone_from(&delta.present);
        }
        add_numbers(&mut self.last.values, &delta.changed, &delta.values)?;
        (self.last.known.len() == delta.changed.len()).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::varint::write_all;

    fn unpack(tick: &Tick, count: usize) -> Option<Vec<Option<i64>>> {
        let cells = Cells::from_tick(tick).filter(|cells| cells.fits(count))?;
        Some((0..count).map(|at| cells.get(at)).collect())
    }

    fn any_tick() -> impl Strategy<Value = Tick> {
        let value = prop_oneof![0..3i64, any::<i64>()];
        (0..2u32, vec(prop_oneof![Just(0xff), any::<u8>()], 0..3), vec(value, 16)).prop_map(
            |(layout, present, mut values)| {
                values.truncate(set_bits(&present).count());
                Tick { layout, present, values: write_all(values), changed: Vec::new() }
            },
        )
    }

    proptest! {
        #[test]
        fn the_set_bits_come_in_order(bitmap in vec(prop_oneof![Just(0), any::<u8>()], 0..30)) {
            prop_assert!(set_bits(&bitmap).eq((0..240).filter(|&at| is_set(&bitmap, at))));
        }

        #[test]
        fn ticks_come_back_from_their_deltas(ticks in vec(any_tick(), 0..9)) {
            let (mut sender, mut receiver) = (Deltas::default(), Deltas::default());
            for tick in ticks {
                let mut sent = tick.clone();
                sender.encode(&mut sent);
                let cells = receiver.decode(&sent).unwrap().into_owned();
                let values = write_all((0..cells.values.len()).filter_map(|at| cells.get(at)));
                prop_assert_eq!((cells.known, values), (tick.present, tick.values));
            }
        }

        #[test]
        fn after_a_delta_that_cannot_be_read_none_is_believed(
            ticks in vec((any_tick(), prop::bool::weighted(0.2)), 0..9),
        ) {
            let (mut sender, mut receiver) = (Deltas::default(), Deltas::default());
            let mut has_failed = false;
            for (mut tick, is_damaged) in ticks.into_iter().filter(|it| !it.0.present.is_empty()) {
                sender.encode(&mut tick);
                if is_damaged {
                    tick.values.push(0);
                }
                has_failed |= is_damaged;
                prop_assert_eq!(receiver.decode(&tick).is_none(), has_failed);
            }
        }

        #[test]
        fn any_bytes_are_refused_or_fit_their_bitmap(
            ticks in vec((any_tick(), vec(any::<u8>(), 1..3)), 0..9),
        ) {
            let mut receiver = Deltas::default();
            for (tick, changed) in ticks {
                let cells = receiver.decode(&Tick { changed, ..tick });
                prop_assert!(cells.is_none_or(|cells| cells.values.len() == cells.known.len() * 8));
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
            values: write_all(values.iter().copied()),
            ..Tick::default()
        };
        assert_eq!(unpack(&tick(&[0b01], &[5]), 2), Some(vec![Some(5), None]));
        assert_eq!(unpack(&tick(&[0b11], &[5]), 2), None);
        assert_eq!(unpack(&tick(&[0b01], &[5, 6]), 2), None);
        assert_eq!(unpack(&tick(&[0b01], &[5]), 9), None);
        assert_eq!(unpack(&tick(&[0b101], &[5, 6]), 2), None);
    }
}
