//! The holds of a lease that names its GPUs.

use std::collections::HashMap;

use gpuinv_proto::v1::{Selection, Subject};

use super::select;
use crate::{
    error::RequestError,
    placement::{self, Reserved},
    state::{Draft, Ledger, record::Hold},
};

/// The caller has already chosen these GPUs, so only a lease or a reservation blocks the claim.
pub(super) fn claim(
    draft: &Draft,
    targets: &[String],
    reserved: &Reserved,
) -> Result<Vec<Hold>, RequestError> {
    let holds = resolve(draft, targets)?;
    check_unleased(draft.ledger(), &holds)?;
    if let Some(hold) = holds.iter().find(|hold| reserved.covers(hold.key())) {
        let why = format!("{} is reserved for an earlier request", locate(draft.ledger(), hold));
        return Err(RequestError::NothingFits(why));
    }
    Ok(holds)
}

/// The holds that the targets name, sorted.
pub(super) fn resolve(draft: &Draft, targets: &[String]) -> Result<Vec<Hold>, RequestError> {
    let ledger = draft.ledger();
    let mig_devices = mig_devices(ledger, targets);
    let (mut holds, mut others) = (Vec::new(), Vec::new());
    for target in targets {
        match mig_devices.get(&target.trim().to_ascii_lowercase()) {
            Some(hold) => holds.push(hold.clone()),
            None => others.push(target.clone()),
        }
    }
    if !others.is_empty() {
        let selected = select(
            draft,
            Some(Selection { targets: others, ..Selection::default() }),
            Subject::Gpus,
        )?;
        let gpus = selected.gpus(draft.fleet(), draft.now_ms);
        holds.extend(gpus.map(|(_, slot)| Hold {
            node: slot.node.clone(),
            card: slot.card,
            partition: None,
        }));
    }
    holds.sort();
    // A whole GPU sorts before its MIG devices, and includes them.
    holds.dedup_by(|next, kept| {
        (&next.node, next.card) == (&kept.node, kept.card)
            && (kept.partition.is_none() || kept.partition == next.partition)
    });
    match holds.is_empty() {
        true => Err(RequestError::NotFound("the targets hold no GPU".to_owned())),
        false => Ok(holds),
    }
}

pub(super) fn check_unleased(ledger: &Ledger, holds: &[Hold]) -> Result<(), RequestError> {
    if let Some((hold, lease)) =
        holds.iter().find_map(|hold| Some((hold, placement::rival(ledger, hold)?)))
    {
        return Err(RequestError::NothingFits(format!(
            "{} is held by lease {} of {}",
            locate(ledger, hold),
            lease.id,
            lease.owner
        )));
    }
    Ok(())
}

fn locate(ledger: &Ledger, hold: &Hold) -> String {
    let slot = ledger.node(&hold.node).and_then(|node| node.slot_of(hold.card));
    slot.map(|slot| slot.place()).unwrap_or_default()
}

/// The fleet's MIG devices by lower-case UUID. Empty, to save the search, if no target looks like such a UUID.
fn mig_devices(ledger: &Ledger, targets: &[String]) -> HashMap<String, Hold> {
    let mut devices = HashMap::new();
    if targets.iter().any(|target| target.trim().to_ascii_lowercase().starts_with("mig-")) {
        for slot in ledger.nodes().flat_map(|(_, node)| &node.slots) {
            for uuid in slot.facts.partitions.iter().filter_map(|device| device.uuid.as_ref()) {
                let hold = Hold {
                    node: slot.node.clone(),
                    card: slot.card,
                    partition: Some(uuid.clone()),
                };
                devices.insert(uuid.to_ascii_lowercase(), hold);
            }
        }
    }
    devices
}
