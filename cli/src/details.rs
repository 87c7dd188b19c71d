//! Asks the server all that it knows of some targets.

use std::collections::BTreeSet;

use gpuinv_client::Client;
use gpuinv_model::{Target, names::NodeNames};
use gpuinv_proto::v1::{
    self, EventKind, ListCardsRequest, ListEventsRequest, ListFindingsRequest, ListGpusRequest,
    ListNodesRequest,
};

use crate::{render::Details, selector_args::select_targets};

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

pub(crate) async fn fetch(client: &Client, targets: &[String]) -> anyhow::Result<Details> {
    let selection = || select_targets(targets.to_vec());
    let request = ListNodesRequest { selection: selection() };
    let nodes = client.all(client.fleet().list_nodes(request), |part| part.nodes).await?;
    let gpus = gpus_of(client, targets.to_vec()).await?;
    // A node's summary covers all its GPUs, also when only one was asked for.
    let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
    let neighbours = if names.is_empty() { Vec::new() } else { gpus_of(client, names).await? };
    let request =
        ListFindingsRequest { selection: selection(), rules: Vec::new(), include_muted: true };
    let findings = client.all(client.fleet().list_findings(request), |part| part.findings).await?;

    let named = named_nodes(targets, &nodes);
    let is_in_named_node = |card: &v1::Card| {
        gpus.iter().any(|gpu| gpu.card_id == card.id && named.contains(&gpu.node))
    };
    let request = ListCardsRequest { selection: selection() };
    let mut cards = client.all(client.history().list_cards(request), |part| part.cards).await?;
    cards.retain(|card| !is_in_named_node(card));
    let history = history(client, &cards).await?;
    Ok(Details { named, nodes, gpus, neighbours, findings, cards, history })
}

/// The nodes that the targets name as a whole.
fn named_nodes(targets: &[String], nodes: &[v1::Node]) -> BTreeSet<String> {
    let names: NodeNames = nodes.iter().map(|node| node.name.as_str()).collect();
    let targets = targets.iter().filter_map(|target| target.parse::<Target>().ok());
    let typed = targets.filter(|target| target.place.is_none()).flat_map(|target| target.names);
    typed.flat_map(|typed| names.candidates(&typed)).map(str::to_owned).collect()
}

pub(crate) async fn gpus_of(client: &Client, targets: Vec<String>) -> anyhow::Result<Vec<v1::Gpu>> {
    let request = ListGpusRequest { selection: select_targets(targets) };
    client.all(client.fleet().list_gpus(request), |part| part.gpus).await
}

async fn history(client: &Client, cards: &[v1::Card]) -> anyhow::Result<Vec<v1::Event>> {
    let name = |card: &v1::Card| {
        let named =
            card.facts.as_ref().and_then(|facts| facts.uuid.clone().or(facts.serial.clone()));
        named.or_else(|| Some(card.stays.last()?.node.clone()))
    };
    let names: BTreeSet<_> = cards.iter().filter_map(name).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let request = ListEventsRequest {
        selection: select_targets(names),
        kinds: CARD_HISTORY.map(Into::into).into(),
        ..ListEventsRequest::default()
    };
    client.all(client.history().list_events(request), |part| part.events).await
}
