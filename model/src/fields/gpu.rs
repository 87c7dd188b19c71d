//! The fields of a GPU.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use gpuinv_proto::v1::{
    self, Attachment, ComputeMode, Cordon, DiagOutcome, GpuFacts, Health, Holder, LinkKind,
    MemoryRepair, Obstacle, PowerLimits, Process,
};

use super::{Field, HEALTHS, Origin, Replay::Everything, Subject, field_table, records};
use crate::{
    DeviceClass, Latest, Metric, MetricKind, Obstacles, Readings, SortOrder, Value, names::Labels,
    time::SECOND, topology::active_links,
};

const STATES: [&str; 6] =
    ["ok", "unresponsive", "missing", "passthrough", "suspended", "no_driver"];
const FABRIC_STATES: [&str; 4] = ["not_started", "in_progress", "ready", "failed"];
const DIAG_OUTCOMES: &[&str] = &["passed", "slow", "failed"];

/// GPUs as a [`Subject`].
pub struct Gpu;

/// All that is known of one GPU.
#[derive(Clone)]
pub struct GpuRow<'a> {
    pub node: &'a str,
    pub facts: &'a GpuFacts,
    pub simulated: bool,
    pub card: Option<u64>,
    pub stale: bool,
    pub last_seen_ms: Option<i64>,
    pub latest: Latest<'a>,
    /// The same for each MIG GPU instance, with its id.
    pub mig_latest: Vec<(u32, Readings)>,
    /// All the node's processes. `own_processes` gives those of this GPU.
    pub processes: &'a [Process],
    pub holders: Vec<&'a Holder>,
    pub health: Health,
    pub obstacles: Obstacles,
    pub cordon: Option<&'a Cordon>,
    /// Ids of the leases on the GPU.
    pub leases: &'a [String],
    pub idle_since_ms: Option<i64>,
    pub card_labels: Option<&'a Labels>,
    pub diag: DiagOutcome,
    pub last_diag_ms: Option<i64>,
}

impl<'a> GpuRow<'a> {
    /// A GPU of which only the facts are known.
    pub fn new(node: &'a str, facts: &'a GpuFacts) -> Self {
        Self {
            node,
            facts,
            simulated: false,
            card: None,
            stale: false,
            last_seen_ms: None,
            latest: Latest::default(),
            mig_latest: Vec::new(),
            processes: &[],
            holders: Vec::new(),
            health: Health::Unspecified,
            obstacles: Obstacles::default(),
            cordon: None,
            leases: &[],
            idle_since_ms: None,
            card_labels: None,
            diag: DiagOutcome::Unspecified,
            last_diag_ms: None,
        }
    }

    pub fn own_processes(&self) -> impl Iterator<Item = &'a Process> {
        self.processes.iter().filter(|process| process.slot == self.facts.slot)
    }

    /// `None` for a message without facts.
    pub fn from_message(gpu: &'a v1::Gpu) -> Option<Self> {
        let instance = |sample: &v1::MigSample| (sample.gpu_instance, from_units(&sample.latest));
        Some(Self {
            simulated: gpu.simulated,
            card: Some(gpu.card_id),
            stale: gpu.stale,
            last_seen_ms: gpu.last_seen_ms,
            latest: from_units(&gpu.latest).into(),
            mig_latest: gpu.mig_latest.iter().map(instance).collect(),
            processes: &gpu.processes,
            holders: gpu.holders.iter().collect(),
            health: gpu.health(),
            obstacles: gpu.obstacles().collect(),
            cordon: gpu.cordon.as_ref(),
            leases: &gpu.lease_ids,
            idle_since_ms: gpu.idle_since_ms,
            card_labels: Some(&gpu.card_labels).filter(|labels| !labels.is_empty()),
            diag: gpu.diag(),
            last_diag_ms: gpu.last_diag_ms,
            ..Self::new(&gpu.node, gpu.facts.as_ref()?)
        })
    }

    pub fn to_message(&self) -> v1::Gpu {
        let instance =
            |(id, latest): &(u32, _)| v1::MigSample { gpu_instance: *id, latest: to_units(latest) };
        v1::Gpu {
            node: self.node.to_owned(),
            card_id: self.card.unwrap_or_default(),
            facts: Some(self.facts.clone()),
            simulated: self.simulated,
            stale: self.stale,
            last_seen_ms: self.last_seen_ms,
            latest: to_units(&self.latest.to_readings()),
            mig_latest: self.mig_latest.iter().map(instance).collect(),
            processes: self.own_processes().cloned().collect(),
            holders: self.holders.iter().copied().cloned().collect(),
            health: self.health.into(),
            available: self.obstacles.is_empty(),
            obstacles: self.obstacles.iter().map(Into::into).collect(),
            cordon: self.cordon.cloned(),
            lease_ids: self.leases.to_vec(),
            idle_since_ms: self.idle_since_ms,
            card_labels: self.card_labels.cloned().unwrap_or_default(),
            diag: self.diag.into(),
            last_diag_ms: self.last_diag_ms,
            ..v1::Gpu::default()
        }
    }

    fn attachment(&self) -> Option<&'a Attachment> {
        self.facts.attachment.as_ref()
    }

    fn repair(&self) -> MemoryRepair {
        self.facts.memory_repair.unwrap_or_default()
    }

    fn watts(&self, limit: fn(PowerLimits) -> Option<u32>) -> Option<f64> {
        Some(f64::from(limit(self.facts.power_limits?)?) / 1000.0)
    }

    /// Unknown for a GPU that has no such links at all, up or down.
    fn links_up(&self, kind: LinkKind) -> Option<u32> {
        let has_any = self.facts.links.iter().any(|link| link.kind() == kind);
        has_any.then(|| active_links(self.facts, kind, |_| true))
    }

    /// MIG devices in one GPU instance share its memory, so it counts once.
    fn allotted_memory(&self) -> Option<u64> {
        let mut instances = BTreeMap::new();
        for partition in &self.facts.partitions {
            instances.insert(partition.gpu_instance?, partition.memory_bytes?);
        }
        instances.into_values().reduce(u64::saturating_add)
    }

    pub fn free_memory(&self) -> Option<u64> {
        let used = u64::try_from(self.latest.get(Metric::MemoryUsed)?).ok()?;
        let usable = self.facts.memory_bytes?.saturating_sub(self.facts.reserved_memory_bytes());
        Some(usable.saturating_sub(used))
    }

    /// How long the GPU had been idle at its newest tick. It is 0 while the GPU works.
    fn idle_seconds(&self) -> Option<i64> {
        self.latest.get(Metric::SmActive).or(self.latest.get(Metric::Util))?;
        let last_seen_ms = self.last_seen_ms?;
        let since_ms = self.idle_since_ms.unwrap_or(last_seen_ms);
        Some(last_seen_ms.saturating_sub(since_ms).max(0) / SECOND)
    }

    /// The distinct values that its holders have of one field. Unknown while its node is stale.
    pub fn of_holders(&self, field: fn(&Holder) -> &Option<String>) -> Option<Value> {
        let values = self.holders.iter().filter_map(|holder| field(holder).as_ref());
        (!self.stale).then(|| BTreeSet::from_iter(values).into_iter().collect())
    }

    fn process_records(&self) -> Option<Value> {
        // Where some processes cannot be seen, an empty list proves nothing.
        let is_known = self.latest.get(Metric::ProcessCount).is_some()
            || self.own_processes().next().is_some();
        is_known.then(|| self.own_processes().map(records::process).collect())
    }
}

fn to_units(readings: &Readings) -> BTreeMap<String, f64> {
    let named = |(metric, stored): (Metric, _)| (metric.name().to_owned(), metric.to_unit(stored));
    readings.known().map(named).collect()
}

fn from_units(numbers: &BTreeMap<String, f64>) -> Readings {
    let stored = |(name, &number): (&String, _)| {
        Metric::from_name(name).map(|metric| (metric, metric.from_unit(number)))
    };
    numbers.iter().filter_map(stored).collect()
}

impl Subject for Gpu {
    type Row<'a> = GpuRow<'a>;

    fn fields() -> &'static [Field<Self>] {
        static FIELDS: LazyLock<Vec<Field<Gpu>>> = LazyLock::new(|| {
            table().into_iter().chain(DeviceClass::Gpu.metrics().map(metric_field)).collect()
        });
        &FIELDS
    }
}

/// The field that holds a metric's latest sample.
fn metric_field(metric: Metric) -> Field<Gpu> {
    let latest = move |gpu: &GpuRow<'_>| metric.value(gpu.latest.get(metric));
    let field = Field::new("Latest sample", metric.column(), Origin::Latest, metric.help(), latest);
    match metric.kind() {
        MetricKind::Bits(names) => field.one_of(names),
        MetricKind::Gauge | MetricKind::Counter => field,
    }
}

fn obstacle_names() -> impl Iterator<Item = String> {
    (1..).map_while(|number| Obstacle::try_from(number).ok()).map(Obstacle::name)
}

fn table() -> Vec<Field<Gpu>> {
    type Row<'a> = GpuRow<'a>;
    field_table! { gpu;
        "Names" {
            node: Host, Detail, "Name of its node" => gpu.node;
            pci: Address, Detail, "PCI address" => &gpu.facts.pci;
            uuid: Text, Detail, "The vendor's unique id" => &gpu.facts.uuid;
            serial: Text, Detail, "Serial number of the board" => &gpu.facts.serial;
            pcie_serial: Text, Detail, "PCIe Device Serial Number" => &gpu.facts.pcie_serial;
            card: Number, Ledger.stable(true), "The server's id for the card" => gpu.card;
            card_labels: Records, Ledger, "The card's own labels, which follow it and go before its node's" => gpu.card_labels.map(|labels| Value::record(labels.iter().map(|(key, value)| (key.as_str(), value.into()))));
            index: Number, Detail, "NVML's index" => gpu.facts.index;
            minor: Number, Detail, "N in /dev/nvidiaN" => gpu.facts.minor;
            render_minor: Number, Detail, "N in /dev/dri/renderDN" => gpu.facts.render_minor;
            opencl: Records, Detail, "Its OpenCL devices" => Value::from_iter(gpu.facts.opencl.iter().map(records::opencl_view));
        }
        "State" {
            state: Text, Fact.one_of(STATES).stable(false), "ok, unresponsive, missing, passthrough, suspended or no_driver" => gpu.facts.state().name();
            state_reason: Text, Detail.stable(false), "Why the state is not ok" => &gpu.facts.state_reason;
            health: Text, Ledger.ranked(HEALTHS), "ok, warning or critical: the worst of its findings" => gpu.health.name();
            available: Flag, Ledger.replay(Everything), "It can be given to a job" => gpu.obstacles.is_empty();
            obstacles: List, Ledger.one_of(obstacle_names()).replay(Everything), "Why it cannot be given to a job" => Value::from_iter(gpu.obstacles.iter().map(Obstacle::name));
            cordoned: Flag, Ledger, "It or its node is cordoned" => gpu.cordon.is_some();
            cordon: Records, Ledger, "Why it is cordoned, by whom and until when" => gpu.cordon.map(records::cordon);
            diag: Text, Ledger.ranked(DIAG_OUTCOMES), "passed, slow or failed: what its tests add up to" => Some(gpu.diag).filter(|&diag| diag != DiagOutcome::Unspecified).map(DiagOutcome::name);
            last_diag: Time, Ledger, "When it was last tested. A run with skipped tests counts only if it failed" => Value::time(gpu.last_diag_ms);
            leased: Flag, Ledger.replay(Everything), "It, or a MIG device of it, is leased" => !gpu.leases.is_empty();
            leases: List, Ledger.replay(Everything), "Ids of the leases on it" => Value::from_iter(gpu.leases);
            busy: Flag, Ledger.replay(Everything), "It is in use, or may be" => gpu.obstacles.contains(Obstacle::Busy);
            users: List, Contact, "The users who hold it" => gpu.of_holders(|holder| &holder.user);
            jobs: List, Contact, "The Slurm jobs, pods and leases that hold it" => gpu.of_holders(|holder| &holder.job);
            idle_for: Number "s", Contact, "How long it has done no work" => gpu.idle_seconds();
            sources: List, Detail.one_of(["sysfs", "nvml", "opencl"]), "Which of sysfs, nvml and opencl see it" => Value::from_iter(gpu.facts.sources().map(v1::Source::name));
            stale: Flag, Ledger.replay(Everything), "Its node has stopped ticking" => gpu.stale;
            last_seen: Time, Contact, "Time of its node's newest tick" => Value::time(gpu.last_seen_ms);
            simulated: Flag, Ledger.stable(true), "It is made up" => gpu.simulated;
            recovery_action: Text, Fact.stable(false), "What the driver says it needs" => &gpu.facts.recovery_action;
            processes: Records, Latest, "Processes that have it open" => gpu.process_records();
            memory_free: Bytes, Latest, "Memory that a program could still have" => gpu.free_memory();
            mig_activity: Records, Latest, "The latest sample of each MIG GPU instance" => Some(&gpu.mig_latest).filter(|all| !all.is_empty()).map(|all| Value::from_iter(all.iter().map(records::mig_sample)));
            licensed: Flag, Fact.stable(false), "It has its licence, if it is a virtual GPU that needs one" => gpu.facts.licensed;
        }
        "Hardware" {
            vendor: Text, Detail, "nvidia, amd, intel, or another in lower case" => &gpu.facts.vendor;
            model: Text, Detail, "Model name" => &gpu.facts.model;
            memory: Bytes, Fact, "Its own memory" => gpu.facts.memory_bytes;
            memory_reserved: Bytes, Detail, "The part of that which the driver keeps for itself" => gpu.facts.reserved_memory_bytes;
            architecture: Text, Detail, "Such as Hopper or gfx942" => &gpu.facts.architecture;
            compute_capability: Version, Detail, "CUDA compute capability" => &gpu.facts.compute_capability;
            sm_count: Number, Detail, "Streaming multiprocessors or compute units" => gpu.facts.sm_count;
            warp_size: Number, Detail, "Threads in a warp or wavefront" => gpu.facts.limits.and_then(|limits| limits.warp_size);
            registers: Number, Detail, "32-bit registers for one work group" => gpu.facts.limits.and_then(|limits| limits.registers);
            shared_memory: Bytes, Detail, "Shared memory for one work group" => gpu.facts.limits.and_then(|limits| limits.shared_memory_bytes);
            max_threads: Number, Detail, "Threads in one work group" => gpu.facts.limits.and_then(|limits| limits.threads);
            part_number: Text, Detail, "The board's part number" => &gpu.facts.part_number;
            pci_id: Text, Detail, "PCI vendor and device id" => &gpu.facts.pci_id;
            subsystem_id: Text, Detail, "PCI subsystem vendor and device id" => &gpu.facts.subsystem_id;
        }
        "Software" {
            driver: Version, Fact, "Version of the driver" => &gpu.facts.driver_version;
            kernel_driver: Text, Fact, "Kernel driver that is bound to it" => &gpu.facts.kernel_driver;
            cuda: Version, Detail, "Newest CUDA version that the driver supports" => &gpu.facts.cuda_version;
            vbios: Version, Fact.sorted(SortOrder::Hexadecimal), "Version of the video BIOS" => &gpu.facts.vbios;
        }
        "Settings" {
            power_limit: Number "W", Fact, "Power limit in force" => gpu.watts(|limits| limits.enforced_mw);
            power_limit_default: Number "W", Detail, "Power limit after a boot" => gpu.watts(|limits| limits.default_mw);
            power_limit_min: Number "W", Detail, "Lowest power limit that can be set" => gpu.watts(|limits| limits.min_mw);
            power_limit_max: Number "W", Detail, "Highest power limit that can be set" => gpu.watts(|limits| limits.max_mw);
            compute_mode: Text, Fact.one_of(["default", "exclusive", "prohibited"]).stable(false), "Who may compute on it: default (all), exclusive (one process) or prohibited" => Some(gpu.facts.compute_mode()).filter(|&mode| mode != ComputeMode::Unspecified).map(ComputeMode::name);
            persistence_mode: Flag, Fact, "The driver stays loaded while no program uses it" => gpu.facts.persistence_mode;
            ecc: Flag, Fact, "ECC is on" => gpu.repair().ecc_enabled;
            ecc_next: Flag, Detail, "ECC is on after the next reset" => gpu.repair().ecc_enabled_next;
            mig: Flag, Fact, "MIG mode is on" => gpu.facts.mig_enabled;
            partition_profiles: List, Fact, "Profile of each MIG device or compute partition" => Value::from_iter(gpu.facts.partitions.iter().map(|partition| &partition.profile));
            partition_memory: Bytes, Detail, "Memory allotted to MIG instances" => gpu.allotted_memory();
            partitions: Records, Detail, "MIG devices or compute partitions" => Value::from_iter(gpu.facts.partitions.iter().map(records::partition));
        }
        "Memory repair" {
            remapped_correctable: Number, Fact, "Rows remapped after correctable errors" => gpu.repair().remapped_correctable;
            remapped_uncorrectable: Number, Fact, "Rows remapped after uncorrectable errors" => gpu.repair().remapped_uncorrectable;
            remap_pending: Flag, Fact, "A row remap or another repair waits for a reset" => gpu.repair().remap_pending;
            remap_failed: Flag, Fact, "A row remap or a page retirement has failed" => gpu.repair().remap_failed;
            retired_pages: Number, Fact, "Memory pages retired" => gpu.repair().retired_pages;
            retirement_pending: Flag, Fact, "A page retirement waits for a reset" => gpu.repair().retirement_pending;
            exhausted_banks: Number, Fact, "Memory banks that have no spare row left" => gpu.repair().exhausted_banks;
            sram_threshold_exceeded: Flag, Fact, "Its on-chip memory has had too many uncorrected errors" => gpu.repair().sram_threshold_exceeded;
        }
        "Topology" {
            numa: Number, Detail, "NUMA node" => gpu.attachment().and_then(|attachment| attachment.numa);
            sockets: List, Detail, "Sockets of its local CPUs" => gpu.attachment().filter(|attachment| !attachment.sockets.is_empty()).map(|attachment| Value::from_iter(attachment.sockets.iter().copied()));
            cpus: Text, Detail, "Local CPUs, as the kernel numbers them" => gpu.attachment().map(|attachment| &attachment.cpus);
            cores: Text, Detail, "Local cores, as Slurm and hwloc number them" => gpu.attachment().map(|attachment| &attachment.cores);
            pcie_path: List, Detail, "Host bridge and PCIe bridges above it" => gpu.attachment().filter(|attachment| !attachment.path.is_empty()).map(|attachment| Value::from_iter(&attachment.path));
            pcie_max_gen: Number, Fact, "Highest PCIe generation of its link" => gpu.facts.pcie_max_gen;
            pcie_max_width: Number, Fact, "Most PCIe lanes of its link" => gpu.facts.pcie_max_width;
            nics: List, Detail, "Nearest network cards" => Value::from_iter(gpu.facts.nearest_network_cards.iter().map(|card| &card.name));
            nic_distance: Text, Detail, "How near those network cards are: PIX, PXB, PHB, NODE or SYS" => gpu.facts.nearest_network_cards.first().map(|card| &card.distance);
            nvlinks: Number, Fact, "NVLinks that are up" => gpu.links_up(LinkKind::Nvlink);
            xgmi_links: Number, Fact, "GPUs that it reaches over XGMI" => gpu.links_up(LinkKind::Xgmi);
            fabric: Text, Fact.one_of(FABRIC_STATES).stable(false), "Whether it has joined its NVLink fabric: not_started, in_progress, ready or failed" => gpu.facts.fabric.as_ref().map(|fabric| fabric.state().name());
            fabric_problems: List, Fact.stable(false), "What the driver finds wrong with that fabric" => gpu.facts.fabric.as_ref().map(|fabric| Value::from_iter(&fabric.problems));
            clique: Text, Fact, "NVLink fabric clique" => &gpu.facts.clique;
            links: Records, Detail, "NVLink and XGMI links, by far end" => Value::from_iter(gpu.facts.links.iter().map(records::link));
        }
    }
}
