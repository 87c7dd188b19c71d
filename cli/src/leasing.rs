//! Getting a lease, keeping it and giving it back, with a server that may be away for a while.

use std::{convert::Infallible, time::Duration};

use gpuinv_proto::v1::{AcquireLeaseRequest, Gpu, Lease, ReleaseLeaseRequest, RenewLeaseRequest};
use gpuinv_terminal::{
    program::{NotFound, NothingFits, note},
    progress,
};
use tokio::time::{sleep, timeout};

use crate::client::{Client, Outage};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A lease that cannot be released expires.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// While it waits it also outlasts the server's outages, under a key that makes asking again safe.
pub(crate) async fn acquire(
    client: &Client,
    mut request: AcquireLeaseRequest,
    wait: bool,
) -> anyhow::Result<Lease> {
    if wait && request.idempotency_key.is_empty() {
        request.idempotency_key = format!("{:016x}", fastrand::u64(..));
    }
    let mut told = false;
    loop {
        match client.call(client.scheduler().acquire_lease(request.clone())).await {
            Err(error) if wait && (error.is::<NothingFits>() || error.is::<Outage>()) => {
                if !std::mem::replace(&mut told, true) {
                    note(&format!("{error}; waiting"));
                }
            }
            answer => return Ok(answer?.lease.unwrap_or_default()),
        }
        progress::update("Waiting for GPUs");
        sleep(RETRY_AFTER).await;
    }
}

/// Renews the lease that `first` got, and claims the same GPUs again if it has lapsed.
pub(crate) async fn keep(
    client: &Client,
    lease: &mut Lease,
    first: AcquireLeaseRequest,
) -> Infallible {
    let every = Duration::from_millis(first.ttl_ms.unsigned_abs() / 3);
    let claim = claim_again(lease, first);
    let mut troubled = false;
    loop {
        sleep(if troubled { RETRY_AFTER.min(every) } else { every }).await;
        let request =
            RenewLeaseRequest { id: lease.id.clone(), ttl_ms: None, owner: lease.owner.clone() };
        let kept = match client.call(client.scheduler().renew_lease(request)).await {
            Err(error) if error.is::<NotFound>() => {
                acquire(client, claim.clone(), false).await.map(|new| *lease = new)
            }
            renewed => renewed.map(drop),
        };
        if let Err(error) = &kept
            && !troubled
        {
            note(&format!("gpuinv: cannot keep the lease: {error}; the command goes on"));
        }
        troubled = kept.is_err();
    }
}

fn claim_again(lease: &Lease, first: AcquireLeaseRequest) -> AcquireLeaseRequest {
    let is_mig = first.demand.as_ref().is_some_and(|demand| !demand.mig_profile.trim().is_empty());
    let place = |gpu: &Gpu| Some(format!("{}/{}", gpu.node, gpu.facts.as_ref()?.slot));
    let targets = lease.allotments.iter().flat_map(|allotment| match is_mig {
        true => allotment.uuids.clone(),
        false => allotment.gpus.iter().filter_map(place).collect(),
    });
    AcquireLeaseRequest {
        demand: None,
        targets: targets.collect(),
        idempotency_key: lease.id.clone(),
        ..first
    }
}

/// A failure only draws a remark, so that the exit status stays that of the job.
pub(crate) async fn release(client: &Client, lease: Lease) {
    let request = ReleaseLeaseRequest { id: lease.id, owner: lease.owner, force: false };
    match timeout(RELEASE_TIMEOUT, client.call(client.scheduler().release_lease(request))).await {
        Ok(Ok(_)) => {}
        Ok(Err(error)) if error.is::<NotFound>() => {}
        _ => note("gpuinv: the lease could not be released, and will expire"),
    }
}
