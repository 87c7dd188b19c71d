//! Each GPU's values under dcgm-exporter's names, units and labels, so that its dashboards work.

use std::sync::Arc;

use clap::ValueEnum;
use gpuinv_model::{Metric, PciAddress, Readings, text::truncate};
use gpuinv_proto::v1::{FaultKind, GpuFacts, GpuState, MemoryRepair, Source};

use super::{
    Part,
    exposition::{
        Device,
        Kind::{self, Counter, Gauge},
        Labels, Page,
    },
};
use crate::state::{Fleet, ledger::FaultOwner, record::Slot, view::NodeView};

const MIB: i64 = 1 << 20;
const MAX_XID_MESSAGE: usize = 120;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd, ValueEnum)]
pub(super) enum Set {
    /// For a site that runs dcgm-exporter too
    None,
    /// Those that dcgm-exporter has by default, and SM activity
    #[default]
    Default,
    /// Also occupancy, NVLink traffic, ECC errors, PCIe link, throttling, fan and limits
    All,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(super) enum HostLabel {
    /// As in dcgm-exporter up to 4.8.2
    #[default]
    #[value(name = "Hostname")]
    Capital,
    /// As in later versions
    #[value(name = "hostname")]
    Lower,
}

impl HostLabel {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Capital => "Hostname",
            Self::Lower => "hostname",
        }
    }
}

/// A GPU, or a MIG GPU instance.
#[derive(Default)]
struct Gpu {
    labels: Labels,
    readings: Readings,
    /// Its memory, without the driver's reserve.
    usable_bytes: Option<i64>,
    instances: Vec<Gpu>,
    /// `None` unless the driver answers, because the stored facts may then be only the last known ones.
    current: Option<Arc<Slot>>,
    /// The GPU's labels plus two for its last Xid, and that Xid's code.
    xid: Option<(Labels, f64)>,
}

type Row = (Set, &'static str, Kind, &'static str, fn(&Gpu) -> Option<f64>);

#[rustfmt::skip]
const ROWS: &[Row] = &[
    (Set::Default, "DCGM_FI_DEV_SM_CLOCK", Gauge, "Clock of the compute units, in MHz", |gpu| gpu.sample(Metric::SmClock)),
    (Set::Default, "DCGM_FI_DEV_MEM_CLOCK", Gauge, "Clock of the memory, in MHz", |gpu| gpu.sample(Metric::MemoryClock)),
    (Set::Default, "DCGM_FI_DEV_GPU_TEMP", Gauge, "Temperature of the GPU, in degrees Celsius", |gpu| gpu.sample(Metric::Temp)),
    (Set::Default, "DCGM_FI_DEV_MEMORY_TEMP", Gauge, "Temperature of the memory, in degrees Celsius", |gpu| gpu.sample(Metric::MemoryTemp)),
    (Set::Default, "DCGM_FI_DEV_POWER_USAGE", Gauge, "Power draw, in watts", |gpu| gpu.sample(Metric::Power)),
    (Set::Default, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Counter, "Energy used since the driver loaded, in millijoules", |gpu| Some((gpu.sample(Metric::Energy)? * 1e3).round())),
    (Set::Default, "DCGM_FI_DEV_GPU_UTIL", Gauge, "Percent of time in which a kernel ran", |gpu| gpu.sample(Metric::Util)),
    (Set::Default, "DCGM_FI_DEV_MEM_COPY_UTIL", Gauge, "Percent of time in which memory was read or written", |gpu| gpu.sample(Metric::MemoryUtil)),
    (Set::Default, "DCGM_FI_DEV_FB_USED", Gauge, "Memory in use, in MiB", |gpu| gpu.readings[Metric::MemoryUsed].map(mebibytes)),
    (Set::Default, "DCGM_FI_DEV_FB_FREE", Gauge, "Memory that a program could still have, in MiB", |gpu| Some(mebibytes(gpu.usable_bytes?.saturating_sub(gpu.readings[Metric::MemoryUsed]?)))),
    (Set::Default, "DCGM_FI_DEV_FB_RESERVED", Gauge, "Memory that the driver keeps for itself, in MiB", |gpu| Some(mebibytes(gpu.facts()?.reserved_memory_bytes?.try_into().ok()?))),
    (Set::Default, "DCGM_FI_DEV_ENC_UTIL", Gauge, "Use of the video encoders, in percent", |gpu| gpu.sample(Metric::EncoderUtil)),
    (Set::Default, "DCGM_FI_DEV_DEC_UTIL", Gauge, "Use of the video decoders, in percent", |gpu| gpu.sample(Metric::DecoderUtil)),
    (Set::Default, "DCGM_FI_DEV_PCIE_REPLAY_COUNTER", Counter, "PCIe packets that had to be sent again", |gpu| gpu.sample(Metric::PcieReplays)),
    (Set::Default, "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", Gauge, "Data sent and received over all NVLinks, in MiB a second", |gpu| Some(gpu.sample(Metric::NvlinkTx)? + gpu.sample(Metric::NvlinkRx)?)),
    (Set::Default, "DCGM_FI_DEV_VGPU_LICENSE_STATUS", Gauge, "Whether it is a virtual GPU that has a licence", |gpu| gpu.facts().filter(|facts| facts.vendor() == "nvidia").map(|facts| facts.licensed().into())),
    (Set::Default, "DCGM_FI_PROF_GR_ENGINE_ACTIVE", Gauge, "Share of time in which a kernel ran, from 0 to 1", |gpu| gpu.ratio(Metric::EngineActive)),
    (Set::Default, "DCGM_FI_PROF_SM_ACTIVE", Gauge, "Share of the compute units that had work, from 0 to 1", |gpu| gpu.ratio(Metric::SmActive)),
    (Set::Default, "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", Gauge, "Share of time in which the tensor cores worked, from 0 to 1", |gpu| gpu.ratio(Metric::TensorActive)),
    (Set::Default, "DCGM_FI_PROF_DRAM_ACTIVE", Gauge, "Share of the memory's bandwidth that was used, from 0 to 1", |gpu| gpu.ratio(Metric::MemoryActive)),
    (Set::Default, "DCGM_FI_PROF_PCIE_TX_BYTES", Gauge, "Data sent over PCIe, in bytes a second", |gpu| gpu.bytes_a_second(Metric::PcieTx)),
    (Set::Default, "DCGM_FI_PROF_PCIE_RX_BYTES", Gauge, "Data received over PCIe, in bytes a second", |gpu| gpu.bytes_a_second(Metric::PcieRx)),
    (Set::Default, "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", Counter, "Rows remapped after correctable errors", |gpu| gpu.repair()?.remapped_correctable.map(f64::from)),
    (Set::Default, "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", Counter, "Rows remapped after uncorrectable errors", |gpu| gpu.repair()?.remapped_uncorrectable.map(f64::from)),
    (Set::Default, "DCGM_FI_DEV_ROW_REMAP_FAILURE", Gauge, "Whether a remap has failed", |gpu| gpu.repair()?.remap_failed.map(f64::from)),
    (Set::All, "DCGM_FI_PROF_SM_OCCUPANCY", Gauge, "Share of the compute units' room for warps that was filled, from 0 to 1", |gpu| gpu.ratio(Metric::SmOccupancy)),
    (Set::All, "DCGM_FI_PROF_NVLINK_TX_BYTES", Gauge, "Data sent over all NVLinks, in bytes a second", |gpu| gpu.bytes_a_second(Metric::NvlinkTx)),
    (Set::All, "DCGM_FI_PROF_NVLINK_RX_BYTES", Gauge, "Data received over all NVLinks, in bytes a second", |gpu| gpu.bytes_a_second(Metric::NvlinkRx)),
    (Set::All, "DCGM_FI_DEV_ROW_REMAP_PENDING", Gauge, "Whether a remap waits for a reset", |gpu| gpu.repair()?.remap_pending.map(f64::from)),
    (Set::All, "DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", Counter, "Corrected memory errors since the driver loaded", |gpu| gpu.sample(Metric::EccCorrected)),
    (Set::All, "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", Counter, "Uncorrected memory errors since the driver loaded", |gpu| gpu.sample(Metric::EccUncorrected)),
    (Set::All, "DCGM_FI_DEV_ECC_SBE_AGG_TOTAL", Counter, "Corrected memory errors in the card's life", |gpu| gpu.sample(Metric::EccCorrectedLifetime)),
    (Set::All, "DCGM_FI_DEV_ECC_DBE_AGG_TOTAL", Counter, "Uncorrected memory errors in the card's life", |gpu| gpu.sample(Metric::EccUncorrectedLifetime)),
    (Set::All, "DCGM_FI_DEV_PCIE_LINK_GEN", Gauge, "PCIe generation in use", |gpu| gpu.sample(Metric::PcieGen)),
    (Set::All, "DCGM_FI_DEV_PCIE_LINK_WIDTH", Gauge, "PCIe lanes in use", |gpu| gpu.sample(Metric::PcieWidth)),
    (Set::All, "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", Gauge, "NVML's bits for why the clocks are held down", |gpu| gpu.sample(Metric::Throttle)),
    (Set::All, "DCGM_FI_DEV_PSTATE", Gauge, "Performance state, from 0 (fastest) to 15", |gpu| gpu.sample(Metric::Pstate)),
    (Set::All, "DCGM_FI_DEV_FAN_SPEED", Gauge, "Fan speed, in percent", |gpu| gpu.sample(Metric::Fan)),
    (Set::All, "DCGM_FI_DEV_FB_TOTAL", Gauge, "Memory, in MiB", |gpu| gpu.memory().map(mebibytes)),
    (Set::All, "DCGM_FI_DEV_ENFORCED_POWER_LIMIT", Gauge, "Power limit in force, in watts", |gpu| Some(f64::from(gpu.facts()?.power_limits?.enforced_mw?) / 1e3)),
];

/// One part for each metric. The GPUs of a stale node are in none.
pub(super) fn parts(fleet: &Fleet, set: Set, host_label: HostLabel, now_ms: i64) -> Vec<Part> {
    if set == Set::None {
        return Vec::new();
    }
    let rows = ROWS.iter().filter(|row| row.0 <= set);
    let (mut gpus, mut xids) = (Vec::new(), Vec::new());
    for node in fleet.views(now_ms).filter(|node| !node.stale) {
        for (position, slot) in node.state.slots.iter().enumerate() {
            let mut gpu = Gpu::new(node, slot, position, host_label);
            xids.extend(gpu.xid.take());
            gpus.extend(gpu.devices(rows.clone()));
        }
    }
    let gpus = Arc::new(gpus);
    let part = |(at, &(_, name, kind, help, _)): (usize, &Row)| -> Part {
        let gpus = Arc::clone(&gpus);
        Box::new(move || {
            let mut page = Page::default();
            page.family(name, kind, help, gpus.iter().filter_map(|gpu| gpu.sample(at)));
            page.0
        })
    };
    let mut parts: Vec<_> = rows.enumerate().map(part).collect();
    parts.push(Box::new(move || {
        let mut page = Page::default();
        let xids = xids.iter().map(|(labels, code)| (labels, *code));
        page.family("DCGM_FI_DEV_XID_ERRORS", Gauge, "The last Xid since the node booted", xids);
        page.0
    }));
    parts
}

impl Gpu {
    fn new(node: NodeView, slot: &Arc<Slot>, position: usize, host_label: HostLabel) -> Self {
        let facts = &slot.facts;
        let labels = labels(node.name, facts, position, host_label);
        let answers = facts.state() == GpuState::Ok && !node.state.facts.paused;
        let nvml_answers = answers && facts.sources().any(|source| source == Source::Nvml);
        let xid = last_xid(node, slot).or(nvml_answers.then_some((0, "No Error")));
        let xid = xid.map(|(code, message)| {
            let labels = labels.clone().and("err_code", &code.to_string());
            (labels.and("err_msg", truncate(message, MAX_XID_MESSAGE)), code.into())
        });
        let is_current = if facts.vendor() == "nvidia" { nvml_answers } else { answers };
        let readings =
            node.live.map(|live| live.latest(&facts.slot).to_readings()).unwrap_or_default();
        let total = facts.memory_bytes.filter(|_| is_current);
        let usable_bytes = total
            .and_then(|total| total.saturating_sub(facts.reserved_memory_bytes()).try_into().ok());
        let instance = |(id, readings): (u32, Readings)| {
            let device = facts.partitions.iter().find(|device| device.gpu_instance == Some(id))?;
            // A compute instance's profile begins with its own share, as in 1c.3g.40gb.
            let profile =
                device.profile().split_once("c.").map_or(device.profile(), |(_, rest)| rest);
            Some(Self {
                labels: labels
                    .clone()
                    .and("GPU_I_PROFILE", profile)
                    .and("GPU_I_ID", &id.to_string()),
                readings,
                usable_bytes: device.memory_bytes.and_then(|bytes| bytes.try_into().ok()),
                ..Self::default()
            })
        };
        let instances = node
            .live
            .iter()
            .flat_map(|live| live.latest_of_mig(facts))
            .filter_map(instance)
            .collect();
        let current = is_current.then(|| Arc::clone(slot));
        Self { labels, readings, usable_bytes, instances, current, xid }
    }

    /// The GPU and its MIG GPU instances. It has only the values that none of them has, so that no
    /// sum counts it twice.
    fn devices<'a>(&self, rows: impl Iterator<Item = &'a Row> + Clone) -> Vec<Device> {
        let values = rows.map(|row| row.4);
        let own = values.clone().map(|value| {
            value(self).filter(|_| self.instances.iter().all(|instance| value(instance).is_none()))
        });
        let instance =
            |it: &Self| Device::new(it.labels.clone(), values.clone().map(|value| value(it)));
        let whole = Device::new(self.labels.clone(), own);
        [whole].into_iter().chain(self.instances.iter().map(instance)).collect()
    }

    fn ratio(&self, percent: Metric) -> Option<f64> {
        Some((self.sample(percent)? * 10.0).round() / 1000.0)
    }

    fn bytes_a_second(&self, metric: Metric) -> Option<f64> {
        Some(self.sample(metric)? * MIB as f64)
    }

    fn sample(&self, metric: Metric) -> Option<f64> {
        self.readings.in_unit(metric)
    }

    fn facts(&self) -> Option<&GpuFacts> {
        Some(&self.current.as_ref()?.facts)
    }

    fn memory(&self) -> Option<i64> {
        self.facts()?.memory_bytes?.try_into().ok()
    }

    fn repair(&self) -> Option<MemoryRepair> {
        self.facts()?.memory_repair
    }
}

fn mebibytes(bytes: i64) -> f64 {
    (bytes.max(0) / MIB) as f64
}

/// A GPU to which NVML gives no index is numbered by its `position` on the bus.
fn labels(node: &str, facts: &GpuFacts, position: usize, host_label: HostLabel) -> Labels {
    let index = facts.index.map_or(position, |index| index as usize).to_string();
    Labels::new([
        ("gpu", &index),
        ("UUID", facts.uuid()),
        ("pci_bus_id", &bus_id(facts)),
        ("device", &format!("{}{index}", facts.vendor())),
        ("modelName", facts.model()),
        (host_label.name(), node),
        ("DCGM_FI_DRIVER_VERSION", facts.driver_version()),
    ])
}

pub(super) fn bus_id(facts: &GpuFacts) -> String {
    facts.slot.parse().map_or_else(
        |_| facts.slot.clone(),
        |PciAddress { domain, bus, device, function }| {
            format!("{domain:08X}:{bus:02X}:{device:02X}.{function:X}")
        },
    )
}

fn last_xid<'a>(node: NodeView<'a>, slot: &Slot) -> Option<(u32, &'a str)> {
    let of_this_boot = (node.ledger().faults(&FaultOwner::Card(slot.card)).iter())
        .filter(|record| node.is_of_this_boot(record));
    let xids = of_this_boot.map(|record| &record.fault).filter(|it| it.kind() == FaultKind::Xid);
    xids.max_by_key(|fault| fault.last_time_ms).map(|fault| (fault.code, fault.message()))
}
