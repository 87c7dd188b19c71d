//! Fake agents and a fleet without a store, for tests.

mod cluster;
mod diag;
mod store;

use std::{collections::HashMap, ops::Range};

pub(crate) use cluster::Cluster;
use gpuinv_model::{
    DeviceClass, Metric, Readings, Table, Value,
    tick::{self, Device},
    time::{DAY, SECOND},
};
use gpuinv_proto::v1::*;
use prost::Message;
pub(crate) use store::{Place, on_both_databases, open_store};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    error::RequestError,
    health,
    ingest::batch::{self, Sender},
    policy::Policy,
    state::{Draft, Fleet, Moment, record::Slot},
    tasks,
};

pub(crate) const START_MS: i64 = 20_000 * DAY;
pub(crate) const INTERVAL: i64 = 10 * SECOND;

pub(crate) fn address(bus: u8) -> String {
    format!("0000:{bus:02x}:00.0")
}

/// A GPU that the bus shows and no driver describes.
pub(crate) fn bare_gpu(bus: u8) -> GpuFacts {
    GpuFacts {
        slot: address(bus),
        pci: Some(address(bus)),
        vendor: Some("nvidia".into()),
        model: Some("GH100".into()),
        pci_id: Some("10de:2330".into()),
        kernel_driver: Some("nvidia".into()),
        state: GpuState::Unresponsive.into(),
        sources: vec![Source::Sysfs.into()],
        ..GpuFacts::default()
    }
}

/// A working GPU whose UUID and serial are made from `card`.
pub(crate) fn gpu(bus: u8, card: &str) -> GpuFacts {
    GpuFacts {
        uuid: Some(format!("GPU-{card}")),
        serial: Some(format!("S-{card}")),
        model: Some("H100".into()),
        memory_bytes: Some(80 << 30),
        driver_version: Some("550.90".into()),
        index: Some(bus.into()),
        state: GpuState::Ok.into(),
        sources: vec![Source::Sysfs.into(), Source::Nvml.into()],
        ..bare_gpu(bus)
    }
}

/// Turns MIG on, with one device in each of these GPU instances.
pub(crate) fn split(gpu: &mut GpuFacts, instances: &[u32]) {
    let device = |&id: &u32| Partition {
        index: id,
        uuid: Some(format!("MIG-{}-{id}", gpu.uuid())),
        profile: Some("3g.40gb".into()),
        gpu_instance: Some(id),
        memory_bytes: Some(40 << 30),
        ..Partition::default()
    };
    gpu.partitions = instances.iter().map(device).collect();
    gpu.mig_enabled = Some(true);
}

/// The active port `mlx5_N/1`, whose card is on bus 100 + N.
pub(crate) fn port(number: u8) -> NetworkPort {
    NetworkPort {
        device: format!("mlx5_{number}"),
        port: 1,
        pci: address(100 + number),
        state: PortState::Active.into(),
        rate_mbps: Some(400_000),
        link_layer: Some("InfiniBand".into()),
        ..NetworkPort::default()
    }
}

/// A fake agent. Its next message reports any change to its fields.
pub(crate) struct Agent {
    pub name: String,
    pub run: u64,
    pub node: NodeFacts,
    pub gpus: Vec<GpuFacts>,
    pub status: NodeStatus,
    pub faults: Vec<Fault>,
    pub diag_runs: Vec<DiagRun>,
    /// The readings of every GPU.
    pub readings: Readings,
    /// An older agent knows fewer.
    pub newest_metric: Metric,
    /// Readings that go before those, by a GPU's address, `ADDRESS/INSTANCE`, or a port's name.
    own_readings: HashMap<String, Readings>,
    sequence: u64,
    told: Option<u64>,
}

impl Agent {
    pub(crate) fn new(name: &str, gpus: impl Into<Vec<GpuFacts>>) -> Self {
        Self {
            name: name.to_owned(),
            run: 1,
            node: NodeFacts {
                interval_ms: INTERVAL as u32,
                product: Some("Server".into()),
                ..NodeFacts::default()
            },
            gpus: gpus.into(),
            status: NodeStatus::default(),
            faults: Vec::new(),
            diag_runs: Vec::new(),
            readings: [(Metric::Temp, 40)].into_iter().collect(),
            newest_metric: Metric::ALL[Metric::ALL.len() - 1],
            own_readings: HashMap::new(),
            sequence: 0,
            told: None,
        }
    }

    pub(crate) fn set(&mut self, device: &str, metric: Metric, value: i64) {
        self.own_readings.entry(device.to_owned()).or_default()[metric] = Some(value);
    }

    pub(crate) fn unset(&mut self, device: &str, metric: Metric) {
        self.own_readings.entry(device.to_owned()).or_default()[metric] = None;
    }

    pub(crate) fn message(&mut self, time_ms: i64) -> AgentMessage {
        let mut inventory = Inventory {
            node: Some(self.node.clone()),
            gpus: self.gpus.clone(),
            ..Inventory::default()
        };
        tick::declare_metrics(&mut inventory);
        // The cells stay, under ids that mean nothing.
        let unknown = inventory.metrics.iter_mut().filter(|id| **id > self.newest_metric.id());
        unknown.for_each(|id| *id += 1000);
        inventory.layout =
            xxh3_64(String::from_iter(tick::devices(&inventory).map(device_name)).as_bytes())
                as u32;
        let read = |device: Device| {
            let own = self.own_readings.get(&device_name(device)).copied().unwrap_or_default();
            if device.class() == DeviceClass::Gpu { own.or(&self.readings) } else { own }
        };
        let tick = Some(tick::pack(&inventory, read));
        inventory.hash = xxh3_64(&inventory.encode_to_vec());
        self.sequence += 1;
        AgentMessage {
            sequence: self.sequence,
            time_ms,
            tick,
            status: Some(self.status.clone().into()),
            faults: std::mem::take(&mut self.faults),
            diag_runs: std::mem::take(&mut self.diag_runs),
            inventory: Some(Box::new(inventory))
                .filter(|new| self.told.replace(new.hash) != Some(new.hash)),
        }
    }

    pub(crate) fn batch(&mut self, times_ms: impl IntoIterator<Item = i64>) -> Batch {
        let messages = times_ms.into_iter().map(|time_ms| self.message(time_ms)).collect();
        Batch { run: self.run, messages, ..Batch::default() }
    }

    pub(crate) fn log_xid(&mut self, bus: u8, code: u32, time_ms: i64) {
        self.faults.push(Fault {
            id: time_ms as u64 + u64::from(code),
            kind: FaultKind::Xid.into(),
            code,
            pci: address(bus),
            count: 1,
            first_time_ms: time_ms,
            last_time_ms: time_ms,
            ..Fault::default()
        });
    }
}

fn device_name(device: Device) -> String {
    match device {
        Device::Gpu(gpu) => gpu.slot.clone(),
        Device::Mig(gpu, instance) => format!("{}/{instance}", gpu.slot),
        Device::Port(port) => port.name(),
    }
}

pub(crate) fn deliver(
    draft: &mut Draft,
    node: &str,
    batch: Batch,
) -> Result<Vec<String>, RequestError> {
    batch::ingest(draft, &Policy::default(), &sender(node), batch)
}

pub(crate) fn sender(node: &str) -> Sender {
    Sender { node: node.to_owned(), instance: 1, installation: 0, former_nodes: Vec::new() }
}

pub(crate) fn matching(filter: &str) -> Option<Selection> {
    Some(Selection { filter: filter.to_owned(), ..Selection::default() })
}

pub(crate) fn targets(targets: &[&str]) -> Option<Selection> {
    Some(Selection {
        targets: targets.iter().map(|&target| target.to_owned()).collect(),
        ..Selection::default()
    })
}

/// The named cells of each row, joined by `|`.
pub(crate) fn lines(table: &Table, columns: &str) -> Vec<String> {
    let line = |row: &Vec<Value>| {
        let cell = |name| row[table.position(name).unwrap()].to_string();
        Vec::from_iter(columns.split(' ').map(cell)).join("|")
    };
    table.rows.iter().map(line).collect()
}

/// A fleet with a clock.
pub(crate) struct Fixture {
    pub fleet: Fleet,
    pub now_ms: i64,
    pub events: Vec<Event>,
    /// How far `now_ms` is ahead of the true time.
    pub clock_error_ms: i64,
    /// The server's outages, by the true time.
    pub outages: Vec<Range<i64>>,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        Self {
            fleet: Fleet::default(),
            now_ms: START_MS,
            events: Vec::new(),
            clock_error_ms: 0,
            outages: Vec::new(),
        }
    }

    pub(crate) fn change<T>(&mut self, change: impl FnOnce(&mut Draft) -> T) -> T {
        let true_ms = self.now_ms - self.clock_error_ms;
        let outages = self.outages.iter().map(|it| it.start - true_ms..it.end - true_ms).collect();
        let moment = Moment {
            now_ms: self.now_ms,
            steady_ms: true_ms,
            proven_ms: true_ms.min(self.now_ms),
            outages,
        };
        let mut draft = Draft::new(&self.fleet, moment);
        let result = change(&mut draft);
        let writes;
        (self.fleet, writes) = draft.finish();
        self.events.extend(writes.events);
        result
    }

    pub(crate) fn deliver(&mut self, node: &str, batch: Batch) -> Vec<String> {
        self.change(|draft| deliver(draft, node, batch)).unwrap()
    }

    /// A second passes, and the agent ticks.
    pub(crate) fn hear(&mut self, agent: &mut Agent) {
        self.now_ms += SECOND;
        let batch = agent.batch([self.now_ms]);
        assert_eq!(self.deliver(&agent.name, batch), [""; 0]);
    }

    /// Makes the server's clock jump to `error_ms` ahead of the true time.
    pub(crate) fn set_clock(&mut self, error_ms: i64) {
        let true_ms = self.now_ms - self.clock_error_ms;
        (self.now_ms, self.clock_error_ms) = (true_ms + error_ms, error_ms);
        self.outages.push(true_ms..true_ms);
    }

    pub(crate) fn wait(&mut self, length_ms: i64) {
        self.now_ms += length_ms;
        self.change(tasks::run_once);
    }

    /// Assesses the fleet, and gives the place and rule of each finding that counts.
    pub(crate) fn findings(&mut self) -> Vec<String> {
        self.change(|draft| health::assess(draft, &Policy::default(), &Default::default()));
        let records = self.fleet.ledger.nodes().flat_map(|(_, node)| &node.findings);
        records
            .filter(|record| record.counts())
            .map(|record| format!("{} {}", record.finding.node, record.finding.rule))
            .collect()
    }

    /// The kinds of the events since the last call, with the field of each change.
    pub(crate) fn drain_events(&mut self) -> Vec<String> {
        let name = |event: Event| event.field.clone().unwrap_or_else(|| event.kind().name());
        self.events.drain(..).map(name).collect()
    }

    pub(crate) fn slot(&self, node: &str, bus: u8) -> Option<&Slot> {
        self.fleet.ledger.node(node)?.slot(&address(bus)).map(|slot| &**slot)
    }
}
