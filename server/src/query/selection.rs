//! Finds the nodes, slots and cards that targets and a filter choose.

use std::{collections::BTreeSet, ops::Range};

use gpuinv_model::{text::natural_order, time::HOUR};
use gpuinv_proto::v1::{Event, EventKind, NetworkPort, Selection, Subject};

use super::{Catalogue, Filter, Part, Row, targets::resolve_targets};
use crate::{
    error::RequestError,
    state::{
        Fleet,
        record::{FindingRecord, PortHistory, Slot},
        view::NodeView,
    },
};

const MAX_GPU_HOURS: i64 = 500_000;

/// What a selection covers, node by node, in natural order.
pub(crate) struct Selected {
    parts: Vec<(String, Part)>,
    /// There was no target and no filter, so nodes that join later are covered too.
    pub everything: bool,
}

impl Selected {
    /// `subject` decides whose field a name means, where a node and a GPU both have it.
    pub(crate) fn resolve(
        fleet: &Fleet,
        selection: &Selection,
        subject: Subject,
        now_ms: i64,
    ) -> Result<Self, RequestError> {
        let catalogue =
            Catalogue { ledger: &fleet.ledger, subject, ledger_only: selection.at_ms.is_some() };
        let filter = Filter::parse(&selection.filter, catalogue).map_err(RequestError::Invalid)?;
        let mut parts = resolve_targets(fleet, &selection.targets)?;
        if subject == Subject::Ports {
            if filter.looks_at_gpus() {
                let reason =
                    "a filter on ports cannot name a GPU's field; name the GPU as a target";
                return Err(RequestError::Invalid(reason.to_owned()));
            }
            for (name, part) in &mut parts {
                let node = fleet.view(name, now_ms);
                part.ports =
                    node.map(|node| matching_ports(part, node, &filter)).unwrap_or_default();
            }
        } else if !filter.is_empty() {
            parts.retain_mut(|(name, part)| {
                fleet.view(name, now_ms).is_some_and(|node| narrow(part, node, &filter))
            });
        }
        Ok(Self { parts, everything: selection.targets.is_empty() && filter.is_empty() })
    }

    /// Refuses a filter that matches nothing, which is likely a typo.
    pub(crate) fn require_match(self) -> Result<Self, RequestError> {
        if !self.everything && self.parts.is_empty() {
            return Err(RequestError::NotFound("nothing matches the filter".to_owned()));
        }
        Ok(self)
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = (&str, &Part)> {
        self.parts.iter().map(|(name, part)| (name.as_str(), part))
    }

    pub(crate) fn part(&self, node: &str) -> Option<&Part> {
        let at = self.parts.binary_search_by(|(name, _)| natural_order(name, node)).ok()?;
        Some(&self.parts[at].1)
    }

    /// The nodes that were chosen whole, or that hold a chosen GPU, each with its chosen GPUs.
    pub(crate) fn nodes<'a>(
        &'a self,
        fleet: &'a Fleet,
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, Vec<&'a Slot>)> {
        self.parts().filter_map(move |(name, part)| {
            let node = fleet.view(name, now_ms)?;
            let slots: Vec<_> = part.slots_of(node).collect();
            (part.whole || !slots.is_empty()).then_some((node, slots))
        })
    }

    pub(crate) fn gpus<'a>(
        &'a self,
        fleet: &'a Fleet,
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, &'a Slot)> {
        self.nodes(fleet, now_ms)
            .flat_map(|(node, slots)| slots.into_iter().map(move |slot| (node, slot)))
    }

    pub(super) fn ports<'a>(
        &self,
        node: NodeView<'a>,
    ) -> impl Iterator<Item = (&'a NetworkPort, &'a PortHistory)> {
        let is_chosen = move |at| self.part(node.name).is_some_and(|part| part.ports.contains(&at));
        node.state.ports().enumerate().filter_map(move |(at, port)| is_chosen(at).then_some(port))
    }

    /// A GPU's findings are its own, and those of its node that affect it.
    pub(crate) fn findings<'a>(
        &'a self,
        fleet: &'a Fleet,
        rules: &'a [String],
        now_ms: i64,
    ) -> impl Iterator<Item = (NodeView<'a>, &'a FindingRecord)> {
        self.nodes(fleet, now_ms).flat_map(move |(node, slots)| {
            let all = slots.len() == node.state.slots.len();
            let selected = move |record: &&FindingRecord| {
                (rules.is_empty() || rules.contains(&record.finding.rule))
                    && (all || slots.iter().any(|slot| record.affects(slot)))
            };
            node.state
                .findings
                .iter()
                .map(|record| &**record)
                .filter(selected)
                .map(move |record| (node, record))
        })
    }

    /// Refuses a period in which the chosen GPUs have more single samples than one answer should hold.
    pub(crate) fn check_gpu_hours(
        &self,
        fleet: &Fleet,
        period: &Range<i64>,
        now_ms: i64,
    ) -> Result<(), RequestError> {
        self.check_gpu_hours_by(fleet, period, now_ms, |_, known| known.end - known.start)
    }

    /// Like `check_gpu_hours`, but `wanted_ms` says how much of a period is wanted for each GPU.
    pub(crate) fn check_gpu_hours_by(
        &self,
        fleet: &Fleet,
        period: &Range<i64>,
        now_ms: i64,
        wanted_ms: impl Fn(&Slot, Range<i64>) -> i64,
    ) -> Result<(), RequestError> {
        let known_since_ms =
            |slot: &Slot| Some(fleet.ledger.card(slot.card)?.stays.first()?.since_ms);
        let lengths = self.gpus(fleet, now_ms).filter_map(|(_, slot)| {
            Some(wanted_ms(slot, period.start.max(known_since_ms(slot)?)..period.end.min(now_ms)))
        });
        match lengths.map(|length_ms| length_ms.max(0) / HOUR).sum::<i64>() {
            ..=MAX_GPU_HOURS => Ok(()),
            hours => Err(RequestError::Invalid(format!(
                "that is {hours} GPU-hours of samples, and the limit is {MAX_GPU_HOURS}; give a `step` of 1h, or ask for less"
            ))),
        }
    }

    /// Whether an event concerns a chosen node, or a chosen slot or card. A move concerns both ends.
    pub(crate) fn covers(&self, event: &Event) -> bool {
        let includes = |part: &Part| {
            part.includes(event.pci(), event.card_id())
                || part.cards.contains(&event.replaced_card_id())
        };
        let origin =
            event.old_value().split_once('/').filter(|_| event.kind() == EventKind::GpuMoved);
        let has_left = |(node, slot)| self.part(node).is_some_and(|part| part.includes(slot, 0));
        self.everything
            || self.part(&event.node).is_some_and(includes)
            || origin.is_some_and(has_left)
    }

    /// Whether anything of a node is chosen. The whole fleet includes nodes that have left it.
    pub(crate) fn may_include(&self, node: &str) -> bool {
        self.everything || self.part(node).is_some()
    }

    pub(super) fn includes(&self, node: &str, slot: &str, card: u64) -> bool {
        self.everything || self.part(node).is_some_and(|part| part.includes(slot, card))
    }
}

/// Narrows a part to what matches, and returns whether anything does. A filter on GPUs chooses GPUs, never
/// a whole node, unless the node has none.
fn narrow(part: &mut Part, node: NodeView, filter: &Filter) -> bool {
    let node_row = node.row();
    let row = Row::new(node.ledger(), &node_row);
    if !filter.looks_at_gpus() || node.state.slots.is_empty() {
        return filter.matches(row);
    }
    let node = node.without_samples_unless(filter.needs_samples());
    let matching = part
        .slots_of(node)
        .filter(|slot| filter.matches(Row { gpu: Some(&node.gpu_row(slot)), ..row }));
    *part = Part { cards: matching.map(|slot| slot.card).collect(), ..Part::default() };
    !part.cards.is_empty()
}

/// The ports that match, of a whole node or of those that bear on the chosen GPUs.
fn matching_ports(part: &Part, node: NodeView, filter: &Filter) -> BTreeSet<usize> {
    let node_row = node.row();
    let matches = |(port, history)| {
        let port = node.without_samples_unless(filter.needs_samples()).port_row(port, history);
        let is_near = |slot: &Slot| port.nearest_gpus.iter().any(|gpu| gpu.slot == slot.facts.slot);
        (part.whole || part.slots_of(node).any(is_near))
            && filter.matches(Row { port: Some(&port), ..Row::new(node.ledger(), &node_row) })
    };
    node.state.ports().enumerate().filter_map(|(at, port)| matches(port).then_some(at)).collect()
}
