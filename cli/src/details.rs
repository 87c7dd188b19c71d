//! Asks the server all that it knows of some targets.

use std::collections::BTreeMap;

use anyhow::Error;
use gpuinv_client::Client;
use gpuinv_model::answers::details::{self, Items, Source, target_of};
use gpuinv_program::NotFound;
use gpuinv_proto::v1::{
    Card, Event, EventKind, Finding, Gpu, ListCardsRequest, ListEventsRequest, ListFindingsRequest,
    ListGpusRequest, ListJobsRequest, ListJobsResponse, ListNodesRequest, Node, Selection,
};

use crate::{
    render::{Details, PastFacts},
    selector_args::select_targets,
};

pub(crate) async fn fetch(client: &Client, targets: &[String]) -> anyhow::Result<Details> {
    details::Details::fetch(&Server(client), targets).await.map(Details)
}

pub(crate) async fn gpus_of(client: &Client, targets: Vec<String>) -> anyhow::Result<Vec<Gpu>> {
    Server(client).gpus(ListGpusRequest { selection: select_targets(targets) }).await
}

/// Each card's facts at its faults. Reading the past is slow, so it is read once for the faults that have no
/// move and no new driver or VBIOS between them, and only for the newest of those.
pub(crate) async fn facts_at_faults(
    client: &Client,
    details: &Details,
) -> anyhow::Result<PastFacts> {
    const MAX_READS_PER_CARD: usize = 10;
    let may_change_facts = |event: &Event| match event.kind() {
        EventKind::GpuMoved | EventKind::GpuReturned | EventKind::GpuReplaced => true,
        _ => ["driver", "vbios"].contains(&event.field()),
    };
    let mut past = PastFacts::new();
    for card in &details.cards {
        let (Some(target), Some(first)) = (target_of(card), card.stays.first()) else { continue };
        let events = Vec::from_iter(details.events(card).cloned());
        let fault_times = |events: &[Event]| {
            let faults = events.iter().filter(|event| event.kind() == EventKind::Fault);
            Vec::from_iter(faults.map(|event| event.time_ms))
        };
        let groups = events.rsplit(may_change_facts).map(fault_times);
        for times_ms in groups.filter(|times| !times.is_empty()).take(MAX_READS_PER_CARD) {
            // The kernel's log can tell of a fault earlier in the boot in which the card was first seen.
            let at_ms = Some(times_ms[0].max(first.since_ms));
            let selection =
                Some(Selection { targets: vec![target.clone()], at_ms, filter: String::new() });
            let gpus = Server(client).gpus(ListGpusRequest { selection }).await?;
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

/// For each card that has left its last node, that node as it was just before.
pub(crate) async fn last_machines(
    client: &Client,
    details: &Details,
) -> anyhow::Result<BTreeMap<u64, Node>> {
    let mut machines = BTreeMap::new();
    for card in &details.cards {
        let Some(stay) = card.stays.last() else { continue };
        let Some(until_ms) = stay.until_ms else { continue };
        let (targets, at_ms) = (vec![stay.node.clone()], Some(stay.since_ms.max(until_ms - 1)));
        let selection = Some(Selection { targets, at_ms, filter: String::new() });
        match Server(client).nodes(ListNodesRequest { selection }).await {
            Err(error) if error.is::<NotFound>() => {}
            nodes => machines.extend(nodes?.pop().map(|node| (card.id, node))),
        }
    }
    Ok(machines)
}

struct Server<'a>(&'a Client);

impl Source for Server<'_> {
    type Error = Error;

    fn nodes(&self, request: ListNodesRequest) -> impl Items<Node, Error> {
        async { self.0.all(self.0.fleet().list_nodes(request), |part| part.nodes).await }
    }

    fn gpus(&self, request: ListGpusRequest) -> impl Items<Gpu, Error> {
        async { self.0.all(self.0.fleet().list_gpus(request), |part| part.gpus).await }
    }

    fn findings(&self, request: ListFindingsRequest) -> impl Items<Finding, Error> {
        async { self.0.all(self.0.fleet().list_findings(request), |part| part.findings).await }
    }

    fn cards(&self, request: ListCardsRequest) -> impl Items<Card, Error> {
        async { self.0.all(self.0.history().list_cards(request), |part| part.cards).await }
    }

    fn events(&self, request: ListEventsRequest) -> impl Items<Event, Error> {
        async { self.0.all(self.0.history().list_events(request), |part| part.events).await }
    }

    fn jobs(&self, request: ListJobsRequest) -> impl Items<ListJobsResponse, Error> {
        async { self.0.parts(self.0.jobs().list_jobs(request)).await }
    }
}
