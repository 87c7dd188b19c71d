//! A network port's sysfs files, and the state that they give.

use std::collections::BTreeMap;

use gpuinv_model::PciAddress;
use gpuinv_proto::v1::PortState;
use serde::{Deserialize, Serialize};

/// An InfiniBand or RoCE port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RdmaPort {
    /// The RDMA device, such as `mlx5_0`.
    pub device: String,
    pub port: u32,
    pub pci: Option<PciAddress>,
    /// The texts of `state`, `phys_state`, `rate` and `link_layer`. Also the interface's
    /// `operstate`, for a card whose `state` always says active.
    pub files: BTreeMap<String, String>,
    pub interface: Option<String>,
}

impl RdmaPort {
    /// As in `mlx5_0/1`.
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.device, self.port)
    }

    pub(crate) fn file(&self, name: &str) -> Option<&str> {
        self.files.get(name).map(String::as_str)
    }

    /// Splits a file such as `4: ACTIVE`.
    pub(crate) fn numbered(&self, name: &str) -> Option<(u32, &str)> {
        let (number, word) = self.file(name)?.split_once(':')?;
        Some((number.trim().parse().ok()?, word))
    }

    pub(crate) fn state(&self) -> PortState {
        match self.numbered("state").map(|(number, _)| number) {
            _ if matches!(self.file("operstate"), Some("down" | "lowerlayerdown")) => {
                PortState::Down
            }
            Some(1) => PortState::Down,
            Some(2) => PortState::Init,
            Some(3) => PortState::Armed,
            // 5 is an active port whose link is being trained again.
            Some(4 | 5) => PortState::Active,
            _ => PortState::Unspecified,
        }
    }
}
