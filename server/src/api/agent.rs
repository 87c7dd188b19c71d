//! The service that agents report to.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use gpuinv_model::limits::check_node_name;
use gpuinv_proto::v1::{
    Ack, Batch, ClockQuery, ClockReading, GetStandingRequest, GetStandingResponse, JoinRequest,
    JoinResponse, ReportRequest, ReportResponse, Welcome, agent_service_server::AgentService,
    report_request::Body as Ask, report_response::Body as Reply,
};
use gpuinv_terminal::escape;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};
use tracing::{debug, warn};

use super::{Api, joining, parts::Parts, sessions::Session, standing};
use crate::{
    auth::Caller,
    health::MAX_SKEW_S,
    ingest::{
        backfill,
        batch::{self, Sender},
        name_conflicts,
    },
    net::{coalescing::Turn, listener::Peer},
    state::Draft,
    store::writer::Urgency,
};

const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
/// An agent waits for each answer, and so stays far below this.
const MAX_REQUESTS_A_SECOND: u32 = 200;
/// More than a segment of an agent's spool can hold.
const MAX_MESSAGES_IN_A_BATCH: usize = 50_000;
/// A batch takes ten times the room once it is decoded, and a whole fleet may have a backlog.
pub(super) const BACKLOGS_AT_ONCE: usize = 128;
/// An agent that said it had more, and is slower than this, gives its place to another.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(500);

#[tonic::async_trait]
impl AgentService for Api {
    type ReportStream = Parts<ReportResponse>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<JoinResponse>, Status> {
        let (caller, peer) = (Caller::of(&request), peer_address(&request));
        joining::join(self, caller, &peer, request.into_inner()).await?;
        Ok(Response::new(JoinResponse {}))
    }

    async fn get_standing(
        &self,
        request: Request<GetStandingRequest>,
    ) -> Result<Response<GetStandingResponse>, Status> {
        let node = &request.get_ref().node;
        Caller::of(&request).check_node(node)?;
        standing::of(&self.writer.fleet(), node, self.now_ms()).map(Response::new)
    }

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let peer = peer_address(&request);
        let turn = request.extensions().get().map(|peer: &Peer| Arc::clone(&peer.turn));
        let caller = Caller::of(&request);
        let mut requests = request.into_inner();
        let first = timeout(HELLO_TIMEOUT, requests.message()).await.unwrap_or(Ok(None))?;
        let Some(Ask::Hello(hello)) = first.and_then(|first| first.body) else {
            return Err(Status::invalid_argument("the first message must be a Hello"));
        };
        check_node_name(&hello.node).map_err(Status::invalid_argument)?;
        caller.check_node(&hello.node)?;
        let Some(session) = self.sessions.open(&hello, &self.stopping).await else {
            self.note_rival(&hello.node, &peer).await;
            warn!("refused {peer}: another agent is connected as {}", hello.node);
            return Err(batch::name_taken(&hello.node).into());
        };
        debug!("{} connected from {peer}", hello.node);
        let fleet = self.writer.fleet();
        let welcome = fleet.live.node(&hello.node).map_or_else(Welcome::default, backfill::welcome);
        let conversation = Conversation {
            api: self.clone(),
            session,
            sender: Sender {
                node: hello.node,
                instance: hello.instance,
                installation: hello.installation,
            },
            peer,
            requests,
            turn,
            epoch: fleet.epoch,
            has_backlog: false,
            leap: self.writer.clock.next_leap(),
            window: (Instant::now(), 0),
        };
        let later = stream::try_unfold(conversation, |mut conversation| async {
            Ok(conversation.next().await?.map(|reply| (reply, conversation)))
        });
        let replies = stream::iter([Ok(Reply::Welcome(welcome))]).chain(later);
        Ok(Response::new(
            replies.map(|reply| reply.map(|body| ReportResponse { body: Some(body) })).boxed(),
        ))
    }
}

fn peer_address<T>(request: &Request<T>) -> String {
    let peer = request.extensions().get::<Peer>();
    peer.map(|peer| peer.address.ip().to_canonical().to_string()).unwrap_or_default()
}

impl Api {
    /// An agent at this address was refused a node's name.
    pub(super) async fn note_rival(&self, node: &str, address: &str) {
        if name_conflicts::news(&self.writer.fleet(), node, address, self.now_ms()).is_some() {
            let (node, address) = (node.to_owned(), address.to_owned());
            // The agent tries again, and so does this.
            let _ = self
                .writer
                .write(Urgency::Grouped, move |draft| name_conflicts::note(draft, &node, &address))
                .await;
        }
    }
}

struct Conversation {
    api: Api,
    session: Session,
    sender: Sender,
    /// Its IP address.
    peer: String,
    requests: Streaming<ReportRequest>,
    turn: Option<Arc<Turn>>,
    /// Of the store that the welcome told of.
    epoch: u64,
    has_backlog: bool,
    /// Cancelled once the time that the agent was told no longer holds.
    leap: CancellationToken,
    /// When the current second began, and the requests in it.
    window: (Instant, u32),
}

impl Drop for Conversation {
    fn drop(&mut self) {
        // A newer connection of the node has its own vote.
        if !self.session.ended.is_cancelled() {
            self.api.writer.clock.note_disconnected(&self.session.node);
        }
    }
}

impl Conversation {
    async fn next(&mut self) -> Result<Option<Reply>, Status> {
        let mut place = match self.has_backlog {
            true => Arc::clone(&self.api.backlogs).acquire_owned().await.ok(),
            false => None,
        };
        let request = loop {
            let next = self.session.ended.run_until_cancelled(self.requests.message());
            match place.is_some() {
                false => break next.await,
                true => match timeout(BACKLOG_PATIENCE, next).await {
                    Ok(request) => break request,
                    Err(_) => place = None,
                },
            }
        };
        let Some(request) = request.transpose()?.flatten() else { return Ok(None) };
        self.count_request()?;
        match request.body {
            Some(Ask::Batch(batch)) => self.commit(batch).await.map(|ack| Some(Reply::Ack(ack))),
            Some(Ask::ClockQuery(query)) => {
                self.tell_time(query).map(|time| Some(Reply::ClockReading(time)))
            }
            Some(Ask::Hello(_)) | None => {
                Err(Status::invalid_argument("expected a Batch or a ClockQuery"))
            }
        }
    }

    fn tell_time(&mut self, query: ClockQuery) -> Result<ClockReading, Status> {
        let (node, clock) = (&self.session.node, &self.api.writer.clock);
        if let Some(wall_time_ms) = query.wall_time_ms {
            let fleet = self.api.writer.fleet();
            let skew_s = fleet.live.node(node).and_then(|live| live.status.as_ref()?.clock_skew_s);
            let was_right = skew_s.map(|skew_s| skew_s.unsigned_abs() <= MAX_SKEW_S);
            clock.vote(node, wall_time_ms, was_right).map_err(Status::unavailable)?;
        }
        self.leap = clock.next_leap();
        Ok(ClockReading { time_ms: clock.now_ms() })
    }

    fn count_request(&mut self) -> Result<(), Status> {
        if self.window.0.elapsed() >= Duration::from_secs(1) {
            self.window = (Instant::now(), 0);
        }
        self.window.1 += 1;
        match self.window.1 <= MAX_REQUESTS_A_SECOND {
            true => Ok(()),
            false => Err(Status::resource_exhausted(format!(
                "an agent may send {MAX_REQUESTS_A_SECOND} requests a second"
            ))),
        }
    }

    async fn commit(&mut self, batch: Batch) -> Result<Ack, Status> {
        let (sender, peer) = (self.sender.clone(), self.peer.clone());
        let policy = Arc::clone(&self.api.policy);
        let count = batch.messages.len();
        if count > MAX_MESSAGES_IN_A_BATCH {
            return Err(Status::invalid_argument(format!(
                "a batch has at most {MAX_MESSAGES_IN_A_BATCH} messages"
            )));
        }
        let pace = if batch.more_follows { Urgency::Backlog } else { Urgency::Grouped };
        self.turn.iter().for_each(|turn| turn.set_can_wait(!batch.more_follows));
        self.has_backlog = batch.more_follows;
        let (leap, epoch) = (self.leap.clone(), self.epoch);
        let take = move |draft: &mut Draft| {
            // On a new connection the agent measures its clock again, and sends the batch with the new offset.
            if leap.is_cancelled() {
                return Err(Status::unavailable("the server's clock was set"));
            }
            // On a new connection the agent learns what the store lacks, and sends that again.
            if draft.fleet().epoch != epoch {
                return Err(Status::failed_precondition(
                    "the store has been put back to an earlier state",
                ));
            }
            let taken = batch::ingest(draft, &policy, &sender, batch);
            if taken.as_ref().is_err_and(|refusal| *refusal == batch::name_taken(&sender.node)) {
                name_conflicts::note(draft, &sender.node, &peer);
            }
            Ok(taken?)
        };
        let refusals = self.api.writer.write(pace, take).await??;
        self.api.writer.statistics.messages.fetch_add(count as u64, Relaxed);
        for refusal in &refusals {
            warn!("refused a message of {}: {}", self.session.node, escape(refusal));
        }
        Ok(Ack { refusals })
    }
}
