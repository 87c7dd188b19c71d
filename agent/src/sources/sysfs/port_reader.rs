//! Reads one network port's state at each tick, and its counters less often. These reads ask the
//! card's firmware, so they are slow, and can hang.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use gpuinv_model::{Metric, Readings};
use gpuinv_proto::v1::PortState;

use super::{devices_folder, ports::ports_folder};
use crate::{
    observations::RdmaPort,
    sources::{
        cadence::Cadence,
        small_files::{link_name, read, try_read},
    },
};

const COUNTERS: [(Metric, &str); 8] = [
    (Metric::Flaps, "counters/link_downed"),
    (Metric::SymbolErrors, "counters/symbol_error"),
    (Metric::ErrorRecoveries, "counters/link_error_recovery"),
    (Metric::ReceiveErrors, "counters/port_rcv_errors"),
    (Metric::TransmitDiscards, "counters/port_xmit_discards"),
    (Metric::IntegrityErrors, "counters/local_link_integrity_errors"),
    (Metric::BufferOverruns, "counters/excessive_buffer_overrun_errors"),
    (Metric::AckTimeouts, "hw_counters/local_ack_timeout_err"),
];
/// The values at which `link_downed` stops, with 8 or 16 bits.
const FULL_COUNTS: [i64; 2] = [0xff, 0xffff];

pub(crate) struct PortReader {
    pub port: RdmaPort,
    folder: PathBuf,
    interface_folder: Option<PathBuf>,
    /// EFA's `state` always says active.
    is_efa: bool,
    cadence: Cadence,
    /// A restricted card answers EINVAL and logs an error at each read, so those are not repeated.
    refused: Vec<Metric>,
    counters: Readings,
    /// The kernel's last count of flaps, and the flaps since then that it cannot count.
    flaps: (Option<i64>, i64),
}

impl PortReader {
    pub(crate) fn new(root: &Path, port: &RdmaPort) -> Option<Self> {
        let card = devices_folder(root).join(port.pci?.to_string());
        let interface_folder = |name: &String| {
            let own = card.join("net").join(name);
            if own.exists() { own } else { root.join("sys/class/net").join(name) }
        };
        Some(Self {
            folder: ports_folder(root, port.pci?, &port.device).join(port.port.to_string()),
            interface_folder: port.interface.as_ref().map(interface_folder),
            is_efa: link_name(card.join("driver")).as_deref() == Some("efa"),
            port: port.clone(),
            cadence: Cadence::COUNTERS,
            refused: Vec::new(),
            counters: Readings::default(),
            flaps: (None, 0),
        })
    }

    /// Updates the files in `port`, and returns the counters.
    pub(crate) fn read(&mut self) -> Readings {
        let (before, is_due) = (self.port.state(), self.cadence.tick());
        // A card that gave no state may log an error at each try.
        if before != PortState::Unspecified || is_due {
            self.store("state", read(self.folder.join("state")));
        }
        if self.is_efa {
            self.store("operstate", self.interface_file("operstate"));
        }
        let state = self.port.state();
        if is_due || state != before {
            for name in ["phys_state", "rate", "link_layer"] {
                let text = (state != PortState::Unspecified).then(|| read(self.folder.join(name)));
                self.store(name, text.flatten());
            }
            self.read_counters();
            let is_down = !matches!(state, PortState::Active | PortState::Unspecified);
            self.counters[Metric::Flaps] = self.count_flaps(before == PortState::Active && is_down);
        }
        self.counters
    }

    fn store(&mut self, name: &str, text: Option<String>) {
        match text {
            Some(text) => self.port.files.insert(name.to_owned(), text),
            None => self.port.files.remove(name),
        };
    }

    fn interface_file(&self, name: &str) -> Option<String> {
        read(self.interface_folder.as_ref()?.join(name))
    }

    fn read_counters(&mut self) {
        self.counters = Readings::default();
        for (metric, file) in COUNTERS {
            if self.refused.contains(&metric) {
                continue;
            }
            match try_read(self.folder.join(file)) {
                Err(error) if error.kind() == ErrorKind::InvalidInput => self.refused.push(metric),
                text => self.counters[metric] = text.ok().and_then(|text| text.parse().ok()),
            }
        }
        // On Ethernet it is the interface that counts flaps.
        if self.port.file("link_layer") == Some("Ethernet") {
            let count = self.interface_file("carrier_down_count");
            self.counters[Metric::Flaps] = count.and_then(|text| text.parse().ok());
        }
        self.counters = self.counters.plausible();
    }

    fn count_flaps(&mut self, went_down: bool) -> Option<i64> {
        let (by_kernel, uncounted) = &mut self.flaps;
        match self.counters[Metric::Flaps] {
            Some(count) if Some(count) != *by_kernel => self.flaps = (Some(count), 0),
            Some(count) if !FULL_COUNTS.contains(&count) => {}
            _ => *uncounted += i64::from(went_down),
        }
        let is_watched = self.port.state() != PortState::Unspecified;
        let is_known = is_watched || self.counters[Metric::Flaps].is_some();
        is_known.then(|| self.flaps.0.unwrap_or(0) + self.flaps.1)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_counter_that_was_refused_is_not_read_again() {
        let root = tempfile::tempdir().unwrap();
        let port = RdmaPort {
            device: "mlx5_0".into(),
            port: 1,
            pci: "20:00.0".parse().ok(),
            ..RdmaPort::default()
        };
        let mut reader = PortReader::new(root.path(), &port).unwrap();
        let [refused, absent] = ["symbol_error", "port_rcv_errors"]
            .map(|name| reader.folder.join("counters").join(name));
        fs::create_dir_all(reader.folder.join("counters")).unwrap();
        // Reading a namespace gives EINVAL.
        symlink("/proc/self/ns/mnt", &refused).unwrap();
        reader.read_counters();

        fs::remove_file(&refused).unwrap();
        for file in [refused, absent] {
            fs::write(file, "4").unwrap();
        }
        reader.read_counters();
        assert_eq!(Vec::from_iter(reader.counters.known()), [(Metric::ReceiveErrors, 4)]);
    }
}
