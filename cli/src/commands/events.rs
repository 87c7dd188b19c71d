//! `gpuinv events` and `diff`

use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use gpuinv_model::{
    Table,
    fields::records,
    time::{self, parse_time},
};
use gpuinv_proto::v1::{DiffRequest, Event, EventKind, ListEventsRequest};
use gpuinv_terminal::{
    Format, Output, RowStream, escape, print, program::note, progress, reader_gone,
};

use crate::{
    client::{Client, Outage},
    picking::{Picking, Where},
    render,
};

const RETRY_AFTER: Duration = Duration::from_secs(2);

/// Show what happened: to nodes, to cards, and who did what
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv events --since 7d --kind gpu_missing,gpu_replaced\n  gpuinv events gpu01 --follow"
)]
pub(super) struct Events {
    #[command(flatten)]
    picking: Picking,
    /// From this time: an age such as 90m or 7d, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true, conflicts_with = "follow")]
    until: Option<i64>,
    /// Only these kinds, such as gpu_missing, changed or fault
    #[arg(long = "kind", value_name = "KIND,...", value_delimiter = ',', value_parser = parse_kind)]
    kinds: Vec<EventKind>,
    /// Only the newest N [default: 100 in a table without --since, else all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
    /// Go on with new events as they come, also across a server's restart
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    output: Output,
}

/// Show what differs between the inventories of two times
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv diff 7d\n  gpuinv diff 2026-03-01 2026-04-01 --where 'node in gpu[01-16]'"
)]
pub(super) struct Diff {
    /// The first time: an age such as 7d, a date, or RFC 3339
    #[arg(value_name = "TIME", value_parser = parse_time)]
    from: i64,
    /// The second time [default: now]
    #[arg(value_name = "TIME", value_parser = parse_time)]
    to: Option<i64>,
    #[command(flatten)]
    filter: Where,
    #[command(flatten)]
    output: Output,
}

fn parse_kind(text: &str) -> Result<EventKind, String> {
    let kinds = (1..).map_while(|number| EventKind::try_from(number).ok());
    let found = kinds.clone().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| {
        format!("the kinds are {}", kinds.map(EventKind::name).collect::<Vec<_>>().join(", "))
    })
}

fn table(output: Output, events: &[Event], main_columns: &[&str]) -> Table {
    let table = render::records(events, records::event);
    if output.is_summary() { render::narrowed(table, main_columns) } else { table }
}

impl Events {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let brief = self.since.is_none() && (self.output.for_people() || self.follow);
        let request = ListEventsRequest {
            selection: self.picking.selection(),
            since_ms: self.since,
            until_ms: self.until,
            kinds: self.kinds.iter().map(|&kind| kind.into()).collect(),
            limit: self.limit.or(brief.then_some(100)),
            follow: self.follow,
            ..ListEventsRequest::default()
        };
        if self.follow {
            return tokio::select! {
                failure = follow(client, request, self.output) => failure,
                () = reader_gone() => Ok(()),
            };
        }
        let parts = client.all(client.history().list_events(request), |part| vec![part]).await?;
        if parts.iter().any(|part| part.truncated) && self.limit.is_none() {
            note("Older events are left out; --since, --until and --limit reach them.");
        }
        let events: Vec<_> = parts.into_iter().flat_map(|part| part.events).collect();
        render::table_or(
            self.output,
            table(self.output, &events, &["time", "kind", "node", "pci", "summary", "author"]),
            "No events.",
        )
    }
}

async fn follow(
    client: &Client,
    mut request: ListEventsRequest,
    output: Output,
) -> anyhow::Result<()> {
    ensure!(
        !matches!(output.format, Format::Hostlist | Format::Markdown),
        "--follow never ends, so print it as a table, jsonl or csv"
    );
    // A list that never closes would be of no use to a reader of JSON.
    let mut rows = RowStream::new(if output.format == Format::Json {
        Output { format: Format::Jsonl }
    } else {
        output
    });
    progress::end();
    let mut warned = false;
    loop {
        let listen = async {
            let mut parts = client.call(client.history().list_events(request.clone())).await?;
            let mut events = Vec::new();
            while let Some(part) = client.next(&mut parts).await? {
                events.extend(part.events);
                if part.revision > 0 {
                    match output.for_people() {
                        true => print(&events.iter().map(line).collect::<String>())?,
                        false => rows.write(render::records(&events, records::event))?,
                    }
                    events.clear();
                    (request.after_revision, request.epoch) = (part.revision, part.epoch);
                    (request.since_ms, request.limit, warned) = (None, None, false);
                }
            }
            anyhow::Ok(())
        };
        match listen.await {
            Err(error) if !error.is::<Outage>() => return Err(error),
            Err(error) if !std::mem::replace(&mut warned, true) => {
                note(&format!("{error}; trying again"))
            }
            _ => {}
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

fn line(event: &Event) -> String {
    let place =
        event.pci.as_ref().map_or(event.node.clone(), |pci| format!("{}/{pci}", event.node));
    let author = event.author.as_ref().map(|author| format!(" ({author})")).unwrap_or_default();
    let line = format!(
        "{}  {:14}  {place}  {}{author}",
        time::local(event.time_ms, false),
        event.kind().name(),
        event.summary
    );
    format!("{}\n", escape(&line))
}

impl Diff {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let request = DiffRequest {
            selection: self.filter.of(Vec::new()),
            from_ms: self.from,
            to_ms: self.to,
        };
        let differences =
            client.all(client.history().diff(request), |part| part.differences).await?;
        render::table_or(
            self.output,
            table(self.output, &differences, &["kind", "node", "pci", "summary"]),
            "Nothing differs.",
        )
    }
}
