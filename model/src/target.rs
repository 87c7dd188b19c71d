//! The ways to name nodes and GPUs on a command line.

use std::{fmt, str::FromStr};

use gpuinv_proto::v1::GpuFacts;

use crate::{PciAddress, hostlist};

/// A node, a host list, `NODE/PCI`, `NODE/INDEX`, a UUID or a serial number.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// Names of nodes. Without a `place`, each may also be a UUID or a serial.
    pub names: Vec<String>,
    pub place: Option<GpuLocator>,
}

/// Identifies a GPU within its node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuLocator {
    Address(PciAddress),
    Index(u32),
}

impl GpuLocator {
    /// Finds the GPU among a node's. An index is NVML's; where NVML knows no GPU, it counts from 0
    /// in the order of addresses.
    pub fn find<'a>(self, mut gpus: impl Iterator<Item = &'a GpuFacts> + Clone) -> Option<usize> {
        match self {
            Self::Address(address) => gpus.position(|gpu| gpu.slot == address.to_string()),
            Self::Index(index) if gpus.clone().any(|gpu| gpu.index.is_some()) => {
                gpus.position(|gpu| gpu.index == Some(index))
            }
            Self::Index(index) => gpus.nth(index as usize).map(|_| index as usize),
        }
    }
}

impl fmt::Display for GpuLocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Index(index) => index.fmt(f),
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((hosts, place)) = text.split_once('/') else {
            return Ok(Self { names: hostlist::expand(text)?, place: None });
        };
        let index = place.trim().parse().map(GpuLocator::Index);
        let place = index
            .or_else(|_| place.parse().map(GpuLocator::Address))
            .map_err(|_| "after the '/' write a GPU's index or its PCI address")?;
        Ok(Self { names: hostlist::expand(hosts)?, place: Some(place) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_an_index_or_an_address() {
        let place = |text: &str| text.parse::<Target>().map(|target| target.place);
        assert_eq!(place("gpu1"), Ok(None));
        assert_eq!(place("gpu[1-2]/3"), Ok(Some(GpuLocator::Index(3))));
        assert_eq!(
            place("gpu1/3B:00.0"),
            Ok(Some(GpuLocator::Address("3b:00.0".parse().unwrap())))
        );
        assert!(place("gpu1/first").is_err());
    }

    #[test]
    fn an_index_is_nvmls_where_nvml_gives_any() {
        let gpu = |index| GpuFacts { index, ..GpuFacts::default() };
        let nvidia = [gpu(None), gpu(Some(1)), gpu(Some(0))];
        assert_eq!(GpuLocator::Index(0).find(nvidia.iter()), Some(2));
        assert_eq!(GpuLocator::Index(2).find(nvidia.iter()), None);
        assert_eq!(GpuLocator::Index(1).find([gpu(None), gpu(None)].iter()), Some(1));
    }
}
