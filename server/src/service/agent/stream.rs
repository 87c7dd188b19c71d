//! One agent's open stream.
//!
//! # Invariants
//!
//! - An `Ack` is sent only after the commit of all batches that it covers.
//! - A batch goes to the writer only after the one before is committed. So a failed commit leaves no gap,
//!   and a node has at most one batch in the server's memory.
//! - A batch that wants no `Ack` wakes the stream once, when it comes. Its result is looked at when the next
//!   request comes, or at once if it is an error or has news.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, future::OptionFuture};
use gpuinv_proto::v1::{
    Ack, AckWanted, Batch, ClockQuery, ClockReading, Hello, ReportRequest,
    report_request::Body as RequestBody, report_response::Body as ResponseBody,
};
use gpuinv_terminal::escape;
use tokio::{
    sync::{OwnedSemaphorePermit, oneshot},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{AgentConnection, urgency::urgency};
use crate::{
    error::RequestError,
    health::MAX_SKEW_S,
    ingest::{
        batch::{self, Sender},
        name_conflicts,
    },
    ops::diag,
    service::{Service, sessions::Session},
    state::Draft,
    store::writer::{Submitted, Urgency},
};

/// An agent with much to send waits for each answer, and so stays below this.
const MAX_REQUESTS_PER_SECOND: u32 = 200;
/// More than a segment of an agent's spool can hold.
const MAX_BATCH_MESSAGES: usize = 50_000;
/// A whole fleet may have a backlog, and a client's write waits for the batches of its commit.
pub(in crate::service) const MAX_CONCURRENT_BACKLOGS: usize = 48;
/// An agent that announced more of its backlog, and is slower than this, gives up its permit.
const BACKLOG_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct ReportStream<E> {
    service: Service,
    session: Session,
    agent: Arc<Agent>,
    connection: AgentConnection<E>,
    has_backlog: bool,
    /// Cancelled once the time that the agent was told no longer holds.
    leap: CancellationToken,
    /// When the current second began, and the requests in it.
    window: (Instant, u32),
    pending: Option<Pending>,
    /// How many committed batches have had no `Ack`, and what it must say of them.
    unanswered: (u32, Vec<String>),
}

/// What stays the same for all batches of a stream.
struct Agent {
    sender: Sender,
    /// Its present run. A batch may be of an earlier one.
    run: u64,
    address: String,
    /// The store's epoch when the `Welcome` was sent.
    epoch: u64,
}

/// What became of a batch and, while there is nothing to tell, the sender of `attention`.
type Outcome = (Result<Ack, RequestError>, Option<oneshot::Sender<()>>);

/// A batch that is with the writer.
struct Pending {
    submitted: Submitted<Outcome>,
    /// Closes when there is something to tell, which includes that the commit has failed.
    attention: oneshot::Receiver<()>,
    messages: usize,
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
    pub(super) fn new(
        service: Service,
        session: Session,
        hello: Hello,
        connection: AgentConnection<E>,
        epoch: u64,
    ) -> Self {
        let (sender, run, address) = (Sender::new(&hello), hello.run, connection.peer.clone());
        Self {
            leap: service.writer.clock.next_leap(),
            service,
            session,
            agent: Arc::new(Agent { sender, run, address, epoch }),
            connection,
            has_backlog: false,
            window: (Instant::now(), 0),
            pending: None,
            unanswered: (0, Vec::new()),
        }
    }

    /// Takes requests until there is something to say.
    pub(super) async fn next(&mut self) -> Result<Option<ResponseBody>, E> {
        loop {
            let mut pending = self.pending.take();
            let attention = OptionFuture::from(pending.as_mut().map(|it| &mut it.attention));
            let (request, _permit) = tokio::select! {
                biased;
                Some(_) = attention => {
                    self.pending = pending;
                    return Ok(self.acknowledge().await?);
                }
                request = self.next_request() => request,
            };
            let Some(request) = request.transpose()? else { return Ok(None) };
            self.count_request()?;
            if let Some(pending) = pending {
                if !pending.submitted.is_committed() {
                    self.service
                        .writer
                        .submit(Urgency::Soon, |_| ())
                        .await
                        .map_err(RequestError::from)?;
                }
                self.finish(pending).await?;
            }
            match request.body {
                Some(RequestBody::Batch(batch)) => {
                    let is_awaited = batch.ack() == AckWanted::Unspecified;
                    self.submit(batch).await?;
                    if is_awaited {
                        return Ok(self.acknowledge().await?);
                    }
                }
                Some(RequestBody::ClockQuery(query)) => {
                    return Ok(Some(ResponseBody::ClockReading(self.tell_time(query)?)));
                }
                Some(RequestBody::Hello(_)) | None => {
                    let why = "expected a Batch or a ClockQuery".to_owned();
                    return Err(RequestError::Invalid(why).into());
                }
            }
        }
    }

    /// With the permit that a backlog needs. `None` once the stream or the session has ended.
    async fn next_request(
        &mut self,
    ) -> (Option<Result<ReportRequest, E>>, Option<OwnedSemaphorePermit>) {
        let mut permit = match self.has_backlog {
            true => Arc::clone(&self.service.backlogs).acquire_owned().await.ok(),
            false => None,
        };
        loop {
            let next = self.session.ended.run_until_cancelled(self.connection.requests.next());
            match permit.is_some() {
                false => return (next.await.flatten(), None),
                true => match timeout(BACKLOG_TIMEOUT, next).await {
                    Ok(request) => return (request.flatten(), permit),
                    Err(_) => permit = None,
                },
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

    async fn submit(&mut self, batch: Batch) -> Result<(), RequestError> {
        let messages = batch.messages.len();
        if messages > MAX_BATCH_MESSAGES {
            return Err(RequestError::Invalid(format!(
                "a batch has at most {MAX_BATCH_MESSAGES} messages"
            )));
        }
        let urgency = urgency(&self.service, &self.session.node, &batch);
        (self.connection.set_can_wait)(!batch.more_follows);
        self.has_backlog = batch.more_follows;
        let may_be_quiet = batch.ack() == AckWanted::OnlyWithNews && self.unanswered.1.is_empty();
        let (agent, policy) = (Arc::clone(&self.agent), Arc::clone(&self.service.policy));
        let (leap, (quiet, attention)) = (self.leap.clone(), oneshot::channel());
        let ingest = move |draft: &mut Draft| {
            let ack = agent.check(draft, &leap).and_then(|()| {
                let refusals = batch::ingest(draft, &policy, &agent.sender, batch);
                if matches!(refusals, Err(RequestError::NameTaken(_))) {
                    name_conflicts::note(draft, &agent.sender.node, &agent.address);
                }
                let diag_order = diag::order(draft.ledger(), &agent.sender.node, agent.run);
                Ok(Ack { refusals: refusals?, diag_order, earlier_batches: 0 })
            });
            let is_quiet = may_be_quiet && ack.as_ref().is_ok_and(|ack| *ack == Ack::default());
            (ack, is_quiet.then_some(quiet))
        };
        let submitted = self.service.writer.submit(urgency, ingest).await?;
        self.pending = Some(Pending { submitted, attention, messages });
        Ok(())
    }

    /// Waits for the commit. The refusals are kept for the next `Ack`.
    async fn finish(&mut self, pending: Pending) -> Result<Ack, RequestError> {
        let mut ack = self.service.writer.result(pending.submitted).await?.0?;
        self.service.writer.statistics.messages.fetch_add(pending.messages as u64, Relaxed);
        for refusal in &ack.refusals {
            warn!("refused a message of {}: {}", self.session.node, escape(refusal));
        }
        self.unanswered.0 = self.unanswered.0.saturating_add(1);
        // An agent that never lets an Ack through must not fill the memory.
        if self.unanswered.1.is_empty() {
            self.unanswered.1 = std::mem::take(&mut ack.refusals);
        }
        Ok(ack)
    }

    async fn acknowledge(&mut self) -> Result<Option<ResponseBody>, RequestError> {
        let Some(pending) = self.pending.take() else { return Ok(None) };
        let mut ack = self.finish(pending).await?;
        let (batches, refusals) = std::mem::take(&mut self.unanswered);
        ack.refusals.extend(refusals);
        Ok(Some(ResponseBody::Ack(Ack { earlier_batches: batches - 1, ..ack })))
    }
}

impl Agent {
    fn check(&self, draft: &Draft, leap: &CancellationToken) -> Result<(), RequestError> {
        // On a new connection the agent measures its clock again, and sends the batch with the new offset.
        if leap.is_cancelled() {
            return Err(RequestError::Unavailable("the server's clock was set".to_owned()));
        }
        // On a new connection the agent learns what the store lacks, and sends that again.
        if draft.fleet().epoch != self.epoch {
            let why = "the store has been put back to an earlier state";
            return Err(RequestError::Conflict(why.to_owned()));
        }
        Ok(())
    }
}
