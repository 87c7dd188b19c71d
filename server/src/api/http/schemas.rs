//! The schemas of answers, made from the tables of fields and from the functions that make the records.

use gpuinv_model::{
    Column, DeviceClass, Metric, Value, ValueType,
    answers::{self, details, jobs::JobDetails, leases},
    fields::{self, Subject, records},
};
use gpuinv_proto::v1::{Allotment, Card, Changed, Event, Finding, Lease, SiteRule, Waiter};
use serde_json::{Map, Value as Json, json};

use crate::{query::Catalogue, state::Ledger};

pub(super) fn named(name: &str) -> Json {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

pub(super) fn all() -> Json {
    let with_lists = |mut schema: Json, lists: &[(&str, &str)]| {
        for (list, item) in lists {
            schema["properties"][list] = json!({ "type": "array", "items": named(item) });
        }
        schema
    };
    let allotments = [("nodes", "Allotment"), ("gpus", "Gpu")];
    let shown = [("nodes", "Node"), ("gpus", "Gpu"), ("cards", "Card"), ("findings", "Finding")];
    let field = Catalogue::of_gpus(&Ledger::default()).describe().into_records().next();
    let error = json!({ "error": { "type": "string", "description": "The cause" } });
    json!({
        "Allotment": of_record(leases::node_record(&Allotment::default())),
        "Card": of_record(details::card_with_stays(&Card::default())),
        "Changed": of_record(answers::changed(&Changed::default())),
        "Details": with_lists(of_record(details::Details::default().document().into_value()), &shown),
        "Error": { "type": "object", "properties": error, "required": ["error"] },
        "Event": of_record(records::event(&Event::default())),
        "Field": of_record(field.unwrap_or_default()),
        "Finding": of_record(records::finding(&Finding::default())),
        "Gpu": of_fields::<fields::Gpu>(),
        "Job": of_fields::<fields::Job>(),
        "JobDetails": { "allOf": [named("Job"), of_record(JobDetails::default().document().into_value())] },
        "Lease": with_lists(of_record(leases::lease(&Lease::default()).into_value()), &allotments),
        "Node": of_fields::<fields::Node>(),
        "Placement": with_lists(of_record(leases::placement(0, &[]).into_value()), &allotments),
        "Port": of_fields::<fields::Port>(),
        "Released": of_record(leases::released("", 0)),
        "ReportRow": { "type": "object", "description": "Its fields depend on the kind, and on `by`" },
        "Rule": of_record(records::site_rule(&SiteRule::default())),
        "Sample": of_samples(),
        "Waiter": of_record(leases::waiter(&(1, Waiter::default()))),
    })
}

/// No field is required, since `columns` chooses them.
fn of_fields<S: Subject>() -> Json {
    let property = |field: &fields::Field<S>| of_column(&field.column, field.help);
    json!({ "type": "object", "properties": Map::from_iter(S::fields().iter().map(property)) })
}

fn of_samples() -> Json {
    let place = [Column::new("time", ValueType::Time), Column::new("node", ValueType::Host)];
    let classes = [DeviceClass::Gpu, DeviceClass::MigDevice, DeviceClass::NetworkPort];
    let metrics = classes.into_iter().flat_map(DeviceClass::metrics).map(Metric::column);
    let properties =
        place.into_iter().chain(metrics).map(|column| of_column(&column, &column.name));
    json!({ "type": "object", "properties": Map::from_iter(properties), "required": ["time", "node"] })
}

fn of_column(column: &Column, help: &str) -> (String, Json) {
    let mut schema = match column.value_type {
        ValueType::Flag => json!({ "type": ["boolean", "null"] }),
        ValueType::Number => json!({ "type": ["number", "null"] }),
        ValueType::Bytes => json!({ "type": ["integer", "null"] }),
        ValueType::Time => json!({ "type": ["string", "null"], "format": "date-time" }),
        ValueType::List => json!({ "type": ["array", "null"] }),
        ValueType::Records => json!({ "type": ["array", "object", "null"] }),
        ValueType::Unspecified => json!({}),
        ValueType::Text | ValueType::Version | ValueType::Host | ValueType::Address => {
            json!({ "type": ["string", "null"] })
        }
    };
    let unit = if column.value_type == ValueType::Bytes { "bytes" } else { &column.unit };
    let help = if unit.is_empty() { help.to_owned() } else { format!("{help} ({unit})") };
    schema["description"] = help.into();
    (column.name.clone(), schema)
}

/// The record of an empty message has every name, and the types of the values that are always known.
fn of_record(record: Value) -> Json {
    let Value::Record(entries) = record else { return json!({ "type": "object" }) };
    let names = Vec::from_iter(entries.iter().map(|(name, _)| name.clone()));
    let property = |(name, value)| {
        let schema = match value {
            Value::Unknown => json!({ "description": "It may be null" }),
            Value::Flag(_) => json!({ "type": "boolean" }),
            Value::Integer(_) | Value::Bytes(_) => json!({ "type": "integer" }),
            Value::Number(_) => json!({ "type": "number" }),
            Value::Text(_) => json!({ "type": "string" }),
            Value::Time(_) => json!({ "type": "string", "format": "date-time" }),
            Value::List(_) => json!({ "type": "array" }),
            Value::Record(_) => json!({ "type": "object" }),
        };
        (name, schema)
    };
    let properties = Map::from_iter(entries.into_iter().map(property));
    json!({ "type": "object", "properties": properties, "required": names })
}
