//! Acquires a lease: chooses its GPUs on a snapshot, and has the writer only check and commit them.
//! A request that is refused never reaches the writer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use gpuinv_proto::v1::{self, AcquireLeaseRequest};
use tonic::Status;

use super::blocking;
use crate::{
    api::Api,
    error::RequestError,
    ops::leases::{self, queue},
    placement::Reservation,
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
    /// One request chooses at a time, which also keeps refused ones to one core.
    choosing: tokio::sync::Mutex<()>,
    pending: Mutex<Vec<Weak<Choice>>>,
}

/// It is pending until its request ends.
struct Choice {
    request: Arc<AcquireLeaseRequest>,
    reservation: Reservation,
}

enum Selected {
    Earlier(Arc<Fleet>, Arc<Lease>),
    New(Arc<Choice>, Vec<Hold>),
}

impl Choices {
    fn pending(&self) -> MutexGuard<'_, Vec<Weak<Choice>>> {
        let mut pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner);
        pending.retain(|choice| choice.strong_count() > 0);
        pending
    }
}

pub(super) async fn acquire(api: &Api, request: AcquireLeaseRequest) -> Result<v1::Lease, Status> {
    leases::check(&request)?;
    let request = Arc::new(request);
    for _ in 0..MAX_ATTEMPTS {
        let granted = match choose(api, &request).await? {
            Selected::Earlier(fleet, lease) => Some((fleet, lease)),
            Selected::New(choice, holds) => commit(api, choice, holds).await?,
        };
        if let Some((fleet, lease)) = granted {
            api.waiters.remove(&request);
            return super::lease_message(api, fleet, lease).await;
        }
    }
    Err(Status::unavailable("others keep taking the GPUs that were chosen; try again"))
}

async fn choose(api: &Api, request: &Arc<AcquireLeaseRequest>) -> Result<Selected, Status> {
    let (waiters, choices) = (api.queue().await, &api.waiters.0.choices);
    let _alone = choices.choosing.lock().await;
    // This is read before the snapshot, so a choice that is committed meanwhile is in one of the two.
    let pending: Vec<_> = choices.pending().iter().filter_map(Weak::upgrade).collect();
    let (fleet, now_ms, request) = (api.writer.fleet(), api.now_ms(), Arc::clone(request));
    let chosen = blocking(move || {
        if let Some(earlier) = leases::find_repeat(&fleet.ledger, &request)? {
            return Ok(Selected::Earlier(fleet, earlier));
        }
        let mut reserved = queue::reserved_before(&waiters, &request);
        // A repeat of a pending request must get as far as the writer, which gives it that lease.
        for other in pending.iter().filter(|it| !leases::have_one_key(&it.request, &request)) {
            reserved.add(&other.reservation);
        }
        let holds = leases::choose(&Draft::new(&fleet, now_ms), &request, &reserved)?;
        let reservation = holds.iter().map(Hold::key).collect();
        Ok(Selected::New(Arc::new(Choice { request, reservation }), holds))
    });
    let chosen = chosen.await?.map_err(|refusal| api.unless_unwritable(refusal))?;
    if let Selected::New(choice, _) = &chosen {
        choices.pending().push(Arc::downgrade(choice));
    }
    Ok(chosen)
}

/// `None` if the GPUs are no longer free.
async fn commit(
    api: &Api,
    choice: Arc<Choice>,
    holds: Vec<Hold>,
) -> Result<Option<(Arc<Fleet>, Arc<Lease>)>, Status> {
    let wanted = Arc::downgrade(&choice);
    let grant = move |draft: &mut Draft| {
        // A caller that has hung up would not learn of the lease.
        let Some(choice) = wanted.upgrade() else { return Ok(None) };
        let lease = leases::grant(draft, AcquireLeaseRequest::clone(&choice.request), holds)?;
        Ok::<_, RequestError>(lease.map(|lease| (Arc::new(draft.fleet().clone()), lease)))
    };
    Ok(api.writer.write(Urgency::Now, grant).await??)
}
