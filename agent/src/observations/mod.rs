//! The raw data from the sources, before correlation.
//!
//! A recording is these types as JSON, and old recordings must stay readable: give every new field
//! a default, and never rename one.

pub(crate) mod cgroup;
mod fault_event;
pub(crate) mod link;
mod pci_device;
mod rdma_port;
pub(crate) mod test_result;

use std::collections::BTreeMap;

pub(crate) use fault_event::{FaultEvent, FaultOrigin};
use gpuinv_model::{PciAddress, Readings};
pub(crate) use pci_device::{
    AMD, BAD_PAGES_FILE, INTEL, NVIDIA, Role, SURVIVABILITY_FILE, vendor_name,
};
pub(crate) use rdma_port::RdmaPort;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Observations {
    pub hostname: String,
    pub sysfs: Outcome<Sysfs>,
    pub nvml: Outcome<Nvml>,
    pub opencl: Outcome<Vec<OpenclPlatform>>,
    pub kmsg: Outcome<()>,
    /// The kernel log exists, but this user may not read it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kmsg_denied: bool,
    pub samples: Samples,
}

impl Observations {
    /// The reason of each source that has failed or timed out.
    pub(crate) fn failures(&self) -> impl Iterator<Item = &str> {
        [self.sysfs.failure(), self.nvml.failure(), self.opencl.failure()].into_iter().flatten()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Ok,
    #[default]
    Absent,
    Failed,
    TimedOut,
}

impl Status {
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }
}

/// The status of one source, and its data. A source that failed may still have partial data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outcome<T: Default> {
    pub status: Status,
    pub reason: Option<String>,
    pub duration_ms: u32,
    pub found: T,
}

impl<T: Default> Outcome<T> {
    pub(crate) fn ok(found: T) -> Self {
        Self { status: Status::Ok, found, ..Self::default() }
    }

    pub(crate) fn without_answer(status: Status, reason: impl ToString) -> Self {
        Self { status, reason: Some(reason.to_string()), ..Self::default() }
    }

    /// The reason, if the source has failed or timed out.
    pub(crate) fn failure(&self) -> Option<&str> {
        self.reason.as_deref().filter(|_| self.status.is_failure())
    }

    pub(crate) fn timed_from(self, start: std::time::Instant) -> Self {
        Self { duration_ms: start.elapsed().as_millis().try_into().unwrap_or(u32::MAX), ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sysfs {
    /// GPUs, NVSwitches, network cards, and the bridges above GPUs.
    pub devices: BTreeMap<PciAddress, PciDevice>,
    pub kfd: Vec<KfdNode>,
    pub host: Host,
    /// Files that exist, but that this user may not read.
    pub unreadable: Vec<String>,
    /// GPUs whose sensor files block when they are read.
    pub stuck_gpus: Vec<PciAddress>,
    pub ports: Vec<RdmaPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PciDevice {
    /// The host bridge, then each bridge down to this device.
    pub path: Vec<String>,
    pub driver: Option<String>,
    pub driver_version: Option<String>,
    /// The physical function, for a virtual one.
    pub physfn: Option<String>,
    /// The entries of the device's `drm`, `infiniband` and `net` folders, such as `drm/renderD128`.
    pub children: Vec<String>,
    /// The device's name in the machine's own PCI id list.
    pub listed_name: Option<String>,
    /// Contents of small files, trimmed, by name. An absent or unreadable file has no entry.
    pub files: BTreeMap<String, String>,
}

/// An AMD GPU, or one partition of it, as the compute driver lists it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KfdNode {
    pub id: u64,
    /// The number by which KFD's process files name this node.
    pub gpu_id: Option<u64>,
    pub properties: BTreeMap<String, u64>,
    pub memory_bytes: Option<u64>,
    /// The ids of the KFD nodes that this one reaches over XGMI.
    pub xgmi_peers: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Host {
    pub kernel: Option<String>,
    pub os: Option<String>,
    pub product: Option<String>,
    pub cpu_model: Option<String>,
    pub memory_bytes: Option<u64>,
    pub boot_id: Option<String>,
    pub machine_id: Option<String>,
    pub chassis_serial: Option<String>,
    /// The package id and core id of each online CPU.
    pub cpus: BTreeMap<u32, (i64, i64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Nvml {
    pub driver_version: Option<String>,
    /// 1000 × major + 10 × minor.
    pub cuda_version: Option<i32>,
    pub gpus: Vec<NvmlGpu>,
    /// The error for each GPU that NVML counts but cannot open, by index.
    pub errors: BTreeMap<u32, String>,
    /// Facts that need more privilege.
    pub unreadable: Vec<String>,
    /// The number of GPUs that were not opened because the node has more than the limit.
    pub unopened_gpus: u32,
    /// Whether a GPU has more MIG device slots than the agent reads.
    pub has_unread_mig_devices: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NvmlGpu {
    pub index: u32,
    pub bus_id: Option<String>,
    /// Why the GPU stopped answering after it was opened.
    pub lost: Option<String>,
    /// Device id in the high half, vendor id in the low.
    pub pci_device_id: Option<u32>,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub serial: Option<String>,
    pub minor: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub architecture: Option<u32>,
    pub compute_capability: Option<(i32, i32)>,
    pub cuda_cores: Option<u32>,
    pub vbios: Option<String>,
    pub part_number: Option<String>,
    pub power_limit_mw: Option<u32>,
    pub power_limit_default_mw: Option<u32>,
    pub power_limit_range_mw: Option<(u32, u32)>,
    /// Whether ECC is on now, and after the next reset.
    pub ecc_enabled: Option<(bool, bool)>,
    pub remapped_correctable: Option<u32>,
    pub remapped_uncorrectable: Option<u32>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    pub retired_pages: Option<u32>,
    pub retirement_pending: Option<bool>,
    pub recovery_action: Option<u32>,
    pub pcie_max_gen: Option<u32>,
    pub pcie_max_width: Option<u32>,
    pub mig_enabled: Option<bool>,
    pub mig_devices: Vec<MigDevice>,
    pub nvlinks: Vec<NvLink>,
    /// The cluster's UUID and the clique's id.
    pub fabric: Option<([u8; 16], u32)>,
    pub fabric_status: Option<FabricStatus>,
    pub compute_mode: Option<u32>,
    pub persistence_mode: Option<bool>,
    /// `None` unless this is a virtual GPU that needs a licence.
    pub licensed: Option<bool>,
    pub reserved_memory_bytes: Option<u64>,
    pub sram_threshold_exceeded: Option<bool>,
    /// Memory banks that have no spare row left.
    pub exhausted_banks: Option<u32>,
    /// The repair of a memory channel or a TPC waits for a reset.
    pub repair_pending: Option<bool>,
}

/// A GPU's part in an NVLink fabric, in NVML's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FabricStatus {
    pub state: u32,
    pub status: u32,
    pub health_mask: Option<u32>,
    pub health_summary: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MigDevice {
    pub index: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub sm_count: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NvLink {
    pub active: bool,
    pub remote_bus_id: Option<String>,
    /// 0 for a GPU, 1 for an IBM CPU, 2 for a switch.
    pub remote_type: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OpenclPlatform {
    pub name: Option<String>,
    pub version: Option<String>,
    /// Why the platform's devices could not be listed.
    pub error: Option<String>,
    pub devices: Vec<OpenclDevice>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OpenclDevice {
    pub name: Option<String>,
    /// AMD's marketing name. On AMD, `name` is the instruction set.
    pub board_name: Option<String>,
    pub device_type: Option<u64>,
    pub vendor_id: Option<u32>,
    pub driver_version: Option<String>,
    pub uuid: Option<[u8; 16]>,
    /// Domain, bus, device and function, from `cl_khr_pci_bus_info`.
    pub khr_address: Option<[u32; 4]>,
    pub nvidia_domain: Option<u32>,
    pub nvidia_bus: Option<u32>,
    pub nvidia_slot: Option<u32>,
    pub amd_topology: Option<[u8; 24]>,
    pub memory_bytes: Option<u64>,
    pub shares_host_memory: Option<bool>,
    pub compute_units: Option<u32>,
    pub compute_capability: Option<(u32, u32)>,
    pub warp_size: Option<u32>,
    pub registers: Option<u32>,
    pub local_memory_bytes: Option<u64>,
    pub work_group_size: Option<u64>,
    /// The properties that are constant and equal on devices of one model, by symbolic name.
    pub properties: BTreeMap<String, String>,
}

/// The samples of one tick.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Samples {
    pub sysfs: BTreeMap<PciAddress, Readings>,
    /// By NVML's index.
    pub nvml: BTreeMap<u32, NvmlSample>,
    /// By process id.
    pub owners: BTreeMap<u32, ProcessOwner>,
    /// By the port's name, such as `mlx5_0/1`.
    pub ports: BTreeMap<String, Readings>,
    /// The processes on AMD and Intel GPUs.
    pub processes: BTreeMap<PciAddress, Vec<GpuProcess>>,
    /// The lists of those processes that this user cannot read in full.
    pub unreadable: Vec<String>,
}

impl Samples {
    pub(crate) fn all_processes(&self) -> impl Iterator<Item = &GpuProcess> {
        let by_nvml = self.nvml.values().map(|sample| &sample.processes);
        by_nvml.chain(self.processes.values()).flatten()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NvmlSample {
    pub readings: Readings,
    pub processes: Vec<GpuProcess>,
    /// By the id of the MIG GPU instance.
    pub mig: BTreeMap<u32, Readings>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuProcess {
    pub pid: u32,
    pub compute: bool,
    pub memory_bytes: Option<u64>,
    pub gpu_instance: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProcessOwner {
    pub name: Option<String>,
    pub user: Option<String>,
    pub cgroup: Option<String>,
    /// Looked up only if the cgroup names the job by its SLUID.
    pub slurm_job_id: Option<u32>,
}
