//! All that is known of some nodes, GPUs and cards, as `gpuinv show` gives it.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_proto::v1::{
    self, Card, Event, EventKind, Fault, Finding, ListCardsRequest, ListEventsRequest,
    ListFindingsRequest, ListGpusRequest, ListJobsRequest, ListJobsResponse, ListNodesRequest,
    Selection, Stay, Suspect,
};

use super::{Document, diag, jobs::CardJobs};
use crate::{
    Target, Value,
    fields::{self, Gpu, GpuRow, Node, NodeRow, Subject, records},
    names::NodeNames,
};

/// The events that make up a card's history. Finding events are left out, since they repeat these.
const CARD_HISTORY: [EventKind; 11] = [
    EventKind::GpuAdded,
    EventKind::GpuMissing,
    EventKind::GpuReturned,
    EventKind::GpuMoved,
    EventKind::GpuReplaced,
    EventKind::Changed,
    EventKind::Fault,
    EventKind::Retired,
    EventKind::Cordoned,
    EventKind::Uncordoned,
    EventKind::Diag,
];

/// The calls that details are made of. Each gives the items of all parts of its answer.
pub trait Source: Sync {
    type Error;

    fn nodes(&self, request: ListNodesRequest) -> impl Items<v1::Node, Self::Error>;
    fn gpus(&self, request: ListGpusRequest) -> impl Items<v1::Gpu, Self::Error>;
    fn findings(&self, request: ListFindingsRequest) -> impl Items<Finding, Self::Error>;
    fn cards(&self, request: ListCardsRequest) -> impl Items<Card, Self::Error>;
    fn events(&self, request: ListEventsRequest) -> impl Items<Event, Self::Error>;
    fn jobs(&self, request: ListJobsRequest) -> impl Items<ListJobsResponse, Self::Error>;
}

pub trait Items<T, E>: Future<Output = Result<Vec<T>, E>> + Send {}
impl<T, E, F: Future<Output = Result<Vec<T>, E>> + Send> Items<T, E> for F {}

#[derive(Default)]
pub struct Details {
    /// Nodes with these names were asked for as a whole.
    pub named: BTreeSet<String>,
    pub nodes: Vec<v1::Node>,
    pub gpus: Vec<v1::Gpu>,
    /// All GPUs of the nodes.
    pub neighbours: Vec<v1::Gpu>,
    pub findings: Vec<Finding>,
    /// The cards that targets named directly.
    pub cards: Vec<Card>,
    pub history: Vec<Event>,
    /// By card.
    pub jobs: BTreeMap<u64, CardJobs>,
}

impl Details {
    pub async fn fetch<S: Source>(source: &S, targets: &[String]) -> Result<Self, S::Error> {
        let selection = || select(targets.to_vec());
        let nodes = source.nodes(ListNodesRequest { selection: selection() }).await?;
        let gpus = source.gpus(ListGpusRequest { selection: selection() }).await?;
        // A node's summary covers all its GPUs, also when only one was asked for.
        let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
        let mut neighbours = Vec::new();
        if !names.is_empty() {
            neighbours = source.gpus(ListGpusRequest { selection: select(names) }).await?;
        }
        let request =
            ListFindingsRequest { selection: selection(), rules: Vec::new(), include_muted: true };
        let findings = source.findings(request).await?;

        let named = named_nodes(targets, &nodes);
        let mut cards = source.cards(ListCardsRequest { selection: selection() }).await?;
        let in_named_nodes = gpus.iter().filter(|gpu| named.contains(&gpu.node));
        let in_named_nodes = BTreeSet::from_iter(in_named_nodes.map(|gpu| gpu.card_id));
        cards.retain(|card| !in_named_nodes.contains(&card.id));
        let mut history = Vec::new();
        if let Some(request) = history_request(&cards) {
            history = source.events(request).await?;
        }
        let mut jobs = BTreeMap::new();
        for card in &cards {
            jobs.insert(card.id, CardJobs::fetch(source, card, &history).await?);
        }
        Ok(Self { named, nodes, gpus, neighbours, findings, cards, history, jobs })
    }

    pub fn document(&self) -> Document<'_> {
        let node = |node: &v1::Node| {
            let record = fields::table(Node::fields(), self.node_row(node)).into_records().next();
            record.map(|record| record.with("faults", faults(&node.faults)))
        };
        let gpu = |gpu: &v1::Gpu| {
            let record =
                fields::table(Gpu::fields(), GpuRow::from_message(gpu)).into_records().next();
            record.map(|record| record.with("faults", faults(&gpu.faults)))
        };
        let card = |card: &Card| {
            card_with_stays(card)
                .with("diag_runs", self.events(card).filter_map(diag::run_record).collect())
                .with("speeds", card.speeds.iter().map(diag::speed_record).collect())
                .with("jobs", self.jobs.get(&card.id).map(CardJobs::records).into())
                .with("events", self.events(card).map(records::event).collect())
        };
        Document::new(Value::record([]))
            .with_list("nodes", self.nodes.iter().filter_map(node))
            .with_list("gpus", self.gpus.iter().filter_map(gpu))
            .with_list("cards", self.cards.iter().map(card))
            .with_list("findings", self.findings.iter().map(records::finding))
    }

    pub fn node_row<'a>(&'a self, node: &'a v1::Node) -> Option<NodeRow<'a>> {
        let own = self.neighbours.iter().filter(|gpu| gpu.node == node.name);
        NodeRow::from_message(node, own.filter_map(|gpu| gpu.facts.as_ref()).collect())
    }

    pub fn events(&self, card: &Card) -> impl Iterator<Item = &Event> {
        self.history
            .iter()
            .filter(move |event| [event.card_id, event.replaced_card_id].contains(&Some(card.id)))
    }
}

fn select(targets: Vec<String>) -> Option<Selection> {
    Some(Selection { targets, ..Selection::default() })
}

/// The nodes that the targets name as a whole.
fn named_nodes(targets: &[String], nodes: &[v1::Node]) -> BTreeSet<String> {
    let names: NodeNames = nodes.iter().map(|node| node.name.as_str()).collect();
    let targets = targets.iter().filter_map(|target| target.parse::<Target>().ok());
    let typed = targets.filter(|target| target.place.is_none()).flat_map(|target| target.names);
    typed.flat_map(|typed| names.candidates(&typed)).map(str::to_owned).collect()
}

pub(super) fn own_name(card: &Card) -> Option<String> {
    card.facts.as_ref().and_then(|facts| facts.uuid.clone().or(facts.serial.clone()))
}

/// A target that includes the card.
pub fn target_of(card: &Card) -> Option<String> {
    own_name(card).or_else(|| Some(card.stays.last()?.node.clone()))
}

fn history_request(cards: &[Card]) -> Option<ListEventsRequest> {
    let names: BTreeSet<_> = cards.iter().filter_map(target_of).collect();
    (!names.is_empty()).then(|| ListEventsRequest {
        selection: select(names.into_iter().collect()),
        kinds: CARD_HISTORY.map(Into::into).into(),
        ..ListEventsRequest::default()
    })
}

fn faults(faults: &[Fault]) -> Value {
    faults.iter().map(records::fault).collect()
}

/// A card, where it has been, and its recent faults.
pub fn card_with_stays(card: &Card) -> Value {
    card_record(card)
        .with("stays", card.stays.iter().map(stay).collect())
        .with("faults", faults(&card.faults))
}

pub fn card_record(card: &Card) -> Value {
    let facts = card.facts.clone().unwrap_or_default();
    let repair = facts.memory_repair.unwrap_or_default();
    let suspect = match card.trouble.as_ref().map(|trouble| trouble.suspect()) {
        Some(Suspect::Card) => Some("card"),
        Some(Suspect::Slot) => Some("slot"),
        Some(Suspect::Unspecified) | None => None,
    };
    Value::record([
        ("card", card.id.into()),
        ("uuid", facts.uuid.into()),
        ("serial", facts.serial.into()),
        ("model", facts.model.into()),
        ("part_number", facts.part_number.into()),
        ("vbios", facts.vbios.into()),
        ("retired", card.retired.into()),
        ("ecc_corrected_lifetime", card.ecc_corrected_lifetime.into()),
        ("ecc_uncorrected_lifetime", card.ecc_uncorrected_lifetime.into()),
        ("remapped_correctable", repair.remapped_correctable.into()),
        ("remapped_uncorrectable", repair.remapped_uncorrectable.into()),
        ("remap_failed", repair.remap_failed.into()),
        ("retired_pages", repair.retired_pages.into()),
        ("suspect", suspect.into()),
        ("suspect_evidence", card.trouble.as_ref().map(|trouble| &trouble.evidence).into()),
    ])
}

pub fn stay(stay: &Stay) -> Value {
    Value::record([
        ("node", (&stay.node).into()),
        ("pci", (&stay.slot).into()),
        ("since", Value::Time(stay.since_ms)),
        ("until", Value::time(stay.until_ms)),
    ])
}
