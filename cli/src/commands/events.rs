//! `gpuinv events`

use std::time::Duration;

use clap::Args;
use gpuinv_client::{Client, Outage};
use gpuinv_model::time::parse_time;
use gpuinv_program::note;
use gpuinv_proto::v1::{EventKind, ListEventsRequest};
use gpuinv_terminal::{Output, progress, reader_gone};

use crate::{
    render::{self, EventFeed},
    selector_args::SelectorArgs,
};

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// For a reader who has asked for no period.
const BRIEF_LIMIT: u32 = 100;

/// Show what happened to nodes and cards, and who did what
#[derive(Args)]
#[command(
    after_help = "Examples:\n  gpuinv events --since 7d --kind gpu_missing,gpu_replaced\n  gpuinv events gpu01 --follow"
)]
pub(super) struct Events {
    #[command(flatten)]
    selector: SelectorArgs,
    /// From this time: an age such as 90m or 7d, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true, conflicts_with = "follow")]
    until: Option<i64>,
    /// Only these kinds, such as gpu_missing, changed or fault
    #[arg(long = "kind", value_name = "KIND,...", value_delimiter = ',', value_parser = parse_kind)]
    kinds: Vec<EventKind>,
    /// Only the newest N [default: without --since, 100 in a table or with --follow; else 100000]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<u32>,
    /// Go on with new events as they come, also across a server's restart
    #[arg(long, short)]
    follow: bool,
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

impl Events {
    pub(super) async fn execute(self, client: &Client) -> anyhow::Result<()> {
        let brief = self.since.is_none() && (self.output.for_people() || self.follow);
        let request = ListEventsRequest {
            selection: self.selector.selection(),
            since_ms: self.since,
            until_ms: self.until,
            kinds: self.kinds.iter().map(|&kind| kind.into()).collect(),
            limit: self.limit.or(brief.then_some(BRIEF_LIMIT)),
            follow: self.follow,
            ..ListEventsRequest::default()
        };
        if self.follow {
            return tokio::select! {
                failed = follow(client, request, self.output) => failed,
                () = reader_gone() => Ok(()),
            };
        }
        let parts = client.parts(client.history().list_events(request)).await?;
        if parts.iter().any(|part| part.truncated) && self.limit.is_none() {
            note("Older events are left out; --since, --until and --limit reach them.");
        }
        let events: Vec<_> = parts.into_iter().flat_map(|part| part.events).collect();
        render::print_events(self.output, &events)
    }
}

async fn follow(client: &Client, request: ListEventsRequest, output: Output) -> anyhow::Result<()> {
    let mut follower = Follower { request, feed: EventFeed::new(output)?, warned: false };
    progress::end();
    loop {
        if let Err(error) = follower.listen(client).await {
            let outage: Outage = error.downcast()?;
            if !follower.warned {
                note(&format!("{outage}; trying again"));
            }
            follower.warned = true;
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

struct Follower {
    /// The request for the events that have not been printed yet.
    request: ListEventsRequest,
    feed: EventFeed,
    /// Whether the user has been warned of the current outage.
    warned: bool,
}

impl Follower {
    /// Prints whole revisions only, so that the next call can take up where this one broke off.
    async fn listen(&mut self, client: &Client) -> anyhow::Result<()> {
        let mut parts = client.call(client.history().list_events(self.request.clone())).await?;
        let mut events = Vec::new();
        while let Some(part) = client.next(&mut parts).await? {
            events.extend(part.events);
            if part.revision > 0 {
                self.feed.print(&events)?;
                events.clear();
                (self.request.after_revision, self.request.epoch) = (part.revision, part.epoch);
                (self.request.since_ms, self.request.limit) = (None, None);
                self.warned = false;
            }
        }
        Ok(())
    }
}
