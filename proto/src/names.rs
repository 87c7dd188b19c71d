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
    AuditProblem: "AUDIT_PROBLEM_",
    ComputeMode: "COMPUTE_MODE_",
    DiagLevel: "DIAG_LEVEL_",
    DiagOutcome: "DIAG_OUTCOME_",
    EventKind: "EVENT_KIND_",
    FabricState: "FABRIC_STATE_",
    FaultKind: "FAULT_KIND_",
    GpuState: "GPU_STATE_",
    Health: "HEALTH_",
    JobKind: "JOB_KIND_",
    LinkEnd: "LINK_END_",
    LinkKind: "LINK_KIND_",
    Muting: "MUTING_",
    Obstacle: "OBSTACLE_",
    PortState: "PORT_STATE_",
    ReportKind: "REPORT_KIND_",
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

impl v1::Finding {
    /// Its card's model, with the serial number or else the UUID.
    pub fn card(&self) -> Option<String> {
        let serial = self.serial.as_ref().map(|serial| format!("serial {serial}"));
        let names = Vec::from_iter(self.model.iter().cloned().chain(serial.or(self.uuid.clone())));
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// Which GPU, switch or port it is about, as in `gpu07/0000:3b:00.0, NVIDIA H100, serial 1650`.
    pub fn device(&self) -> Option<String> {
        let place = self.pci.as_ref().map(|pci| format!("{}/{pci}", self.node));
        let names = Vec::from_iter(place.into_iter().chain(self.card()).chain(self.port.clone()));
        (!names.is_empty()).then(|| names.join(", "))
    }
}

impl v1::Holder {
    /// As in `job 4711 of alice`, `pod team/trainer-0` or `alice`.
    pub fn describe(&self) -> String {
        let job = match (self.kind(), &self.account, &self.name) {
            (v1::JobKind::Process, ..) => {
                return self.user.clone().unwrap_or_else(|| "an unknown user".to_owned());
            }
            (v1::JobKind::Pod, Some(namespace), Some(name)) => {
                return format!("pod {namespace}/{name}");
            }
            (v1::JobKind::Pod | v1::JobKind::Lease, ..) => {
                format!("{} {}", self.kind().name(), self.job())
            }
            _ => format!("job {}", self.job()),
        };
        match &self.user {
            Some(user) => format!("{job} of {user}"),
            None => job,
        }
    }
}
