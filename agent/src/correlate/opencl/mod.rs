//! What OpenCL adds: each platform's view of a GPU, and what only OpenCL knows of it.

mod matching;

use std::collections::BTreeMap;

use gpuinv_proto::v1::{ComputeLimits, GpuFacts, GpuState, OpenclProfile, OpenclView, Source};
use matching::Match;
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::clean;
use crate::observations::{OpenclDevice, OpenclPlatform, Sysfs};

/// Adds the OpenCL devices to `gpus`. Returns the devices that match no GPU.
pub(super) fn join(
    gpus: &mut Vec<GpuFacts>,
    platforms: &[OpenclPlatform],
    sysfs: &Sysfs,
    profiles: &mut BTreeMap<u64, OpenclProfile>,
) -> Vec<OpenclView> {
    let platforms = distinct(platforms);
    let mut devices: Vec<_> = (platforms.iter().enumerate())
        .flat_map(|(number, platform)| {
            (0..).zip(&platform.devices).map(move |(index, device)| (number, index, device))
        })
        .collect();
    // If only OpenCL sees a GPU, the device with the complete PCI address must be the one that
    // creates it.
    devices.sort_by_key(|(_, _, device)| device.whole_address().is_none());

    let mut others = Vec::new();
    let mut created_by = BTreeMap::new();
    for (number, index, device) in devices {
        let view = view(platforms[number], index, device, profiles);
        if device_type(device) != DeviceType::Gpu {
            others.push(view);
            continue;
        }
        let alike = |other: &&OpenclDevice| {
            device_type(other) == DeviceType::Gpu && other.vendor() == device.vendor()
        };
        let has_twin = platforms[number].devices.iter().filter(alike).count() > 1;
        // Two devices of one platform are two GPUs, unless they have the same address, as
        // partitions do.
        let candidate = |&(at, gpu): &(usize, &GpuFacts)| {
            created_by.get(&at) != Some(&number) || gpu.pci.is_some()
        };
        let candidates: Vec<_> = gpus.iter().enumerate().filter(candidate).collect();
        match matching::find(device, &candidates, has_twin, sysfs) {
            Match::Gpu(at) => describe(&mut gpus[at], view, device),
            Match::Unclear(reason) => {
                others.push(OpenclView { unmatched_reason: Some(reason), ..view })
            }
            Match::New(address) => {
                let mut gpu = GpuFacts {
                    pci: address.map(|address| address.to_string()),
                    vendor: device.vendor().map(str::to_owned),
                    state: GpuState::Ok.into(),
                    ..GpuFacts::default()
                };
                describe(&mut gpu, view, device);
                created_by.insert(gpus.len(), number);
                gpus.push(gpu);
            }
        }
    }
    others
}

/// Removes duplicates. A driver that is registered twice lists the same platform twice.
fn distinct(platforms: &[OpenclPlatform]) -> Vec<&OpenclPlatform> {
    let mut distinct = Vec::new();
    for platform in platforms {
        if !distinct.contains(&platform) {
            distinct.push(platform);
        }
    }
    distinct
}

#[derive(Clone, Copy, PartialEq)]
enum DeviceType {
    Cpu,
    Gpu,
    Accelerator,
    Other,
}

impl DeviceType {
    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::Accelerator => "accelerator",
            Self::Other => "other",
        }
    }
}

fn device_type(device: &OpenclDevice) -> DeviceType {
    const BITS: [(u64, DeviceType); 3] =
        [(2, DeviceType::Cpu), (4, DeviceType::Gpu), (8, DeviceType::Accelerator)];
    let bits = device.device_type.unwrap_or(0);
    BITS.iter().find(|(bit, _)| bits & bit != 0).map_or(DeviceType::Other, |&(_, kind)| kind)
}

fn view(
    platform: &OpenclPlatform,
    index: u32,
    device: &OpenclDevice,
    profiles: &mut BTreeMap<u64, OpenclProfile>,
) -> OpenclView {
    let profile = OpenclProfile { properties: device.properties.clone() };
    let hash = xxh3_64(&profile.encode_to_vec());
    profiles.insert(hash, profile);
    OpenclView {
        platform: clean::text(platform.name.as_ref()).unwrap_or_else(|| "unnamed".to_owned()),
        index,
        name: clean::text(device.name.as_ref()),
        device_type: device_type(device).name().to_owned(),
        memory_bytes: device.memory_bytes,
        profile: hash,
        unmatched_reason: None,
    }
}

/// Fills in only the facts that no other source gave. OpenCL's values may describe one partition,
/// or only the memory that programs can use.
fn describe(gpu: &mut GpuFacts, view: OpenclView, device: &OpenclDevice) {
    fn fill<T>(fact: &mut Option<T>, value: Option<T>) {
        *fact = fact.take().or(value);
    }
    if gpu.opencl.is_empty() {
        gpu.push_sources(Source::Opencl);
    }
    if gpu.state() == GpuState::NoDriver {
        gpu.set_state(GpuState::Ok);
        gpu.state_reason = None;
    }
    let whole_and_unmeasured = gpu.partitions.is_empty() && gpu.index.is_none();
    if whole_and_unmeasured && device.shares_host_memory != Some(true) {
        fill(&mut gpu.memory_bytes, device.memory_bytes);
    }
    if gpu.partitions.is_empty() {
        fill(&mut gpu.sm_count, device.compute_units);
    }
    // Under MIG the UUID belongs to an instance. Without NVML, only the driver's device name shows
    // that MIG is on.
    if whole_and_unmeasured && !view.name.as_ref().is_some_and(|name| name.contains(" MIG ")) {
        fill(&mut gpu.uuid, device.card_uuid());
    }
    fill(&mut gpu.model, clean::text(device.board_name.as_ref()).or(view.name.clone()));
    if let Some((major, minor)) = device.compute_capability {
        fill(&mut gpu.compute_capability, Some(format!("{major}.{minor}")));
        fill(&mut gpu.driver_version, clean::text(device.driver_version.as_ref()));
    }
    let limits = gpu.limits.get_or_insert_with(ComputeLimits::default);
    fill(&mut limits.warp_size, device.warp_size);
    fill(&mut limits.registers, device.registers);
    fill(&mut limits.shared_memory_bytes, device.local_memory_bytes);
    fill(&mut limits.threads, device.work_group_size.and_then(|size| size.try_into().ok()));
    gpu.opencl.push(view);
}
