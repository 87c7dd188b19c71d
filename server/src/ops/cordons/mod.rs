//! Keeping new work off nodes and cards.

#[cfg(test)]
mod tests;

use gpuinv_model::time::DAY;
use gpuinv_proto::v1::{Changed, Cordon, CordonRequest, EventKind, Subject, UncordonRequest};

use super::{by, carry_out, check_texts, choose, with_reason};
use crate::{
    error::RequestError,
    query::Selected,
    state::{
        Draft, events,
        record::{CordonRecord, Record},
    },
};

const LONGEST: i64 = 3650 * DAY;

/// What a cordon stands on.
enum Ground {
    Node(String),
    Card(u64),
}

pub(crate) fn cordon(draft: &mut Draft, request: CordonRequest) -> Result<Changed, RequestError> {
    check_texts([&request.author, &request.reason])?;
    if request.reason.trim().is_empty() {
        return Err(RequestError::Invalid("a cordon needs a reason".to_owned()));
    }
    if request.ttl_ms.is_some_and(|ttl_ms| !(1..=LONGEST).contains(&ttl_ms)) {
        return Err(RequestError::Invalid(
            "a cordon lasts from 1ms to 3650d; give no length for one that stays".to_owned(),
        ));
    }
    let grounds = grounds(draft, &choose(draft, request.selection, Subject::Nodes)?, false);
    let expires_ms = request.ttl_ms.map(|ttl_ms| draft.now_ms + ttl_ms);
    let cordon = Cordon {
        reason: request.reason,
        author: request.author,
        since_ms: draft.now_ms,
        expires_ms,
    };
    Ok(carry_out(draft, |draft, changed| {
        for ground in grounds {
            draft.put(draft.now_ms, ground.record(cordon.clone(), draft.clock_lead_ms()));
            ground.tell(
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
    let chosen = choose(draft, request.selection, Subject::Nodes)?;
    let is_cordoned =
        |node: &str| draft.ledger().node(node).is_some_and(|node| node.cordon.is_some());
    let in_cordoned_node = chosen
        .nodes(draft.fleet(), draft.now_ms)
        .map(|(node, _)| node.name)
        .find(|&node| is_cordoned(node) && chosen.part(node).is_some_and(|part| !part.whole));
    let mut grounds = grounds(draft, &chosen, true);
    grounds.retain(|ground| match ground {
        Ground::Node(node) => is_cordoned(node),
        Ground::Card(card) => draft.ledger().card_cordon(*card).is_some(),
    });
    if let Some(node) = in_cordoned_node.filter(|_| grounds.is_empty()) {
        return Err(RequestError::Conflict(format!(
            "the cordon is on all of {node}; uncordon the node"
        )));
    }
    Ok(carry_out(draft, |draft, changed| {
        lift(draft, grounds, "uncordoned", &request.author, changed)
    }))
}

pub(crate) fn expire(draft: &mut Draft) {
    let is_over = |record: &CordonRecord| {
        record.deadline().is_some_and(|deadline| draft.moment.overdue_ms(deadline) >= 0)
    };
    let nodes =
        draft.ledger().nodes().filter(|(_, node)| node.cordon.as_deref().is_some_and(is_over));
    let cards = draft.ledger().card_cordons().filter(|(_, cordon)| is_over(cordon));
    let grounds = nodes
        .map(|(name, _)| Ground::Node(name.to_owned()))
        .chain(cards.map(|(card, _)| Ground::Card(card)))
        .collect();
    carry_out(draft, |draft, changed| lift(draft, grounds, "its cordon has expired", "", changed));
}

fn lift(
    draft: &mut Draft,
    grounds: Vec<Ground>,
    summary: &str,
    author: &str,
    changed: &mut Changed,
) {
    for ground in grounds {
        draft.remove(draft.now_ms, ground.record(Cordon::default(), 0));
        ground.tell(draft, EventKind::Uncordoned, summary.to_owned(), author, changed);
    }
}

fn grounds(draft: &Draft, chosen: &Selected, with_cards_of_nodes: bool) -> Vec<Ground> {
    let mut grounds = Vec::new();
    for (node, slots) in chosen.nodes(draft.fleet(), draft.now_ms) {
        let whole = chosen.part(node.name).is_some_and(|part| part.whole);
        grounds.extend(whole.then(|| Ground::Node(node.name.to_owned())));
        grounds.extend(
            slots
                .iter()
                .filter(|_| !whole || with_cards_of_nodes)
                .map(|slot| Ground::Card(slot.card)),
        );
    }
    grounds
}

impl Ground {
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

    fn tell(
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
        draft.emit(by(author, event));
    }
}
