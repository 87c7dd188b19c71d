//! Parts from which the tests build their machines.

use std::{fs, path::PathBuf};

use gpuinv_drivers::{Machine, PciDevice};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

pub(crate) const NVIDIA_ICD: &str = "/opencl/libnvidia-opencl.so.1";
pub(crate) const NVIDIA_DEVICES: &str = "/opencl/libnvidia-opencl.so.1/platforms/0/devices";

// NVML's error codes.
pub(crate) const NOT_SUPPORTED: u32 = 3;
pub(crate) const NO_PERMISSION: u32 = 4;
pub(crate) const DRIVER_NOT_LOADED: u32 = 9;
pub(crate) const GPU_IS_LOST: u32 = 15;
pub(crate) const VERSION_MISMATCH: u32 = 18;
pub(crate) const UNKNOWN_ERROR: u32 = 999;

/// A machine with H100s at `0000:10:00.0`, `0000:11:00.0` and so on.
pub(crate) fn nvidia_machine(gpus: u32) -> Machine {
    let machine = Machine::new();
    for number in 0..gpus {
        machine.add_nvidia_gpu(&format!("0000:{:02x}:00.0", 0x10 + number));
    }
    machine
}

pub(crate) fn radeon(place: &str) -> PciDevice {
    PciDevice::new(place, "1002:744c", 0x0300).driver("amdgpu")
}

pub(crate) fn instinct(place: &str) -> PciDevice {
    PciDevice::new(place, "1002:74a1", 0x1200).driver("amdgpu")
}

pub(crate) fn arc(place: &str, driver: &str) -> PciDevice {
    PciDevice::new(place, "8086:e20b", 0x0300).driver(driver)
}

/// An InfiniBand card whose one port is active.
pub(crate) fn infiniband_card(place: &str, device: &str) -> PciDevice {
    let files = [
        ("state", "4: ACTIVE"),
        ("phys_state", "5: LinkUp"),
        ("rate", "400 Gb/sec (4X NDR)"),
        ("link_layer", "InfiniBand"),
    ];
    let card = PciDevice::new(place, "15b3:1021", 0x0207).driver("mlx5_core");
    files.iter().fold(card, |card, (name, text)| {
        card.file(&format!("infiniband/{device}/ports/1/{name}"), text)
    })
}

/// Turns MIG on, with one device for each of these GPU instances.
pub(crate) fn enable_mig(machine: &Machine, gpu: u32, instances: &[u32]) {
    let device = |id| json!({"gpu_instance": id, "compute_instance": 0, "memory": 10_u64 << 30});
    machine.set(&format!("/nvml/gpus/{gpu}/mig"), true);
    machine.set(
        &format!("/nvml/gpus/{gpu}/mig_devices"),
        Value::from_iter(instances.iter().map(device)),
    );
}

/// An OpenCL GPU device of a vendor, with more properties.
pub(crate) fn opencl_gpu(vendor_id: u16, mut properties: Value) -> Value {
    properties["type"] = 4.into();
    properties["vendor_id"] = vendor_id.into();
    properties
}

/// A device of AMD's own OpenCL driver, which tells no PCI domain.
pub(crate) fn rocm_device(bus: u8, function: u8) -> Value {
    let topology = [&1_u32.to_ne_bytes()[..], &[0; 17], &[bus, 0, function]].concat();
    opencl_gpu(0x1002, json!({"name": "gfx1100", "amd_topology": topology, "memory": 20_u64 << 30}))
}

/// A GPU or partition in the topology of AMD's compute driver, with 38 compute units and 24 GiB.
/// Its `gpu_id` is 1000 more than its `id`.
pub(crate) fn add_kfd_node(
    machine: &Machine,
    id: u32,
    location: u32,
    unique_id: u64,
    xgmi: &[u32],
) {
    let folder = format!("sys/class/kfd/kfd/topology/nodes/{id}");
    let properties = format!(
        "simd_count 152\nsimd_per_cu 4\ngfx_target_version 90402\nvendor_id 4098\ndevice_id 29857\n\
         location_id {location}\ndomain 0\ndrm_render_minor {}\nunique_id {unique_id}\n",
        127 + id
    );
    machine.write(&format!("{folder}/properties"), properties);
    machine.write(&format!("{folder}/gpu_id"), format!("{}\n", 1000 + id));
    machine.write(&format!("{folder}/mem_banks/0/properties"), "size_in_bytes 25769803776\n");
    machine.write(&format!("{folder}/io_links/0/properties"), "type 2\nnode_to 0\n");
    for (link, peer) in (1..).zip(xgmi) {
        let properties = format!("type 11\nnode_to {peer}\n");
        machine.write(&format!("{folder}/io_links/{link}/properties"), properties);
    }
}

pub(crate) fn add_process(machine: &Machine, pid: u32, name: &str, uid: u32, cgroup: &str) {
    machine.write(&format!("proc/{pid}/comm"), format!("{name}\n"));
    machine.write(&format!("proc/{pid}/status"), format!("Name:\t{name}\nUid:\t{uid}\t0\t0\t0\n"));
    machine.write(&format!("proc/{pid}/cgroup"), format!("0::{cgroup}\n"));
}

/// A file in sysfs that blocks whoever opens it, as a hung driver's do.
pub(crate) struct BlockedFile {
    pipe: PathBuf,
}

impl BlockedFile {
    pub(crate) fn new(machine: &Machine, address: &str, name: &str) -> Self {
        let pipe = machine.path(&format!("pipe-{address}-{}", name.replace('/', "-")));
        let link = machine.path("link-to-pipe");
        mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR).unwrap();
        fs::hard_link(&pipe, &link).unwrap();
        fs::rename(link, machine.device_folder(address).join(name)).unwrap();
        Self { pipe }
    }

    /// Releases a blocked reader, which then reads nothing. Replace the file before calling this.
    pub(crate) fn release(self) {
        fs::File::options().read(true).write(true).open(self.pipe).unwrap();
    }
}
