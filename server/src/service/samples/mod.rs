//! Streams stored samples as a table, each as it was read or summed up in steps.

mod rows;
mod sender;

use std::{collections::BTreeMap, ops::Range};

use gpuinv_model::{
    DeviceClass,
    text::natural_order,
    time::{DAY, HOUR},
};
use gpuinv_proto::v1::{ListSamplesRequest, ListSamplesResponse, SampledDevices, Selection};
use sender::{Sender, Window};

use super::{
    Service,
    parts::{Answer, Lane, Sink},
    periods::{empty_period, parse_selection, reject_at_time},
};
use crate::{
    auth::Caller,
    error::RequestError,
    query::{Part, Selected, Timeline},
    state::Fleet,
};

const MAX_STEP: i64 = 3660 * DAY;
/// About what a stretch takes in memory.
const STRETCH_BYTES: usize = 300;

/// Some of one node's GPUs, in one period.
struct Stretch {
    node: String,
    part: Part,
    period: Range<i64>,
}

impl Service {
    pub(crate) async fn list_samples(
        &self,
        _: &Caller,
        request: ListSamplesRequest,
    ) -> Answer<ListSamplesResponse> {
        let class = match request.devices() {
            SampledDevices::Unspecified => DeviceClass::Gpu,
            SampledDevices::Mig => DeviceClass::MigDevice,
            SampledDevices::Ports => DeviceClass::NetworkPort,
        };
        let ListSamplesRequest { selection, since_ms, until_ms, step_ms, .. } = request;
        let period = since_ms.max(0)..until_ms.unwrap_or(i64::MAX).min(self.now_ms() + DAY);
        if period.is_empty() {
            return Err(empty_period());
        }
        if step_ms.is_some_and(|step_ms| !(1..=MAX_STEP).contains(&step_ms)) {
            return Err(RequestError::Invalid("a step is from 1ms to 10 years".to_owned()));
        }
        let (service, selection) = (self.clone(), reject_at_time(selection)?);
        let produce = move |sink: Sink<_>| async move {
            let turn =
                sink.turn(if selection.filter.is_empty() { Lane::Pages } else { Lane::Past }).await;
            let (stretches, timeline) = plan(&service, &selection, &period, step_ms).await?;
            let bytes =
                stretches.len() * STRETCH_BYTES + timeline.as_ref().map_or(0, Timeline::bytes);
            let mut sender = Sender::start(&service, &sink, turn, class, step_ms, bytes)?;
            for Stretch { node, part, period } in stretches {
                let window = |(period, cards)| Window { period, part: &part, cards };
                let windows = match &timeline {
                    None => vec![window((period, None))],
                    Some(timeline) => (timeline.windows(&node, &period).into_iter())
                        .map(|(period, cards)| window((period, Some(cards))))
                        .collect(),
                };
                sender.send_node(&node, windows).await?;
            }
            Ok(())
        };
        self.reads.stream(self.stopping.clone(), produce).await
    }
}

/// What to read, and with a filter, when each card matched it.
async fn plan(
    service: &Service,
    selection: &Selection,
    period: &Range<i64>,
    step_ms: Option<i64>,
) -> Result<(Vec<Stretch>, Option<Timeline>), RequestError> {
    let fleet = service.writer.fleet();
    let (targets, filter) = parse_selection(&fleet, selection)?;
    let (mut stretches, mut timeline) = (stretches(&fleet, &targets, period), None);
    if filter.has_filter() {
        service.check_kept(&filter, period.start).await?;
        let timeline = timeline.insert(service.timeline(&fleet, &targets, filter, period).await?);
        if selection.targets.is_empty() {
            let mut nodes = Vec::from_iter(timeline.nodes());
            nodes.sort_by(|a, b| natural_order(a, b));
            let part = Part { whole: true, ..Part::default() };
            let whole = |node: &str| Stretch {
                node: node.to_owned(),
                part: part.clone(),
                period: period.clone(),
            };
            stretches = nodes.into_iter().map(whole).collect();
        }
    }
    if step_ms.is_none_or(|step_ms| step_ms % HOUR != 0) {
        match &timeline {
            None => targets.check_gpu_hours(&fleet, period, service.now_ms())?,
            Some(timeline) => {
                targets.check_gpu_hours_by(&fleet, period, service.now_ms(), |slot, known| {
                    let pieces = timeline.pieces(&slot.node, slot.card, known);
                    pieces.map(|(piece, _)| piece.end - piece.start).sum()
                })?
            }
        }
    }
    Ok((stretches, timeline))
}

/// Node by node, except that a card that has been in several is followed through them in time.
fn stretches(fleet: &Fleet, selected: &Selected, period: &Range<i64>) -> Vec<Stretch> {
    let mut nodes_by_card = BTreeMap::<_, usize>::new();
    let singled_out = selected.parts().flat_map(|(_, part)| &part.cards);
    singled_out.for_each(|&card| *nodes_by_card.entry(card).or_default() += 1);
    nodes_by_card.retain(|_, nodes| *nodes > 1);
    let mut stretches = Vec::new();
    for (node, part) in selected.parts() {
        let cards =
            part.cards.iter().copied().filter(|card| !nodes_by_card.contains_key(card)).collect();
        let part = Part { cards, ..part.clone() };
        if part != Part::default() {
            stretches.push(Stretch { node: node.to_owned(), part, period: period.clone() });
        }
    }
    for card in nodes_by_card.keys().filter_map(|&card| fleet.ledger.card(card)) {
        let visits: Vec<_> =
            card.stays.chunk_by(|a, b| a.node == b.node).map(|stays| &stays[0]).collect();
        for (at, visit) in visits.iter().enumerate() {
            let back_ms = visits[at + 1..]
                .iter()
                .find(|later| later.node == visit.node)
                .map_or(i64::MAX, |later| later.since_ms);
            let stay = period.start.max(visit.since_ms)..period.end.min(back_ms);
            let covered = selected
                .part(&visit.node)
                .is_some_and(|part| part.whole || part.slots.contains(&visit.slot));
            if !stay.is_empty() && !covered {
                let part = Part { cards: [card.id].into(), ..Part::default() };
                stretches.push(Stretch { node: visit.node.clone(), part, period: stay });
            }
        }
    }
    stretches
}
