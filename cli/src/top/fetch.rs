//! The server's answer to a page's question.

use gpuinv_client::Client;
use gpuinv_model::{
    Table, Value,
    time::{MINUTE, now_ms},
};
use gpuinv_proto::v1::{Finding, ListFindingsRequest, ListSamplesRequest};
use tokio::try_join;

use super::request::{Listing, Question, Sort};
use crate::{details, render, selector_args::select_targets};

const RECENT_MS: i64 = 10 * MINUTE;
const DRAWN: [&str; 8] =
    ["time", "node", "pci", "util", "memory_used", "temp", "power", "sm_clock"];

pub(super) enum Answer {
    Rows(Rows),
    Text(String),
}

pub(super) struct Rows {
    /// The first rows, in the order of `sort`.
    pub table: Table,
    pub sort: Sort,
    pub totals: Table,
    pub findings: Vec<Finding>,
}

impl Rows {
    /// Totals of all rows, including those that were not fetched.
    pub(super) fn count(&self) -> usize {
        self.sum("count", None).map_or(0, |count| count as usize).max(self.table.rows.len())
    }

    /// Adds up a column of the totals, perhaps only where another has some value.
    pub(super) fn sum(&self, column: &str, only: Option<(&str, &str)>) -> Option<f64> {
        let at = self.totals.position(column)?;
        let counts = |row: &&Vec<Value>| {
            only.is_none_or(|(name, wanted)| {
                let value = self.totals.position(name).and_then(|at| row.get(at));
                value.is_some_and(|value| value.to_string() == wanted)
            })
        };
        let numbers =
            self.totals.rows.iter().filter(counts).filter_map(|row| row.get(at)?.as_number());
        numbers.reduce(|a, b| a + b)
    }
}

pub(super) async fn answer(client: &Client, question: &Question) -> anyhow::Result<Answer> {
    Ok(match question {
        Question::Fleet(listing) => Answer::Rows(rows(client, listing).await?),
        Question::Node(listing) => {
            let (rows, findings) = try_join!(rows(client, listing), findings(client, listing))?;
            Answer::Rows(Rows { findings, ..rows })
        }
        Question::NodeDetails(node) => {
            Answer::Text(details::fetch(client, std::slice::from_ref(node)).await?.text())
        }
        Question::Gpu { node, pci } => {
            let target = [format!("{node}/{pci}")];
            let (samples, details) =
                try_join!(sparklines(client, &target), details::fetch(client, &target))?;
            Answer::Text(format!("{samples}\n{}", details.text()))
        }
    })
}

async fn rows(client: &Client, listing: &Listing) -> anyhow::Result<Rows> {
    let (table, totals) = try_join!(client.query(listing.rows()), client.query(listing.totals()))?;
    Ok(Rows { table, sort: listing.sort.clone(), totals, findings: Vec::new() })
}

/// A muted finding still explains why a GPU is not healthy.
async fn findings(client: &Client, listing: &Listing) -> anyhow::Result<Vec<Finding>> {
    let selection = select_targets(listing.targets.clone());
    let request =
        ListFindingsRequest { selection, include_muted: true, ..ListFindingsRequest::default() };
    client.all(client.fleet().list_findings(request), |part| part.findings).await
}

async fn sparklines(client: &Client, target: &[String]) -> anyhow::Result<String> {
    let request = ListSamplesRequest {
        selection: select_targets(target.to_vec()),
        since_ms: now_ms() - RECENT_MS,
        ..ListSamplesRequest::default()
    };
    let mut table = Table::default();
    for part in client
        .all(client.history().list_samples(request), |part| Vec::from_iter(part.table))
        .await?
    {
        table.append(part);
    }
    table.retain_columns(|column, _| DRAWN.contains(&column.name.as_str()));
    Ok(match table.rows.is_empty() {
        true => "No recent samples.\n".to_owned(),
        false => render::sparklines(&table),
    })
}
