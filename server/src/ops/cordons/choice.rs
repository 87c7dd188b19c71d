//! Whether a selection means nodes, or some of their GPUs.
//!
//! Fields such as `health` and labels are both a node's and a GPU's, so a filter is read both ways.

use gpuinv_model::text::natural_order;
use gpuinv_proto::v1::{Selection, Subject};

use crate::{
    error::RequestError,
    ops::select,
    query::{Catalogue, Filter},
    state::{Draft, Fleet, Ledger, record::Slot, view::NodeView},
};

/// What a selection chooses of one node.
pub(super) struct Choice<'a> {
    pub node: NodeView<'a>,
    /// The node is named or matches, by its own fields.
    pub matches_node: bool,
    /// The GPUs that `gpuinv gpus` would list.
    pub slots: Vec<&'a Slot>,
    /// The cards among them that a target names, beside their node.
    pub named_cards: Vec<u64>,
}

impl Choice<'_> {
    /// A node that matches only for the sake of some GPUs, as with `health = critical`, is not meant.
    pub(super) fn means_node(&self) -> bool {
        self.matches_node && [0, self.node.state.slots.len()].contains(&self.slots.len())
    }
}

/// `fleet` is the draft's.
pub(super) fn choose<'a>(
    draft: &Draft,
    fleet: &'a Fleet,
    selection: Option<Selection>,
) -> Result<Vec<Choice<'a>>, RequestError> {
    let of_gpus = select(draft, selection.clone(), Subject::Gpus);
    let (of_nodes, of_gpus) = match select(draft, selection, Subject::Nodes) {
        Err(RequestError::NotFound(_)) => (None, Some(of_gpus?)),
        of_nodes => (Some(of_nodes?), of_gpus.ok()),
    };
    let choice = |node: NodeView<'a>| {
        let [as_node, as_gpus] = [&of_nodes, &of_gpus].map(|it| it.as_ref()?.part(node.name));
        let matches_node = as_node.is_some_and(|part| part.whole);
        let part = as_gpus.or(as_node.filter(|_| !matches_node));
        let slots = Vec::from_iter(part.into_iter().flat_map(|part| part.slots_of(node)));
        // A part that is whole has slots and cards only from targets.
        let is_named = |slot: &&&Slot| {
            as_node.is_some_and(|part| part.whole && part.names(&slot.facts.slot, slot.card))
        };
        let named_cards = slots.iter().filter(is_named).map(|slot| slot.card).collect();
        (matches_node || !slots.is_empty()).then_some(Choice {
            node,
            matches_node,
            slots,
            named_cards,
        })
    };
    let mut choices = Vec::from_iter(fleet.views(draft.now_ms).filter_map(choice));
    choices.sort_by(|a, b| natural_order(a.node.name, b.node.name));
    Ok(choices)
}

/// Whether the filter asks for cordons themselves, and so for those of nodes and of GPUs alike.
pub(super) fn reads_cordons(ledger: &Ledger, selection: Option<&Selection>) -> bool {
    let text = selection.map_or("", |selection| &selection.filter);
    Filter::parse(text, Catalogue::of_gpus(ledger)).is_ok_and(|filter| {
        filter.uses_field(|field| ["cordon", "cordoned"].contains(&&*field.column.name))
    })
}
