//! Matches an OpenCL device to a GPU, by UUID or PCI address. The order of devices is never used.

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::GpuFacts;

use crate::{
    correlate::{address, clean, kfd},
    observations::{AMD, NVIDIA, OpenclDevice, Sysfs, vendor_name},
};

pub(super) enum Match {
    Gpu(usize),
    /// The device is a GPU that no other source sees.
    New(Option<PciAddress>),
    Unclear(String),
}

/// An address that a device may have. The vendors' own queries often lack the domain.
#[derive(Clone, Copy)]
struct ClaimedAddress {
    domain: Option<u32>,
    bus: u32,
    device: u32,
    function: u32,
}

impl ClaimedAddress {
    fn in_domain(self, domain: u32) -> Option<PciAddress> {
        PciAddress::new(self.domain.unwrap_or(domain), self.bus, self.device, self.function)
    }
}

impl OpenclDevice {
    /// The device's vendor. If the id is missing, a vendor-specific query that works identifies it.
    pub(super) fn vendor(&self) -> Option<&'static str> {
        let by_query = || self.nvidia_bus.map(|_| NVIDIA).or(self.amd_topology.map(|_| AMD));
        vendor_name(self.vendor_id.and_then(|id| id.try_into().ok()).or_else(by_query)?)
    }

    /// The card's UUID, from NVIDIA's driver only. Other drivers derive their UUID from the PCI
    /// address.
    pub(super) fn card_uuid(&self) -> Option<String> {
        let from_nvidias_driver = self.nvidia_bus.is_some() || self.compute_capability.is_some();
        let uuid = self.uuid.filter(|_| from_nvidias_driver)?;
        clean::identifier(Some(format!("GPU-{}", clean::uuid(uuid))))
    }

    pub(super) fn whole_address(&self) -> Option<PciAddress> {
        self.claims().into_iter().find_map(|claim| claim.in_domain(claim.domain?))
    }

    /// The addresses that the device reports, the most reliable first.
    fn claims(&self) -> Vec<ClaimedAddress> {
        let mut claims = Vec::new();
        // Drivers for GPUs that are not on the PCI bus answer with zeros.
        if let Some([domain, bus, device, function]) = self.khr_address.filter(|&all| all != [0; 4])
        {
            claims.push(ClaimedAddress { domain: Some(domain), bus: bus & 0xff, device, function });
        }
        if let Some((bus, slot)) = self.nvidia_bus.zip(self.nvidia_slot) {
            // Drivers report the plain device number, but many programs read it as device and
            // function. Try both.
            let plain = ClaimedAddress {
                domain: self.nvidia_domain,
                bus: bus & 0xff,
                device: slot,
                function: 0,
            };
            claims
                .extend([plain, ClaimedAddress { device: slot >> 3, function: slot & 7, ..plain }]);
        }
        const PCIE_TOPOLOGY: [u8; 4] = 1u32.to_ne_bytes();
        if let Some(topology @ [.., bus, device, function]) = self.amd_topology
            && topology.starts_with(&PCIE_TOPOLOGY)
        {
            claims.push(ClaimedAddress {
                domain: None,
                bus: bus.into(),
                device: device.into(),
                function: function.into(),
            });
        }
        claims
    }
}

/// Finds the GPU that `device` is among `candidates`, which are GPUs with their positions.
/// `has_twin` means that the device's platform has another GPU of the same vendor.
pub(super) fn find(
    device: &OpenclDevice,
    candidates: &[(usize, &GpuFacts)],
    has_twin: bool,
    sysfs: &Sysfs,
) -> Match {
    let vendor = device.vendor();
    let of_vendor =
        || candidates.iter().filter(|(_, gpu)| vendor.is_none() || gpu.vendor.as_deref() == vendor);
    let uuid = device.card_uuid();
    if let Some((at, _)) = of_vendor().find(|(_, gpu)| uuid.is_some() && gpu.uuid == uuid) {
        return Match::Gpu(*at);
    }
    let claims = device.claims();
    for claim in &claims {
        let fits = |gpu: PciAddress| {
            claim.in_domain(gpu.domain).map(|at| kfd::whole_gpu(sysfs, at)) == Some(gpu)
        };
        let fitting: Vec<_> =
            of_vendor().filter(|(_, gpu)| address(gpu).is_some_and(fits)).collect();
        match fitting[..] {
            [] => {}
            [(at, _)] => return Match::Gpu(*at),
            _ => {
                let count = fitting.len();
                return Match::Unclear(format!(
                    "ambiguous: it gives no PCI domain, and {count} GPUs fit"
                ));
            }
        }
    }
    let peers: Vec<_> = of_vendor().filter(|(_, gpu)| gpu.vendor.as_deref() == vendor).collect();
    let on_the_bus =
        |gpu: &GpuFacts| address(gpu).is_some_and(|at| sysfs.devices.contains_key(&at));
    let whole_address = device.whole_address();
    match peers[..] {
        [] => Match::New(
            whole_address.filter(|at| candidates.iter().all(|(_, gpu)| address(gpu) != Some(*at))),
        ),
        [(at, gpu)] if !has_twin && (claims.is_empty() || gpu.pci.is_none()) => Match::Gpu(*at),
        _ if claims.is_empty() => Match::Unclear("ambiguous: it gives no PCI address".to_owned()),
        _ if whole_address.is_some()
            && peers.iter().all(|(_, gpu)| gpu.pci.is_some() && !on_the_bus(gpu)) =>
        {
            Match::New(whole_address)
        }
        _ => Match::Unclear("its PCI address holds no GPU of its vendor".to_owned()),
    }
}
