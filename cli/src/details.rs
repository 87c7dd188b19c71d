//! Asks the server all that it knows of some targets.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_client::Client;
use gpuinv_model::{Target, diag, names::NodeNames, time};
use gpuinv_proto::v1::{
    self, DiagOutcome, EventKind, ListCardsRequest, ListEventsRequest, ListFindingsRequest,
    ListGpusRequest, ListJobsRequest, ListNodesRequest, Selection,
};

use crate::{
    jobs,
    render::{CardJobs, Details, PastFacts},
    selector_args::select_targets,
};

/// The newest jobs of one card that are shown.
const MAX_JOBS: u32 = 100;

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
    let mut jobs = BTreeMap::new();
    for card in &cards {
        jobs.insert(card.id, jobs_since_test(client, card, &history).await?);
    }
    Ok(Details { named, nodes, gpus, neighbours, findings, cards, history, jobs })
}

/// The jobs whose results a failed test would put in doubt.
async fn jobs_since_test(
    client: &Client,
    card: &v1::Card,
    history: &[v1::Event],
) -> anyhow::Result<CardJobs> {
    let own = history.iter().filter(|event| event.card_id == Some(card.id));
    let runs = own.filter_map(|event| event.diag_run.as_ref());
    let passed_ms =
        runs.filter(|run| diag::verdict(run) == DiagOutcome::Passed).map(|run| run.end_ms).max();
    let placed = card.stays.last().filter(|stay| stay.until_ms.is_none());
    let Some(target) = own_name(card).or(placed.map(|stay| format!("{}/{}", stay.node, stay.slot)))
    else {
        return Ok(CardJobs::default());
    };
    // The test's own lease or process ends a moment after it.
    let filter = passed_ms.map(|time_ms| {
        let [passed, later] = [time_ms, time_ms + time::MINUTE].map(time::rfc3339);
        format!("running or start >= {passed} or end > {later}")
    });
    let selection =
        Selection { targets: vec![target], filter: filter.unwrap_or_default(), at_ms: None };
    let request = ListJobsRequest {
        selection: Some(selection),
        since_ms: passed_ms,
        limit: Some(MAX_JOBS),
        ..ListJobsRequest::default()
    };
    let (table, truncated) = jobs::list(client, request).await?;
    Ok(CardJobs { table, truncated, passed_ms })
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

/// Each card's facts at its faults. Reading the past is slow, so it is read once for the faults that have no
/// move and no new driver or VBIOS between them, and only for the newest of those.
pub(crate) async fn facts_at_faults(
    client: &Client,
    details: &Details,
) -> anyhow::Result<PastFacts> {
    const MAX_READS_PER_CARD: usize = 10;
    let may_change_facts = |event: &v1::Event| match event.kind() {
        EventKind::GpuMoved | EventKind::GpuReturned | EventKind::GpuReplaced => true,
        _ => ["driver", "vbios"].contains(&event.field()),
    };
    let mut past = PastFacts::new();
    for card in &details.cards {
        let (Some(target), Some(first)) = (target_of(card), card.stays.first()) else { continue };
        let events = Vec::from_iter(details.events(card).cloned());
        let fault_times = |events: &[v1::Event]| {
            let faults = events.iter().filter(|event| event.kind() == EventKind::Fault);
            Vec::from_iter(faults.map(|event| event.time_ms))
        };
        let groups = events.rsplit(may_change_facts).map(fault_times);
        for times_ms in groups.filter(|times| !times.is_empty()).take(MAX_READS_PER_CARD) {
            // The kernel's log can tell of a fault earlier in the boot in which the card was first seen.
            let at_ms = Some(times_ms[0].max(first.since_ms));
            let selection =
                Some(v1::Selection { targets: vec![target.clone()], at_ms, filter: String::new() });
            let request = ListGpusRequest { selection };
            let gpus = client.all(client.fleet().list_gpus(request), |part| part.gpus).await?;
            if let Some(facts) =
                gpus.into_iter().find(|gpu| gpu.card_id == card.id).and_then(|gpu| gpu.facts)
            {
                past.extend(
                    times_ms.into_iter().map(|time_ms| ((card.id, time_ms), facts.clone())),
                );
            }
        }
    }
    Ok(past)
}

fn own_name(card: &v1::Card) -> Option<String> {
    card.facts.as_ref().and_then(|facts| facts.uuid.clone().or(facts.serial.clone()))
}

/// A target that includes the card.
fn target_of(card: &v1::Card) -> Option<String> {
    own_name(card).or_else(|| Some(card.stays.last()?.node.clone()))
}

async fn history(client: &Client, cards: &[v1::Card]) -> anyhow::Result<Vec<v1::Event>> {
    let names: BTreeSet<_> = cards.iter().filter_map(target_of).collect();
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
