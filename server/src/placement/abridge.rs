//! Makes a lease or a placement fit in one message. Otherwise gRPC's clients would fail with
//! RESOURCE_EXHAUSTED, which reads as "nothing fits", while the GPUs are held.

use gpuinv_proto::v1::{Allotment, Gpu, GpuFacts};
use prost::encoding::message::encoded_len_repeated;

use super::allotments;
use crate::state::{Ledger, record::Hold};

/// gRPC's default limit on a message, minus room for the response's other fields.
const MAX_BYTES: usize = (4 << 20) - (64 << 10);

/// The steps that shrink an allotment, beginning with what a job needs least.
const CUTS: [fn(&mut Allotment); 4] = [
    |allotment| allotment.gpus.iter_mut().for_each(keep_summary),
    |allotment| allotment.gpus = Vec::new(),
    |allotment| {
        allotment.environment.clear();
        (allotment.cpus, allotment.connection) = (None, None);
    },
    |allotment| allotment.uuids = Vec::new(),
];

/// The allotments, and whether anything had to be left out.
pub(crate) fn allotments_within_limit(
    ledger: &Ledger,
    holds: &[Hold],
    now_ms: i64,
) -> (Vec<Allotment>, bool) {
    abridge(allotments(ledger, holds, now_ms), MAX_BYTES)
}

/// Applies the cuts while it collects, so that memory use stays near the limit.
pub(super) fn abridge(
    allotments: impl Iterator<Item = Allotment>,
    max_bytes: usize,
) -> (Vec<Allotment>, bool) {
    let size = |allotments: &[Allotment]| encoded_len_repeated(1, allotments);
    let (mut kept, mut bytes, mut cuts) = (Vec::new(), 0, 0);
    for mut allotment in allotments {
        CUTS[..cuts].iter().for_each(|cut| cut(&mut allotment));
        bytes += size(std::slice::from_ref(&allotment));
        kept.push(allotment);
        while bytes > max_bytes {
            let Some(cut) = CUTS.get(cuts) else { return (Vec::new(), true) };
            kept.iter_mut().for_each(cut);
            cuts += 1;
            bytes = size(&kept);
        }
    }
    (kept, cuts > 0)
}

fn keep_summary(gpu: &mut Gpu) {
    let Gpu { node, card_id, facts, stale, health, available, obstacles, .. } = std::mem::take(gpu);
    let facts = facts.map(|GpuFacts { slot, pci, uuid, index, model, state, .. }| GpuFacts {
        slot,
        pci,
        uuid,
        index,
        model,
        state,
        ..GpuFacts::default()
    });
    *gpu = Gpu { node, card_id, facts, stale, health, available, obstacles, ..Gpu::default() };
}
