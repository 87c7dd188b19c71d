//! The series that a peer keeps of a node: their labels, and their values at one time.

use std::sync::Arc;

use gpuinv_model::{DeviceClass, Metric, Readings};

use crate::{card::Card, machine::Machine};

/// With the readings of each of the node's [`devices`].
pub(super) type Tick = (i64, Vec<Readings>);

/// A GPU or a network port, which has a series for each of its metrics.
pub(super) struct Device {
    pub class: DeviceClass,
    /// Sorted by name. They are fewer than dcgm-exporter's.
    pub labels: Vec<(&'static str, String)>,
}

impl Device {
    pub(super) fn series_name(&self, metric: Metric) -> String {
        let prefix = if self.class == DeviceClass::Gpu { "gpu" } else { "port" };
        format!("{prefix}_{}", metric.name())
    }
}

/// The GPUs, and then the port beside each.
pub(super) fn devices(machine: &Machine) -> Arc<[Device]> {
    let gpu = |(number, _, card): (usize, _, &Card)| Device {
        class: DeviceClass::Gpu,
        labels: vec![
            ("driver", machine.driver.to_owned()),
            ("gpu", number.to_string()),
            ("instance", machine.name.clone()),
            ("job", "gpus".to_owned()),
            ("model", machine.shape.model.name.to_owned()),
            ("uuid", format!("GPU-{:032x}", card.identity)),
        ],
    };
    let port = |(number, ..): (usize, _, _)| Device {
        class: DeviceClass::NetworkPort,
        labels: vec![
            ("device", format!("mlx5_{number}")),
            ("instance", machine.name.clone()),
            ("job", "gpus".to_owned()),
        ],
    };
    machine.cards().map(gpu).chain(machine.cards().map(port)).collect()
}
