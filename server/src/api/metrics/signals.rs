//! The signs of failing hardware for which dcgm-exporter has no usual name, and the network ports.

use std::sync::Arc;

use gpuinv_model::{DeviceClass, Metric, MetricKind};
use gpuinv_proto::v1::{FabricState, GpuFacts, GpuState, NetworkPort, PortState};

use super::{
    Part,
    exposition::{Device, Kind, Labels, Page},
};
use crate::state::Fleet;

const GPU_METRICS: [Metric; 8] = {
    use Metric::*;
    [
        AerCorrected,
        AerNonfatal,
        AerFatal,
        LinkErrors,
        LinkRecoveries,
        LinkFailures,
        LinkBer,
        FailingSensors,
    ]
};

type Fact<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const GPU_FACTS: &[Fact<GpuFacts>] = &[
    ("fabric_ready", "Whether it has joined its NVLink fabric", |gpu| Some((gpu.fabric.as_ref()?.state() == FabricState::Ready).into())),
    ("fabric_problems", "How many problems the driver finds with that fabric", |gpu| Some(gpu.fabric.as_ref()?.problems.len() as f64)),
    ("sram_threshold_exceeded", "Whether its on-chip memory has had too many uncorrected errors", |gpu| gpu.memory_repair?.sram_threshold_exceeded.map(f64::from)),
    ("exhausted_banks", "Memory banks that have no spare row left", |gpu| gpu.memory_repair?.exhausted_banks.map(f64::from)),
    ("retired_pages", "Memory pages retired", |gpu| gpu.memory_repair?.retired_pages.map(f64::from)),
    ("compute_mode", "Who may compute on it: 1 all, 2 one process, 3 none", |gpu| Some(gpu.compute_mode).filter(|&mode| mode != 0).map(f64::from)),
    ("persistence_mode", "Whether the driver stays loaded while no program uses it", |gpu| gpu.persistence_mode.map(f64::from)),
];

#[rustfmt::skip]
const PORT_FACTS: &[Fact<NetworkPort>] = &[
    ("active", "Whether it carries traffic", |port| Some((port.state() == PortState::Active).into())),
    ("rate_bits_per_second", "Speed of its link", |port| Some(f64::from(port.rate_mbps?) * 1e6)),
];

/// One part for each metric. A stale node, and a GPU that does not answer, are in none.
pub(super) fn parts(fleet: &Fleet, now_ms: i64) -> Vec<Part> {
    let (mut gpus, mut ports) = (Vec::new(), Vec::new());
    let port_metrics = DeviceClass::NetworkPort.metrics();
    for node in fleet.views(now_ms).filter(|node| !node.stale && !node.state.facts.paused) {
        let Some(live) = node.live else { continue };
        let labels = Labels::new([("node", node.name)]);
        for gpu in node.slots().map(|slot| &slot.facts).filter(|gpu| gpu.state() == GpuState::Ok) {
            let (facts, readings) =
                (GPU_FACTS.iter().map(|fact| fact.2(gpu)), live.latest(&gpu.slot).to_readings());
            let values = facts.chain(GPU_METRICS.map(|metric| readings.in_unit(metric)));
            gpus.push(Device::new(labels.clone().and("pci", &gpu.slot), values));
        }
        for port in &node.state.facts.ports {
            let (facts, readings) =
                (PORT_FACTS.iter().map(|fact| fact.2(port)), live.latest_of_port(port));
            let values = facts.chain(port_metrics.clone().map(|metric| readings.in_unit(metric)));
            let card = labels.clone().and("pci", &port.pci).and("device", &port.device);
            ports.push(Device::new(card.and("port", &port.port.to_string()), values));
        }
    }
    let mut parts = families("gpu", gpus.into(), GPU_FACTS, GPU_METRICS);
    parts.extend(families("port", ports.into(), PORT_FACTS, port_metrics));
    parts
}

/// Each device has the values of `facts`, and then those of `metrics`.
fn families<T>(
    class: &str,
    devices: Arc<[Device]>,
    facts: &[Fact<T>],
    metrics: impl IntoIterator<Item = Metric>,
) -> Vec<Part> {
    let of_facts = facts.iter().map(|&(name, help, _)| (name, "", Kind::Gauge, help));
    let of_metrics = metrics.into_iter().map(|metric| match metric.kind() {
        MetricKind::Counter => (metric.name(), "_total", Kind::Counter, metric.help()),
        _ => (metric.name(), "", Kind::Gauge, metric.help()),
    });
    let families = of_facts.chain(of_metrics).enumerate();
    let parts = families.map(|(at, (name, suffix, kind, help))| -> Part {
        let (devices, name) = (Arc::clone(&devices), format!("gpuinv_{class}_{name}{suffix}"));
        Box::new(move || {
            let mut page = Page::default();
            page.family(&name, kind, help, devices.iter().filter_map(|device| device.sample(at)));
            page.0
        })
    });
    parts.collect()
}
