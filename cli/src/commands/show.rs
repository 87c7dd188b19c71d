//! `gpuinv show`

use clap::Args;
use gpuinv_model::{
    Table, Value,
    fields::{self, Gpu, GpuRow, Node, NodeRow, Subject, records},
    time,
};
use gpuinv_proto::v1::{self, Fault, ListGpusRequest, ListNodesRequest, Selection};
use gpuinv_terminal::{Output, details, escape, indented};

use crate::client::Client;

const GPU_SUMMARY: [&str; 10] =
    ["pci", "index", "model", "state", "util", "memory_used", "temp", "power", "serial", "uuid"];

/// Show all that is known of a node or a GPU
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv show gpu01\n  gpuinv show gpu01/3\n  gpuinv show 1654123456789"
)]
pub(super) struct Show {
    /// A node, a host list, NODE/PCI, NODE/INDEX, a UUID or a serial number
    #[arg(value_name = "TARGET", required = true)]
    targets: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Show {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let nodes = nodes(client, self.targets.clone()).await?;
        let gpus = gpus(client, self.targets.clone()).await?;
        // A node's row tells of all its GPUs, also when only one was asked for.
        let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
        let neighbours =
            if names.is_empty() { Vec::new() } else { self::gpus(client, names).await? };
        let node_rows = || {
            nodes.iter().filter_map(|node| {
                let own = neighbours.iter().filter(|gpu| gpu.node == node.name);
                NodeRow::from_message(node, own.filter_map(|gpu| gpu.facts.as_ref()).collect())
            })
        };
        let gpu_table =
            || fields::table(Gpu::fields(), gpus.iter().filter_map(GpuRow::from_message));
        let text = || {
            let named = named_nodes(&self.targets);
            let each = nodes.iter().zip(node_rows()).map(|(node, row)| {
                let own = gpus.iter().filter(|gpu| gpu.node == node.name);
                match named.contains(&node.name) {
                    true => describe_node(node, &row, own),
                    false => own.map(describe_gpu).collect::<Vec<_>>().join("\n"),
                }
            });
            each.collect::<Vec<_>>().join("\n")
        };
        let document = || {
            let node_faults = nodes.iter().map(|node| &node.faults[..]);
            Value::record([
                ("nodes", with_faults(fields::table(Node::fields(), node_rows()), node_faults)),
                ("gpus", with_faults(gpu_table(), gpus.iter().map(|gpu| &gpu.faults[..]))),
            ])
        };
        self.output.document(text, document, gpu_table)
    }
}

async fn nodes(client: &Client, targets: Vec<String>) -> anyhow::Result<Vec<v1::Node>> {
    let request = ListNodesRequest { selection: Some(Selection { targets }) };
    Ok(client
        .all(client.fleet().list_nodes(request))
        .await?
        .into_iter()
        .flat_map(|part| part.nodes)
        .collect())
}

async fn gpus(client: &Client, targets: Vec<String>) -> anyhow::Result<Vec<v1::Gpu>> {
    let request = ListGpusRequest { selection: Some(Selection { targets }) };
    Ok(client
        .all(client.fleet().list_gpus(request))
        .await?
        .into_iter()
        .flat_map(|part| part.gpus)
        .collect())
}

fn named_nodes(targets: &[String]) -> Vec<String> {
    let targets = targets.iter().filter_map(|target| target.parse::<gpuinv_model::Target>().ok());
    targets.filter(|target| target.place.is_none()).flat_map(|target| target.names).collect()
}

fn with_faults<'a>(table: Table, faults: impl Iterator<Item = &'a [Fault]>) -> Value {
    let with = |(mut record, faults): (Value, &[Fault])| {
        if let Value::Record(entries) = &mut record {
            entries.push(("faults".to_owned(), faults.iter().map(records::fault).collect()));
        }
        record
    };
    table.into_records().zip(faults).map(with).collect()
}

fn heading(title: &str, stale: bool, last_seen_ms: Option<i64>) -> String {
    let since = last_seen_ms.map(|time_ms| format!(", as of {}", time::local(time_ms, false)));
    let warning =
        if stale { format!(" (stale{})", since.unwrap_or_default()) } else { String::new() };
    format!("{}{warning}\n", escape(title))
}

fn faults(faults: &[Fault]) -> String {
    indented("Recent faults", Table::of_records(faults.iter().map(records::fault)))
}

fn describe_node<'a>(
    node: &v1::Node,
    row: &NodeRow,
    gpus: impl Iterator<Item = &'a v1::Gpu>,
) -> String {
    let columns = fields::select::<Gpu>(&GPU_SUMMARY).unwrap_or_default();
    heading(&format!("Node {}", node.name), node.stale, node.last_seen_ms)
        + &details(Node::fields(), row)
        + &indented("Its GPUs", fields::table(&columns, gpus.filter_map(GpuRow::from_message)))
        + &faults(&node.faults)
}

fn describe_gpu(gpu: &v1::Gpu) -> String {
    let Some(row) = GpuRow::from_message(gpu) else { return String::new() };
    heading(&format!("GPU {}/{}", gpu.node, row.facts.slot), gpu.stale, gpu.last_seen_ms)
        + &details(Gpu::fields(), &row)
        + &faults(&gpu.faults)
}
