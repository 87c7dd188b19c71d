//! Has one node's agent test some GPUs, and waits for the results.

use std::{collections::BTreeMap, time::Duration};

use gpuinv_client::{Client, Outage};
use gpuinv_model::time::DAY;
use gpuinv_program::NotFound;
use gpuinv_proto::v1::{
    DiagRun, EventKind, Lease, ListEventsRequest, RenewLeaseRequest, StartDiagRequest,
    StartDiagResponse,
};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{leasing, selector_args::select_targets};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// By then the agent has stopped its tests, too.
const MAX_OUTAGE: Duration = Duration::from_secs(30);
/// How long an interrupted command waits for the results so far.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const INTERRUPTED: &str = "interrupted";

/// By slot: the run, or why there is none.
pub(crate) type Runs = BTreeMap<String, Result<DiagRun, String>>;

/// No lease is left when this returns, unless the server cannot be reached.
pub(crate) async fn test_node(
    client: &Client,
    request: &StartDiagRequest,
    stop: &CancellationToken,
) -> anyhow::Result<Runs> {
    // The call is never cut short, which could leave a lease that nobody knows of.
    let start = || async { client.call(client.admin().start_diag(request.clone())).await };
    let StartDiagResponse { lease_id, owner, revision, refusals } = retry(stop, start).await?;
    let mut runs: Runs = refusals.into_iter().map(|(slot, why)| (slot, Err(why))).collect();
    let Some(id) = lease_id else { return Ok(runs) };

    let mut lease = Lease { id, owner, revision, ..Lease::default() };
    let ended = stop.run_until_cancelled(hold_until_ended(client, &mut lease, stop)).await;
    let reason = match ended {
        Some(Ok(())) => {
            let reported = retry(stop, || fetch_runs(client, &request.node, &lease)).await?;
            runs.extend(reported.into_iter().map(|run| (run.slot.clone(), Ok(run))));
            "its lease ended before its agent reported".to_owned()
        }
        Some(Err(error)) => {
            leasing::release(client, lease).await;
            return Err(error);
        }
        None => {
            leasing::release(client, lease.clone()).await;
            // The agent stops when it hears of that, and may already have found a wrong result.
            let deadline = Instant::now() + STOP_TIMEOUT;
            while Instant::now() < deadline && runs.len() < request.slots.len() {
                sleep(POLL_INTERVAL / 4).await;
                let Ok(reported) = fetch_runs(client, &request.node, &lease).await else { break };
                runs.extend(reported.into_iter().map(|run| (run.slot.clone(), Ok(run))));
            }
            INTERRUPTED.to_owned()
        }
    };
    for slot in &request.slots {
        runs.entry(slot.clone()).or_insert_with(|| Err(reason.clone()));
    }
    Ok(runs)
}

/// The server ends the lease when it has the results.
async fn hold_until_ended(
    client: &Client,
    lease: &mut Lease,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let request =
        RenewLeaseRequest { id: lease.id.clone(), ttl_ms: None, owner: lease.owner.clone() };
    let renew = || async { client.call(client.scheduler().renew_lease(request.clone())).await };
    loop {
        match retry(stop, renew).await {
            Ok(renewed) => lease.since_ms = renewed.lease.unwrap_or_default().since_ms,
            Err(error) if error.is::<NotFound>() => return Ok(()),
            Err(error) => return Err(error),
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn fetch_runs(client: &Client, node: &str, lease: &Lease) -> anyhow::Result<Vec<DiagRun>> {
    let request = ListEventsRequest {
        selection: select_targets([node.to_owned()]),
        kinds: vec![EventKind::Diag.into()],
        after_revision: lease.revision,
        // This only spares the server a search of older events.
        since_ms: Some(lease.since_ms - DAY),
        ..ListEventsRequest::default()
    };
    let events = client.all(client.history().list_events(request), |part| part.events).await?;
    let runs = events.into_iter().filter_map(|event| Some(*event.diag_run?));
    Ok(runs.filter(|run| run.lease_id() == lease.id).collect())
}

/// Calls again during a short outage, such as a failover.
async fn retry<T, F: Future<Output = anyhow::Result<T>>>(
    stop: &CancellationToken,
    call: impl Fn() -> F,
) -> anyhow::Result<T> {
    let deadline = Instant::now() + MAX_OUTAGE;
    loop {
        match call().await {
            Err(error)
                if error.is::<Outage>() && Instant::now() < deadline && !stop.is_cancelled() =>
            {
                sleep(POLL_INTERVAL).await
            }
            answer => return answer,
        }
    }
}
