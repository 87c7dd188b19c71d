//! Which device and metric each cell of a tick belongs to.

use std::borrow::Cow;

use gpuinv_model::{
    DeviceClass, Metric,
    tick::{self, Cells, Device},
};
use gpuinv_proto::v1::{GpuFacts, Inventory};

use super::{Layout, SlotCard, stored::DeviceGroup};

/// Devices of one class. Their cells follow each other, from `first_cell`.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub devices: &'a [SlotCard],
    pub metrics: &'a [u32],
    pub first_cell: usize,
}

/// One device's cells.
#[derive(Clone, Copy)]
pub(crate) struct DeviceCells<'a> {
    pub device: &'a SlotCard,
    pub metrics: &'a [u32],
    pub first_cell: usize,
}

impl Group<'_> {
    /// Each device's cell of the metric at this position.
    pub(super) fn cells_of(self, metric: usize) -> impl Iterator<Item = usize> {
        (0..self.devices.len()).map(move |at| self.first_cell + at * self.metrics.len() + metric)
    }
}

impl SlotCard {
    pub(crate) fn new(slot: &str, card: u64) -> Self {
        Self { slot: slot.to_owned(), card, ..Self::default() }
    }

    pub(crate) fn class(&self) -> DeviceClass {
        match (&self.port, self.gpu_instance) {
            (Some(_), _) => DeviceClass::NetworkPort,
            (None, Some(_)) => DeviceClass::MigDevice,
            (None, None) => DeviceClass::Gpu,
        }
    }
}

impl Layout {
    /// The layout of the ticks that follow an inventory. `cards` has the card of each of its GPUs.
    pub(crate) fn new(inventory: &Inventory, cards: &[u64]) -> Self {
        let whole = |gpu: &GpuFacts| {
            let at = inventory.gpus.iter().position(|other| other.slot == gpu.slot);
            SlotCard::new(&gpu.slot, at.and_then(|at| cards.get(at).copied()).unwrap_or(0))
        };
        let group = |metrics: &[u32]| DeviceGroup { devices: Vec::new(), metrics: metrics.into() };
        let mut gpus = Vec::new();
        let (mut mig, mut ports) = (group(&inventory.mig_metrics), group(&inventory.port_metrics));
        for device in tick::devices(inventory) {
            match device {
                Device::Gpu(gpu) => gpus.push(whole(gpu)),
                Device::Mig(gpu, id) => {
                    mig.devices.push(SlotCard { gpu_instance: Some(id), ..whole(gpu) })
                }
                Device::Port(port) => ports
                    .devices
                    .push(SlotCard { port: Some(port.name()), ..SlotCard::new(&port.pci, 0) }),
            }
        }
        let has_cells = |group: &DeviceGroup| group.devices.len() * group.metrics.len() > 0;
        let others = [mig, ports].into_iter().filter(has_cells).collect();
        Self { id: inventory.layout, gpus, metrics: inventory.metrics.clone(), others }
    }

    /// The GPUs, and then the other groups.
    pub(super) fn groups(&self) -> impl Iterator<Item = Group<'_>> + Clone {
        let others = self.others.iter().map(|group| (&group.devices, &group.metrics));
        [(&self.gpus, &self.metrics)].into_iter().chain(others).scan(
            0,
            |cells, (devices, metrics)| {
                let first_cell = *cells;
                *cells += devices.len() * metrics.len();
                Some(Group { devices, metrics, first_cell })
            },
        )
    }

    /// The GPUs, and then the other devices.
    pub(crate) fn devices(&self) -> impl Iterator<Item = DeviceCells<'_>> + Clone {
        self.groups().flat_map(|Group { devices, metrics, first_cell }| {
            devices.iter().enumerate().map(move |(at, device)| DeviceCells {
                device,
                metrics,
                first_cell: first_cell + at * metrics.len(),
            })
        })
    }

    pub(crate) fn gpu(&self, at: usize) -> Option<DeviceCells<'_>> {
        let (device, metrics) = (self.gpus.get(at)?, &self.metrics);
        Some(DeviceCells { device, metrics, first_cell: at * metrics.len() })
    }

    pub(crate) fn cells(&self) -> usize {
        self.groups().map(|group| group.devices.len() * group.metrics.len()).sum()
    }

    pub(super) fn retain_metrics(&mut self, is_wanted: impl Fn(u32) -> bool) {
        let others = self.others.iter_mut().map(|group| &mut group.metrics);
        for metrics in [&mut self.metrics].into_iter().chain(others) {
            metrics.retain(|&id| is_wanted(id));
        }
    }

    /// A tick's cells, without the values that no working sensor gives, which older agents send.
    /// `None` if they do not fit.
    pub(crate) fn check<'a>(&self, cells: Cow<'a, Cells>) -> Option<Cow<'a, Cells>> {
        let mut cells = Some(cells).filter(|cells| cells.fits(self.cells()))?;
        for group in self.groups() {
            for (at, &id) in group.metrics.iter().enumerate() {
                let Some(range) = Metric::from_id(id).map(Metric::plausible_range) else {
                    continue;
                };
                for cell in group.cells_of(at) {
                    if !range.contains(&cells.values[cell]) && tick::is_set(&cells.known, cell) {
                        cells.to_mut().known[cell / 8] &= !(1 << (cell % 8));
                    }
                }
            }
        }
        Some(cells)
    }
}
