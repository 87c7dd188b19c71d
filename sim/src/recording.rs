//! What a simulated machine's sources would say, as a recording for the agent.

use std::collections::BTreeMap;

use gpuinv_model::PciAddress;
use serde_json::{Value, json};

use crate::{
    Trouble,
    card::Card,
    job::MIG_INSTANCE,
    machine::{Machine, Seat},
    shapes::Wiring,
};

const CORES_PER_SOCKET: usize = 32;
const NVSWITCHES: [&str; 4] = ["0000:05:00.0", "0000:06:00.0", "0000:07:00.0", "0000:08:00.0"];
const MIG_PROFILES: [(&str, u64, u32); 3] =
    [("3g.40gb", 40_192, 42), ("2g.20gb", 19_968, 28), ("1g.10gb", 9728, 14)];

pub(crate) fn render(machine: &Machine) -> String {
    let nvidia = machine.shape.model.nvidia.is_some();
    let absent = json!({ "status": "absent", "reason": "it is not installed" });
    json!({
        "gpuinv_recording": 1,
        "hostname": machine.name,
        "sysfs": { "status": "ok", "found": { "devices": devices(machine), "kfd": kfd(machine), "ports": ports(machine), "host": host(machine) } },
        "nvml": if nvidia { nvml(machine) } else { absent },
        "opencl": opencl(machine),
        "kmsg": { "status": "ok" },
        "samples": processes(machine),
    })
    .to_string()
}

fn host(machine: &Machine) -> Value {
    let cpus = (0..2 * CORES_PER_SOCKET)
        .map(|cpu| (cpu, [cpu / CORES_PER_SOCKET, cpu % CORES_PER_SOCKET]));
    json!({
        "kernel": "6.8.0-52-generic",
        "os": "Ubuntu 24.04.1 LTS",
        "product": machine.shape.product,
        "chassis_serial": format!("SIM{:07X}", Card::new(&machine.name).identity as u32 >> 4),
        "cpu_model": "Simulated 32-core CPU",
        "memory_bytes": (machine.shape.gpus as u64 * 128) << 30,
        "boot_id": uuid(Card::new(&format!("{} boot {}", machine.name, machine.boots)).identity),
        "cpus": BTreeMap::from_iter(cpus),
    })
}

fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn serial(card: &Card) -> String {
    format!("SIM{:010}", card.identity % 10_000_000_000)
}

fn vbios(machine: &Machine, card: &Card) -> &'static str {
    if card.has(Trouble::OldVbios) { "90.00.30.00.01" } else { machine.shape.model.vbios }
}

fn devices(machine: &Machine) -> BTreeMap<String, Value> {
    let model = &machine.shape.model;
    let switched = machine.shape.has_network_cards();
    let mut devices = BTreeMap::new();
    for (number, seat) in machine.seats.iter().enumerate() {
        let bus = seat.address.bus;
        let at = |bus, device| PciAddress { bus, device, ..seat.address }.to_string();
        let path = |port| {
            let path = [
                format!("pci0000:{:02x}", bus - 3),
                at(bus - 3, 1),
                at(bus - 2, 0),
                at(bus - 1, port),
            ];
            path[..if switched { 4 } else { 2 }].to_vec()
        };
        let socket = number * 2 / machine.seats.len();
        let cpus = format!("{}-{}", socket * CORES_PER_SOCKET, (socket + 1) * CORES_PER_SOCKET - 1);
        let files = |class: &str, (vendor, device): (u16, u16)| {
            json!({
                "class": class,
                "vendor": format!("{vendor:#06x}"),
                "device": format!("{device:#06x}"),
                "numa_node": socket.to_string(),
                "local_cpulist": cpus,
                "max_link_speed": format!("{}.0 GT/s PCIe", 1 << model.pcie_gen),
                "max_link_width": "16",
            })
        };
        if switched {
            let (files, name) =
                (files("0x020700", (0x15b3, 0x1021)), format!("infiniband/mlx5_{number}"));
            devices.insert(
                seat.network_card().to_string(),
                json!({ "path": path(1), "children": [name], "files": files }),
            );
        }
        let Some(card) = &seat.card else { continue };
        let (class, driver) =
            if model.nvidia.is_some() { ("0x030200", "nvidia") } else { ("0x120000", "amdgpu") };
        let mut files = files(class, model.pci_id);
        if model.nvidia.is_none() {
            files["product_name"] = model.name.into();
            files["serial_number"] = serial(card).into();
            files["vbios_version"] = vbios(machine, card).into();
            files["power1_cap"] = (card.power_limit_w(model) * 1_000_000).to_string().into();
        }
        let device = json!({ "path": path(0), "driver": driver, "driver_version": machine.driver, "files": files });
        devices.insert(seat.address.to_string(), device);
    }
    if let Wiring::NvSwitch(_) = machine.shape.wiring {
        let switch =
            json!({ "files": { "class": "0x068000", "vendor": "0x10de", "device": "0x22a3" } });
        devices.extend(NVSWITCHES.map(|address| (address.to_owned(), switch.clone())));
    }
    devices
}

/// The first network card has a second port, which has no cable.
fn ports(machine: &Machine) -> Vec<Value> {
    let port = |number: usize, seat: &Seat, port: u32| {
        let (state, phys_state) = match port > 1 || seat.has(Trouble::PortDown) {
            true => ("1: DOWN", "2: Polling"),
            false => ("4: ACTIVE", "5: LinkUp"),
        };
        let rate = match seat.has(Trouble::PortSlow) {
            true => "200 Gb/sec (2X NDR)",
            false => "400 Gb/sec (4X NDR)",
        };
        json!({
            "device": format!("mlx5_{number}"),
            "port": port,
            "pci": seat.network_card(),
            "files": { "state": state, "phys_state": phys_state, "rate": rate, "link_layer": "InfiniBand" },
        })
    };
    let seats = machine.seats.iter().enumerate().filter(|_| machine.shape.has_network_cards());
    let of_seat =
        |(number, seat)| (1..=1 + u32::from(number == 0)).map(move |at| port(number, seat, at));
    seats.flat_map(of_seat).collect()
}

fn kfd(machine: &Machine) -> Vec<Value> {
    let node = |(number, seat, card): (usize, &Seat, &Card)| {
        json!({
            "id": number,
            "properties": {
                "location_id": u32::from(seat.address.bus) << 8,
                "unique_id": card.identity as u64,
                "drm_render_minor": 128 + number,
                "gfx_target_version": 90_402,
                "simd_count": 1216,
                "simd_per_cu": 4,
            },
            "memory_bytes": machine.shape.model.memory_bytes,
            "xgmi_peers": Vec::from_iter(machine.cards().map(|(peer, ..)| peer)),
        })
    };
    machine.cards().filter(|_| machine.shape.wiring == Wiring::Xgmi).map(node).collect()
}

/// Each card that the driver can open, with its index.
fn answering(machine: &Machine) -> impl Iterator<Item = (usize, (usize, &Seat, &Card))> {
    machine.cards().enumerate().filter(|(_, (_, _, card))| !card.has(Trouble::Unanswering))
}

fn nvml(machine: &Machine) -> Value {
    let gpus: Vec<_> = answering(machine)
        .map(|(index, (number, seat, card))| nvml_gpu(machine, index, number, seat, card))
        .collect();
    json!({ "status": "ok", "found": { "driver_version": machine.driver, "cuda_version": 12_040, "gpus": gpus } })
}

fn nvml_gpu(machine: &Machine, index: usize, number: usize, seat: &Seat, card: &Card) -> Value {
    let (model, wiring) = (&machine.shape.model, machine.shape.wiring);
    let (architecture, compute_capability, cuda_cores) = model.nvidia.unwrap_or_default();
    let for_servers = |value: Value| if wiring == Wiring::Desktop { Value::Null } else { value };
    let limit_mw = model.power_limit_w * 1000;
    let mig_device = |(index, (profile, mebibytes, sm_count)): (usize, &(&str, u64, u32))| {
        json!({
            "index": index,
            "name": format!("{} MIG {profile}", model.name),
            "uuid": format!("MIG-{}", uuid(card.identity.rotate_left(8 * (index as u32 + 1)))),
            "gpu_instance": index + 1,
            "compute_instance": 0,
            "memory_bytes": mebibytes << 20,
            "sm_count": sm_count,
        })
    };
    let mig_devices =
        MIG_PROFILES.iter().enumerate().filter(|_| wiring == Wiring::Mig).map(mig_device);
    json!({
        "index": index,
        "bus_id": seat.address,
        "name": model.name,
        "uuid": format!("GPU-{}", uuid(card.identity)),
        "serial": for_servers(serial(card).into()),
        // On many boards the minors are not in the order of the addresses.
        "minor": if let Wiring::Pairs(_) = wiring { number ^ 1 } else { number },
        "memory_bytes": model.memory_bytes,
        "architecture": architecture,
        "compute_capability": compute_capability,
        "cuda_cores": cuda_cores,
        "vbios": vbios(machine, card),
        "power_limit_mw": card.power_limit_w(model) * 1000,
        "power_limit_default_mw": limit_mw,
        "power_limit_range_mw": [limit_mw / 2, limit_mw],
        "ecc_enabled": for_servers(json!(vec![!card.has(Trouble::EccOff); 2])),
        "remapped_correctable": for_servers(0.into()),
        "remapped_uncorrectable": for_servers(u8::from(card.has(Trouble::RemapPending)).into()),
        "remap_pending": for_servers(card.has(Trouble::RemapPending).into()),
        "remap_failed": for_servers(card.has(Trouble::RemapFailed).into()),
        "sram_threshold_exceeded": for_servers(card.has(Trouble::WornSram).into()),
        "exhausted_banks": for_servers(u8::from(card.has(Trouble::NoSpareRows)).into()),
        "recovery_action": 0,
        "compute_mode": if card.has(Trouble::Prohibited) { 2 } else { 0 },
        "persistence_mode": wiring != Wiring::Desktop,
        "licensed": card.has(Trouble::Unlicensed).then_some(false),
        "fabric_status": matches!(wiring, Wiring::NvSwitch(_)).then(|| fabric(card)),
        "mig_enabled": for_servers((wiring == Wiring::Mig).into()),
        "mig_devices": Vec::from_iter(mig_devices),
        "nvlinks": nvlinks(machine, number, card),
    })
}

fn fabric(card: &Card) -> Value {
    json!({
        "state": 3,
        "status": if card.has(Trouble::FabricDown) { 27 } else { 0 },
        "health_mask": if card.has(Trouble::FabricDegraded) { 0xa9 } else { 0xaa },
    })
}

fn nvlinks(machine: &Machine, number: usize, card: &Card) -> Vec<Value> {
    let (count, far_ends, remote_type) = match machine.shape.wiring {
        Wiring::NvSwitch(count) => (count, NVSWITCHES.map(str::to_owned).to_vec(), 2),
        Wiring::Pairs(count) => (count, vec![machine.seats[number ^ 1].address.to_string()], 0),
        // A card that could have a bridge and has none shows its links as down.
        Wiring::Mig => return vec![json!({ "active": false }); 12],
        Wiring::Xgmi | Wiring::Desktop => return Vec::new(),
    };
    let link = |(link, far_end)| match link == 0 && card.has(Trouble::NvLinkDown) {
        true => json!({ "active": false }),
        false => json!({ "active": true, "remote_bus_id": far_end, "remote_type": remote_type }),
    };
    (0..count).zip(far_ends.iter().cycle()).map(link).collect()
}

fn opencl(machine: &Machine) -> Value {
    if machine.troubles.contains(&Trouble::FailingSource) {
        return json!({ "status": "failed", "reason": "the OpenCL driver crashed (SIGSEGV)" });
    }
    let model = &machine.shape.model;
    let (platform, version, warp_size) = match model.nvidia {
        Some(_) => ("NVIDIA CUDA", "OpenCL 3.0 CUDA", 32),
        None => ("AMD Accelerated Parallel Processing", "OpenCL 2.0", 64),
    };
    let device = |(_, (_, seat, _)): (usize, (usize, &Seat, &Card))| {
        json!({
            "name": model.name,
            "device_type": 4,
            "vendor_id": model.pci_id.0,
            "khr_address": [0, seat.address.bus, 0, 0],
            "memory_bytes": model.memory_bytes,
            "warp_size": warp_size,
            "work_group_size": 1024,
            "properties": {
                "CL_DEVICE_VERSION": version,
                "CL_DEVICE_MAX_WORK_GROUP_SIZE": "1024",
                "CL_DEVICE_EXTENSIONS": "cl_khr_fp64 cl_khr_icd cl_khr_pci_bus_info",
            },
        })
    };
    json!({ "status": "ok", "found": [{ "name": platform, "devices": Vec::from_iter(answering(machine).map(device)) }] })
}

fn processes(machine: &Machine) -> Value {
    let (mut by_index, mut by_address, mut owners) =
        (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let gpu_instance = (machine.shape.wiring == Wiring::Mig).then_some(MIG_INSTANCE);
    for (index, (number, seat, _)) in answering(machine) {
        let Some(job) = seat.job else { continue };
        let pid = job.id + number as u32;
        let list = json!([{ "pid": pid, "compute": true, "memory_bytes": job.memory_bytes, "gpu_instance": gpu_instance }]);
        match machine.shape.model.nvidia {
            Some(_) => by_index.insert(index, json!({ "processes": list })),
            None => by_address.insert(seat.address, list),
        };
        let cgroup =
            format!("0::/system.slice/slurmstepd.scope/job_{}/step_0/user/task_{number}", job.id);
        owners.insert(pid, json!({ "name": "python", "user": job.user(), "cgroup": cgroup }));
    }
    json!({ "nvml": by_index, "processes": by_address, "owners": owners })
}
