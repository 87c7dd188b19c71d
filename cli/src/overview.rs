//! The default columns of `gpuinv nodes`, `gpus` and `ports`.

use gpuinv_client::Client;
use gpuinv_model::{Table, Value};
use gpuinv_proto::v1::{QueryRequest, Subject};

const NODE_COLUMNS: &str = "name health gpu_count gpus_ok gpus_available models drivers last_seen \
    stale paused cordoned failing_sources simulated";
const GPU_COLUMNS: &str = "node pci model memory driver state health stale available \
    util sm_active memory_used temp power users jobs simulated";
const PAST_GPU_COLUMNS: &str =
    "node pci model memory driver state health stale serial uuid simulated";
const PORT_COLUMNS: &str = "node device port state rate link_layer health flaps symbol_errors \
    receive_errors gpus stale simulated";
/// Columns that are left out while all their values are unknown, false or empty.
const RARE_COLUMNS: [&str; 9] = [
    "users",
    "jobs",
    "stale",
    "paused",
    "cordoned",
    "failing_sources",
    "simulated",
    "last_seen",
    "sm_active",
];

/// Unless the request names columns, the table has the main ones and those sorted by.
pub(crate) async fn overview(client: &Client, mut request: QueryRequest) -> anyhow::Result<Table> {
    if !request.columns.is_empty() || !request.group_by.is_empty() {
        return client.query(request).await;
    }
    let is_past = request.selection.as_ref().is_some_and(|selection| selection.at_ms.is_some());
    let columns = match request.subject() {
        Subject::Nodes => NODE_COLUMNS,
        Subject::Ports => PORT_COLUMNS,
        _ if is_past => PAST_GPU_COLUMNS,
        _ => GPU_COLUMNS,
    };
    let sorted_by = request
        .sort
        .iter()
        .filter_map(|key| key.trim().trim_start_matches(['-', '+']).split([':', ' ']).next());
    request.columns = columns.split(' ').chain(sorted_by).map(str::to_owned).collect();
    let mut table = client.query(request).await?;
    let says_something = |value: &&Value| {
        ![Value::Unknown, Value::Flag(false), Value::List(Vec::new())].contains(value)
    };
    table.retain_columns(|column, values| {
        !RARE_COLUMNS.contains(&column.name.as_str()) || values.iter().any(says_something)
    });
    Ok(table)
}
