//! The queue of requests that wait for GPUs: first come, first served.
//!
//! A waiter that fits reserves the GPUs that it would get. One that does not reserves all that it could
//! use, including those in use, so that no later request gets one as it becomes free. Later requests
//! get the rest.

#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use gpuinv_proto::v1::AcquireLeaseRequest;

use super::{choose, find_repeat, have_one_key};
use crate::{
    error::RequestError,
    ops::claims,
    placement::{self, Reservation, Reserved},
    state::{Draft, record::Hold},
};

#[derive(Clone)]
pub(crate) struct Waiter {
    pub request: Arc<AcquireLeaseRequest>,
    pub since_ms: i64,
    /// The request waits at another server, which computes its status.
    pub is_remote: bool,
    pub status: WaitStatus,
}

/// Whether a waiter fits now, and which GPUs it reserves.
#[derive(Clone, Default)]
pub(crate) struct WaitStatus {
    /// Why the request does not fit now. `None` if it does.
    pub reason: Option<String>,
    /// Waiters with the same demand share one reservation.
    pub reservation: Arc<Reservation>,
}

/// Puts the waiters of all servers in order. One that has moved to this server counts once.
pub(crate) fn merge(mut local: Vec<Waiter>, mut remote: Vec<Waiter>) -> Vec<Waiter> {
    remote.retain(|other| !local.iter().any(|own| have_one_key(&own.request, &other.request)));
    local.append(&mut remote);
    // The key breaks a tie in the same way on all servers.
    local.sort_by(|a, b| {
        (a.since_ms, &a.request.idempotency_key).cmp(&(b.since_ms, &b.request.idempotency_key))
    });
    local
}

/// The GPUs reserved by the waiters ahead of a request. If it is not in the queue, all are ahead of it.
pub(crate) fn reserved_before(queue: &[Waiter], request: &AcquireLeaseRequest) -> Reserved {
    reserved_by(match queue.iter().position(|waiter| have_one_key(&waiter.request, request)) {
        Some(position) => &queue[..position],
        // Another scheduler has chosen these GPUs, and its job runs on them in any case.
        None if request.demand.is_none() => &[],
        None => queue,
    })
}

pub(crate) fn reserved_by(waiters: &[Waiter]) -> Reserved {
    let (mut reserved, mut added) = (Reserved::default(), HashSet::new());
    for WaitStatus { reservation, .. } in waiters.iter().map(|waiter| &waiter.status) {
        if added.insert(Arc::as_ptr(reservation)) {
            reserved.add(reservation);
        }
    }
    reserved
}

/// Each waiter's status, or why it must stop waiting.
pub(crate) fn assess(draft: &Draft, queue: &[Waiter]) -> Vec<Result<WaitStatus, RequestError>> {
    let mut reserved = Reserved::default();
    // If a demand does not fit, it does not for a later waiter either.
    let mut blocked = HashMap::new();
    let assess = |waiter: &Waiter| {
        let request = &*waiter.request;
        if waiter.is_remote {
            reserved.add(&waiter.status.reservation);
            return Ok(waiter.status.clone());
        }
        if find_repeat(draft.ledger(), request)?.is_some() {
            return Ok(WaitStatus::default());
        }
        if let Some(status) = request.demand.as_ref().and_then(|demand| blocked.get(demand)) {
            return Ok(WaitStatus::clone(status));
        }
        let status = assess_one(draft, request, &reserved)?;
        reserved.add(&status.reservation);
        if let (Some(demand), Some(_)) = (&request.demand, &status.reason) {
            blocked.insert(demand.clone(), status.clone());
        }
        Ok(status)
    };
    queue.iter().map(assess).collect()
}

fn assess_one(
    draft: &Draft,
    request: &AcquireLeaseRequest,
    reserved: &Reserved,
) -> Result<WaitStatus, RequestError> {
    let reserve = |holds: Vec<Hold>| holds.iter().map(Hold::key).collect();
    let (reason, reservation) = match (choose(draft, request, reserved), &request.demand) {
        (Ok(holds), _) => (None, reserve(holds)),
        (Err(RequestError::NothingFits(why)), Some(demand)) => {
            (Some(why), placement::reserve(draft.fleet(), demand, draft.now_ms)?)
        }
        (Err(RequestError::NothingFits(why)), None) => {
            (Some(why), reserve(claims::resolve(draft, &request.targets)?))
        }
        (Err(error), _) => return Err(error),
    };
    Ok(WaitStatus { reason, reservation: Arc::new(reservation) })
}
