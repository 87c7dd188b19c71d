//! Streams past events, and with `follow` also new ones.

use gpuinv_proto::v1::{Event, ListEventsRequest, ListEventsResponse, Selection};
use prost::Message;

use super::{
    Service,
    parts::{self, Answer, Lane, Sink},
    periods::{empty_period, parse_selection, reject_at_time},
    unreadable,
};
use crate::{auth::Caller, error::RequestError, query::PastQuery, state::Fleet, store::EventQuery};

const MAX_EVENTS: u32 = 100_000;
/// A longer list of the whole fleet queues with the other long reads.
const MAX_SHORT_LIST: usize = 2_000;
/// A filter replays the ledger once for each batch of events, so batches grow up to this size.
const MAX_BATCH: usize = 16_000;
/// With more nodes than this, reading all events is as quick as naming them.
const MAX_NAMED_NODES: usize = 200;
/// Far more than the number of event kinds. Each kind becomes a parameter of the query.
const MAX_KINDS: usize = 200;

impl Service {
    pub(crate) async fn list_events(
        &self,
        _: &Caller,
        request: ListEventsRequest,
    ) -> Answer<ListEventsResponse> {
        let selection = reject_at_time(request.selection)?;
        let mut kinds = request.kinds;
        kinds.sort();
        kinds.dedup();
        kinds.truncate(MAX_KINDS);
        let query = EventQuery {
            period: request.since_ms.unwrap_or(i64::MIN)..request.until_ms.unwrap_or(i64::MAX),
            revisions: (request.after_revision, 0),
            kinds,
            nodes: Vec::new(),
            newest_first: true,
        };
        if query.period.is_empty() {
            return Err(empty_period());
        }
        let limit = request.limit.unwrap_or(MAX_EVENTS).min(MAX_EVENTS) as usize;
        let (service, epoch) = (self.clone(), request.epoch);
        let produce = move |sink| async move {
            let mut listing = Listing { service, sink, selection, query, epoch };
            listing.send_past(limit).await?;
            if request.follow { listing.follow().await } else { Ok(()) }
        };
        self.reads.stream(self.stopping.clone(), produce).await
    }
}

struct Listing {
    service: Service,
    sink: Sink<ListEventsResponse>,
    selection: Selection,
    query: EventQuery,
    /// The store's epoch, or 0 until it is known.
    epoch: u64,
}

impl Listing {
    fn lane(&self, is_long: bool) -> Lane {
        if is_long || !self.selection.filter.is_empty() { Lane::Past } else { Lane::Pages }
    }

    fn check_epoch(&self, fleet: &Fleet) -> Result<(), RequestError> {
        if ![0, fleet.epoch].contains(&self.epoch) {
            return Err(RequestError::OutOfRange(
                "the store was restored, so that revision is not of it; list the events again"
                    .to_owned(),
            ));
        }
        Ok(())
    }

    /// The caller may come from another server, which is a moment ahead.
    fn last_revision(&self) -> u64 {
        self.query.revisions.0.max(self.query.revisions.1)
    }

    async fn send_past(&mut self, limit: usize) -> Result<(), RequestError> {
        let is_long = limit > MAX_SHORT_LIST && self.selection.targets.is_empty();
        let _turn = self.sink.turn(self.lane(is_long)).await;
        let fleet = self.service.writer.fleet();
        self.check_epoch(&fleet)?;
        (self.epoch, self.query.revisions.1) = (fleet.epoch, fleet.ledger.revision);
        let (targets, filter) = parse_selection(&fleet, &self.selection)?;
        let named = !targets.everything && targets.parts().count() <= MAX_NAMED_NODES;
        let nodes = targets.parts().filter(|_| named).map(|(name, _)| name.to_owned()).collect();
        let query = EventQuery { nodes, ..self.query.clone() };

        // The newest are read first and sent last. Encoded, they take a fifth of the room.
        let (mut pages, mut encoded, mut batch_size) =
            (self.service.store.events(&query), Vec::new(), 1);
        while encoded.len() <= limit && !pages.is_done() {
            let mut batch = Vec::new();
            while batch.len() < batch_size
                && let Some(page) = pages.next().await.map_err(unreadable)?
            {
                batch.extend(page.into_iter().filter(|event| targets.covers(event)));
            }
            batch_size = (batch.len() * 2).clamp(1, MAX_BATCH);
            self.retain_matching(&fleet, &filter, &mut batch).await?;
            encoded.extend(batch.iter().map(Message::encode_to_vec));
        }
        let truncated = encoded.len() > limit;
        encoded.truncate(limit);
        let events = encoded.into_iter().rev().filter_map(|bytes| Event::decode(&bytes[..]).ok());
        self.push(events, truncated, self.last_revision())
    }

    async fn follow(&mut self) -> Result<(), RequestError> {
        // A backlog brings events whose times have passed.
        (self.query.period.start, self.query.newest_first) = (i64::MIN, false);
        loop {
            let newer = self.service.writer.fleet_after(self.query.revisions.1).await?;
            self.check_epoch(&newer)?;
            self.query.revisions = (self.last_revision(), newer.ledger.revision);
            drop(newer);
            let mut pages = self.service.store.events(&self.query);
            loop {
                let _turn = self.sink.turn(self.lane(false)).await;
                let mut events = pages.next().await.map_err(unreadable)?.unwrap_or_default();
                let fleet = self.service.writer.fleet();
                self.check_epoch(&fleet)?;
                if !events.is_empty() && self.selection != Selection::default() {
                    let (targets, filter) = parse_selection(&fleet, &self.selection)?;
                    events.retain(|event| targets.covers(event));
                    self.retain_matching(&fleet, &filter, &mut events).await?;
                }
                if pages.is_done() {
                    self.push(events, false, self.last_revision())?;
                    break;
                }
                self.push(events, false, 0)?;
            }
        }
    }

    /// Keeps the events whose node or card matched just before or just after them.
    async fn retain_matching(
        &self,
        fleet: &Fleet,
        filter: &PastQuery,
        events: &mut Vec<Event>,
    ) -> Result<(), RequestError> {
        if !filter.has_filter() || events.is_empty() {
            return Ok(());
        }
        let moments = |(at, event): (usize, &Event)| [-1, 0].map(|ms| (event.time_ms + ms, at));
        let mut moments = Vec::from_iter(events.iter().enumerate().flat_map(moments));
        moments.sort();
        let period = moments[0].0..moments[moments.len() - 1].0 + 1;
        self.service.check_kept(filter, period.start).await?;
        let replay = self.service.store.replay(&fleet.ledger, &period, filter.detail());
        let (mut replay, mut matches) =
            (replay.await.map_err(unreadable)?, vec![None; events.len()]);
        for (time_ms, at) in moments {
            replay.advance(time_ms, |_, _| ()).await.map_err(unreadable)?;
            matches[at] = matches[at].max(filter.matches_event(&replay.fleet, &events[at]));
        }
        let mut matches = matches.into_iter();
        events.retain(|event| {
            matches.next().flatten().unwrap_or_else(|| filter.matches_last_known(fleet, event))
        });
        Ok(())
    }

    /// Only the last part names the revision.
    fn push(
        &self,
        events: impl IntoIterator<Item = Event>,
        truncated: bool,
        revision: u64,
    ) -> Result<(), RequestError> {
        let mut groups = parts::cut(events).peekable();
        while let Some(events) = groups.next() {
            let revision = if groups.peek().is_some() { 0 } else { revision };
            self.sink.push(ListEventsResponse {
                revision,
                events,
                truncated,
                epoch: self.epoch,
            })?;
        }
        Ok(())
    }
}
