//! Adds a row's labels to one card or node, and removes those that a move makes wrong.

use gpuinv_model::{
    assets::place,
    limits::{LABELS_PER_NODE, TEXT_BYTES},
    names::{Labels, merge_labels},
    text::truncate,
};
use gpuinv_proto::v1::{Event, EventKind};

use super::matching::Asset;
use crate::{
    ops::{expectations::declaration, retirement::last_slot, with_author},
    state::{
        Draft, Ledger, events,
        record::{CardLabels, Declaration, Record},
    },
};

pub(super) enum Owner {
    Card(u64),
    Node(String),
}

impl From<Asset<'_>> for Owner {
    fn from(asset: Asset) -> Self {
        match asset {
            Asset::Card(id) => Self::Card(id),
            Asset::Node(name) => Self::Node(name.to_owned()),
        }
    }
}

pub(super) struct Change {
    pub owner: Owner,
    /// All its labels afterwards.
    labels: Labels,
    /// One for all the labels, since an event for each would flood the history. It has no time yet.
    pub event: Event,
}

impl Change {
    /// `None` if the card or node has those labels already.
    pub(super) fn new(ledger: &Ledger, asset: Asset, add: &Labels) -> Result<Option<Self>, String> {
        let none = Labels::new();
        let old = match asset {
            Asset::Card(id) => ledger.card_labels(id),
            Asset::Node(name) => {
                let declared = ledger.node(name).and_then(|node| node.declaration.as_ref());
                declared.map(|declared| &declared.labels)
            }
        };
        let old = old.unwrap_or(&none);
        let labels = merge_labels(old, add);
        if labels.len() > LABELS_PER_NODE {
            return Err(format!("would have more than {LABELS_PER_NODE} labels"));
        }
        let event = match &events::diff_labels("", 0, old, &labels)[..] {
            [] => return Ok(None),
            [only] => only.clone(),
            several => {
                let summary = Vec::from_iter(several.iter().map(|it| &*it.summary)).join(", ");
                let summary = truncate(&summary, TEXT_BYTES).to_owned();
                let event = events::node_event(EventKind::Changed, "", 0, summary);
                Event { field: Some("labels".to_owned()), ..event }
            }
        };
        Ok(Some(Self { owner: asset.into(), labels, event }))
    }
}

pub(super) fn write(draft: &mut Draft, change: Change, author: &str) {
    let Change { owner, labels, event } = change;
    let record = match &owner {
        Owner::Node(node) => {
            Record::Declaration(Declaration { labels, ..declaration(draft, node) })
        }
        &Owner::Card(card) => Record::CardLabels(CardLabels { card, labels }),
    };
    draft.put(draft.now_ms, record);
    emit(draft, owner, with_author(author, event));
}

/// Removes the labels that say where a card is, such as its rack. They would hide those of its new node.
pub(crate) fn forget_place(draft: &mut Draft, card: u64) {
    let Some(old) = draft.ledger().card_labels(card).cloned() else { return };
    let mut labels = old.clone();
    labels.retain(|key, _| place(key).is_none());
    let events = events::diff_labels("", 0, &old, &labels);
    if !events.is_empty() {
        draft.put(draft.now_ms, Record::CardLabels(CardLabels { card, labels }));
        events.into_iter().for_each(|event| emit(draft, Owner::Card(card), event));
    }
}

/// Records that a waiting row was not applied. `why` goes on from the card or node.
pub(super) fn report_skipped(draft: &mut Draft, asset: Asset, why: &str, author: &str) {
    let summary =
        format!("its imported row was not applied: it {why}; remove some, and import again");
    let event = events::node_event(EventKind::Changed, "", 0, summary);
    let event = Event { field: Some("labels".to_owned()), ..event };
    emit(draft, Owner::from(asset), with_author(author, event));
}

fn emit(draft: &mut Draft, owner: Owner, event: Event) {
    let time_ms = draft.now_ms;
    match owner {
        Owner::Node(node) => draft.emit(Event { node, time_ms, ..event }),
        Owner::Card(card) => {
            if let Some(slot) = last_slot(draft.ledger(), card) {
                let Event { node, pci, card_id, uuid, serial, .. } =
                    events::gpu_event(EventKind::Changed, &slot, time_ms, String::new());
                draft.emit(Event { node, pci, card_id, uuid, serial, time_ms, ..event });
            }
        }
    }
}
