//! The names that people and JSON use for the API's enumerations.

use crate::v1;

macro_rules! named {
    ($($enumeration:ident: $prefix:literal),* $(,)?) => {$(
        impl v1::$enumeration {
            /// The value's name in lower case and without its prefix.
            pub fn name(self) -> String {
                match self {
                    Self::Unspecified => "unknown".to_owned(),
                    _ => self.as_str_name().trim_start_matches($prefix).to_ascii_lowercase(),
                }
            }
        }
    )*};
}

named! {
    ComputeMode: "COMPUTE_MODE_",
    EventKind: "EVENT_KIND_",
    FabricState: "FABRIC_STATE_",
    FaultKind: "FAULT_KIND_",
    GpuState: "GPU_STATE_",
    Health: "HEALTH_",
    LinkEnd: "LINK_END_",
    LinkKind: "LINK_KIND_",
    Muting: "MUTING_",
    Obstacle: "OBSTACLE_",
    PortState: "PORT_STATE_",
    Role: "ROLE_",
    Source: "SOURCE_",
    SourceStatus: "SOURCE_STATUS_",
    ValueType: "VALUE_TYPE_",
}

impl v1::NetworkPort {
    /// As in `mlx5_0/1`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.device, self.port)
    }
}
