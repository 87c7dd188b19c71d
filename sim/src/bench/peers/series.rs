//! The series that a peer keeps of a node: their labels, and their values at one time.

use std::sync::Arc;

use gpuinv_model::Readings;

use crate::{card::Card, machine::Machine};

/// Sorted by name. They are fewer than dcgm-exporter's.
pub(super) type Labels = [(&'static str, String); 6];
pub(super) type Tick = (i64, Vec<Readings>);

pub(super) fn labels(machine: &Machine) -> Arc<[Labels]> {
    let of_card = |(number, _, card): (usize, _, &Card)| {
        [
            ("driver", machine.driver.to_owned()),
            ("gpu", number.to_string()),
            ("instance", machine.name.clone()),
            ("job", "gpus".to_owned()),
            ("model", machine.shape.model.name.to_owned()),
            ("uuid", format!("GPU-{:032x}", card.identity)),
        ]
    };
    machine.cards().map(of_card).collect()
}
