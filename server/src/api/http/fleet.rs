//! The routes that read the fleet at one moment.

use futures_util::{StreamExt, TryStreamExt, stream};
use gpuinv_model::{
    answers::{
        details::{Details, Items, Source},
        table_of,
    },
    fields::records,
};
use gpuinv_proto::v1::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    endpoint::{Call, Endpoint, Gives, Reply, endpoint},
    output::{object, tables},
    parameters::{Filter, Names, Targets, Time, select, time_ms},
    schemas,
};
use crate::{
    auth::Caller,
    error::RequestError,
    service::{Answer, Lane, Service},
};

pub(super) fn endpoints() -> Vec<Endpoint> {
    let listing = |route, name, schema, subject| {
        endpoint(route, name, Gives::Rows(schemas::named(schema)), move |call, listing| {
            list(call, subject, listing)
        })
    };
    vec![
        listing("GET /v1/gpus", "list_gpus", "Gpu", Subject::Gpus),
        listing("GET /v1/nodes", "list_nodes", "Node", Subject::Nodes),
        listing("GET /v1/ports", "list_ports", "Port", Subject::Ports),
        endpoint("GET /v1/fields", "list_fields", Gives::Rows(schemas::named("Field")), fields),
        endpoint(
            "GET /v1/findings",
            "list_findings",
            Gives::Rows(schemas::named("Finding")),
            findings,
        ),
        endpoint("GET /v1/rules", "list_rules", Gives::Rows(schemas::named("Rule")), rules),
        endpoint("GET /v1/show", "show", Gives::Object(schemas::named("Details")), show),
    ]
}

/// A row for each, or for each group of them, as the command of this name gives.
#[derive(Deserialize, JsonSchema)]
struct Listing {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// As it was at this time
    at: Option<Time>,
    /// The fields to give. The default is all
    #[serde(default)]
    columns: Names,
    /// The fields to sort by. A leading `-` puts the highest first
    #[serde(default)]
    sort: Names,
    /// Only this many rows
    limit: Option<u32>,
    /// One row for each combination of these fields. `columns` then takes `count`, and `sum`, `avg`, `min` and `max` as in `sum(memory)`
    #[serde(default)]
    by: Names,
}

async fn list(call: Call, subject: Subject, given: Listing) -> Reply {
    let request = QueryRequest {
        subject: subject.into(),
        selection: select(given.target, given.r#where, time_ms(&call.service, given.at)?),
        columns: given.columns.0,
        sort: given.sort.0,
        limit: given.limit,
        group_by: given.by.0,
    };
    let mut table = tables();
    call.rows(call.service.query(&call.caller, request).await?, move |part| table(part.table)).await
}

/// The fields that `where`, `columns`, `sort` and `by` can name, as `gpuinv fields`.
#[derive(Deserialize, JsonSchema)]
struct Fields {}

async fn fields(call: Call, _: Fields) -> Reply {
    let fields = call.service.list_fields(&call.caller, ListFieldsRequest {}).await?;
    call.rows(stream::iter([Ok(fields.table)]).boxed(), tables()).await
}

/// What is wrong, worst first, as `gpuinv health`.
#[derive(Deserialize, JsonSchema)]
struct Findings {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// Only findings of these rules
    #[serde(default)]
    rule: Names,
    /// Also muted findings: those that are accepted, cleared or under a cordon
    #[serde(default)]
    all: bool,
    /// As it was at this time
    at: Option<Time>,
}

async fn findings(call: Call, given: Findings) -> Reply {
    let request = ListFindingsRequest {
        selection: select(given.target, given.r#where, time_ms(&call.service, given.at)?),
        rules: given.rule.0,
        include_muted: given.all,
    };
    let parts = call.service.list_findings(&call.caller, request).await?;
    call.rows(parts, |part| table_of(&part.findings, records::finding)).await
}

/// The site's own health rules, as `gpuinv rule list`.
#[derive(Deserialize, JsonSchema)]
struct Rules {}

async fn rules(call: Call, _: Rules) -> Reply {
    let parts = call.service.list_rules(&call.caller, ListRulesRequest {}).await?;
    call.rows(parts, |part| table_of(&part.rules, records::site_rule)).await
}

/// All that is known of nodes or GPUs, and a card's whole life, as `gpuinv show`.
#[derive(Deserialize, JsonSchema)]
struct Show {
    target: Targets,
}

async fn show(call: Call, given: Show) -> Reply {
    let caller = call.caller.clone();
    call.in_one_turn(Lane::Details, |service, text| async move {
        let details = Details::fetch(&Reader(service, caller), &given.target.0).await?;
        object(&text, details.document())
    })
    .await
}

struct Reader(Service, Caller);

async fn all<P, T>(
    answer: impl Future<Output = Answer<P>>,
    items: fn(P) -> Vec<T>,
) -> Result<Vec<T>, RequestError> {
    answer.await?.map_ok(items).try_concat().await
}

impl Source for Reader {
    type Error = RequestError;

    fn nodes(&self, request: ListNodesRequest) -> impl Items<Node, RequestError> {
        all(self.0.list_nodes(&self.1, request), |part| part.nodes)
    }

    fn gpus(&self, request: ListGpusRequest) -> impl Items<Gpu, RequestError> {
        all(self.0.list_gpus(&self.1, request), |part| part.gpus)
    }

    fn findings(&self, request: ListFindingsRequest) -> impl Items<Finding, RequestError> {
        all(self.0.list_findings(&self.1, request), |part| part.findings)
    }

    fn cards(&self, request: ListCardsRequest) -> impl Items<Card, RequestError> {
        all(self.0.list_cards(&self.1, request), |part| part.cards)
    }

    fn events(&self, request: ListEventsRequest) -> impl Items<Event, RequestError> {
        all(self.0.list_events(&self.1, request), |part| part.events)
    }

    fn jobs(&self, request: ListJobsRequest) -> impl Items<ListJobsResponse, RequestError> {
        all(self.0.list_jobs(&self.1, request), |part| vec![part])
    }
}
