//! A ready-made NVIDIA GPU, as each of the three sources sees it.

use serde_json::{Value, json};

use super::{Machine, PciDevice};
use crate::scenario::items;

const OPENCL_LIBRARY: &str = "libnvidia-opencl.so.1";
const NAME: &str = "NVIDIA H100 80GB HBM3";

/// The UUID that [`Machine::add_nvidia_card`] gives a card.
pub fn nvidia_uuid(card: u32) -> String {
    format!("GPU-5eed0000-1111-2222-3333-{card:012x}")
}

impl PciDevice {
    /// An H100 that is bound to NVIDIA's driver.
    pub fn nvidia(place: &str) -> Self {
        Self::new(place, "10de:2330", 0x0302)
            .driver("nvidia")
            .pcie_link("32.0 GT/s PCIe", 16)
            .file("power/runtime_status", "active")
    }
}

impl Machine {
    /// Adds an idle H100 to sysfs, NVML and OpenCL. The nth is `/nvml/gpus/n`, and card number n.
    pub fn add_nvidia_gpu(&self, place: &str) {
        self.add_nvidia_card(PciDevice::nvidia(place), items(&self.get("/nvml/gpus")).len() as u32);
    }

    /// As [`Machine::add_nvidia_gpu`]. `card` decides its UUID and serial, so machines can differ.
    pub fn add_nvidia_card(&self, device: PciDevice, card: u32) {
        let number = |part| u32::from_str_radix(part, 16).unwrap();
        let parts: Vec<_> = device.address().split([':', '.']).map(number).collect();
        let address = parts.try_into().unwrap();
        self.install_nvml();
        let minor = items(&self.get("/nvml/gpus")).len();
        self.push("/nvml/gpus", nvml_gpu(address, card, minor));
        let driver = format!("/opencl/{OPENCL_LIBRARY}");
        if self.get(&driver).is_null() {
            self.install_opencl_driver(OPENCL_LIBRARY, "NVIDIA CUDA", json!([]));
        }
        self.push(&format!("{driver}/platforms/0/devices"), opencl_device(address, card));
        self.plug(device);
    }
}

fn nvml_gpu([domain, bus, device, function]: [u32; 4], card: u32, minor: usize) -> Value {
    let facts = json!({
        "bus_id": format!("{domain:08X}:{bus:02X}:{device:02X}.{function:X}"),
        "pci_device_id": 0x2330_10de, "name": NAME, "minor": minor,
        "uuid": nvidia_uuid(card), "serial": format!("165000{card:07}"),
        "memory": 81559_u64 << 20, "memory_reserved": 480 << 20,
        "architecture": 9, "compute_capability": [9, 0], "cuda_cores": 16896,
        "vbios": "96.00.99.00.01", "part_number": "692-2G520-0200-000",
        "power_limit": 700_000, "power_limit_default": 700_000,
        "power_limit_min": 200_000, "power_limit_max": 700_000,
        "ecc": true, "ecc_next": true, "mig": false, "pcie_max_gen": 5, "pcie_max_width": 16,
        "compute_mode": 0, "persistence_mode": true,
    });
    let samples = json!({
        "util": 0, "memory_util": 0, "memory_used": 0, "temp": 35, "power": 70_000,
        "energy": 1_000_000, "clock_0": 345, "clock_1": 345, "clock_2": 2619, "pstate": 0,
        "throttle": 1, "pcie_gen": 5, "pcie_width": 16,
        // ECC counts, memory temperature, remapped rows and the recovery action, by NVML's field id.
        "fields": {"3": 0, "4": 0, "5": 0, "6": 0, "82": 40, "142": 0, "143": 0, "144": 0, "145": 0, "230": 0},
    });
    [facts, samples].iter().flat_map(|part| part.as_object().unwrap().clone()).collect()
}

fn opencl_device(address @ [domain, bus, device, _]: [u32; 4], card: u32) -> Value {
    let uuid = u128::from_str_radix(&nvidia_uuid(card)[4..].replace('-', ""), 16).unwrap();
    json!({
        "type": 4, "name": NAME, "vendor": "NVIDIA Corporation", "vendor_id": 0x10de,
        "version": "OpenCL 3.0 CUDA", "driver_version": "580.65.06",
        "extensions": "cl_khr_device_uuid cl_khr_pci_bus_info cl_nv_device_attribute_query",
        "uuid": uuid.to_be_bytes(), "khr_address": address,
        "nvidia_domain": domain, "nvidia_bus": bus, "nvidia_slot": device,
        "memory": 81079_u64 << 20, "shares_host_memory": 0, "compute_units": 132,
        "compute_capability_major": 9, "compute_capability_minor": 0,
        "warp_size": 32, "registers": 65536, "local_memory": 49152, "work_group_size": 1024,
    })
}
