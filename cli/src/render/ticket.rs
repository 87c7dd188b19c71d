//! A card's page in Markdown, to paste into a return ticket.

use std::collections::BTreeMap;

use gpuinv_model::{
    Column, Metric, MetricKind, Table, Value, ValueType,
    answers::details::stay,
    fields::{Field, Gpu, GpuRow, Node, Subject, records},
    time,
};
use gpuinv_proto::v1::{self, Card, Event, EventKind, GpuFacts, Suspect};
use gpuinv_terminal::{human, markdown};

use super::{Details, diag, tables::narrowed};

const IDENTITY: [&str; 9] = [
    "model",
    "serial",
    "uuid",
    "part_number",
    "pci_id",
    "pcie_serial",
    "memory",
    "vbios",
    "driver",
];
const MACHINE: [&str; 6] = ["name", "product", "chassis_serial", "cpu", "os", "kernel"];
/// A ticket has only the newest of a card's faults, and of its runs of the tests.
const MAX_ROWS: usize = 50;

/// A card's facts at the time of a fault, by the card and that time.
pub(crate) type PastFacts = BTreeMap<(u64, i64), GpuFacts>;

/// `former` is the node that the card has left.
pub(crate) fn ticket(
    details: &Details,
    card: &Card,
    past: &PastFacts,
    former: Option<&v1::Node>,
) -> String {
    let facts = card.facts.clone().unwrap_or_default();
    let seat = details.gpus.iter().find(|gpu| gpu.card_id == card.id);
    let gpu = seat.and_then(GpuRow::from_message).unwrap_or_else(|| GpuRow::new("", &facts));
    let node =
        details.nodes.iter().find(|node| Some(&node.name) == card.stays.last().map(|it| &it.node));
    let machine = former
        .or(node)
        .and_then(|node| details.node_row(node))
        .map(|row| known_fields::<Node>(&row, |field| MACHINE.contains(&field.name())));
    // Labels may hold prices and owners, and the page is for a vendor.
    let identity = known_fields::<Gpu>(&gpu, |field| IDENTITY.contains(&field.name()));
    let findings = details.findings.iter().filter(|finding| finding.card_id == Some(card.id));
    let findings = Table::from_records(findings.map(records::finding));
    let findings = narrowed(findings, &["rule", "severity", "since", "summary", "evidence"]);
    let of_kind = |kind| Vec::from_iter(details.events(card).filter(|event| event.kind() == kind));
    let (faults, runs) = (of_kind(EventKind::Fault), of_kind(EventKind::Diag));
    let fault = |event: &&Event| fault_record(card, event, past);
    let is_history = |event: &&Event| {
        ![EventKind::Fault, EventKind::Diag].contains(&event.kind())
            && !event.field().starts_with("label")
    };
    let history = Vec::from_iter(details.events(card).filter(is_history));

    let name = facts.serial.as_ref().or(facts.uuid.as_ref()).map_or("", String::as_str);
    let title = markdown::text(format!("{} {name}", facts.model()).trim());
    let now = time::local_with_offset(time::now_ms());
    [
        format!("# GPU {title}\n\nAs of {now}. All times are in that zone.\n"),
        section("Identity", pairs(identity), "Nothing is known."),
        section("Its last machine", pairs(machine.unwrap_or_default()), "It is no longer listed."),
        section("Open findings", findings, "None."),
        newest("Faults", &faults, |events| Table::from_records(events.iter().map(fault))),
        section("Counters, as last read", pairs(counters(card, &gpu)), "None were read."),
        newest("Tests", &runs, |events| diag::runs_table(events.iter().copied())),
        section("Latest speeds", diag::speeds_table(&card.speeds), ""),
        format!("\n## Card or slot\n\n{}\n", markdown::text(&describe_trouble(card))),
        section("Where it has been", Table::from_records(card.stays.iter().map(stay)), ""),
        newest("History", &history, |events| {
            let table = Table::from_records(events.iter().copied().map(records::event));
            narrowed(table, &["time", "kind", "node", "summary"])
        }),
    ]
    .concat()
}

/// Whether the trouble followed the card or stayed with the slot, and what shows that.
pub(super) fn describe_trouble(card: &Card) -> String {
    let Some(trouble) = &card.trouble else {
        return "No fault of the hardware, and no failed test, is on record.".to_owned();
    };
    let conclusion = match trouble.suspect() {
        Suspect::Card => "The trouble goes with the card.",
        Suspect::Slot => "The trouble stayed with the slot.",
        Suspect::Unspecified => "It is not known yet whether the card or the slot is at fault.",
    };
    format!("{conclusion} {}", trouble.evidence)
}

fn fault_record(card: &Card, event: &Event, past: &PastFacts) -> Value {
    let then = past.get(&(card.id, event.time_ms));
    Value::record([
        ("time", Value::Time(event.time_ms)),
        ("node", (&event.node).into()),
        ("pci", (&event.pci).into()),
        ("driver", then.and_then(|facts| facts.driver_version.as_ref()).into()),
        ("vbios", then.and_then(|facts| facts.vbios.as_ref()).into()),
        ("fault", (&event.summary).into()),
    ])
}

/// The card's own counts, and while it is in a slot those since its driver loaded.
fn counters(card: &Card, gpu: &GpuRow) -> Vec<(String, String)> {
    let lifetime = [
        ("ecc_corrected_lifetime", card.ecc_corrected_lifetime),
        ("ecc_uncorrected_lifetime", card.ecc_uncorrected_lifetime),
    ];
    let is_other_counter = |field: &Field<Gpu>| {
        let metric = Metric::ALL.iter().find(|metric| metric.name() == field.name());
        let counts_errors =
            |&metric: &Metric| metric.kind() == MetricKind::Counter && metric != Metric::Energy;
        let is_lifetime = lifetime.iter().any(|(name, _)| *name == field.name());
        field.section == "Memory repair" || metric.is_some_and(counts_errors) && !is_lifetime
    };
    let known = lifetime.into_iter().filter_map(|(name, it)| Some((name.into(), it?.to_string())));
    known.chain(known_fields::<Gpu>(gpu, is_other_counter)).collect()
}

fn known_fields<S: Subject>(
    row: &S::Row<'_>,
    is_wanted: impl Fn(&Field<S>) -> bool,
) -> Vec<(String, String)> {
    let pair = |field: &Field<S>| {
        let value = Some(field.value(row)).filter(Value::is_known)?;
        // A table escapes text itself.
        let text = match value {
            Value::Text(text) => text,
            other => human::cell(&field.column, &other),
        };
        Some((field.name().to_owned(), text))
    };
    S::fields().iter().filter(|field| is_wanted(field)).filter_map(pair).collect()
}

fn pairs(pairs: Vec<(String, String)>) -> Table {
    Table {
        columns: ["field", "value"].map(|name| Column::new(name, ValueType::Text)).into(),
        rows: pairs.into_iter().map(|(name, value)| vec![name.into(), value.into()]).collect(),
    }
}

fn newest(heading: &str, events: &[&Event], tabulate: impl Fn(&[&Event]) -> Table) -> String {
    let left_out = events.len().saturating_sub(MAX_ROWS);
    let text = section(heading, tabulate(&events[left_out..]), "None.");
    match left_out {
        0 => text,
        _ => format!("{text}\nThese are the newest of {}.\n", events.len()),
    }
}

/// An empty table is left out with its heading if `when_empty` is empty too.
fn section(heading: &str, table: Table, when_empty: &str) -> String {
    match (table.rows.is_empty(), when_empty) {
        (true, "") => String::new(),
        (true, _) => format!("\n## {heading}\n\n{when_empty}\n"),
        (false, _) => format!("\n## {heading}\n\n{}", markdown::table(&table)),
    }
}
