//! Streams stored samples as a table, each as it was read or summed up in steps.

use std::{collections::BTreeMap, ops::Range};

use gpuinv_model::{
    Column, Metric, Table, Value, ValueType,
    time::{DAY, HOUR},
};
use gpuinv_proto::v1::{ListSamplesRequest, ListSamplesResponse, Subject};
use tonic::Status;

use super::{
    Api,
    parts::{self, Answer, Sink},
    periods::{empty_period, of_the_present},
    unreadable,
};
use crate::{
    fleet::{Fleet, live::NodeLive},
    query::{Chosen, Part},
    series::{Rollup, Samples, Seat, Sums},
    store::Store,
};

const LONGEST_STEP: i64 = 3660 * DAY;

pub(super) fn list(api: &Api, request: ListSamplesRequest) -> Answer<ListSamplesResponse> {
    let period =
        request.since_ms.max(0)..request.until_ms.unwrap_or(i64::MAX).min(api.now_ms() + DAY);
    if period.is_empty() {
        return Err(empty_period());
    }
    if request.step_ms.is_some_and(|step_ms| !(1..=LONGEST_STEP).contains(&step_ms)) {
        return Err(Status::invalid_argument("a step is from 1ms to 10 years"));
    }
    let (store, fleet) = (api.store.clone(), api.writer.fleet());
    let chosen =
        Chosen::by(&fleet, &of_the_present(request.selection)?, Subject::Gpus, api.now_ms())?;
    if request.step_ms.is_none_or(|step_ms| step_ms % HOUR != 0) {
        chosen.check_gpu_hours(&fleet, &period, api.now_ms())?;
    }
    Ok(parts::produced(api.stopping.clone(), move |sink| async move {
        let columns = Table { columns: columns(), rows: Vec::new() };
        sink.send_all(parts::of_table(columns, |table| ListSamplesResponse { table })).await?;
        for (node, part, period) in stretches(&fleet, &chosen, &period) {
            let Some(live) = fleet.live.node(node) else { continue };
            let stretch =
                Stretch { store: &store, fleet: &fleet, sink: &sink, node, live, part, period };
            match request.step_ms {
                None => stretch.send_each().await?,
                Some(step_ms) if step_ms % HOUR == 0 => stretch.send_rollups(step_ms).await?,
                Some(step_ms) => stretch.send_steps(step_ms).await?,
            }
        }
        Ok(())
    }))
}

fn columns() -> Vec<Column> {
    let place = [
        ("time", ValueType::Time),
        ("node", ValueType::Host),
        ("pci", ValueType::Address),
        ("uuid", ValueType::Text),
    ];
    let place = place.into_iter().map(|(name, value_type)| Column::new(name, value_type));
    place
        .chain(Metric::ALL.iter().map(|metric| metric.column()))
        .chain([Column::new("simulated", ValueType::Flag)])
        .collect()
}

/// Node by node, except that a card that has been in several is followed through them in time.
fn stretches<'a>(
    fleet: &'a Fleet,
    chosen: &'a Chosen,
    period: &Range<i64>,
) -> Vec<(&'a str, Part, Range<i64>)> {
    let mut nodes_by_card = BTreeMap::<_, usize>::new();
    let singled_out = chosen.parts().flat_map(|(_, part)| &part.cards);
    singled_out.for_each(|&card| *nodes_by_card.entry(card).or_default() += 1);
    nodes_by_card.retain(|_, nodes| *nodes > 1);
    let mut stretches = Vec::new();
    for (node, part) in chosen.parts() {
        let cards =
            part.cards.iter().copied().filter(|card| !nodes_by_card.contains_key(card)).collect();
        let part = Part { cards, ..part.clone() };
        stretches.extend((part != Part::default()).then(|| (node, part, period.clone())));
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
            let covered = chosen
                .part(&visit.node)
                .is_some_and(|part| part.whole || part.slots.contains(&visit.slot));
            if !stay.is_empty() && !covered {
                stretches.push((
                    visit.node.as_str(),
                    Part { cards: [card.id].into(), ..Part::default() },
                    stay,
                ));
            }
        }
    }
    stretches
}

/// Some of one node's GPUs, in one period.
struct Stretch<'a> {
    store: &'a Store,
    fleet: &'a Fleet,
    sink: &'a Sink<ListSamplesResponse>,
    node: &'a str,
    live: &'a NodeLive,
    part: Part,
    period: Range<i64>,
}

impl Stretch<'_> {
    async fn send_each(&self) -> Result<(), Status> {
        let mut blocks = self.store.blocks(self.node, self.live, &self.period);
        while let Some(samples) = blocks.next().await.map_err(unreadable)? {
            self.send(self.rows(&samples)).await?;
        }
        Ok(())
    }

    async fn send_steps(&self, step_ms: i64) -> Result<(), Status> {
        let (mut blocks, mut steps) =
            (self.store.blocks(self.node, self.live, &self.period), BTreeMap::<_, Rollup>::new());
        while let Some(samples) = blocks.next().await.map_err(unreadable)? {
            let new = Rollup::by_step(&samples, step_ms, &self.period);
            // No later block reaches back before this one.
            let open = steps.split_off(new.keys().next().unwrap_or(&i64::MIN));
            self.send_summed(std::mem::replace(&mut steps, open)).await?;
            new.iter()
                .for_each(|(&start_ms, rollup)| steps.entry(start_ms).or_default().add(rollup));
        }
        self.send_summed(steps).await
    }

    async fn send_rollups(&self, step_ms: i64) -> Result<(), Status> {
        let span_ms = if step_ms % DAY == 0 { DAY } else { HOUR };
        let period = self.period.start / span_ms * span_ms
            ..(self.period.end + span_ms - 1) / span_ms * span_ms;
        let mut steps = BTreeMap::<_, Rollup>::new();
        for (start_ms, rollup) in
            self.store.rollups(self.node, self.live, span_ms, &period).await.map_err(unreadable)?
        {
            steps.entry(start_ms - start_ms % step_ms).or_default().add(&rollup);
        }
        self.send_summed(steps).await
    }

    async fn send_summed(&self, steps: BTreeMap<i64, Rollup>) -> Result<(), Status> {
        let mut rows = Vec::new();
        for (time_ms, rollup) in steps {
            for gpu in
                rollup.gpus.iter().filter(|gpu| self.part.includes(&gpu.seat.slot, gpu.seat.card))
            {
                let value = |metric: Metric| {
                    gpu.metrics
                        .get(&metric.id())
                        .map(|summary| summary.value(metric))
                        .unwrap_or_default()
                };
                rows.push(self.row(time_ms, &gpu.seat, value));
            }
        }
        self.send(rows).await
    }

    fn rows(&self, samples: &Samples) -> Vec<Vec<Value>> {
        let seats = samples
            .layout
            .gpus
            .iter()
            .enumerate()
            .filter(|(_, seat)| self.part.includes(&seat.slot, seat.card));
        let mut rows = Vec::new();
        for (tick, &time_ms) in
            samples.times_ms.iter().enumerate().filter(|(_, time_ms)| self.period.contains(time_ms))
        {
            for (gpu, seat) in seats.clone() {
                let readings = samples.readings(gpu, tick);
                rows.push(self.row(time_ms, seat, |metric| metric.value(readings[metric])));
            }
        }
        rows
    }

    fn row(&self, time_ms: i64, seat: &Seat, value: impl Fn(Metric) -> Value) -> Vec<Value> {
        let (pci, card) =
            (Some(&seat.slot).filter(|slot| slot.contains(':')), self.fleet.ledger.card(seat.card));
        let place = [
            Value::Time(time_ms),
            self.node.into(),
            pci.into(),
            card.map(|card| &card.uuid).into(),
        ];
        place
            .into_iter()
            .chain(Metric::ALL.iter().copied().map(value))
            .chain([card.map(|card| card.simulated).into()])
            .collect()
    }

    async fn send(&self, rows: Vec<Vec<Value>>) -> Result<(), Status> {
        if rows.is_empty() {
            return Ok(());
        }
        self.sink
            .send_all(parts::of_table(Table { columns: Vec::new(), rows }, |table| {
                ListSamplesResponse { table }
            }))
            .await
    }
}
