//! Setting and removing the labels of nodes and cards.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    limits::{LABELS_PER_NODE, check_label},
    names::{self, Labels},
};
use gpuinv_proto::v1::{Changed, Event, LabelRequest, Selection, Subject};

use super::{
    check_texts, expectations::declaration, retirement::last_slot, select, select_any, with_author,
    write_revision,
};
use crate::{
    error::RequestError,
    state::{
        Draft, events,
        record::{CardLabels, Declaration, Record},
    },
};

pub(crate) fn label(draft: &mut Draft, request: LabelRequest) -> Result<Changed, RequestError> {
    check_texts([&request.author])?;
    for (key, value) in &request.set {
        check_label(key, value).map_err(RequestError::Invalid)?;
        if request.remove.iter().any(|other| other.eq_ignore_ascii_case(key)) {
            return Err(RequestError::Invalid(format!("'{key}' cannot be both set and removed")));
        }
        if let Some(twin) =
            request.set.keys().find(|other| *other != key && other.eq_ignore_ascii_case(key))
        {
            return Err(RequestError::Invalid(format!(
                "'{key}' and '{twin}' are one label; give it once"
            )));
        }
    }
    let (nodes, cards) = nodes_and_cards(draft, request.selection.clone())?;
    let (mut declarations, mut card_labels) = (Vec::new(), BTreeMap::new());
    for node in nodes {
        let old = declaration(draft, &node);
        let from_agent = draft.ledger().node(&node).map(|state| &state.facts.labels);
        let labels = edit(&old.labels, &request, from_agent).map_err(|key| {
            RequestError::Conflict(format!(
                "{node} has the label '{key}' from its agent; remove that --label there"
            ))
        })?;
        check_count(&labels)?;
        if labels != old.labels {
            declarations.push(Declaration { labels, ..old });
        }
    }
    for card in cards {
        let old = draft.ledger().card_labels(card).cloned().unwrap_or_default();
        let node =
            draft.ledger().slots_of(card).first().map(|slot| slot.node.clone()).unwrap_or_default();
        let from_node = draft.ledger().node(&node).map(|state| &*state.labels);
        let labels = edit(&old, &request, from_node).map_err(|key| {
            RequestError::Conflict(format!(
                "the label '{key}' is not the card's, but its node's; remove it from {node}"
            ))
        })?;
        check_count(&labels)?;
        if labels != old {
            card_labels.insert(card, labels);
        }
    }
    Ok(write_revision(draft, |draft, changed| {
        for declared in declarations {
            changed.nodes.push(declared.node.clone());
            put_declaration(draft, declared, &request.author);
        }
        for (card, labels) in card_labels {
            put_card_labels(draft, CardLabels { card, labels }, &request.author, changed);
        }
    }))
}

/// A target that names a GPU means its card. A filter alone means nodes, whichever fields it names.
fn nodes_and_cards(
    draft: &Draft,
    selection: Option<Selection>,
) -> Result<(Vec<String>, BTreeSet<u64>), RequestError> {
    let targets =
        selection.clone().map(|selection| Selection { filter: String::new(), ..selection });
    let (selected, named) =
        (select(draft, selection, Subject::Nodes)?, select_any(draft, targets, Subject::Nodes)?);
    let is_whole = |node: &str| named.part(node).is_some_and(|part| part.whole);
    let mut nodes = Vec::new();
    let mut cards = BTreeSet::new();
    for (node, slots) in selected.nodes(draft.fleet(), draft.now_ms) {
        if is_whole(node.name) {
            nodes.push(node.name.to_owned());
        } else {
            cards.extend(slots.iter().map(|slot| slot.card));
        }
    }
    // Add the cards that were named directly, which may be in no slot.
    cards.extend(
        selected.parts().filter(|(node, _)| !is_whole(node)).flat_map(|(_, part)| &part.cards),
    );
    Ok((nodes, cards))
}

/// Applies the request to `old`. The error is a key that cannot be removed, because it comes from `inherited`.
fn edit<'a>(
    old: &Labels,
    request: &'a LabelRequest,
    inherited: Option<&Labels>,
) -> Result<Labels, &'a str> {
    let mut labels = old.clone();
    for key in &request.remove {
        let is_inherited =
            inherited.is_some_and(|inherited| names::label(inherited, key).is_some());
        if !names::remove_label(&mut labels, key) && is_inherited {
            return Err(key);
        }
    }
    Ok(names::merge_labels(&labels, &request.set))
}

fn check_count(labels: &Labels) -> Result<(), RequestError> {
    if labels.len() > LABELS_PER_NODE {
        return Err(RequestError::Invalid(format!(
            "a node or a card may be given at most {LABELS_PER_NODE} labels"
        )));
    }
    Ok(())
}

fn put_declaration(draft: &mut Draft, declared: Declaration, author: &str) {
    let node = declared.node.clone();
    let labels = |draft: &Draft| {
        draft.ledger().node(&node).map(|state| state.labels.clone()).unwrap_or_default()
    };
    let old = labels(draft);
    draft.put(draft.now_ms, Record::Declaration(declared));
    for event in events::diff_labels(&node, draft.now_ms, &old, &labels(draft)) {
        draft.emit(with_author(author, event));
    }
}

fn put_card_labels(draft: &mut Draft, new: CardLabels, author: &str, changed: &mut Changed) {
    let old = draft.ledger().card_labels(new.card).cloned().unwrap_or_default();
    if let Some(slot) = last_slot(draft.ledger(), new.card) {
        for event in events::diff_labels(&slot.node, draft.now_ms, &old, &new.labels) {
            let of_card =
                events::gpu_event(event.kind(), &slot, event.time_ms, event.summary.clone());
            let (field, old_value, new_value) = (event.field, event.old_value, event.new_value);
            draft.emit(with_author(author, Event { field, old_value, new_value, ..of_card }));
        }
        let is_fitted = !draft.ledger().slots_of(new.card).is_empty();
        changed.gpus.push(if is_fitted { slot.place() } else { events::describe(&slot.facts) });
    }
    if new.labels.is_empty() {
        draft.remove(draft.now_ms, Record::CardLabels(new));
    } else {
        draft.put(draft.now_ms, Record::CardLabels(new));
    }
}
