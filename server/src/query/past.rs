//! A filter and group keys that are read from the ledger of a past time.

use std::collections::HashMap;

use gpuinv_model::{
    Column, Value,
    fields::{GpuRow, NodeRow, Replay},
};
use gpuinv_proto::v1::{Event, EventKind, GpuFacts, NodeFacts, Subject};

use super::{Catalogue, Field, Filter, Row, reports::group_keys};
use crate::state::{Fleet, Ledger, view::NodeView};

pub(crate) struct PastQuery {
    filter: Filter,
    keys: Vec<Field>,
    /// The present name of each node that had another.
    renames: HashMap<String, String>,
}

fn catalogue(ledger: &Ledger) -> Catalogue<'_> {
    Catalogue { ledger, subject: Subject::Gpus, ledger_only: true }
}

impl PastQuery {
    /// Refuses a filter on fields that have no history.
    pub(crate) fn new(ledger: &Ledger, filter: &str) -> Result<Self, String> {
        let filter = Filter::parse(filter, catalogue(ledger))?;
        Ok(Self { filter, ..Self::with_keys(ledger, Vec::new()) })
    }

    /// A query without a filter.
    pub(super) fn with_keys(ledger: &Ledger, keys: Vec<Field>) -> Self {
        let renames = ledger.renames().map(|(old, new)| (old.to_owned(), new.to_owned())).collect();
        Self { filter: Filter::default(), keys, renames }
    }

    pub(crate) fn group_by(self, ledger: &Ledger, names: &[String]) -> Result<Self, String> {
        Ok(Self { keys: group_keys(catalogue(ledger), names)?, ..self })
    }

    pub(crate) fn has_filter(&self) -> bool {
        !self.filter.is_empty()
    }

    pub(super) fn key_columns(&self) -> Vec<Column> {
        self.keys.iter().map(|field| field.column.clone()).collect()
    }

    /// How much of the ledger must be replayed for the filter and the keys.
    pub(crate) fn detail(&self) -> Replay {
        let uses = |sought: fn(&Field) -> bool| {
            self.keys.iter().any(sought) || self.filter.uses_field(sought)
        };
        if uses(|field| field.traits.replay == Replay::Everything) {
            Replay::Everything
        } else if uses(|field| field.traits.replay == Replay::Lasting) {
            Replay::Lasting
        } else {
            Replay::Facts
        }
    }

    fn present_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.renames.get(name).map_or(name, String::as_str)
    }

    /// A renamed node's history is shown under its present name.
    fn node_row<'a>(&'a self, node: NodeView<'a>) -> NodeRow<'a> {
        NodeRow { name: self.present_name(node.name), ..node.row() }
    }

    /// The keys of a row that matches.
    fn read(&self, row: Row) -> Option<Vec<Value>> {
        self.filter.matches(row).then(|| self.keys.iter().map(|field| field.value(row)).collect())
    }

    /// Each card of a node, with its keys if it matches.
    pub(super) fn read_cards(&self, node: NodeView) -> Vec<(u64, Option<Vec<Value>>)> {
        let node_row = self.node_row(node);
        let row = Row::new(node.ledger(), &node_row);
        let read = |slot| self.read(Row { gpu: Some(&node.gpu_row(slot)), ..row });
        node.slots().map(|slot| (slot.card, read(slot))).collect()
    }

    /// Reads the keys from the last known facts. This is for a card that the ledger did not have in the
    /// node at the time, as with a fault from before the node joined.
    pub(super) fn read_last_known(
        &self,
        fleet: &Fleet,
        name: &str,
        card: Option<u64>,
    ) -> Option<Vec<Value>> {
        let (unknown_node, unknown_gpu) = (NodeFacts::default(), GpuFacts::default());
        let node = fleet.view(name, 0).or_else(|| fleet.view(self.present_name(name), 0));
        let name = self.present_name(name);
        let node_row =
            node.map_or_else(|| NodeRow::new(name, &unknown_node), |node| self.node_row(node));
        let gpu =
            card.map(|id| match node.and_then(|node| Some((node, node.state.slot_of(id)?))) {
                Some((node, slot)) => node.gpu_row(slot),
                None => {
                    let last_known =
                        fleet.ledger.card(id).and_then(|card| card.last_known.as_ref());
                    let facts = last_known.map_or(&unknown_gpu, |last_known| &last_known.facts);
                    GpuRow { card, ..GpuRow::new(name, facts) }
                }
            });
        self.read(Row { gpu: gpu.as_ref(), ..Row::new(&fleet.ledger, &node_row) })
    }

    /// Whether an event's node or card matches, or `None` if the fleet has neither. A move concerns both
    /// its ends, and a replacement both cards.
    pub(crate) fn matches_event(&self, fleet: &Fleet, event: &Event) -> Option<bool> {
        let origin =
            event.old_value().split_once('/').filter(|_| event.kind() == EventKind::GpuMoved);
        let names = [event.node.as_str()].into_iter().chain(origin.map(|(node, _)| node));
        let in_node = |node: NodeView| {
            let node_row = self.node_row(node);
            let row = Row::new(&fleet.ledger, &node_row);
            let cards = [event.card_id, event.replaced_card_id];
            let slots = node.slots().filter(|slot| cards.contains(&Some(slot.card)));
            let matches = |slot| self.filter.matches(Row { gpu: Some(&node.gpu_row(slot)), ..row });
            slots.map(matches).max().or_else(|| {
                // A filter on GPUs chooses GPUs, never a whole node, unless the node has none.
                let has_none = node.state.joined && node.state.slots.is_empty();
                match (self.filter.looks_at_gpus(), event.card_id) {
                    (false, _) => Some(self.filter.matches(row)),
                    (true, None) => Some(has_none && self.filter.matches(row)),
                    (true, Some(_)) => None,
                }
            })
        };
        names.filter_map(|name| in_node(fleet.view(name, 0)?)).max()
    }

    /// Matches by the last known facts, for an event whose node and card the ledger did not have then.
    pub(crate) fn matches_last_known(&self, fleet: &Fleet, event: &Event) -> bool {
        self.read_last_known(fleet, &event.node, event.card_id).is_some()
    }
}
