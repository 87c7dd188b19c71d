//! The PCI address, by which the reports of sysfs, NVML and OpenCL about one GPU are matched.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// All four fields as numbers. The domain is 32 bits wide behind Intel's VMD and on some hypervisors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// `None` when a field is out of range.
    pub fn new(domain: u32, bus: u32, device: u32, function: u32) -> Option<Self> {
        Some(Self {
            domain,
            bus: bus.try_into().ok()?,
            device: device.try_into().ok().filter(|&device| device < 32)?,
            function: function.try_into().ok().filter(|&function| function < 8)?,
        })
    }

    /// Whether the two differ at most in their function.
    pub fn same_device(self, other: Self) -> bool {
        (self.domain, self.bus, self.device) == (other.domain, other.bus, other.device)
    }

    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str| {
            let plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|_| plain)
        };
        let text = text.trim().to_ascii_lowercase();
        let text = text.strip_prefix("pci:").unwrap_or(&text);
        let (device, function) = match text.split_once('.') {
            Some((device, function)) => (device, hex(function)?),
            None => (text, 0),
        };
        match *device.split(':').collect::<Vec<_>>() {
            [bus, device] => Self::new(0, hex(bus)?, hex(device)?, function),
            [domain, bus, device] => Self::new(hex(domain)?, hex(bus)?, hex(device)?, function),
            _ => None,
        }
    }
}

/// Accepts the spellings of sysfs, NVML, lspci and the kernel log. An omitted domain or function is 0.
impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text)
            .ok_or_else(|| format!("'{text}' is not a PCI address such as 0000:3b:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl TryFrom<String> for PciAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_prints_as_sysfs_does() {
        for (spelling, canonical) in [
            ("00000000:3B:00.0", "0000:3b:00.0"),
            ("0000:3B:00.0", "0000:3b:00.0"),
            ("3b:00.0", "0000:3b:00.0"),
            ("0000000F:01:00.0", "000f:01:00.0"),
            ("00010000:01:00.0", "10000:01:00.0"),
            ("PCI:0000:9b:00", "0000:9b:00.0"),
            ("0:3b:0.1", "0000:3b:00.1"),
        ] {
            assert_eq!(spelling.parse::<PciAddress>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn fields_out_of_range_are_refused_not_cut() {
        for text in
            ["", "3b", "100:00.0", "3b:20.0", "3b:00.8", "100000000:01:00.0", "+3b:00.0", "3b:00."]
        {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }

    #[test]
    fn addresses_order_as_numbers() {
        let parse = |text: &str| text.parse::<PciAddress>().unwrap();
        assert!(parse("ffff:01:00.0") < parse("10000:01:00.0"));
        assert!(parse("10:1c.0") < parse("10:1d.0"));
    }

    proptest! {
        #[test]
        fn printing_and_parsing_agree(domain: u32, bus in 0..256u32, device in 0..32u32, function in 0..8u32) {
            let address = PciAddress::new(domain, bus, device, function).unwrap();
            prop_assert_eq!(address.to_string().parse(), Ok(address));
        }
    }
}
