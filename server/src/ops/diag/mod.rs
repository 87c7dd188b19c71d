//! Asking an agent to test GPUs.
//!
//! The request is a lease with a level. So any server can tell the agent, and whatever ends the lease
//! stops the tests: its results, a release, its expiry, or the loss of the agent.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use gpuinv_model::{
    diag::all_skipped,
    limits::GPUS_PER_NODE,
    text::truncate,
    time::{MINUTE, SECOND},
};
use gpuinv_proto::v1::{
    AcquireLeaseRequest, DiagLevel, DiagOrder, DiagRun, GpuState, Obstacle, StartDiagRequest,
    StartDiagResponse,
};

use super::{check_texts, leases};
use crate::{
    error::RequestError,
    ingest::diag_runs,
    state::{
        Draft, Fleet, Ledger, NodeState,
        record::{DiagRequest, Hold, Lease, Slot},
        view::NodeView,
    },
};

/// Short, so that the GPUs are soon free again if the client is killed.
const TTL: i64 = 15 * SECOND;
/// An agent gives up after an hour. After this long, its results must have been lost.
const MAX_DURATION: i64 = 65 * MINUTE;

pub(crate) fn start(
    draft: &mut Draft,
    request: StartDiagRequest,
) -> Result<StartDiagResponse, RequestError> {
    check_texts([&request.author, &request.idempotency_key].into_iter().chain(&request.slots))?;
    if request.level() == DiagLevel::Unspecified {
        return Err(RequestError::Invalid("say which level: quick, full or burn".to_owned()));
    }
    if !(1..=GPUS_PER_NODE).contains(&request.slots.len()) {
        return Err(RequestError::Invalid(format!("name from 1 to {GPUS_PER_NODE} GPUs")));
    }
    let fleet = draft.fleet().clone();
    let node = fleet.view(&request.node, draft.now_ms).ok_or_else(|| {
        RequestError::NotFound(format!("'{}' is no known node", truncate(&request.node, 100)))
    })?;
    let earlier = find_lease(&fleet.ledger, node.name, node.state).filter(|lease| {
        let key = &request.idempotency_key;
        !key.is_empty() && lease.idempotency_key == *key && lease.owner == request.author
    });
    let (mut holds, mut refusals) = (Vec::new(), BTreeMap::new());
    for name in &request.slots {
        let Some(slot) = node.state.slot(name) else {
            refusals.insert(name.clone(), "there is no such GPU".to_owned());
            continue;
        };
        let hold = Hold { node: node.name.to_owned(), card: slot.card, partition: None };
        match refusal(node, slot) {
            Some(_) if earlier.is_some_and(|lease| lease.holds.contains(&hold)) => {}
            Some(reason) => drop(refusals.insert(name.clone(), reason)),
            None => holds.push(hold),
        }
    }
    holds.sort();
    holds.dedup();
    let lease = match earlier {
        Some(lease) => Arc::clone(lease),
        None if holds.is_empty() => {
            return Ok(StartDiagResponse { refusals, ..Default::default() });
        }
        None => {
            let diag = DiagRequest { level: request.level, agent_run: agent_run(node) };
            let request = AcquireLeaseRequest {
                note: format!("diag --level {}", request.level().name()),
                ttl_ms: TTL,
                owner: request.author,
                idempotency_key: request.idempotency_key,
                ..AcquireLeaseRequest::default()
            };
            leases::record(draft, request, holds, Some(diag))
        }
    };
    let (lease_id, owner) = (Some(lease.id.clone()), lease.owner.clone());
    Ok(StartDiagResponse { lease_id, owner, revision: lease.revision, refusals })
}

/// Why a GPU cannot be tested now. Cordons and findings are no reason, since those call for a test.
fn refusal(node: NodeView, slot: &Slot) -> Option<String> {
    let (ledger, obstacles, state) = (node.ledger(), node.obstacles(slot), slot.facts.state());
    let reason = if node.stale {
        "its node is stale"
    } else if !node.state.facts.allows_diag {
        "its agent was not started with --allow-diag"
    } else if obstacles.contains(Obstacle::Paused) {
        "its agent is paused"
    } else if !matches!(state, GpuState::Ok | GpuState::Suspended) {
        return Some(format!("its state is {}", state.name()));
    } else if let Some(lease) = ledger.leases_on(slot.card).first().and_then(|id| ledger.lease(id))
    {
        return Some(format!("it is held by lease {} of {}", lease.id, lease.owner));
    } else if obstacles.contains(Obstacle::Split) {
        "it is split by MIG"
    } else if obstacles.contains(Obstacle::Busy) {
        "it is in use"
    } else if obstacles.contains(Obstacle::Fabric) {
        "it has not joined its NVLink fabric"
    } else if obstacles.contains(Obstacle::Prohibited) {
        "its compute mode is prohibited"
    } else if find_lease(ledger, node.name, node.state).is_some() {
        // Two runs would share the host's links, and so make each other slow.
        "other GPUs of its node are being tested"
    } else {
        return None;
    };
    Some(reason.to_owned())
}

/// The run of the agent that reported last.
fn agent_run(node: NodeView) -> u64 {
    node.live.and_then(|live| live.marks.last()).map_or(0, |mark| mark.run)
}

/// The lease under which a node's GPUs are being tested.
fn find_lease<'a>(ledger: &'a Ledger, name: &str, node: &NodeState) -> Option<&'a Arc<Lease>> {
    let ids = node.slots.iter().flat_map(|slot| ledger.leases_on(slot.card));
    ids.filter_map(|id| ledger.lease(id)).find(|lease| lease.tested_node() == Some(name))
}

/// What this run of a node's agent should be testing.
pub(crate) fn order(ledger: &Ledger, name: &str, agent_run: u64) -> Option<DiagOrder> {
    let node = ledger.node(name).filter(|node| node.facts.allows_diag)?;
    let lease = find_lease(ledger, name, node)?;
    let request = lease.diag.filter(|request| request.agent_run == agent_run)?;
    let slots = lease.holds.iter().filter_map(|hold| node.slot_of(hold.card));
    let slots = slots.map(|slot| slot.facts.slot.clone()).collect();
    Some(DiagOrder { lease_id: lease.id.clone(), level: request.level, slots })
}

/// Ends the leases whose results will never come. Each card gets a skipped run that says why.
pub(crate) fn abandon_lost(draft: &mut Draft) {
    let (fleet, now_ms) = (draft.fleet().clone(), draft.now_ms);
    for lease in fleet.ledger.leases() {
        let Some((name, request)) = lease.tested_node().zip(lease.diag) else { continue };
        let Some(reason) = why_lost(&fleet, name, lease, now_ms) else { continue };
        draft.revise(|draft| {
            for hold in &lease.holds {
                let slot = fleet.ledger.node(name).and_then(|node| node.slot_of(hold.card));
                let Some((slot, card)) = slot.zip(fleet.ledger.card(hold.card)) else { continue };
                let run = DiagRun {
                    slot: slot.facts.slot.clone(),
                    uuid: card.uuid.clone(),
                    level: request.level,
                    start_ms: lease.since_ms.min(now_ms),
                    end_ms: now_ms,
                    results: all_skipped(reason),
                    lease_id: Some(lease.id.clone()),
                    ..DiagRun::default()
                };
                diag_runs::record(draft, name, card, run);
            }
        });
        leases::end(draft, Lease::clone(lease), "ended without its tests", "");
    }
}

fn why_lost(fleet: &Fleet, name: &str, lease: &Lease, now_ms: i64) -> Option<&'static str> {
    let Some(node) = fleet.view(name, now_ms) else { return Some("its node is gone") };
    if node.state.stale && !node.state.excused {
        Some("its node became stale")
    } else if agent_run(node) != lease.diag?.agent_run {
        Some("its agent was restarted")
    } else if find_lease(&fleet.ledger, name, node.state).is_none() {
        Some("its cards have left the node")
    } else if now_ms - lease.since_ms > MAX_DURATION {
        Some("its agent never reported")
    } else {
        None
    }
}
