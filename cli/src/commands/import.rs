//! `gpuinv import`

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::{Table, Value, text::counted};
use gpuinv_program::note;
use gpuinv_proto::v1::{ImportRequest, ImportResponse, ListWaitingRowsRequest, WaitingAsset};
use gpuinv_terminal::{Output, escape};

use crate::{
    asset_file::{
        AssetFile, CALL_TIMEOUT, DateOrder, into_parts, normalize_dates, normalize_prices,
    },
    render::{table_of, table_or},
    user::user,
};

/// Put a spreadsheet's columns on cards or nodes as labels, all or nothing
#[derive(Args)]
#[command(
    after_help = "Rows for cards and nodes that have not arrived yet are kept until they do. \
                        An empty cell changes nothing.\n\n\
                        Examples:\n  gpuinv import assets.xlsx --dry-run\n  \
                        gpuinv import racks.csv --key Machine\n  gpuinv import --waiting"
)]
pub(super) struct Import {
    #[command(flatten)]
    file: Option<AssetFile>,
    /// Read no file, and list the rows that wait for their card or node
    #[arg(long, conflicts_with_all = ["AssetFile", "dates", "dry_run", "replace_waiting"])]
    waiting: bool,
    /// How to read a date such as 01/03/2027, where its column does not show that
    #[arg(long, value_name = "ORDER", value_enum, ignore_case = true)]
    dates: Option<DateOrder>,
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Forget the rows that earlier imports have left waiting
    #[arg(long)]
    replace_waiting: bool,
    #[command(flatten)]
    output: Output,
}

impl Import {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        self.output.refuse_hostlist()?;
        let Some(file) = &self.file else { return print_waiting(client, self.output).await };
        let mut list = file.read()?;
        anyhow::ensure!(
            !list.columns.is_empty() || self.replace_waiting,
            "the file has only its key column, so it makes no labels"
        );
        let mut notes = normalize_dates(&mut list, self.dates)?;
        notes.extend(normalize_prices(&mut list));
        let (rows, author) = (list.row_count, user());
        let Self { dry_run, replace_waiting, .. } = self;
        let parts = into_parts(list, "Importing").map(move |part| ImportRequest {
            list: Some(part),
            dry_run,
            replace_waiting,
            author: author.clone(),
        });
        let mut assets = client.assets();
        let done =
            client.call_within(CALL_TIMEOUT, assets.import(tokio_stream::iter(parts))).await?;
        notes.iter().for_each(|line| note(line));
        let record = Value::record([
            ("rows", rows.into()),
            ("changed_cards", done.changed_card_count.into()),
            ("changed_nodes", done.changed_node_count.into()),
            ("unchanged", done.unchanged_count.into()),
            ("waiting", done.waiting_count.into()),
            ("dry_run", dry_run.into()),
        ]);
        let table = Table::from_records([record.clone()]);
        self.output.document(|| describe(&done, rows, dry_run), || record, || table)
    }
}

async fn print_waiting(client: &Client, output: Output) -> anyhow::Result<()> {
    let request = ListWaitingRowsRequest {};
    let rows = client.all(client.assets().list_waiting_rows(request), |part| part.rows).await?;
    let record = |row: &WaitingAsset| {
        let labels = row.labels.iter().map(|(key, value)| (key.as_str(), value.into()));
        Value::record([
            ("key", (&row.key).into()),
            ("author", (&row.author).into()),
            ("labels", Value::record(labels)),
        ])
    };
    table_or(output, table_of(&rows, record), "No row waits.")
}

fn describe(done: &ImportResponse, rows: u32, dry_run: bool) -> String {
    let count = |count: u32, noun| counted(count as usize, noun);
    let changed = match (done.changed_card_count, done.changed_node_count) {
        (0, 0) => "no labels".to_owned(),
        (cards, 0) => format!("the labels of {}", count(cards, "card")),
        (0, nodes) => format!("the labels of {}", count(nodes, "node")),
        (cards, nodes) => {
            format!("the labels of {} and {}", count(cards, "card"), count(nodes, "node"))
        }
    };
    let (change, keep) = if dry_run { ("Would change", "Would keep") } else { ("Changed", "Kept") };
    let mut lines = vec![format!("Read {}. {change} {changed}.", count(rows, "row"))];
    if dry_run {
        lines.extend(done.first_changes.iter().map(|change| format!("  {change}")));
        let changed_rows = rows.saturating_sub(done.unchanged_count + done.waiting_count);
        if changed_rows as usize > done.first_changes.len() {
            lines.push("  ...".to_owned());
        }
    }
    if done.waiting_count > 0 {
        let more =
            if done.waiting_count as usize > done.first_waiting.len() { ", ..." } else { "" };
        let (rows, keys) = (count(done.waiting_count, "row"), done.first_waiting.join(", "));
        lines.push(format!("{keep} {rows} for what has not arrived yet: {keys}{more}"));
    }
    lines.iter().map(|line| format!("{}\n", escape(line))).collect()
}
