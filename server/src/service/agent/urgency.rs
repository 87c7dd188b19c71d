//! How soon an agent's batch must be committed.

use std::time::Duration;

use gpuinv_proto::v1::{AckWanted, AgentMessage, Batch, NodeStatus};

use crate::{service::Service, state::view::NodeView, store::writer::Urgency};

pub(super) fn urgency(service: &Service, node: &str, batch: &Batch) -> Urgency {
    // An empty batch asks for the Ack of earlier ones.
    if batch.more_follows
        || batch.messages.is_empty()
        || batch.messages.iter().any(AgentMessage::has_news)
    {
        return Urgency::Soon;
    }
    // A reader on another server could not have this one commit.
    if batch.ack() == AckWanted::Unspecified || service.store.is_shared() {
        return Urgency::Grouped;
    }
    let fleet = service.writer.fleet();
    match fleet.view(node, service.now_ms()) {
        Some(node) if batch.messages.iter().all(|message| is_routine(node, message)) => {
            Urgency::Routine(Duration::from_millis(node.state.facts.interval_ms.into()) / 2)
        }
        _ => Urgency::Grouped,
    }
}

/// Whether a message changes neither that its node is fresh, nor who has its GPUs.
fn is_routine(node: NodeView, message: &AgentMessage) -> bool {
    let has_same_holders = |new: &NodeStatus| {
        let Some(old) = node.live.and_then(|live| live.status.as_deref()) else { return false };
        let [processes, old_processes] =
            [new, old].map(|status| status.processes.iter().map(|it| (it.pid, &it.slot)));
        new.allocations == old.allocations && processes.eq(old_processes)
    };
    !node.stale && message.status.as_deref().is_none_or(has_same_holders)
}
