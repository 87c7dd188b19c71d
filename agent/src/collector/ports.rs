//! Reads each network card's ports in a task of its own, so that a hung card blocks nothing else.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use gpuinv_model::{PciAddress, Readings, limits::PORTS_PER_NODE};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    background::BackgroundTask,
    observations::{Observations, RdmaPort},
    sources::sysfs::PortReader,
};

pub(super) struct PortPoller {
    root: Arc<Path>,
    cards: BTreeMap<PciAddress, Card>,
}

#[derive(Default)]
struct Card {
    readers: Arc<Mutex<Vec<PortReader>>>,
    task: BackgroundTask<Vec<(RdmaPort, Readings)>>,
    /// The result of the last read that finished.
    last: Vec<(RdmaPort, Readings)>,
}

fn is_same_port(a: &RdmaPort, b: &RdmaPort) -> bool {
    (&a.device, a.port, &a.interface) == (&b.device, b.port, &b.interface)
}

impl PortPoller {
    pub(super) fn new(root: Arc<Path>) -> Self {
        Self { root, cards: BTreeMap::new() }
    }

    pub(super) async fn start(&mut self, ports: &[RdmaPort]) {
        let mut by_card: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for port in ports.iter().take(PORTS_PER_NODE) {
            if let Some(card) = port.pci {
                by_card
                    .entry(card)
                    .or_default()
                    .push(RdmaPort { files: BTreeMap::new(), ..port.clone() });
            }
        }
        for card in self.cards.values_mut() {
            if let Some(late) = card.task.finished().await {
                card.last = late;
            }
        }
        self.cards
            .retain(|address, card| by_card.contains_key(address) || card.task.age().is_some());
        for (address, ports) in by_card {
            let card = self.cards.entry(address).or_default();
            let (root, readers) = (Arc::clone(&self.root), Arc::clone(&card.readers));
            card.task.start_blocking(move || read(&root, &ports, &mut readers.blocking_lock()));
        }
    }

    /// Stores the ports' files and counters, and returns whether a file has changed. A card that is
    /// late keeps its last ones, until it has been silent for `time_limit`.
    pub(super) async fn finish(
        &mut self,
        seen: &mut Observations,
        deadline: Instant,
        time_limit: Duration,
    ) -> bool {
        for card in self.cards.values_mut() {
            match card.task.finish_by(deadline).await {
                Some(read) => card.last = read,
                None if card.task.age() >= Some(time_limit) => card.last.clear(),
                None => {}
            }
        }
        seen.samples.ports.clear();
        let mut changed = false;
        for port in &mut seen.sysfs.found.ports {
            let card = port.pci.and_then(|card| self.cards.get(&card));
            let last =
                card.and_then(|card| card.last.iter().find(|(read, _)| is_same_port(read, port)));
            let files = last.map(|(read, _)| read.files.clone()).unwrap_or_default();
            changed |= files != port.files;
            port.files = files;
            if let Some(&(_, readings)) = last {
                seen.samples.ports.insert(port.name(), readings);
            }
        }
        changed
    }
}

/// Reads one card. A port keeps its reader for as long as it exists, since that counts its flaps.
fn read(
    root: &Path,
    ports: &[RdmaPort],
    readers: &mut Vec<PortReader>,
) -> Vec<(RdmaPort, Readings)> {
    readers.retain(|reader| ports.iter().any(|port| is_same_port(port, &reader.port)));
    for port in ports {
        if !readers.iter().any(|reader| is_same_port(port, &reader.port)) {
            readers.extend(PortReader::new(root, port));
        }
    }
    let read = |reader: &mut PortReader| {
        let readings = reader.read();
        (reader.port.clone(), readings)
    };
    readers.iter_mut().map(read).collect()
}
