//! Asks the server all that it knows of some targets.

use anyhow::Error;
use gpuinv_client::Client;
use gpuinv_model::answers::details::{self, Items, Source};
use gpuinv_proto::v1::{
    Card, Event, Finding, Gpu, ListCardsRequest, ListEventsRequest, ListFindingsRequest,
    ListGpusRequest, ListJobsRequest, ListJobsResponse, ListNodesRequest, Node,
};

use crate::{render::Details, selector_args::select_targets};

pub(crate) async fn fetch(client: &Client, targets: &[String]) -> anyhow::Result<Details> {
    details::Details::fetch(&Server(client), targets).await.map(Details)
}

pub(crate) async fn gpus_of(client: &Client, targets: Vec<String>) -> anyhow::Result<Vec<Gpu>> {
    Server(client).gpus(ListGpusRequest { selection: select_targets(targets) }).await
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
