//! Interprets a PCI device's sysfs files: its ids, its kind and its driver.

use gpuinv_model::PciAddress;

use super::{PciDevice, Sysfs};

pub(crate) const NVIDIA: u16 = 0x10de;
pub(crate) const AMD: u16 = 0x1002;
pub(crate) const INTEL: u16 = 0x8086;

/// amdgpu's list of the memory pages that have had errors.
pub(crate) const BAD_PAGES_FILE: &str = "ras/gpu_vram_bad_pages";
/// xe makes this file when all that it can do with a card is to flash its firmware. Only root may
/// read it, so it is recorded as empty.
pub(crate) const SURVIVABILITY_FILE: &str = "survivability_mode";

/// GPU vendors. Display devices of other vendors are management consoles or emulated devices.
const GPU_VENDORS: [(u16, &str); 8] = [
    (NVIDIA, "nvidia"),
    (AMD, "amd"),
    (INTEL, "intel"),
    (0x1d94, "hygon"),
    (0x1e3e, "iluvatar"),
    (0x1ec8, "innosilicon"),
    (0x1ed5, "moore_threads"),
    (0x1ee0, "biren"),
];
/// The Rage XL and the ES1000, which old servers have as their console.
const AMD_CONSOLES: [u16; 2] = [0x4752, 0x515e];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Gpu,
    NvSwitch,
    NetworkCard,
    Other,
}

pub(crate) fn vendor_name(id: u16) -> Option<&'static str> {
    GPU_VENDORS.iter().find(|(vendor, _)| *vendor == id).map(|(_, name)| *name)
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl PciDevice {
    pub(crate) fn file(&self, name: &str) -> Option<&str> {
        self.files.get(name).map(String::as_str)
    }

    pub(crate) fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.file(name)?.parse().ok()
    }

    /// The names in the device's `drm`, `infiniband` or `net` folder.
    pub(crate) fn entries(&self, folder: &str) -> impl Iterator<Item = &str> {
        self.children.iter().filter_map(move |child| child.strip_prefix(folder)?.strip_prefix('/'))
    }

    fn uevent(&self, key: &str) -> Option<&str> {
        self.file("uevent")?.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
    }

    /// Reads an id from its own file, or else from one half of a `VENDOR:DEVICE` pair in `uevent`.
    fn id(&self, file: &str, uevent_key: &str, half: usize) -> Option<u16> {
        let from_uevent = || hex(self.uevent(uevent_key)?.split(':').nth(half)?);
        self.file(file).and_then(hex).or_else(from_uevent)?.try_into().ok()
    }

    pub(crate) fn vendor(&self) -> Option<u16> {
        self.id("vendor", "PCI_ID", 0)
    }

    pub(crate) fn ids(&self) -> Option<(u16, u16)> {
        self.vendor().zip(self.id("device", "PCI_ID", 1))
    }

    pub(crate) fn subsystem_ids(&self) -> Option<(u16, u16)> {
        let vendor = self.id("subsystem_vendor", "PCI_SUBSYS_ID", 0);
        vendor.zip(self.id("subsystem_device", "PCI_SUBSYS_ID", 1))
    }

    pub(crate) fn role(&self) -> Role {
        let class = self.file("class").and_then(hex).or_else(|| hex(self.uevent("PCI_CLASS")?));
        let console =
            self.ids().is_some_and(|(vendor, id)| vendor == AMD && AMD_CONSOLES.contains(&id));
        let gpu_maker = self.vendor().and_then(vendor_name).is_some();
        match (class.map(|class| class >> 8), self.vendor()) {
            (Some(0x0300 | 0x0302 | 0x0380), _) if gpu_maker && !console => Role::Gpu,
            // Instinct cards have the accelerator class. Intel's devices of this class are NPUs.
            (Some(0x1200), Some(AMD)) => Role::Gpu,
            (Some(0x0680), Some(NVIDIA)) => Role::NvSwitch,
            (Some(0x0200 | 0x0207 | 0x0208 | 0x0c06), _) => Role::NetworkCard,
            _ => Role::Other,
        }
    }

    pub(crate) fn driver_name(&self) -> Option<&str> {
        self.driver.as_deref().or_else(|| self.uevent("DRIVER"))
    }

    pub(crate) fn is_asleep(&self) -> bool {
        self.file("power/runtime_status") == Some("suspended")
    }

    pub(crate) fn is_passed_through(&self) -> bool {
        let for_guests =
            |driver: &str| driver.contains("vfio") || matches!(driver, "pci-stub" | "pciback");
        self.driver_name().is_some_and(for_guests)
    }
}

impl Sysfs {
    /// The devices with this role. Virtual functions are left out, because they are part of another
    /// device.
    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = (&PciAddress, &PciDevice)> {
        self.devices
            .iter()
            .filter(move |(_, device)| device.role() == role && device.physfn.is_none())
    }

    pub(crate) fn gpus(&self) -> impl Iterator<Item = (&PciAddress, &PciDevice)> {
        self.with_role(Role::Gpu)
    }

    /// Returns the physical function of a virtual function, and any other address unchanged.
    pub(crate) fn physical(&self, address: PciAddress) -> PciAddress {
        let parent = || self.devices.get(&address)?.physfn.as_ref()?.parse().ok();
        parent().unwrap_or(address)
    }
}
