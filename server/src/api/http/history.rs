//! The routes that read the past.

use gpuinv_model::{
    DeviceClass,
    answers::{details::card_with_stays, reports, samples, table_of},
    fields::records,
    time::{HOUR, parse_zone, zone_name},
};
use gpuinv_proto::v1::*;
use gpuinv_terminal::Encoding;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    endpoint::{Call, Endpoint, Gives, Reply, endpoint},
    output::tables,
    parameters::{Age, Duration, EventKinds, Filter, Kind, Names, Targets, Time, select, time_ms},
    schemas,
};
use crate::{api::compression::Endless, error::RequestError};

/// How many past events come before the new ones, for a follower who has asked for no period.
const BRIEF_LIMIT: u32 = 100;

pub(super) fn endpoints() -> Vec<Endpoint> {
    let rows = |schema| Gives::Rows(schemas::named(schema));
    vec![
        endpoint(
            "GET /v1/events",
            "list_events",
            Gives::LimitedRows(schemas::named("Event")),
            events,
        ),
        endpoint("GET /v1/diff", "diff", rows("Event"), diff),
        endpoint("GET /v1/cards", "list_cards", rows("Card"), cards),
        endpoint("GET /v1/samples", "list_samples", rows("Sample"), samples),
        endpoint("GET /v1/reports/{kind}", "make_report", rows("ReportRow"), report),
    ]
}

fn invalid(message: &str) -> Reply {
    Err(RequestError::Invalid(message.to_owned()).into())
}

/// What happened, oldest first, as `gpuinv events`.
#[derive(Deserialize, JsonSchema)]
struct Events {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// From this time
    since: Option<Time>,
    /// Up to this time
    until: Option<Time>,
    /// Only these kinds
    #[serde(default)]
    kind: EventKinds,
    /// Only this many of the newest. The default and the most is 100,000; with `follow` and no `since` the default is 100
    limit: Option<u32>,
    /// Go on with new events as they come, as JSON lines or CSV
    #[serde(default)]
    follow: bool,
}

async fn events(mut call: Call, given: Events) -> Reply {
    let follow = given.follow;
    if follow && given.until.is_some() {
        return invalid("follow has no end; leave out until");
    }
    // An array that never closes could not be parsed.
    if follow && call.encoding == Encoding::Json {
        call.encoding = Encoding::Jsonl;
    }
    let request = ListEventsRequest {
        limit: given.limit.or((follow && given.since.is_none()).then_some(BRIEF_LIMIT)),
        selection: select(given.target, given.r#where, None),
        since_ms: time_ms(&call.service, given.since)?,
        until_ms: time_ms(&call.service, given.until)?,
        kinds: given.kind.0,
        follow,
        ..ListEventsRequest::default()
    };
    let parts = call.service.list_events(&call.caller, request).await?;
    let table = |part: ListEventsResponse| table_of(&part.events, records::event);
    let mut response = call.limited_rows(parts, |part| part.truncated, table).await?;
    if follow {
        response.extensions_mut().insert(Endless);
    }
    Ok(response)
}

/// What differs between the inventories of two times, as `gpuinv diff`.
#[derive(Deserialize, JsonSchema)]
struct Diff {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// The earlier time
    since: Time,
    /// The later time. The default is now
    until: Option<Time>,
}

async fn diff(call: Call, given: Diff) -> Reply {
    let request = DiffRequest {
        selection: select(given.target, given.r#where, None),
        from_ms: given.since.millis(&call.service)?,
        to_ms: time_ms(&call.service, given.until)?,
    };
    let parts = call.service.diff(&call.caller, request).await?;
    call.rows(parts, |part| table_of(&part.differences, records::event)).await
}

/// Cards and where they have been. A UUID or serial number also finds one that is in no slot.
#[derive(Deserialize, JsonSchema)]
struct Cards {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
}

async fn cards(call: Call, given: Cards) -> Reply {
    let request = ListCardsRequest { selection: select(given.target, given.r#where, None) };
    let parts = call.service.list_cards(&call.caller, request).await?;
    call.rows(parts, |part| table_of(&part.cards, card_with_stays)).await
}

/// Stored samples, node by node and oldest first, as `gpuinv samples`. It needs `target` or `where`.
#[derive(Deserialize, JsonSchema)]
struct Samples {
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// From this time. The default is an hour before `until`
    since: Option<Time>,
    /// Up to this time. The default is now
    until: Option<Time>,
    /// One row of means for each step of this length
    step: Option<Duration>,
    /// The metrics to give. The default is all
    #[serde(default)]
    columns: Names,
    /// Those of the GPUs' MIG devices
    #[serde(default)]
    mig: bool,
    /// Those of the nodes' network ports
    #[serde(default)]
    ports: bool,
}

async fn samples(call: Call, given: Samples) -> Reply {
    if given.target.0.is_empty() && given.r#where.0.is_empty() {
        return invalid("name a target, or give a filter as where");
    }
    let (devices, class) = match (given.mig, given.ports) {
        (true, true) => return invalid("ask for mig or for ports, and not for both"),
        (true, false) => (SampledDevices::Mig, DeviceClass::MigDevice),
        (false, true) => (SampledDevices::Ports, DeviceClass::NetworkPort),
        (false, false) => (SampledDevices::Unspecified, DeviceClass::Gpu),
    };
    let shown = samples::shown_columns(class, &given.columns.0, samples::EXTRA_COLUMNS);
    let shown = shown.map_err(RequestError::Invalid)?;
    let until_ms = time_ms(&call.service, given.until)?;
    let an_hour_before = until_ms.unwrap_or(call.service.now_ms()).saturating_sub(HOUR);
    let request = ListSamplesRequest {
        selection: select(given.target, given.r#where, None),
        since_ms: time_ms(&call.service, given.since)?.unwrap_or(an_hour_before),
        until_ms,
        step_ms: given.step.map(|step| step.0),
        devices: devices.into(),
    };
    let (parts, mut table) = (call.service.list_samples(&call.caller, request).await?, tables());
    call.rows(parts, move |part| {
        let mut table = table(part.table);
        table.retain_columns(|column, _| shown.is_empty() || shown.contains(&column.name));
        table
    })
    .await
}

/// A table that sums the fleet up, as `gpuinv report`.
#[derive(Deserialize, JsonSchema)]
struct Report {
    /// Which report
    kind: Kind<ReportKind>,
    #[serde(default)]
    target: Targets,
    #[serde(default)]
    r#where: Filter,
    /// One row for each value of these fields, such as `node` or `label.rack`; over a period also `day` or `month`
    #[serde(default)]
    by: Names,
    /// For a report on a period, its start
    since: Option<Time>,
    /// The end of that period. The default is now
    until: Option<Time>,
    /// A month such as `2026-12`, in place of `since` and `until`
    month: Option<String>,
    /// The zone of days, months and dates, such as `Europe/Berlin`. The default is the server's
    time_zone: Option<String>,
    /// For `summary` and `versions`: as it was at this time
    at: Option<Time>,
    /// For `idle`: how long a GPU must have done no work. The default is 30m
    r#for: Option<Age>,
    /// The report's columns to give. The default is all
    #[serde(default)]
    columns: Names,
    /// Sort by these columns. A leading `-` puts the highest first
    #[serde(default)]
    sort: Names,
    /// Only this many rows, after sorting
    limit: Option<u32>,
}

async fn report(call: Call, given: Report) -> Reply {
    let service = &call.service;
    // A machine whose zone has no name gives an empty one, which means UTC.
    let time_zone = given.time_zone.or_else(zone_name).unwrap_or_default();
    let zone = if time_zone.is_empty() { Ok(TimeZone::UTC) } else { parse_zone(&time_zone) };
    let zone = zone.map_err(RequestError::Invalid)?;
    let time_ms =
        |time: Option<Time>| time.map(|time| time.millis_in(service, zone.clone())).transpose();
    let mut request = MakeReportRequest {
        kind: given.kind.0.into(),
        selection: select(given.target, given.r#where, time_ms(given.at)?),
        group_by: given.by.0,
        since_ms: time_ms(given.since)?,
        until_ms: time_ms(given.until)?,
        time_zone,
        month: given.month,
        columns: given.columns.0,
        sort: given.sort.0,
        limit: given.limit,
    };
    let has_columns = !request.columns.is_empty();
    reports::check(&request, given.r#for.is_some()).map_err(RequestError::Invalid)?;
    if let Some(Age(length_ms)) = given.r#for {
        request.since_ms = Some(service.now_ms().saturating_sub(length_ms));
    }
    let (parts, mut table) = (service.make_report(&call.caller, request).await?, tables());
    call.rows(parts, move |part| {
        table(if has_columns { part.table } else { reports::with_period(part) })
    })
    .await
}
