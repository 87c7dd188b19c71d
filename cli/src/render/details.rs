//! All that is known of some nodes, GPUs and cards.

use std::ops::Deref;

use gpuinv_model::{
    Table,
    answers::{
        self,
        details::{card_record, stay},
    },
    fields::{self, Gpu, GpuRow, Node, Subject, records},
    time,
};
use gpuinv_proto::v1::{self, Card, Fault, Finding, Obstacle};
use gpuinv_terminal::{details, escape, human::hanging, indented};

use super::{diag, jobs::card_jobs_text, tables::narrowed, ticket::describe_trouble};

const GPU_SUMMARY: [&str; 10] =
    ["pci", "index", "model", "state", "health", "obstacles", "util", "temp", "serial", "uuid"];
const FINDING_COLUMNS: [&str; 7] =
    ["pci", "rule", "severity", "since", "summary", "evidence", "muted"];

pub(crate) struct Details(pub answers::details::Details);

impl Deref for Details {
    type Target = answers::details::Details;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Details {
    pub(crate) fn table(&self) -> Table {
        fields::table(Gpu::fields(), self.gpus.iter().filter_map(GpuRow::from_message))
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
            self.jobs.get(&card.id).map(card_jobs_text).unwrap_or_default(),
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
