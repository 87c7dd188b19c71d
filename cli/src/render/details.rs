//! All that is known of some nodes, GPUs and cards.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::{
    Table, Value,
    fields::{self, Gpu, GpuRow, Node, NodeRow, Subject, records},
    time,
};
use gpuinv_proto::v1::{self, Card, Event, Fault, Finding, Obstacle, Stay, Suspect};
use gpuinv_terminal::{details, escape, human::hanging, indented};

use super::{CardJobs, diag, tables::narrowed, ticket::describe_trouble};

const GPU_SUMMARY: [&str; 10] =
    ["pci", "index", "model", "state", "health", "obstacles", "util", "temp", "serial", "uuid"];
const FINDING_COLUMNS: [&str; 7] =
    ["pci", "rule", "severity", "since", "summary", "evidence", "muted"];

pub(crate) struct Details {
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
    pub(crate) fn table(&self) -> Table {
        fields::table(Gpu::fields(), self.gpus.iter().filter_map(GpuRow::from_message))
    }

    pub(crate) fn document(&self) -> Value {
        let faults = |faults: &[Fault]| faults.iter().map(records::fault).collect();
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
            card_record(card)
                .with("stays", card.stays.iter().map(stay).collect())
                .with("faults", faults(&card.faults))
                .with("diag_runs", self.events(card).filter_map(diag::run_record).collect())
                .with("speeds", card.speeds.iter().map(diag::speed_record).collect())
                .with("jobs", self.jobs.get(&card.id).map(CardJobs::records).into())
                .with("events", self.events(card).map(records::event).collect())
        };
        Value::record([
            ("nodes", self.nodes.iter().filter_map(node).collect()),
            ("gpus", self.gpus.iter().filter_map(gpu).collect()),
            ("cards", self.cards.iter().map(card).collect()),
            ("findings", self.findings.iter().map(records::finding).collect()),
        ])
    }

    pub(crate) fn text(&self) -> String {
        let nodes = self
            .nodes
            .iter()
            .filter(|node| self.named.contains(&node.name))
            .map(|node| self.node_text(node));
        let all: Vec<_> = nodes.chain(self.cards.iter().map(|card| self.card_text(card))).collect();
        if all.is_empty() {
            "It is retired. `gpuinv events` and `gpuinv samples` have its past.\n".to_owned()
        } else {
            all.join("\n")
        }
    }

    pub(super) fn node_row<'a>(&'a self, node: &'a v1::Node) -> Option<NodeRow<'a>> {
        let own = self.neighbours.iter().filter(|gpu| gpu.node == node.name);
        NodeRow::from_message(node, own.filter_map(|gpu| gpu.facts.as_ref()).collect())
    }

    pub(crate) fn events(&self, card: &Card) -> impl Iterator<Item = &Event> {
        self.history
            .iter()
            .filter(move |event| [event.card_id, event.replaced_card_id].contains(&Some(card.id)))
    }

    fn findings(&self, concerns: impl Fn(&&Finding) -> bool) -> String {
        let table =
            Table::from_records(self.findings.iter().filter(concerns).map(records::finding));
        indented("Findings", narrowed(table, &FINDING_COLUMNS))
    }

    fn node_text(&self, node: &v1::Node) -> String {
        let columns = fields::select::<Gpu>(&GPU_SUMMARY).unwrap_or_default();
        let gpus =
            self.gpus.iter().filter(|gpu| gpu.node == node.name).filter_map(GpuRow::from_message);
        heading(&format!("Node {}", node.name), node.stale, node.last_seen_ms)
            + &self.findings(|finding| finding.node == node.name)
            + &self.node_row(node).map(|row| details(Node::fields(), &row)).unwrap_or_default()
            + &indented("Its GPUs", fields::table(&columns, gpus))
            + &faults(&node.faults)
    }

    fn card_text(&self, card: &Card) -> String {
        let seats =
            self.gpus.iter().filter(|gpu| gpu.card_id == card.id).filter_map(GpuRow::from_message);
        let seated: String = seats.map(|row| self.gpu_text(&row)).collect();
        let others = self.events(card).filter(|event| event.diag_run.is_none());
        let history = Table::from_records(others.map(records::event));
        [
            if seated.is_empty() { loose_card_text(card) } else { seated },
            memory_errors(card),
            trouble(card),
            indented("Where it has been", Table::from_records(card.stays.iter().map(stay))),
            faults(&card.faults),
            diag::card_text(self.events(card), &card.speeds),
            self.jobs.get(&card.id).map(CardJobs::text).unwrap_or_default(),
            indented("History", narrowed(history, &["time", "kind", "node", "summary", "author"])),
        ]
        .concat()
    }

    fn gpu_text(&self, gpu: &GpuRow) -> String {
        let reasons: Vec<_> = gpu.obstacles.iter().map(|obstacle| explain(obstacle, gpu)).collect();
        let availability = match reasons.is_empty() {
            true => "  Available\n".to_owned(),
            false => hanging("  Not available: ", &escape(&reasons.join("; "))),
        };
        heading(&format!("GPU {}/{}", gpu.node, gpu.facts.slot), gpu.stale, gpu.last_seen_ms)
            + &availability
            + &self.findings(|finding| {
                finding.node == gpu.node
                    && finding.card_id.is_none_or(|card| Some(card) == gpu.card)
            })
            + &details(Gpu::fields(), gpu)
    }
}

/// The facts that belong to the card itself, and not to its slot.
fn loose_card_text(card: &Card) -> String {
    let is_lasting = |field: &&fields::Field<Gpu>| {
        ["Hardware", "Memory repair"].contains(&field.section)
            || ["uuid", "serial", "pcie_serial", "vbios"].contains(&field.name())
    };
    let lasting: Vec<_> = Gpu::fields().iter().filter(is_lasting).cloned().collect();
    let facts = card.facts.clone().unwrap_or_default();
    format!("Card {}, which is in no slot\n", card.id)
        + &details(&lasting, &GpuRow::new("", &facts))
}

fn memory_errors(card: &Card) -> String {
    let counters = ["ecc_corrected_lifetime", "ecc_uncorrected_lifetime"];
    let table = narrowed(Table::from_records([card_record(card)]), &counters);
    if table.columns.is_empty() {
        return String::new();
    }
    indented("Memory errors, as last read", table)
}

fn trouble(card: &Card) -> String {
    if card.trouble.is_none() {
        return String::new();
    }
    format!("  Card or slot\n{}", hanging("    ", &escape(&describe_trouble(card))))
}

fn explain(obstacle: Obstacle, gpu: &GpuRow) -> String {
    match (obstacle, gpu.cordon) {
        (Obstacle::Stale, _) => "its node is stale".to_owned(),
        (Obstacle::NotOk, _) => format!("its state is {}", gpu.facts.state().name()),
        (Obstacle::Unhealthy, _) => "it has a critical finding".to_owned(),
        (Obstacle::Cordoned, Some(cordon)) => {
            let until = if cordon.until_verified { " until it passes the full tests" } else { "" };
            format!("{} cordoned it{until} ({})", cordon.author, cordon.reason)
        }
        (Obstacle::Leased, _) => format!("it is held by lease {}", gpu.leases.join(", ")),
        (Obstacle::Split, _) => "it is split by MIG".to_owned(),
        (Obstacle::Busy, _) if gpu.own_processes().next().is_some() => {
            "a process runs on it".to_owned()
        }
        (Obstacle::Busy, _) if !gpu.holders.is_empty() => {
            format!("{} holds it", gpu.holders[0].describe())
        }
        (Obstacle::Busy, _) => {
            "it is or may be in use, by processes that its agent cannot see".to_owned()
        }
        (Obstacle::Fabric, _) => "it has not joined its NVLink fabric".to_owned(),
        (Obstacle::Prohibited, _) => "its compute mode is prohibited".to_owned(),
        (Obstacle::Paused, _) => "its agent is paused".to_owned(),
        (other, _) => format!("it is {}", other.name()),
    }
}

fn card_record(card: &Card) -> Value {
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

pub(super) fn stay(stay: &Stay) -> Value {
    Value::record([
        ("node", (&stay.node).into()),
        ("pci", (&stay.slot).into()),
        ("since", Value::Time(stay.since_ms)),
        ("until", Value::time(stay.until_ms)),
    ])
}

fn heading(title: &str, stale: bool, last_seen_ms: Option<i64>) -> String {
    let warning = match last_seen_ms {
        _ if !stale => String::new(),
        Some(time_ms) => format!(" (stale, as of {})", time::local(time_ms, false)),
        None => " (has never reported)".to_owned(),
    };
    format!("{}{warning}\n", escape(title))
}

fn faults(faults: &[Fault]) -> String {
    indented("Recent faults", Table::from_records(faults.iter().map(records::fault)))
}
