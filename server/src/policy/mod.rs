//! The operator's settings for health and availability: classes of Xids, and processes to ignore.

mod xid_class;

use clap::Args;
use gpuinv_model::text::truncate;
use gpuinv_proto::v1::{Fault, Process};
pub(crate) use xid_class::XidClass;

use crate::state::derived::HELD_BYTES;

/// Desktop programs, which never make a GPU busy. Some hold a compute context, though they only draw.
const DESKTOP_PROCESSES: [&str; 12] = [
    "Xorg",
    "X",
    "Xwayland",
    "gnome-shell",
    "gnome-remote-de",
    "kwin_x11",
    "kwin_wayland",
    "plasmashell",
    "mutter-x11-fram",
    "nautilus",
    "snapd-desktop-i",
    "xdg-desktop-por",
];
/// The kernel cuts a process's name to this length.
const MAX_NAME_BYTES: usize = 15;

#[derive(Args, Clone, Default)]
pub(crate) struct Policy {
    /// Judge an Xid otherwise: CODE=ignore, warning, reset or reboot; use commas for more
    #[arg(long = "xid", env = "GPUINV_XID", value_name = "CODE=CLASS", value_delimiter = ',', value_parser = XidClass::parse_override)]
    pub xids: Vec<(u32, XidClass)>,
    /// A process of this name does not make a GPU busy; use commas for more
    #[arg(
        long = "ignore-process",
        env = "GPUINV_IGNORE_PROCESS",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub ignored_processes: Vec<String>,
}

impl Policy {
    pub(crate) fn class_of(&self, fault: &Fault) -> XidClass {
        let overridden = self.xids.iter().rfind(|(code, _)| *code == fault.code && *code != 0);
        overridden.map_or_else(|| XidClass::default_for(fault), |&(_, class)| class)
    }

    /// Whether the process keeps its GPU from being available.
    pub(crate) fn occupies(&self, process: &Process) -> bool {
        let mut ignored = DESKTOP_PROCESSES
            .into_iter()
            .chain(self.ignored_processes.iter().filter_map(|path| path.trim().rsplit('/').next()));
        let cut = |name| truncate(name, MAX_NAME_BYTES);
        // Vulkan and OpenGL jobs have no compute context.
        (process.compute || process.memory_bytes() >= HELD_BYTES as u64)
            && !process
                .name
                .as_deref()
                .is_some_and(|name| ignored.any(|other| cut(other) == cut(name)))
    }
}
