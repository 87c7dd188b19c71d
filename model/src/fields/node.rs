//! The fields of a node.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use gpuinv_proto::v1::{
    self, Cordon, GpuFacts, GpuState, Health, NetworkPort, NodeFacts, NodeStatus, PortState,
    Source, SourceReport, SourceStatus,
};

use super::{
    Field, HEALTHS, Origin,
    Replay::{Everything, Lasting},
    Subject, field_table, records,
};
use crate::Value;

/// Nodes as a [`Subject`].
pub struct Node;

/// All that is known of one node.
#[derive(Clone)]
pub struct NodeRow<'a> {
    pub name: &'a str,
    pub facts: &'a NodeFacts,
    pub gpus: Vec<&'a GpuFacts>,
    pub status: Option<&'a NodeStatus>,
    pub stale: bool,
    pub last_seen_ms: Option<i64>,
    pub lost_messages: u64,
    pub labels: &'a BTreeMap<String, String>,
    pub expected_gpus: Option<u32>,
    pub health: Health,
    pub cordon: Option<&'a Cordon>,
    pub gpus_available: u32,
}

impl<'a> NodeRow<'a> {
    /// A node of which only the facts are known.
    pub fn new(name: &'a str, facts: &'a NodeFacts) -> Self {
        Self {
            name,
            facts,
            gpus: Vec::new(),
            status: None,
            stale: false,
            last_seen_ms: None,
            lost_messages: 0,
            labels: &facts.labels,
            expected_gpus: None,
            health: Health::Unspecified,
            cordon: None,
            gpus_available: 0,
        }
    }

    /// `None` for a message without facts.
    pub fn from_message(node: &'a v1::Node, gpus: Vec<&'a GpuFacts>) -> Option<Self> {
        Some(Self {
            gpus,
            status: node.status.as_ref(),
            stale: node.stale,
            last_seen_ms: node.last_seen_ms,
            lost_messages: node.lost_messages,
            labels: &node.labels,
            expected_gpus: node.expected_gpu_count,
            health: node.health(),
            cordon: node.cordon.as_ref(),
            gpus_available: node.available_gpu_count,
            ..Self::new(&node.name, node.facts.as_ref()?)
        })
    }

    pub fn to_message(&self) -> v1::Node {
        let without_processes = |status: &NodeStatus| NodeStatus {
            processes: Vec::new(),
            allocations: Vec::new(),
            ..status.clone()
        };
        v1::Node {
            name: self.name.to_owned(),
            facts: Some(self.facts.clone()),
            stale: self.stale,
            last_seen_ms: self.last_seen_ms,
            status: self.status.map(without_processes),
            lost_messages: self.lost_messages,
            faults: Vec::new(),
            labels: self.labels.clone(),
            expected_gpu_count: self.expected_gpus,
            health: self.health.into(),
            cordon: self.cordon.cloned(),
            available_gpu_count: self.gpus_available,
        }
    }

    fn distinct(&self, fact: fn(&GpuFacts) -> &Option<String>) -> Value {
        let values: BTreeSet<_> = self.gpus.iter().filter_map(|gpu| fact(gpu).as_ref()).collect();
        values.into_iter().collect()
    }

    fn port_names(&self, are_active: bool) -> Value {
        let ports = self.facts.ports.iter();
        let wanted = ports.filter(|port| (port.state() == PortState::Active) == are_active);
        wanted.map(NetworkPort::name).collect()
    }

    /// NVML comes with NVIDIA's driver, so beside that driver its absence is a failure too.
    pub fn failing_sources(&self) -> impl Iterator<Item = &SourceReport> {
        self.facts.sources.iter().filter(|report| match report.status() {
            SourceStatus::Failed | SourceStatus::TimedOut => true,
            SourceStatus::Absent if report.source() == Source::Nvml && !self.facts.paused => self
                .gpus
                .iter()
                .any(|gpu| gpu.kernel_driver() == "nvidia" && gpu.state() == GpuState::Ok),
            _ => false,
        })
    }
}

impl Subject for Node {
    type Row<'a> = NodeRow<'a>;

    fn fields() -> &'static [Field<Self>] {
        static FIELDS: LazyLock<Vec<Field<Node>>> = LazyLock::new(table);
        &FIELDS
    }
}

fn table() -> Vec<Field<Node>> {
    type Row<'a> = NodeRow<'a>;
    field_table! { node;
        "State" {
            name: Host, Detail, "Its name" => node.name;
            stale: Flag, Ledger.replay(Everything), "It has been silent for three ticks, and at least 3 s" => node.stale;
            last_seen: Time, Contact, "Time of its newest tick" => Value::time(node.last_seen_ms);
            health: Text, Ledger.ranked(HEALTHS), "ok, warning or critical: the worst finding on it or its GPUs" => node.health.name();
            cordoned: Flag, Ledger, "The whole node is cordoned" => node.cordon.is_some();
            cordon: Records, Ledger, "Why it is cordoned, by whom and until when" => node.cordon.map(records::cordon);
            paused: Flag, Fact.stable(false), "Its agent has let go of the GPUs" => node.facts.paused;
            simulated: Flag, Ledger.stable(true), "It is made up" => node.facts.simulated;
            labels: Records, Detail.replay(Lasting), "Its labels" => Value::record(node.labels.iter().map(|(key, value)| (key.as_str(), value.into())));
        }
        "GPUs" {
            gpu_count: Number, Detail, "Its GPUs, missing ones too" => node.gpus.len();
            gpus_ok: Number, Detail.stable(false), "GPUs whose state is ok" => node.gpus.iter().filter(|gpu| gpu.state() == GpuState::Ok).count();
            gpus_available: Number, Ledger.replay(Everything), "GPUs that can be given to a job" => node.gpus_available;
            gpus_expected: Number, Ledger, "GPUs that it was declared to have" => node.expected_gpus;
            models: List, Detail, "Models of its GPUs" => node.distinct(|gpu| &gpu.model);
            drivers: List, Detail, "Driver versions of its GPUs" => node.distinct(|gpu| &gpu.driver_version);
            nvswitches: List, Fact, "Addresses of its NVSwitches" => Value::from_iter(&node.facts.nvswitches);
            other_opencl: Records, Detail, "OpenCL devices that are no GPU, or tied to none" => Value::from_iter(node.facts.other_opencl_devices.iter().map(records::other_opencl_device));
        }
        "Machine" {
            product: Text, Fact, "Product name" => &node.facts.product;
            cpu: Text, Fact, "CPU model" => &node.facts.cpu;
            cpu_sockets: Number, Detail, "CPU sockets" => node.facts.socket_count;
            cpu_cores: Number, Detail, "CPU cores" => node.facts.core_count;
            cpu_threads: Number, Detail, "Hardware threads" => node.facts.thread_count;
            host_memory: Bytes, Detail, "Main memory" => node.facts.memory_bytes;
            os: Text, Fact, "Operating system" => &node.facts.os;
            kernel: Version, Fact, "Kernel release" => &node.facts.kernel;
            boot_id: Text, Fact, "Changes at each boot" => &node.facts.boot_id;
            chassis_serial: Text, Fact, "Serial number of the machine; only root can read it" => &node.facts.chassis_serial;
            machine_id: Text, Detail, "From /etc/machine-id; not an identity" => &node.facts.machine_id;
            network_cards: Records, Detail, "Physical network cards" => Value::from_iter(node.facts.network_cards.iter().map(records::network_card));
            ports_up: List, Detail.stable(false), "InfiniBand and RoCE ports that are active" => node.port_names(true);
            ports_down: List, Detail.stable(false), "Those that are not, whether they are cabled or not" => node.port_names(false);
        }
        "Agent" {
            agent: Version, Fact, "Version of the agent" => Some(&node.facts.agent_version).filter(|version| !version.is_empty());
            interval: Number "s", Ledger, "Time between ticks" => Some(f64::from(node.facts.interval_ms) / 1000.0).filter(|&seconds| seconds > 0.0);
            allow_diag: Flag, Ledger.stable(true), "Its agent lets a server start its built-in tests" => node.facts.allows_diag;
            failing_sources: List, Fact.one_of(["sysfs", "nvml", "opencl", "kmsg"]), "Sources that failed or timed out, and NVML if NVIDIA's driver is there without it" => Value::from_iter(node.failing_sources().map(|report| report.source().name()));
            unreadable: List, Detail, "What the agent lacks the privilege to read" => Value::from_iter(&node.facts.unreadable);
            clock_skew: Number "s", Contact, "How far its clock is ahead of the server's" => node.status.and_then(|status| status.clock_skew_s);
            lost_messages: Number, Contact, "Messages that never reached the server" => node.lost_messages;
            spool_problem: Text, Contact, "Why unsent data is held in memory only, or cannot be read" => node.status.map(|status| &status.spool_problem);
            sources: Records, Detail, "How each source fared" => Value::from_iter(node.facts.sources.iter().map(|source| records::source(source, node.status)));
        }
    }
}
