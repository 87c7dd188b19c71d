//! Holding GPUs. Every write holds the ledger's lock, so no two leases ever share one.

#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use gpuinv_model::{
    text::{counted, truncate},
    time::{DAY, SECOND},
};
use gpuinv_proto::v1::{
    self, AcquireLeaseRequest, EventKind, ReleaseLeaseRequest, RenewLeaseRequest,
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    by, check_texts,
    claims::claim,
    expiry::{expires_ms, log_expiry, renewed_until_ms},
};
use crate::{
    fleet::{
        Draft, Fleet, Refusal, changes,
        record::{Lease, Record},
    },
    placement,
};

const TTLS: RangeInclusive<i64> = SECOND..=30 * DAY;

pub(crate) fn acquire(
    draft: &mut Draft,
    request: AcquireLeaseRequest,
) -> Result<v1::Lease, Refusal> {
    check_texts([&request.owner, &request.idempotency_key, &request.note])?;
    check_ttl(request.ttl_ms)?;
    let request_hash = xxh3_64(&request.encode_to_vec());
    let is_repeat = |lease: &Lease| {
        (&lease.owner, &lease.idempotency_key) == (&request.owner, &request.idempotency_key)
    };
    if !request.idempotency_key.is_empty()
        && let Some(earlier) = draft.ledger().leases().find(|lease| is_repeat(lease))
    {
        return match earlier.request_hash == request_hash {
            true => Ok(message(draft.fleet(), earlier, draft.now_ms)),
            false => Err(Refusal::Conflict(format!(
                "lease {} has that key, and was asked for otherwise; use a new key",
                earlier.id
            ))),
        };
    }
    let holds = match (&request.demand, request.targets.is_empty()) {
        (Some(demand), true) => placement::place(draft.fleet(), demand, draft.now_ms)?,
        (None, false) => claim(draft, &request.targets)?,
        _ => {
            return Err(Refusal::Malformed(
                "ask for a number of GPUs, or name some, and not both".to_owned(),
            ));
        }
    };
    let lease = draft.revise(|draft| {
        let revision = draft.revision();
        let lease = Lease {
            // The revision makes it unique. The rest keeps it from naming another lease after a restore.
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
        };
        tell(draft, &lease, EventKind::LeaseAcquired, "acquired", &lease.owner);
        draft.put(draft.now_ms, Record::Lease(lease.clone()));
        lease
    });
    Ok(message(draft.fleet(), &lease, draft.now_ms))
}

fn check_ttl(ttl_ms: i64) -> Result<(), Refusal> {
    TTLS.contains(&ttl_ms)
        .then_some(())
        .ok_or_else(|| Refusal::Malformed("a lease lasts from 1s to 30d".to_owned()))
}

/// `owner` is `None` for someone who may touch any lease.
fn own_lease(draft: &Draft, id: &str, owner: Option<&str>) -> Result<Lease, Refusal> {
    let unknown = || {
        Refusal::NotFound(format!("there is no lease '{}'; it may have expired", truncate(id, 100)))
    };
    let lease = draft.ledger().lease(id.trim()).ok_or_else(unknown)?;
    match owner.is_none_or(|owner| owner == lease.owner) {
        true => Ok(Lease::clone(lease)),
        false => Err(Refusal::Forbidden(format!(
            "lease {} is {}'s; only its owner can renew it, and only its owner or an administrator release it",
            lease.id, lease.owner
        ))),
    }
}

/// A renewal goes to the journal, and so wakes no watcher.
pub(crate) fn renew(draft: &mut Draft, request: RenewLeaseRequest) -> Result<v1::Lease, Refusal> {
    let lease = own_lease(draft, &request.id, Some(&request.owner))?;
    let ttl_ms = request.ttl_ms.unwrap_or(lease.ttl_ms);
    check_ttl(ttl_ms)?;
    log_expiry(draft, &lease, Some(draft.now_ms + ttl_ms));
    Ok(message(draft.fleet(), &lease, draft.now_ms))
}

/// Returns the revision that ended it.
pub(crate) fn release(draft: &mut Draft, request: ReleaseLeaseRequest) -> Result<u64, Refusal> {
    check_texts([&request.owner])?;
    let lease =
        own_lease(draft, &request.id, Some(request.owner.as_str()).filter(|_| !request.force))?;
    end(draft, lease, "released", &request.owner);
    Ok(draft.ledger().revision)
}

pub(super) fn end(draft: &mut Draft, lease: Lease, how: &str, author: &str) {
    if renewed_until_ms(draft.fleet(), &lease).is_some() {
        log_expiry(draft, &lease, None);
    }
    draft.revise(|draft| {
        tell(draft, &lease, EventKind::LeaseEnded, how, author);
        draft.remove(draft.now_ms, Record::Lease(lease));
    });
}

fn tell(draft: &mut Draft, lease: &Lease, kind: EventKind, how: &str, author: &str) {
    for holds in lease.holds.chunk_by(|a, b| a.node == b.node) {
        let summary = format!(
            "lease {} of {} {how}, with {} here",
            lease.id,
            lease.owner,
            counted(holds.len(), "GPU")
        );
        draft.emit(by(author, changes::node_event(kind, &holds[0].node, draft.now_ms, summary)));
    }
}

pub(crate) fn message(fleet: &Fleet, lease: &Lease, now_ms: i64) -> v1::Lease {
    v1::Lease {
        id: lease.id.clone(),
        owner: lease.owner.clone(),
        revision: lease.revision,
        since_ms: lease.since_ms,
        expires_ms: expires_ms(fleet, lease),
        allotments: placement::allotments(&fleet.ledger, &lease.holds, now_ms),
        note: lease.note.clone(),
    }
}
