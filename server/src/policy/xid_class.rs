//! What the driver's fault codes mean for a GPU. The classes follow the actions in NVIDIA's Xid catalog.

use clap::ValueEnum;
use gpuinv_proto::v1::{Fault, FaultKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(crate) enum XidClass {
    /// An application's own fault, or a mere notice.
    Ignore,
    Warning,
    /// Critical until the GPU is reset.
    #[value(alias = "critical")]
    Reset,
    /// Critical until the node is rebooted.
    Reboot,
}

impl XidClass {
    pub(super) fn default_for(fault: &Fault) -> Self {
        let if_fatal = if fault.fatal { Self::Reset } else { Self::Ignore };
        match (fault.kind(), fault.code) {
            (FaultKind::Xid | FaultKind::Unspecified, code) => Self::of_xid(code, if_fatal),
            // The driver does not call these fatal: the switch has shut down, or its firmware has failed.
            (FaultKind::Sxid, 10006) => Self::Reset,
            (FaultKind::Sxid, 26006..=26008) => if_fatal.max(Self::Warning),
            (FaultKind::Sxid, _) => if_fatal,
            // One job can cause these, and the GPU works afterwards.
            (FaultKind::Reset | FaultKind::Hang, _) => Self::Ignore,
            (FaultKind::ResetFailed | FaultKind::Wedged, _) => Self::Reboot,
            // The kernel also says this after a lesser error, if the driver has no handler for it.
            (FaultKind::PcieUnrecovered, _) => Self::Warning,
        }
    }

    fn of_xid(code: u32, if_fatal: Self) -> Self {
        match code {
            144..=150 => if_fatal,
            // The application must be restarted, and the GPU is fine.
            8 | 11 | 13 | 25 | 31 | 32 | 39..=41 | 60 | 68..=72 | 75..=77 | 80 => Self::Ignore,
            82..=86 | 88 | 89 | 94 | 96..=105 | 126..=135 | 139 => Self::Ignore,
            // These need no action, or come with another Xid or a recovery action that says what to do.
            14 | 37 | 38 | 43..=45 | 63 | 66 | 67 | 92 | 93 | 106..=108 | 121 => Self::Ignore,
            137 | 141 | 152..=154 | 157 | 160 | 161 => Self::Ignore,
            46 | 48 | 62 | 64 | 74 | 95 | 109 | 110 | 119 | 120 | 136 | 140 | 143 => Self::Reset,
            155 | 156 | 158 | 167 | 171..=173 => Self::Reset,
            79 | 151 => Self::Reboot,
            _ => Self::Warning,
        }
    }

    pub(crate) fn parse_override(text: &str) -> Result<(u32, Self), String> {
        let read = |(code, class): (&str, &str)| {
            Some((code.trim().parse().ok()?, Self::from_str(class.trim(), true).ok()?))
        };
        text.split_once('=')
            .and_then(read)
            .ok_or_else(|| "write CODE=ignore, warning, reset or reboot, as in 94=reset".to_owned())
    }
}
