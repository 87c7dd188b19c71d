//! Streams the events that have been, and then those that come.

use gpuinv_proto::v1::{ListEventsRequest, ListEventsResponse, Selection, Subject};
use tonic::Status;

use super::{
    Api,
    parts::{self, Answer, Sink},
    periods::{empty_period, of_the_present},
    unreadable,
};
use crate::{query::Chosen, store::EventQuery};

const MOST_EVENTS: u32 = 100_000;
/// With more nodes than this, reading all events is as quick as naming them.
const MOST_NAMED_NODES: usize = 200;
/// Far more than there are. Each becomes a parameter of the query.
const MOST_KINDS: usize = 200;

pub(super) fn list(api: &Api, request: ListEventsRequest) -> Answer<ListEventsResponse> {
    let (api, selection) = (api.clone(), of_the_present(request.selection)?);
    let fleet = api.writer.fleet();
    let epoch = fleet.epoch;
    if ![0, epoch].contains(&request.epoch) {
        return Err(restored());
    }
    let chosen = Chosen::by(&fleet, &selection, Subject::Gpus, api.now_ms())?;
    let mut kinds = request.kinds;
    kinds.sort();
    kinds.dedup();
    kinds.truncate(MOST_KINDS);
    let named = !chosen.everything && chosen.parts().count() <= MOST_NAMED_NODES;
    let query = EventQuery {
        period: request.since_ms.unwrap_or(i64::MIN)..request.until_ms.unwrap_or(i64::MAX),
        revisions: (request.after_revision, fleet.ledger.revision),
        kinds,
        nodes: chosen.parts().filter(|_| named).map(|(name, _)| name.to_owned()).collect(),
        newest_first: true,
    };
    if query.period.is_empty() {
        return Err(empty_period());
    }
    let limit = request.limit.unwrap_or(MOST_EVENTS).min(MOST_EVENTS) as usize;
    Ok(parts::produced(api.stopping.clone(), move |sink| async move {
        let (mut events, mut pages) = (Vec::new(), api.store.events(&query));
        while (chosen.everything || chosen.parts().next().is_some())
            && events.len() <= limit
            && let Some(page) = pages.next().await.map_err(unreadable)?
        {
            events.extend(page.into_iter().filter(|event| chosen.covers(event)));
        }
        let truncated = events.len() > limit;
        events.truncate(limit);
        events.reverse();
        let last = ListEventsResponse {
            revision: query.revisions.1.max(request.after_revision),
            events,
            truncated,
            epoch,
        };
        send(&sink, last).await?;
        if request.follow {
            follow(&api, &sink, &selection, query, epoch).await?;
        }
        Ok(())
    }))
}

async fn follow(
    api: &Api,
    sink: &Sink<ListEventsResponse>,
    selection: &Selection,
    mut query: EventQuery,
    epoch: u64,
) -> Result<(), Status> {
    // A backlog brings events whose times have passed.
    (query.period.start, query.nodes, query.newest_first) = (i64::MIN, Vec::new(), false);
    let part = |events, revision| ListEventsResponse { revision, events, truncated: false, epoch };
    loop {
        // The caller may come from another server, which is a moment ahead.
        let after = query.revisions.0.max(query.revisions.1);
        let fleet = api.writer.fleet_after(query.revisions.1).await?;
        if fleet.epoch != epoch {
            return Err(restored());
        }
        query.revisions = (after, fleet.ledger.revision);
        let chosen = Chosen::by(&fleet, selection, Subject::Gpus, api.now_ms())?;
        let mut pages = api.store.events(&query);
        let mut events = Vec::new();
        while let Some(page) = pages.next().await.map_err(unreadable)? {
            if !events.is_empty() {
                send(sink, part(std::mem::take(&mut events), 0)).await?;
            }
            events.extend(page.into_iter().filter(|event| chosen.covers(event)));
        }
        send(sink, part(events, query.revisions.1.max(after))).await?;
    }
}

fn restored() -> Status {
    Status::out_of_range(
        "the store was restored, so that revision is not of it; list the events again",
    )
}

async fn send(sink: &Sink<ListEventsResponse>, whole: ListEventsResponse) -> Result<(), Status> {
    let ListEventsResponse { revision, events, truncated, epoch } = whole;
    let mut parts = parts::grouped(events, |events| ListEventsResponse {
        revision: 0,
        events,
        truncated,
        epoch,
    });
    parts.last_mut().into_iter().for_each(|last| last.revision = revision);
    sink.send_all(parts).await
}
