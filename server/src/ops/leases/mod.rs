//! Leases on GPUs. The GPUs are chosen on a snapshot, and checked again under the ledger's lock, so no two
//! leases ever share one.

pub(crate) mod queue;
#[cfg(test)]
mod tests;

use std::{ops::RangeInclusive, sync::Arc};

use gpuinv_model::{
    text::{counted, truncate},
    time::{DAY, SECOND},
};
use gpuinv_proto::v1::{
    self, AcquireLeaseRequest, Event, EventKind, EventLease, LeasedGpu, ReleaseLeaseRequest,
    RenewLeaseRequest,
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    check_texts,
    claims::{check_unleased, claim},
    expiry::{expires_ms, log_expiry, renewed_until_ms},
    with_author,
};
use crate::{
    error::RequestError,
    ingest::jobs,
    placement::{self, Reserved},
    state::{
        Draft, Fleet, Ledger, events,
        record::{DiagRequest, Hold, Lease, Record},
    },
};

const TTLS: RangeInclusive<i64> = SECOND..=30 * DAY;

/// Chooses and grants in one step.
#[cfg(test)]
pub(crate) fn acquire(
    draft: &mut Draft,
    request: AcquireLeaseRequest,
) -> Result<v1::Lease, RequestError> {
    check(&request)?;
    let holds = match find_repeat(draft.ledger(), &request)? {
        Some(earlier) => earlier.holds.clone(),
        None => choose(draft, &request, &Reserved::default())?,
    };
    let lease = grant(draft, request, holds)?.expect("nothing came between");
    Ok(message(draft.fleet(), &lease, draft.now_ms))
}

/// Validates the parts of a request that do not depend on the fleet.
pub(crate) fn check(request: &AcquireLeaseRequest) -> Result<(), RequestError> {
    check_texts([&request.owner, &request.idempotency_key, &request.note])?;
    check_texts(request.demand.iter().flat_map(|it| [&it.within, &it.mig_profile, &it.node]))?;
    check_ttl(request.ttl_ms)?;
    let mistake = match (&request.demand, &request.targets[..]) {
        (None, []) => "ask for a number of GPUs, or name some",
        (Some(_), [_, ..]) => "ask for a number of GPUs, or name some, and not both",
        _ => return Ok(()),
    };
    Err(RequestError::Invalid(mistake.to_owned()))
}

/// Whether two requests have one owner and one key, so that one repeats the other.
pub(crate) fn have_one_key(a: &AcquireLeaseRequest, b: &AcquireLeaseRequest) -> bool {
    !a.idempotency_key.is_empty() && a.idempotency_key == b.idempotency_key && a.owner == b.owner
}

/// The lease that an earlier request with this key got, if it still holds.
pub(crate) fn find_repeat(
    ledger: &Ledger,
    request: &AcquireLeaseRequest,
) -> Result<Option<Arc<Lease>>, RequestError> {
    if request.idempotency_key.is_empty() {
        return Ok(None);
    }
    let key = (&request.idempotency_key, &request.owner);
    match ledger.leases().find(|lease| (&lease.idempotency_key, &lease.owner) == key) {
        Some(earlier) if earlier.request_hash != hash(request) => {
            Err(RequestError::Conflict(format!(
                "lease {} has that key, and was asked for otherwise; use a new key",
                earlier.id
            )))
        }
        earlier => Ok(earlier.cloned()),
    }
}

fn hash(request: &AcquireLeaseRequest) -> u64 {
    xxh3_64(&request.encode_to_vec())
}

/// Chooses the GPUs for a request. This can be slow, so it runs on a snapshot, outside the writer.
pub(crate) fn choose(
    draft: &Draft,
    request: &AcquireLeaseRequest,
    reserved: &Reserved,
) -> Result<Vec<Hold>, RequestError> {
    match &request.demand {
        Some(demand) => placement::place(draft.fleet(), demand, reserved, draft.now_ms),
        None => claim(draft, &request.targets, reserved),
    }
}

/// Leases the chosen GPUs. `None` if any of them is no longer available.
pub(crate) fn grant(
    draft: &mut Draft,
    request: AcquireLeaseRequest,
    holds: Vec<Hold>,
) -> Result<Option<Arc<Lease>>, RequestError> {
    if let Some(earlier) = find_repeat(draft.ledger(), &request)? {
        return Ok(Some(earlier));
    }
    let are_free = match request.demand {
        Some(_) => holds.iter().all(|hold| placement::is_free(draft.fleet(), hold, draft.now_ms)),
        None => check_unleased(draft.ledger(), &holds).is_ok(),
    };
    Ok(are_free.then(|| record(draft, request, holds, None)))
}

/// Writes a lease on GPUs that the caller has found free.
pub(super) fn record(
    draft: &mut Draft,
    request: AcquireLeaseRequest,
    holds: Vec<Hold>,
    diag: Option<DiagRequest>,
) -> Arc<Lease> {
    let request_hash = hash(&request);
    let lease = draft.revise(|draft| {
        let revision = draft.revision();
        let lease = Lease {
            // The revision makes the id unique. The suffix keeps it so after a restore, which reuses revisions.
            id: format!("{revision}-{:06x}", (request_hash ^ draft.now_ms as u64) & 0xff_ffff),
            owner: request.owner,
            idempotency_key: request.idempotency_key,
            request_hash,
            revision,
            since_ms: draft.now_ms,
            ttl_ms: request.ttl_ms,
            holds,
            note: request.note,
            clock_lead_ms: draft.clock_lead_ms(),
            diag,
        };
        emit_events(draft, &lease, EventKind::LeaseAcquired, "acquired", &lease.owner);
        draft.put(draft.now_ms, Record::Lease(lease.clone()));
        jobs::update_lease(draft, &lease, None);
        lease
    });
    Arc::new(lease)
}

fn check_ttl(ttl_ms: i64) -> Result<(), RequestError> {
    TTLS.contains(&ttl_ms)
        .then_some(())
        .ok_or_else(|| RequestError::Invalid("a lease lasts from 1s to 30d".to_owned()))
}

pub(crate) fn find(ledger: &Ledger, id: &str) -> Result<Arc<Lease>, RequestError> {
    let unknown = || {
        RequestError::NotFound(format!(
            "there is no lease '{}'; it may have expired",
            truncate(id, 100)
        ))
    };
    ledger.lease(id.trim()).cloned().ok_or_else(unknown)
}

/// `owner` is `None` for someone who may change any lease.
fn own_lease(draft: &Draft, id: &str, owner: Option<&str>) -> Result<Arc<Lease>, RequestError> {
    let lease = find(draft.ledger(), id)?;
    match owner.is_none_or(|owner| owner == lease.owner) {
        true => Ok(lease),
        false => Err(RequestError::Forbidden(format!(
            "lease {} is {}'s; only its owner can renew it, and only its owner or an administrator release it",
            lease.id, lease.owner
        ))),
    }
}

/// A renewal goes to the journal, and so wakes no watcher.
pub(crate) fn renew(
    draft: &mut Draft,
    request: RenewLeaseRequest,
) -> Result<Arc<Lease>, RequestError> {
    let lease = own_lease(draft, &request.id, Some(&request.owner))?;
    let ttl_ms = request.ttl_ms.unwrap_or(lease.ttl_ms);
    check_ttl(ttl_ms)?;
    log_expiry(draft, &lease, Some(draft.now_ms + ttl_ms));
    Ok(lease)
}

/// Returns the revision that ended the lease.
pub(crate) fn release(
    draft: &mut Draft,
    request: ReleaseLeaseRequest,
) -> Result<u64, RequestError> {
    check_texts([&request.owner])?;
    let lease =
        own_lease(draft, &request.id, Some(request.owner.as_str()).filter(|_| !request.force))?;
    end(draft, Arc::unwrap_or_clone(lease), "released", &request.owner);
    Ok(draft.ledger().revision)
}

pub(crate) fn end(draft: &mut Draft, lease: Lease, how: &str, author: &str) {
    if renewed_until_ms(draft.fleet(), &lease).is_some() {
        log_expiry(draft, &lease, None);
    }
    jobs::update_lease(draft, &lease, Some(draft.now_ms));
    draft.revise(|draft| {
        emit_events(draft, &lease, EventKind::LeaseEnded, how, author);
        draft.remove(draft.now_ms, Record::Lease(lease));
    });
}

fn emit_events(draft: &mut Draft, lease: &Lease, kind: EventKind, how: &str, author: &str) {
    for holds in lease.holds.chunk_by(|a, b| a.node == b.node) {
        let summary = format!(
            "lease {} of {} {how}, with {} here",
            lease.id,
            lease.owner,
            counted(holds.len(), "GPU")
        );
        let gpus = holds.iter().map(|hold| leased_gpu(draft.ledger(), hold)).collect();
        let here = EventLease { id: lease.id.clone(), owner: lease.owner.clone(), gpus };
        let event = events::node_event(kind, &holds[0].node, draft.now_ms, summary);
        draft.emit(with_author(author, Event { lease: Some(here.into()), ..event }));
    }
}

fn leased_gpu(ledger: &Ledger, hold: &Hold) -> LeasedGpu {
    let slot = ledger.slots_of(hold.card).into_iter().find(|slot| slot.node == hold.node);
    LeasedGpu {
        card_id: hold.card,
        pci: slot.and_then(|slot| slot.facts.pci.clone()),
        uuid: ledger.card(hold.card).and_then(|card| card.uuid.clone()),
        mig_uuid: hold.partition.clone(),
    }
}

pub(crate) fn message(fleet: &Fleet, lease: &Lease, now_ms: i64) -> v1::Lease {
    let (allotments, abridged) =
        placement::allotments_within_limit(&fleet.ledger, &lease.holds, now_ms);
    v1::Lease {
        id: lease.id.clone(),
        owner: lease.owner.clone(),
        revision: lease.revision,
        since_ms: lease.since_ms,
        expires_ms: expires_ms(fleet, lease),
        allotments,
        abridged,
        note: lease.note.clone(),
    }
}
