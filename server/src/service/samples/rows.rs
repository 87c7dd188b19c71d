//! The columns and rows of a table of samples.

use gpuinv_model::{Column, DeviceClass, Metric, Value, ValueType};

use crate::{series::SlotCard, state::Ledger};

pub(super) fn columns(class: DeviceClass) -> Vec<Column> {
    let place = [("time", ValueType::Time), ("node", ValueType::Host), ("pci", ValueType::Address)];
    let names = match class {
        DeviceClass::Gpu => &[("uuid", ValueType::Text)][..],
        DeviceClass::MigDevice => &[("uuid", ValueType::Text), ("gpu_instance", ValueType::Number)],
        DeviceClass::NetworkPort => &[("device", ValueType::Text), ("port", ValueType::Number)],
    };
    let key = place.iter().chain(names).map(|&(name, value_type)| Column::new(name, value_type));
    key.chain(class.metrics().map(Metric::column))
        .chain([Column::new("simulated", ValueType::Flag)])
        .collect()
}

pub(super) fn row(
    ledger: &Ledger,
    node: &str,
    time_ms: i64,
    device: &SlotCard,
    value: impl Fn(Metric) -> Value,
) -> Vec<Value> {
    let (pci, card) =
        (Some(&device.slot).filter(|slot| slot.contains(':')), ledger.card(device.card));
    let mut row = vec![Value::Time(time_ms), node.into(), pci.into()];
    match device.port.as_ref().and_then(|name| name.rsplit_once('/')) {
        Some((device, port)) => row.extend([device.into(), port.parse::<u32>().ok().into()]),
        None => row.push(card.map(|card| &card.uuid).into()),
    }
    row.extend(device.gpu_instance.map(Value::from));
    row.extend(device.class().metrics().map(value));
    let of_node = || ledger.node(node).map(|node| node.facts.simulated);
    row.push(card.map(|card| card.simulated).or_else(of_node).into());
    row
}
