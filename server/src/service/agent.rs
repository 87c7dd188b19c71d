//! Receives an agent's stream of reports, and acknowledges each batch after its commit.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use gpuinv_model::limits::check_node_name;
use gpuinv_proto::v1::{
    Ack, AgentMessage, Batch, ClockQuery, ClockReading, NodeStatus, ReportRequest, ReportResponse,
    Welcome, report_request::Body as RequestBody, report_response::Body as ResponseBody,
};
use gpuinv_terminal::escape;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::{Service, sessions::Session};
use crate::{
    auth::Caller,
    error::RequestError,
    health::MAX_SKEW_S,
    ingest::{
        backfill,
        batch::{self, Sender},
        name_conflicts,
    },
    ops::diag,
    state::{Draft, view::NodeView},
    store::writer::Urgency,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// An agent waits for each answer, and so stays far below this.
const MAX_REQUESTS_PER_SECOND: u32 = 200;
/// More than a segment of an agent's spool can hold.
const MAX_BATCH_MESSAGES: usize = 50_000;
/// An older tick is from an agent that is behind, and must not be held up further.
const MAX_ROUTINE_AGE_MS: u64 = 3000;
/// A whole fleet may have a backlog, and a client's write waits for the batches of its commit.
pub(super) const MAX_CONCURRENT_BACKLOGS: usize = 64;
/// An agent that announced more of its backlog, and is slower than this, gives up its permit.
const BACKLOG_TIMEOUT: Duration = Duration::from_millis(500);

/// What the transport provides for an agent's stream of reports. `E` is the transport's error.
pub(crate) struct AgentConnection<E> {
    /// The agent's IP address.
    pub peer: String,
    pub requests: BoxStream<'static, Result<ReportRequest, E>>,
    /// Tells the transport whether it may delay reads, to coalesce them with those of other agents.
    pub set_can_wait: Box<dyn Fn(bool) + Send>,
}

impl Service {
    /// Answers each of an agent's requests in order. An error of the transport is passed on unchanged.
    pub(crate) async fn report<E: From<RequestError> + Send + 'static>(
        &self,
        caller: &Caller,
        connection: AgentConnection<E>,
    ) -> Result<BoxStream<'static, Result<ReportResponse, E>>, E> {
        let AgentConnection { peer, mut requests, set_can_wait } = connection;
        let first = timeout(HELLO_TIMEOUT, requests.next()).await.unwrap_or(None).transpose()?;
        let Some(RequestBody::Hello(hello)) = first.and_then(|first| first.body) else {
            return Err(
                RequestError::Invalid("the first message must be a Hello".to_owned()).into()
            );
        };
        check_node_name(&hello.node).map_err(RequestError::Invalid)?;
        caller.check_node(&hello.node)?;
        let Some(session) = self.sessions.open(&hello, &self.stopping).await else {
            self.record_name_conflict(&hello.node, &peer).await;
            warn!("refused {peer}: another agent is connected as {}", hello.node);
            return Err(batch::name_taken(&hello.node).into());
        };
        debug!("{} connected from {peer}", hello.node);
        let fleet = self.writer.fleet();
        let welcome = fleet.live.node(&hello.node).map_or_else(Welcome::default, backfill::welcome);
        let reports = ReportStream {
            service: self.clone(),
            session,
            run: hello.run,
            sender: Sender {
                node: hello.node,
                instance: hello.instance,
                installation: hello.installation,
            },
            peer,
            requests,
            set_can_wait,
            epoch: fleet.epoch,
            has_backlog: false,
            leap: self.writer.clock.next_leap(),
            window: (Instant::now(), 0),
        };
        let later = stream::try_unfold(reports, |mut reports| async {
            Ok(reports.next().await?.map(|reply| (reply, reports)))
        });
        let replies = stream::iter([Ok(ResponseBody::Welcome(welcome))]).chain(later);
        Ok(replies.map(|reply| reply.map(|body| ReportResponse { body: Some(body) })).boxed())
    }

    /// Records that an agent at this address was refused a node's name.
    pub(super) async fn record_name_conflict(&self, node: &str, address: &str) {
        if name_conflicts::detect(&self.writer.fleet(), node, address, self.now_ms()).is_some() {
            let (node, address) = (node.to_owned(), address.to_owned());
            // A failure is ignored: the agent will connect again, and be recorded then.
            let _ = self
                .writer
                .write(Urgency::Grouped, move |draft| name_conflicts::note(draft, &node, &address))
                .await;
        }
    }
}

/// One agent's open stream.
struct ReportStream<E> {
    service: Service,
    session: Session,
    /// The agent's present run. A batch may be of an earlier one.
    run: u64,
    sender: Sender,
    /// The agent's IP address.
    peer: String,
    requests: BoxStream<'static, Result<ReportRequest, E>>,
    set_can_wait: Box<dyn Fn(bool) + Send>,
    /// The store's epoch when the `Welcome` was sent.
    epoch: u64,
    has_backlog: bool,
    /// Cancelled once the time that the agent was told no longer holds.
    leap: CancellationToken,
    /// When the current second began, and the requests in it.
    window: (Instant, u32),
}

impl<E> Drop for ReportStream<E> {
    fn drop(&mut self) {
        // A newer connection of the node has its own vote.
        if !self.session.ended.is_cancelled() {
            self.service.writer.clock.note_disconnected(&self.session.node);
        }
    }
}

impl<E: From<RequestError>> ReportStream<E> {
    async fn next(&mut self) -> Result<Option<ResponseBody>, E> {
        let mut permit = match self.has_backlog {
            true => Arc::clone(&self.service.backlogs).acquire_owned().await.ok(),
            false => None,
        };
        let request = loop {
            let next = self.session.ended.run_until_cancelled(self.requests.next());
            match permit.is_some() {
                false => break next.await,
                true => match timeout(BACKLOG_TIMEOUT, next).await {
                    Ok(request) => break request,
                    Err(_) => permit = None,
                },
            }
        };
        let Some(request) = request.flatten().transpose()? else { return Ok(None) };
        self.count_request()?;
        match request.body {
            Some(RequestBody::Batch(batch)) => {
                Ok(Some(ResponseBody::Ack(self.commit(batch).await?)))
            }
            Some(RequestBody::ClockQuery(query)) => {
                Ok(Some(ResponseBody::ClockReading(self.tell_time(query)?)))
            }
            Some(RequestBody::Hello(_)) | None => {
                Err(RequestError::Invalid("expected a Batch or a ClockQuery".to_owned()).into())
            }
        }
    }

    fn tell_time(&mut self, query: ClockQuery) -> Result<ClockReading, RequestError> {
        let (node, clock) = (&self.session.node, &self.service.writer.clock);
        if let Some(wall_time_ms) = query.wall_time_ms {
            let fleet = self.service.writer.fleet();
            let skew_s = fleet.live.node(node).and_then(|live| live.status.as_ref()?.clock_skew_s);
            let was_right = skew_s.map(|skew_s| skew_s.unsigned_abs() <= MAX_SKEW_S);
            clock.vote(node, wall_time_ms, was_right).map_err(RequestError::Unavailable)?;
        }
        self.leap = clock.next_leap();
        Ok(ClockReading { time_ms: clock.now_ms() })
    }

    fn count_request(&mut self) -> Result<(), RequestError> {
        if self.window.0.elapsed() >= Duration::from_secs(1) {
            self.window = (Instant::now(), 0);
        }
        self.window.1 += 1;
        match self.window.1 <= MAX_REQUESTS_PER_SECOND {
            true => Ok(()),
            false => Err(RequestError::RateLimited(format!(
                "an agent may send {MAX_REQUESTS_PER_SECOND} requests a second"
            ))),
        }
    }

    fn urgency(&self, batch: &Batch) -> Urgency {
        let has_news = |it: &AgentMessage| {
            it.inventory.is_some() || !it.faults.is_empty() || !it.diag_runs.is_empty()
        };
        if batch.more_follows || batch.messages.iter().any(has_news) {
            return Urgency::Soon;
        }
        // A reader on another server could not have this one commit.
        let ([message], false) = (&batch.messages[..], self.service.store.is_shared()) else {
            return Urgency::Grouped;
        };
        let (fleet, now_ms) = (self.service.writer.fleet(), self.service.now_ms());
        let time_ms = message.time_ms.saturating_add(batch.clock_offset_ms);
        match fleet.view(&self.session.node, now_ms) {
            Some(node)
                if now_ms.abs_diff(time_ms) < MAX_ROUTINE_AGE_MS && is_routine(node, message) =>
            {
                // The agent has its answer well before its next tick.
                Urgency::Routine(Duration::from_millis(node.state.facts.interval_ms.into()) / 2)
            }
            _ => Urgency::Grouped,
        }
    }

    async fn commit(&mut self, batch: Batch) -> Result<Ack, RequestError> {
        let (sender, peer) = (self.sender.clone(), self.peer.clone());
        let policy = Arc::clone(&self.service.policy);
        let count = batch.messages.len();
        if count > MAX_BATCH_MESSAGES {
            return Err(RequestError::Invalid(format!(
                "a batch has at most {MAX_BATCH_MESSAGES} messages"
            )));
        }
        let urgency = self.urgency(&batch);
        (self.set_can_wait)(!batch.more_follows);
        self.has_backlog = batch.more_follows;
        let (leap, epoch) = (self.leap.clone(), self.epoch);
        let ingest = move |draft: &mut Draft| {
            // On a new connection the agent measures its clock again, and sends the batch with the new offset.
            if leap.is_cancelled() {
                return Err(RequestError::Unavailable("the server's clock was set".to_owned()));
            }
            // On a new connection the agent learns what the store lacks, and sends that again.
            if draft.fleet().epoch != epoch {
                return Err(RequestError::Conflict(
                    "the store has been put back to an earlier state".to_owned(),
                ));
            }
            let ingested = batch::ingest(draft, &policy, &sender, batch);
            if matches!(ingested, Err(RequestError::NameTaken(_))) {
                name_conflicts::note(draft, &sender.node, &peer);
            }
            ingested
        };
        let refusals = self.service.writer.write(urgency, ingest).await??;
        self.service.writer.statistics.messages.fetch_add(count as u64, Relaxed);
        for refusal in &refusals {
            warn!("refused a message of {}: {}", self.session.node, escape(refusal));
        }
        let diag_order =
            diag::order(&self.service.writer.fleet().ledger, &self.session.node, self.run);
        Ok(Ack { refusals, diag_order })
    }
}

/// Whether a message changes neither that its node is fresh, nor who has its GPUs.
fn is_routine(node: NodeView, message: &AgentMessage) -> bool {
    let old = node.live.and_then(|live| live.status.as_deref());
    let has_same_holders = |new: &NodeStatus, old: &NodeStatus| {
        let [new_users, old_users] =
            [new, old].map(|status| status.processes.iter().map(|it| (it.pid, &it.slot)));
        new.allocations == old.allocations && new_users.eq(old_users)
    };
    !node.stale
        && message
            .status
            .as_ref()
            .is_none_or(|new| old.is_some_and(|old| has_same_holders(new, old)))
}
