//! Decides which physical card each reported GPU is.
//!
//! A card has a number that never changes, and a record with its UUID, serial and PCI id as far as they
//! are known. A GPU is matched to a card by the first of these that fits:
//!
//! 1. the same UUID, in any node;
//! 2. the same serial, in the same slot;
//! 3. the same serial, in any node, if only one card fits;
//! 4. the same slot, if the card has not moved on since.
//!
//! # Invariants
//!
//! - Only a UUID match may disagree with an identifier that the card has. An absent one never disagrees.
//! - No card is matched to two GPUs of one inventory.
//! - A simulated GPU never matches a real card, nor a real GPU a simulated card.
//! - Matching only reads the ledger. `inventory` creates cards, and `location` records their moves.

use gpuinv_proto::v1::GpuFacts;

use crate::state::{Ledger, record::Card};

/// Finds the cards that a GPU may be, by one kind of evidence.
type Evidence<'a> = &'a dyn Fn(&GpuFacts) -> Vec<u64>;

/// For each of a node's GPUs, the card that it is; `None` for one never seen before.
///
/// Better evidence goes first, across all the GPUs, and no card is given out twice.
pub(crate) fn recognise(ledger: &Ledger, node: &str, gpus: &[GpuFacts]) -> Vec<Option<u64>> {
    let simulated = ledger.node(node).is_some_and(|node| node.facts.simulated);
    let same_world = |id: &u64| ledger.card(*id).is_some_and(|card| card.simulated == simulated);
    let occupant = |gpu: &GpuFacts| ledger.card(ledger.node(node)?.slot(&gpu.slot)?.card);
    let by_uuid = |gpu: &GpuFacts| -> Vec<_> {
        let named = occupant(gpu)
            .into_iter()
            .chain(gpu.uuid.iter().flat_map(|uuid| ledger.cards_named(uuid)));
        named
            .filter(|card| gpu.uuid.is_some() && card.uuid == gpu.uuid)
            .map(|card| card.id)
            .collect()
    };
    let by_serial_and_slot = |gpu: &GpuFacts| -> Vec<_> {
        let same =
            |card: &&Card| could_be(card, gpu) && gpu.serial.is_some() && card.serial == gpu.serial;
        occupant(gpu).map(|card| &**card).filter(same).map(|card| card.id).into_iter().collect()
    };
    let by_serial = |gpu: &GpuFacts| -> Vec<_> {
        let named = gpu.serial.iter().flat_map(|serial| ledger.cards_named(serial));
        let fitting: Vec<_> =
            named.filter(|card| could_be(card, gpu)).map(|card| card.id).collect();
        // The GPUs of one board cannot be told apart by their serial.
        if fitting.len() == 1 { fitting } else { Vec::new() }
    };
    let by_slot = |gpu: &GpuFacts| -> Vec<_> {
        let stayed =
            occupant(gpu).filter(|card| could_be(card, gpu) && card.lives_in(node, &gpu.slot));
        stayed.map(|card| card.id).into_iter().collect()
    };

    let mut cards = vec![None; gpus.len()];
    let evidence: [Evidence; 4] = [&by_uuid, &by_serial_and_slot, &by_serial, &by_slot];
    for candidates in evidence {
        let found: Vec<_> = gpus.iter().map(candidates).collect();
        // Of two GPUs that claim one card, the one that had it keeps it.
        for keeping in [true, false] {
            for (at, gpu) in gpus.iter().enumerate() {
                let had_it = |id: u64| occupant(gpu).is_some_and(|card| card.id == id);
                let allowed = |id: &&u64| same_world(id) && (!keeping || had_it(**id));
                let free = found[at].iter().filter(allowed).find(|&&id| !cards.contains(&Some(id)));
                cards[at] = cards[at].or(free.copied());
            }
        }
    }
    cards
}

/// Whether no identifier that both have differs. An absent identifier is ignored, so a driver that
/// starts or stops answering changes nothing.
fn could_be(card: &Card, gpu: &GpuFacts) -> bool {
    let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
    !differ(&card.uuid, &gpu.uuid)
        && !differ(&card.serial, &gpu.serial)
        && !differ(&card.pci_id, &gpu.pci_id)
}
