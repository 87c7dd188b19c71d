//! Getting a lease, keeping it and giving it back, with a server that may be away for a while.

use std::{convert::Infallible, time::Duration};

use anyhow::Context;
use clap::Args;
use gpuinv_client::{Client, Outage};
use gpuinv_model::time;
use gpuinv_program::{NotFound, NothingFits, note};
use gpuinv_proto::v1::{
    AcquireLeaseRequest, Allotment, Gpu, Lease, ListAllotmentsRequest, ReleaseLeaseRequest,
    RenewLeaseRequest, WaitForLeaseRequest, WaitForLeaseResponse, list_allotments_request::Subject,
};
use gpuinv_terminal::progress;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::Streaming;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A lease that cannot be released expires.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct WaitArgs {
    /// Wait in the queue until the GPUs are free
    #[arg(long)]
    wait: bool,
    /// As --wait, but give up after this long
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    max_wait: Option<Duration>,
}

/// With `--wait`, it also retries through server outages. An idempotency key makes the retries safe.
pub(crate) async fn acquire(
    client: &Client,
    mut request: AcquireLeaseRequest,
    WaitArgs { wait, max_wait }: WaitArgs,
) -> anyhow::Result<Lease> {
    let may_wait = wait || max_wait.is_some();
    if may_wait && request.idempotency_key.is_empty() {
        request.idempotency_key = format!("{:016x}", fastrand::u64(..));
    }
    let deadline = max_wait.and_then(|limit| Instant::now().checked_add(limit));
    let mut waiter = Waiter { client, request: &request, call: None, since_ms: None, told: false };
    loop {
        let mut reason = match client.call(client.scheduler().acquire_lease(request.clone())).await
        {
            Err(error) if may_wait && (error.is::<NothingFits>() || error.is::<Outage>()) => error,
            answer => return Ok(answer?.lease.unwrap_or_default()),
        };
        // The limit never cuts AcquireLease short, which could leave a lease that nobody knows of.
        let turn = waiter.wait_for_turn(&mut reason);
        let turn = match deadline {
            Some(deadline) => timeout_at(deadline, turn).await.ok(),
            None => Some(turn.await),
        };
        let Some(turn) = turn else { return Err(reason.context("the time to wait is over")) };
        turn?;
    }
}

/// A place in the server's queue.
struct Waiter<'a> {
    client: &'a Client,
    request: &'a AcquireLeaseRequest,
    call: Option<Streaming<WaitForLeaseResponse>>,
    /// Sent with a repeated call, so that the waiter keeps its position.
    since_ms: Option<i64>,
    told: bool,
}

impl Waiter<'_> {
    /// Updates `reason` with why the request is still waiting.
    async fn wait_for_turn(&mut self, reason: &mut anyhow::Error) -> anyhow::Result<()> {
        loop {
            match self.next_response().await {
                Ok(Some(response)) if response.ready => return Ok(()),
                Ok(Some(response)) if response.reason.is_empty() => {}
                Ok(Some(response)) => *reason = NothingFits(response.reason).into(),
                // The server has granted the lease, and asking again returns it.
                Ok(None) => return Ok(()),
                Err(error) if error.is::<Outage>() => *reason = error,
                Err(error) => return Err(error),
            }
            if !std::mem::replace(&mut self.told, true) {
                note(&format!("{reason}; waiting"));
            }
            progress::update("Waiting for GPUs");
            if self.call.is_none() {
                sleep(RETRY_AFTER).await;
            }
        }
    }

    /// The call is kept for the next response only if this one arrived.
    async fn next_response(&mut self) -> anyhow::Result<Option<WaitForLeaseResponse>> {
        let mut call = match self.call.take() {
            Some(call) => call,
            None => {
                let (request, since_ms) = (Some(self.request.clone()), self.since_ms);
                let wait = WaitForLeaseRequest { request, since_ms };
                self.client.call(self.client.scheduler().wait_for_lease(wait)).await?
            }
        };
        let response = self.client.next(&mut call).await?;
        if let Some(response) = &response {
            (self.call, self.since_ms) = (Some(call), Some(response.since_ms));
        }
        Ok(response)
    }
}

/// Returns the revision, and the allotments with all their details.
pub(crate) async fn list_allotments(
    client: &Client,
    subject: Subject,
) -> anyhow::Result<(u64, Vec<Allotment>)> {
    let request = ListAllotmentsRequest { subject: Some(subject) };
    let parts = client.parts(client.scheduler().list_allotments(request)).await?;
    let revision = parts.first().map_or(0, |part| part.revision);
    Ok((revision, parts.into_iter().flat_map(|part| part.allotments).collect()))
}

/// Fetches what a large lease's message has left out.
pub(crate) async fn complete(client: &Client, lease: &mut Lease) -> anyhow::Result<()> {
    if lease.abridged {
        let listed = list_allotments(client, Subject::LeaseId(lease.id.clone())).await;
        lease.allotments = listed.with_context(|| format!("cannot list lease {}", lease.id))?.1;
    }
    Ok(())
}

/// Renews the lease that `first` got, and claims the same GPUs again if it has lapsed.
pub(crate) async fn keep(
    client: &Client,
    lease: &mut Lease,
    first: AcquireLeaseRequest,
) -> Infallible {
    let every = Duration::from_millis(first.ttl_ms.unsigned_abs() / 3);
    let claim = claim_again(lease, first);
    let mut is_failing = false;
    loop {
        sleep(if is_failing { RETRY_AFTER.min(every) } else { every }).await;
        let request =
            RenewLeaseRequest { id: lease.id.clone(), ttl_ms: None, owner: lease.owner.clone() };
        let kept = match client.call(client.scheduler().renew_lease(request)).await {
            Err(error) if error.is::<NotFound>() => {
                acquire(client, claim.clone(), WaitArgs::default()).await.map(|new| *lease = new)
            }
            renewed => renewed.map(drop),
        };
        if let Err(error) = &kept
            && !is_failing
        {
            note(&format!("gpuinv: cannot keep the lease: {error}; the command goes on"));
        }
        is_failing = kept.is_err();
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

/// A failure is only printed, so that the exit status stays that of the job.
pub(crate) async fn release(client: &Client, lease: Lease) {
    let request = ReleaseLeaseRequest { id: lease.id, owner: lease.owner, force: false };
    match timeout(RELEASE_TIMEOUT, client.call(client.scheduler().release_lease(request))).await {
        Ok(Ok(_)) => {}
        Ok(Err(error)) if error.is::<NotFound>() => {}
        _ => note("gpuinv: the lease could not be released, and will expire"),
    }
}
