//! Keeping new work off nodes and cards.

#[cfg(test)]
mod tests;

use gpuinv_model::time::DAY;
use gpuinv_proto::v1::{Changed, Cordon, CordonRequest, EventKind, Subject, UncordonRequest};

use super::{check_texts, select, with_author, with_reason, write_revision};
use crate::{
    error::RequestError,
    query::Selected,
    state::{
        Draft, events,
        record::{CordonRecord, Record},
    },
};

const MAX_TTL: i64 = 3650 * DAY;

/// What is cordoned.
enum CordonTarget {
    Node(String),
    Card(u64),
}

pub(crate) fn cordon(draft: &mut Draft, request: CordonRequest) -> Result<Changed, RequestError> {
    check_texts([&request.author, &request.reason])?;
    if request.reason.trim().is_empty() {
        return Err(RequestError::Invalid("a cordon needs a reason".to_owned()));
    }
    if request.ttl_ms.is_some_and(|ttl_ms| !(1..=MAX_TTL).contains(&ttl_ms)) {
        return Err(RequestError::Invalid(
            "a cordon lasts from 1ms to 3650d; give no length for one that stays".to_owned(),
        ));
    }
    let targets = cordon_targets(draft, &select(draft, request.selection, Subject::Nodes)?, false);
    let expires_ms = request.ttl_ms.map(|ttl_ms| draft.now_ms + ttl_ms);
    let cordon = Cordon {
        reason: request.reason,
        author: request.author,
        since_ms: draft.now_ms,
        expires_ms,
    };
    Ok(write_revision(draft, |draft, changed| {
        for target in targets {
            draft.put(draft.now_ms, target.record(cordon.clone(), draft.clock_lead_ms()));
            target.emit_event(
                draft,
                EventKind::Cordoned,
                with_reason("cordoned", &cordon.reason),
                &cordon.author,
                changed,
            );
        }
    }))
}

pub(crate) fn uncordon(
    draft: &mut Draft,
    request: UncordonRequest,
) -> Result<Changed, RequestError> {
    check_texts([&request.author])?;
    let selected = select(draft, request.selection, Subject::Nodes)?;
    let is_cordoned =
        |node: &str| draft.ledger().node(node).is_some_and(|node| node.cordon.is_some());
    let in_cordoned_node = selected
        .nodes(draft.fleet(), draft.now_ms)
        .map(|(node, _)| node.name)
        .find(|&node| is_cordoned(node) && selected.part(node).is_some_and(|part| !part.whole));
    let mut targets = cordon_targets(draft, &selected, true);
    targets.retain(|target| match target {
        CordonTarget::Node(node) => is_cordoned(node),
        CordonTarget::Card(card) => draft.ledger().card_cordon(*card).is_some(),
    });
    if let Some(node) = in_cordoned_node.filter(|_| targets.is_empty()) {
        return Err(RequestError::Conflict(format!(
            "the cordon is on all of {node}; uncordon the node"
        )));
    }
    Ok(write_revision(draft, |draft, changed| {
        lift(draft, targets, "uncordoned", &request.author, changed)
    }))
}

pub(crate) fn expire(draft: &mut Draft) {
    let is_over = |record: &CordonRecord| {
        record.deadline().is_some_and(|deadline| draft.moment.overdue_ms(deadline) >= 0)
    };
    let nodes =
        draft.ledger().nodes().filter(|(_, node)| node.cordon.as_deref().is_some_and(is_over));
    let cards = draft.ledger().card_cordons().filter(|(_, cordon)| is_over(cordon));
    let targets = nodes
        .map(|(name, _)| CordonTarget::Node(name.to_owned()))
        .chain(cards.map(|(card, _)| CordonTarget::Card(card)))
        .collect();
    write_revision(draft, |draft, changed| {
        lift(draft, targets, "its cordon has expired", "", changed)
    });
}

fn lift(
    draft: &mut Draft,
    targets: Vec<CordonTarget>,
    summary: &str,
    author: &str,
    changed: &mut Changed,
) {
    for target in targets {
        draft.remove(draft.now_ms, target.record(Cordon::default(), 0));
        target.emit_event(draft, EventKind::Uncordoned, summary.to_owned(), author, changed);
    }
}

fn cordon_targets(
    draft: &Draft,
    selected: &Selected,
    with_cards_of_nodes: bool,
) -> Vec<CordonTarget> {
    let mut targets = Vec::new();
    for (node, slots) in selected.nodes(draft.fleet(), draft.now_ms) {
        let whole = selected.part(node.name).is_some_and(|part| part.whole);
        if whole {
            targets.push(CordonTarget::Node(node.name.to_owned()));
        }
        if !whole || with_cards_of_nodes {
            targets.extend(slots.iter().map(|slot| CordonTarget::Card(slot.card)));
        }
    }
    targets
}

impl CordonTarget {
    fn record(&self, cordon: Cordon, clock_lead_ms: i64) -> Record {
        Record::Cordon(match self {
            Self::Node(node) => {
                CordonRecord { node: node.clone(), card: None, cordon, clock_lead_ms }
            }
            Self::Card(card) => {
                CordonRecord { node: String::new(), card: Some(*card), cordon, clock_lead_ms }
            }
        })
    }

    fn emit_event(
        self,
        draft: &mut Draft,
        kind: EventKind,
        summary: String,
        author: &str,
        changed: &mut Changed,
    ) {
        let event = match self {
            Self::Node(node) => {
                changed.nodes.push(node.clone());
                events::node_event(kind, &node, draft.now_ms, summary)
            }
            Self::Card(card) => {
                let Some(&slot) = draft.ledger().slots_of(card).first() else { return };
                changed.gpus.push(slot.place());
                events::gpu_event(kind, slot, draft.now_ms, summary)
            }
        };
        draft.emit(with_author(author, event));
    }
}
