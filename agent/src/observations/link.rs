//! Finding and reading a card's real PCIe link.
//!
//! Intel Arc and recent AMD cards hold a PCIe switch. The GPU's own link is the one inside the card and
//! never changes; the one in the slot is on the switch's upstream port.

use gpuinv_model::PciAddress;

use super::{AMD, INTEL, PciDevice, Sysfs};

/// The switches on Instinct cards. They share their vendor id with AMD's chipsets, so they are
/// recognised by device id.
const INSTINCT_BRIDGES: [(u16, u16); 3] = [(0x1022, 0x14c7), (0x1022, 0x1500), (0x1022, 0x1501)];

#[derive(Clone, Copy)]
pub(crate) enum LinkLocation {
    Endpoint(PciAddress),
    CardSwitch(PciAddress),
}

impl LinkLocation {
    pub(crate) fn address(self) -> PciAddress {
        match self {
            Self::Endpoint(address) | Self::CardSwitch(address) => address,
        }
    }
}

/// Finds the device that has the card's real link. `None` if that device is not visible, as for an
/// Arc in a virtual machine.
pub(crate) fn locate(sysfs: &Sysfs, address: PciAddress) -> Option<LinkLocation> {
    let gpu = sysfs.devices.get(&address)?;
    let on_card = |bridge: &String| {
        let address: PciAddress = bridge.parse().ok()?;
        let bridge = sysfs.devices.get(&address)?;
        let ours = match gpu.vendor()? {
            AMD => bridge.vendor()? == AMD || INSTINCT_BRIDGES.contains(&bridge.ids()?),
            INTEL => bridge.vendor()? == INTEL,
            _ => false,
        };
        ours.then_some(address)
    };
    if let [.., upstream, downstream] = &gpu.path[..]
        && let (Some(upstream), Some(_)) = (on_card(upstream), on_card(downstream))
    {
        return Some(LinkLocation::CardSwitch(upstream));
    }
    let inner_link = gpu.vendor() == Some(INTEL) && max_supported(gpu) == Some((1, 1));
    (!inner_link).then_some(LinkLocation::Endpoint(address))
}

/// The highest generation and width that a device's link supports.
pub(crate) fn max_supported(device: &PciDevice) -> Option<(u32, u32)> {
    parse(device.file("max_link_speed")?, device.file("max_link_width")?)
}

/// Generation and width from texts such as `16.0 GT/s PCIe` and `16`. `None` means no link.
pub(crate) fn parse(speed: &str, width: &str) -> Option<(u32, u32)> {
    const GIGATRANSFERS: [f64; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];
    let rate: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
    let generation = GIGATRANSFERS.iter().position(|&known| known == rate)? as u32 + 1;
    Some((generation, width.parse().ok().filter(|width| (1..=32).contains(width))?))
}

/// Parses the line with a star in amdgpu's `pp_dpm_pcie`, such as `1: 16.0GT/s, x16 1143Mhz *`.
pub(crate) fn current_level(levels: &str) -> Option<(u32, u32)> {
    let current = levels.lines().find(|line| line.trim_end().ends_with('*'))?;
    let (speed, rest) = current.split_once(':')?.1.split_once(", x")?;
    parse(speed, rest.split_whitespace().next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_spellings_are_read_and_no_link_is_unknown() {
        assert_eq!(parse("32.0 GT/s PCIe", "16"), Some((5, 16)));
        assert_eq!(parse("8 GT/s", "8"), Some((3, 8)));
        for (speed, width) in [("Unknown", "16"), ("2.5 GT/s PCIe", "0"), ("2.5 GT/s PCIe", "255")]
        {
            assert_eq!(parse(speed, width), None);
        }
    }

    #[test]
    fn amds_current_level_is_the_starred_one() {
        assert_eq!(
            current_level("0: 2.5GT/s, x16 250Mhz \n1: 16.0GT/s, x8 900Mhz *"),
            Some((4, 8))
        );
        assert_eq!(current_level("0: 2.5GT/s, x16 250Mhz"), None);
    }
}
