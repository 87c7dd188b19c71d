//! The fields of an InfiniBand or RoCE port.

use std::sync::LazyLock;

use gpuinv_proto::v1::{GpuFacts, Health, NetworkPort, PortState};

use super::{Field, HEALTHS, Origin, Subject, field_table};
use crate::{DeviceClass, Metric, Readings, Value};

const STATES: [&str; 5] = ["active", "down", "init", "armed", "missing"];

/// Network ports as a [`Subject`].
pub struct Port;

/// All that is known of one port.
#[derive(Clone)]
pub struct PortRow<'a> {
    pub node: &'a str,
    pub facts: &'a NetworkPort,
    pub nearest_gpus: Vec<&'a GpuFacts>,
    pub best_rate_mbps: Option<u32>,
    pub health: Health,
    pub latest: Readings,
}

impl<'a> PortRow<'a> {
    /// A port of which only the facts are known.
    pub fn new(node: &'a str, facts: &'a NetworkPort) -> Self {
        Self {
            node,
            facts,
            nearest_gpus: Vec::new(),
            best_rate_mbps: None,
            health: Health::Unspecified,
            latest: Readings::default(),
        }
    }
}

impl Subject for Port {
    type Row<'a> = PortRow<'a>;

    fn fields() -> &'static [Field<Self>] {
        static FIELDS: LazyLock<Vec<Field<Port>>> = LazyLock::new(|| {
            let metrics = DeviceClass::NetworkPort.metrics().map(metric_field);
            table().into_iter().chain(metrics).collect()
        });
        &FIELDS
    }
}

fn metric_field(metric: Metric) -> Field<Port> {
    let latest = move |port: &PortRow<'_>| metric.value(port.latest[metric]);
    Field::new("Latest sample", metric.column(), Origin::Latest, metric.help(), latest)
}

fn gigabits(rate_mbps: Option<u32>) -> Value {
    match rate_mbps {
        Some(mbps) if mbps % 1000 == 0 => (mbps / 1000).into(),
        _ => rate_mbps.map(|mbps| f64::from(mbps) / 1000.0).into(),
    }
}

fn table() -> Vec<Field<Port>> {
    type Row<'a> = PortRow<'a>;
    field_table! { port;
        "Port" {
            node: Host, Detail, "Name of its node" => port.node;
            device: Text, Detail, "RDMA device, such as mlx5_0" => &port.facts.device;
            port: Number, Detail, "Its number on that device" => port.facts.port;
            pci: Address, Detail, "PCI address of its card" => &port.facts.pci;
            state: Text, Fact.one_of(STATES), "active, down, init, armed or missing" => Some(port.facts.state()).filter(|&state| state != PortState::Unspecified).map(PortState::name);
            physical_state: Text, Detail, "The kernel's word for its link, such as LinkUp or Polling" => &port.facts.physical_state;
            rate: Number "Gb/s", Fact, "Speed of its link" => gigabits(port.facts.rate_mbps);
            best_rate: Number "Gb/s", Ledger, "The highest speed at which it has been active" => gigabits(port.best_rate_mbps);
            link_layer: Text, Fact, "InfiniBand or Ethernet" => &port.facts.link_layer;
            interface: Text, Detail, "Its network interface" => &port.facts.interface;
            health: Text, Ledger.ranked(HEALTHS), "ok, warning or critical: the worst of its findings" => port.health.name();
            gpus: List, Ledger, "Addresses of the GPUs that are nearest to it" => Value::from_iter(port.nearest_gpus.iter().map(|gpu| &gpu.slot));
        }
    }
}
