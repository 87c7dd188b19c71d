//! Posts findings as they open and close. The cursor is kept in the store, so a restart loses none.

mod body;

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use body::body;
use gpuinv_model::time::MINUTE;
use gpuinv_proto::v1::{Event, EventKind, Muting};
use gpuinv_terminal::{escape, json};
use reqwest::{Client, StatusCode, Url, header::CONTENT_TYPE, redirect};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::store::{EventQuery, Store, writer::Writer};

const POST_TIMEOUT: Duration = Duration::from_secs(10);
/// Also covers a database connection that has gone silent.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);
/// Chat services take about one message a second.
const SPACING: Duration = Duration::from_secs(1);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(SPACING)
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();
const MAX_FINDINGS: usize = 200;

pub(crate) fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "write --webhook as a URL that starts with http:// or https://".to_owned())
}

/// A site's proxy would take a loopback address for its own, so such a receiver is reached directly.
fn is_on_this_machine(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub(crate) struct Webhook {
    url: Url,
    client: Client,
    store: Store,
    writer: Writer,
    /// Tells this server from others on the same store.
    server: i64,
}

impl Webhook {
    pub(crate) async fn new(url: Url, store: Store, writer: Writer) -> anyhow::Result<Self> {
        // A redirect would turn the post into a GET, which succeeds and delivers nothing.
        let mut client = Client::builder().timeout(POST_TIMEOUT).redirect(redirect::Policy::none());
        if url.scheme() == "http" {
            // A machine without root certificates can still post in the clear.
            client = client.tls_certs_only([]);
        }
        if is_on_this_machine(&url) {
            client = client.no_proxy();
        }
        let client = client
            .build()
            .context("cannot set up --webhook; install this system's root certificates")?;
        let webhook = Self { url, client, store, writer, server: fastrand::i64(..) };
        if let Some(revision) = webhook.claim().await? {
            webhook.store.release_webhook(webhook.server, revision).await?;
        }
        Ok(webhook)
    }

    pub(crate) async fn run(self) {
        // `backoff` is `Some` while posts fail.
        let (mut backoff, mut posted) = (None, None);
        loop {
            let revision = self.writer.fleet().ledger.revision;
            if posted != Some(revision) {
                let attempt = timeout(ATTEMPT_TIMEOUT, self.post_up_to(revision)).await;
                match attempt.unwrap_or_else(|late| Err(late.into())) {
                    Ok(done) => {
                        if backoff.take().is_some() {
                            info!("the webhook works again");
                        }
                        posted = done.then_some(revision);
                    }
                    Err(error) if backoff.is_none() => {
                        warn!(
                            "cannot post to the webhook: {}; it will be tried again",
                            escape(&error.root_cause().to_string())
                        );
                        backoff = Some(BACKOFF.build());
                    }
                    Err(_) => {}
                }
            }
            sleep(backoff.as_mut().and_then(Iterator::next).unwrap_or(SPACING)).await;
        }
    }

    /// Claims the cursor for a minute, and returns its revision. `None` while another server has it.
    async fn claim(&self) -> sqlx::Result<Option<u64>> {
        let now_ms = self.writer.clock.now_ms();
        self.store
            .claim_webhook(
                self.server,
                self.writer.fleet().ledger.revision,
                now_ms,
                now_ms + MINUTE,
            )
            .await
    }

    /// Makes at most one post. False if more is due, or another server is posting.
    async fn post_up_to(&self, revision: u64) -> anyhow::Result<bool> {
        let Some(after) = self.claim().await? else { return Ok(false) };
        let kinds = vec![EventKind::FindingOpened.into(), EventKind::FindingClosed.into()];
        let query = EventQuery {
            period: i64::MIN..i64::MAX,
            revisions: (after, revision),
            kinds,
            nodes: Vec::new(),
            newest_first: false,
        };
        let (mut pages, mut events, mut reached) =
            (self.store.events(&query), Vec::<Event>::new(), revision.max(after));
        'pages: while let Some(page) = pages.next().await? {
            for event in page {
                if let Some(last) = events
                    .last()
                    .filter(|last| events.len() >= MAX_FINDINGS && last.revision != event.revision)
                {
                    reached = last.revision;
                    break 'pages;
                }
                if event.finding.as_ref().is_some_and(|it| it.muting() == Muting::Unspecified) {
                    events.push(event);
                }
            }
        }
        let posted = if events.is_empty() { Ok(()) } else { self.post(&events).await };
        self.store
            .release_webhook(self.server, if posted.is_ok() { reached } else { after })
            .await?;
        posted.map(|()| reached >= revision)
    }

    async fn post(&self, events: &[Event]) -> anyhow::Result<()> {
        let post = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .body(json::line(&body(events))?);
        // The URL is the secret.
        match post.send().await.map_err(reqwest::Error::without_url)?.status() {
            status if status.is_success() => {}
            status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE) => {
                warn!("the webhook answered {status}, so {} findings are not posted", events.len());
            }
            status => bail!("it answered {status}"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_receiver_elsewhere_is_reached_through_a_proxy() {
        let is_local = |url| is_on_this_machine(&parse_url(url).unwrap());
        assert_eq!(
            ["http://LOCALHOST:9/a", "http://127.0.0.1", "http://[::1]"].map(is_local),
            [true; 3]
        );
        assert!(!is_local("https://chat.example/hook"));
    }

    #[test]
    fn the_backoff_doubles_up_to_a_minute_and_never_ends() {
        let delays = Vec::from_iter(BACKOFF.build().take(100).map(|delay| delay.as_secs()));
        assert_eq!(delays[..7], [1, 2, 4, 8, 16, 32, 60]);
        assert_eq!(delays[7..], [60; 93]);
    }
}
