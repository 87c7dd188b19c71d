//! Acquires a lease: chooses its GPUs on a snapshot, and has the writer only check and commit them.
//! A request that is refused never reaches the writer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use gpuinv_proto::v1::{self, AcquireLeaseRequest};

use super::blocking;
use crate::{
    error::RequestError,
    ops::leases::{self, queue},
    placement::Reservation,
    service::Service,
    state::{
        Draft, Fleet,
        record::{Hold, Lease},
    },
    store::writer::Urgency,
};

/// An attempt fails only if another server's lease, or a fault, comes between choosing and committing.
const MAX_ATTEMPTS: usize = 100;

/// The GPUs that are chosen and not yet committed, so that the next request chooses others.
#[derive(Default)]
pub(super) struct Choices {
    /// Held while choosing GPUs. It also limits a flood of failing requests to one core.
    choosing: tokio::sync::Mutex<()>,
    pending: Mutex<Vec<Weak<Choice>>>,
}

/// The GPUs chosen for one request. They are pending until the request ends.
struct Choice {
    request: Arc<AcquireLeaseRequest>,
    reservation: Reservation,
}

enum Outcome {
    /// The request repeats one that already has a lease.
    Repeat(Arc<Fleet>, Arc<Lease>),
    New(Arc<Choice>, Vec<Hold>),
}

impl Choices {
    fn pending(&self) -> MutexGuard<'_, Vec<Weak<Choice>>> {
        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        pending.retain(|choice| choice.strong_count() > 0);
        pending
    }
}

pub(super) async fn acquire(
    service: &Service,
    request: AcquireLeaseRequest,
) -> Result<v1::Lease, RequestError> {
    leases::check(&request)?;
    let request = Arc::new(request);
    for _ in 0..MAX_ATTEMPTS {
        let granted = match choose(service, &request).await? {
            Outcome::Repeat(fleet, lease) => Some((fleet, lease)),
            Outcome::New(choice, holds) => commit(service, choice, holds).await?,
        };
        if let Some((fleet, lease)) = granted {
            service.waiters.remove(&request);
            return super::lease_message(service, fleet, lease).await;
        }
    }
    Err(RequestError::Unavailable(
        "others keep taking the GPUs that were chosen; try again".to_owned(),
    ))
}

async fn choose(
    service: &Service,
    request: &Arc<AcquireLeaseRequest>,
) -> Result<Outcome, RequestError> {
    let (waiters, choices) = (service.queue().await, &service.waiters.0.choices);
    let _alone = choices.choosing.lock().await;
    // Read pending choices before the snapshot: one committed in between is in `pending` or in `fleet`.
    let pending: Vec<_> = choices.pending().iter().filter_map(Weak::upgrade).collect();
    let (fleet, now_ms, request) = (service.writer.fleet(), service.now_ms(), Arc::clone(request));
    let outcome = blocking(move || {
        if let Some(earlier) = leases::find_repeat(&fleet.ledger, &request)? {
            return Ok(Outcome::Repeat(fleet, earlier));
        }
        let mut reserved = queue::reserved_before(&waiters, &request);
        // A repeat of a pending request must get as far as the writer, which gives it that lease.
        for other in pending.iter().filter(|it| !leases::have_one_key(&it.request, &request)) {
            reserved.add(&other.reservation);
        }
        let holds = leases::choose(&Draft::new(&fleet, now_ms), &request, &reserved)?;
        let reservation = holds.iter().map(Hold::key).collect();
        Ok(Outcome::New(Arc::new(Choice { request, reservation }), holds))
    });
    let outcome = outcome.await?.map_err(|error| service.unless_unwritable(error))?;
    if let Outcome::New(choice, _) = &outcome {
        choices.pending().push(Arc::downgrade(choice));
    }
    Ok(outcome)
}

/// `None` if the GPUs are no longer free.
async fn commit(
    service: &Service,
    choice: Arc<Choice>,
    holds: Vec<Hold>,
) -> Result<Option<(Arc<Fleet>, Arc<Lease>)>, RequestError> {
    let wanted = Arc::downgrade(&choice);
    let grant = move |draft: &mut Draft| {
        // A caller that has hung up would not learn of the lease.
        let Some(choice) = wanted.upgrade() else { return Ok(None) };
        let lease = leases::grant(draft, AcquireLeaseRequest::clone(&choice.request), holds)?;
        Ok::<_, RequestError>(lease.map(|lease| (Arc::new(draft.fleet().clone()), lease)))
    };
    service.writer.write(Urgency::Now, grant).await?
}
