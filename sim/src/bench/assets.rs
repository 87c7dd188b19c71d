//! The import of a long asset list.

use anyhow::ensure;
use gpuinv_program::note;
use gpuinv_proto::v1::{
    AssetList, AssetRow, ImportRequest, ListGpusRequest, asset_service_client::AssetServiceClient,
    fleet_service_client::FleetServiceClient,
};
use tokio::time::Instant;

use super::{
    Figures, Load,
    audit::Agents,
    feed::Intake,
    site::{Database, Site},
};

/// With 2,000 nodes this makes 100,000 rows. Those beyond the fleet's cards wait.
const ROWS_PER_NODE: usize = 50;
const ROWS_PER_PART: usize = 2000;
const COLUMNS: [&str; 5] = ["asset_tag", "owner", "purchase_order", "price", "warranty_end"];

pub(super) async fn measure(load: Load) -> anyhow::Result<Figures> {
    note("Assets: importing a list");
    let site = Site::start(Database::Sqlite, &[]).await?;
    let connection = site.admin()?.connect().await?;
    let mut agents = Agents::start(&site.joining().await?, load);
    let now_ms = gpuinv_model::time::now_ms();
    (0..load.nodes as usize).try_for_each(|node| agents.tick(node, now_ms))?;
    agents.deliver().await?;

    let mut fleet = FleetServiceClient::new(connection.clone());
    let mut gpus = fleet.list_gpus(ListGpusRequest::default()).await?.into_inner();
    let mut serials = Vec::new();
    while let Some(part) = gpus.message().await? {
        serials.extend(part.gpus.into_iter().filter_map(|gpu| gpu.facts?.serial));
    }
    let (card_count, row_count) = (serials.len(), load.nodes as usize * ROWS_PER_NODE);
    serials.extend((card_count..row_count).map(|at| format!("ON-ORDER-{at}")));
    let rows = Vec::from_iter((2..).zip(serials).map(|(number, key)| row(number, key)));
    let part = |rows: &[AssetRow]| {
        let columns = COLUMNS.map(String::from).into();
        let list = AssetList {
            columns,
            row_count: row_count as u32,
            lists_nodes: false,
            rows: rows.to_vec(),
        };
        ImportRequest { list: Some(list), ..ImportRequest::default() }
    };
    let parts = futures_util::stream::iter(Vec::from_iter(rows.chunks(ROWS_PER_PART).map(part)));

    let start = Instant::now();
    let done = AssetServiceClient::new(connection).import(parts).await?.into_inner();
    let seconds = start.elapsed().as_secs_f64();
    let counts = [done.changed_card_count, done.waiting_count].map(|count| count as usize);
    let expected = [load.nodes as usize * 8, row_count - card_count];
    ensure!(
        counts == expected,
        "the import labelled {} cards, and kept {} rows",
        counts[0],
        counts[1]
    );
    Ok([("import", seconds)].into())
}

fn row(number: u32, key: String) -> AssetRow {
    let values = vec![
        format!("A-{number:06}"),
        format!("group {}", number % 40),
        format!("PO-{}", number / 64),
        (20_000 + number % 9000).to_string(),
        format!("2029-{:02}-01", number % 12 + 1),
    ];
    AssetRow { number, key, values }
}
