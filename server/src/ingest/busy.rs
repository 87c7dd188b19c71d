//! Maintains the ledger's record of the GPUs on which compute processes run.

use gpuinv_model::Metric;

use crate::{
    policy::Policy,
    state::{
        Draft,
        derived::HELD_BYTES,
        record::{Busy, BusyGpu, Record, Slot},
    },
};

pub(crate) fn update(draft: &mut Draft, policy: &Policy, node: &str) {
    let Some((state, live)) = draft.ledger().node(node).zip(draft.live().node(node)) else {
        return;
    };
    let processes = live.status.iter().flat_map(|status| &status.processes);
    let counted =
        processes.filter(|process| policy.occupies(process) && state.slot(&process.slot).is_some());
    let mut places: Vec<_> = counted
        .map(|process| BusyGpu { slot: process.slot.clone(), gpu_instance: process.gpu_instance })
        .collect();
    // Only NVML lists processes. On other GPUs, memory in use is the sign of one.
    let sign = |slot: &Slot| {
        if slot.facts.vendor() == "nvidia" { Metric::ProcessCount } else { Metric::MemoryUsed }
    };
    let unlisted = state.slots.iter().filter(|slot| sign(slot) == Metric::MemoryUsed);
    let filled = unlisted
        .filter(|slot| live.latest(&slot.facts.slot)[Metric::MemoryUsed] >= Some(HELD_BYTES));
    places.extend(filled.map(|slot| BusyGpu { slot: slot.facts.slot.clone(), gpu_instance: None }));
    // A tick without a reading from the driver does not mean that the processes have ended.
    let unread = |place: &&BusyGpu| {
        !places.contains(place)
            && state
                .slot(&place.slot)
                .is_some_and(|slot| live.latest(&place.slot)[sign(slot)].is_none())
    };
    let kept: Vec<_> = state.busy.iter().filter(unread).cloned().collect();
    places.extend(kept);
    places.sort();
    places.dedup();
    if places != state.busy {
        let (time_ms, free) = (live.last_seen_ms.unwrap_or(draft.now_ms), places.is_empty());
        let record = Record::Busy(Busy { node: node.to_owned(), places });
        if free { draft.remove(time_ms, record) } else { draft.put(time_ms, record) }
    }
}
