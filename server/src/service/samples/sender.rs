//! Reads one node's samples after another, and sends them as rows, in turns.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use gpuinv_model::{
    DeviceClass, Metric, Value,
    time::{DAY, HOUR},
};
use gpuinv_proto::v1::ListSamplesResponse;

use super::rows::{columns, row};
use crate::{
    error::RequestError,
    query::Part,
    series::{Rollup, Samples, SlotCard, Sums, spans},
    service::{
        Service,
        parts::{Lane, Sink, Turn},
        unreadable,
    },
    state::journal::NodeLive,
};

const TURN_LENGTH: Duration = Duration::from_millis(20);
/// About what one node's open block, a page of its sealed ones and an unfinished step take in memory.
const NODE_BYTES: usize = 128 << 10;

/// A period in which the same GPUs of a node are wanted.
pub(super) struct Window<'a> {
    pub period: Range<i64>,
    pub part: &'a Part,
    /// The cards that match the filter, if there is one.
    pub cards: Option<Vec<u64>>,
}

impl Window<'_> {
    fn includes(&self, class: DeviceClass, device: &SlotCard) -> bool {
        let is_chosen = self.part.includes(&device.slot, device.card)
            && self.cards.as_ref().is_none_or(|cards| cards.contains(&device.card));
        device.class() == class && (is_chosen || class == DeviceClass::NetworkPort)
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    name: &'a str,
    live: Option<&'a NodeLive>,
}

pub(super) struct Sender<'a> {
    service: &'a Service,
    sink: &'a Sink<ListSamplesResponse>,
    turn: Option<Turn>,
    turn_began: Instant,
    /// What the caller keeps in memory. It is counted once the first turn ends.
    uncounted_bytes: Option<usize>,
    class: DeviceClass,
    step_ms: Option<i64>,
    /// The node's steps that are not sent yet, by their start.
    steps: BTreeMap<i64, Rollup>,
}

impl<'a> Sender<'a> {
    /// Sends the columns.
    pub(super) fn start(
        service: &'a Service,
        sink: &'a Sink<ListSamplesResponse>,
        turn: Turn,
        class: DeviceClass,
        step_ms: Option<i64>,
        kept_bytes: usize,
    ) -> Result<Self, RequestError> {
        sink.push_table(columns(class), [], |table| ListSamplesResponse { table })?;
        let (turn, uncounted_bytes) = (Some(turn), Some(kept_bytes + NODE_BYTES));
        let (turn_began, steps) = (Instant::now(), BTreeMap::new());
        Ok(Self { service, sink, turn, turn_began, uncounted_bytes, class, step_ms, steps })
    }

    pub(super) async fn send_node(
        &mut self,
        name: &str,
        windows: Vec<Window<'_>>,
    ) -> Result<(), RequestError> {
        self.pause_if_due().await?;
        let live = self.service.writer.fleet().live.node(name).cloned();
        let node = Node { name, live: live.as_ref() };
        for window in windows {
            match self.step_ms {
                Some(step_ms) if step_ms % HOUR == 0 => {
                    self.read_rollups(node, &window, step_ms).await?
                }
                _ => self.read_blocks(node, &window).await?,
            }
            self.send_steps(node, window.period.end)?;
            self.pause_if_due().await?;
        }
        self.send_steps(node, i64::MAX)
    }

    /// Lets the client catch up, and other readers have the lane.
    async fn pause_if_due(&mut self) -> Result<(), RequestError> {
        if self.turn_began.elapsed() >= TURN_LENGTH {
            self.uncounted_bytes.take().map_or(Ok(()), |bytes| self.sink.retain(bytes))?;
            self.turn = None;
            self.turn = Some(self.sink.turn(Lane::Pages).await);
            self.turn_began = Instant::now();
        }
        Ok(())
    }

    async fn read_blocks(
        &mut self,
        node: Node<'_>,
        window: &Window<'_>,
    ) -> Result<(), RequestError> {
        let service = self.service;
        let mut blocks = service.store.blocks(node.name, node.live, &window.period);
        while let Some(samples) = blocks.next().await.map_err(unreadable)? {
            match self.step_ms {
                None => self.send_each(node, window, &samples)?,
                Some(step_ms) => {
                    self.add(window, step_ms, Rollup::by_step(&samples, step_ms, &window.period))
                }
            }
            drop(samples);
            // No later block reaches back before the next one.
            if let Some(next_ms) = blocks.next_sealed_ms().await.map_err(unreadable)? {
                self.send_steps(node, next_ms)?;
                self.pause_if_due().await?;
            }
        }
        Ok(())
    }

    async fn read_rollups(
        &mut self,
        node: Node<'_>,
        window: &Window<'_>,
        step_ms: i64,
    ) -> Result<(), RequestError> {
        let period = &window.period;
        let whole_hours = (period.start + HOUR - 1) / HOUR * HOUR..period.end / HOUR * HOUR;
        if period.start < whole_hours.start {
            self.read_part_of_hour(node, window, step_ms, whole_hours.start - HOUR).await?;
        }
        if !whole_hours.is_empty() {
            let parts = match step_ms % DAY {
                0 => spans(&whole_hours).collect(),
                _ => vec![(HOUR, whole_hours.clone())],
            };
            for (span_ms, mut unread) in parts {
                while !unread.is_empty() {
                    let rollups =
                        self.service.store.next_rollups(node.name, node.live, span_ms, &mut unread);
                    self.add(window, step_ms, rollups.await.map_err(unreadable)?);
                    self.send_steps(node, unread.start)?;
                    self.pause_if_due().await?;
                }
            }
        }
        if whole_hours.end < period.end && whole_hours.start <= whole_hours.end {
            self.read_part_of_hour(node, window, step_ms, whole_hours.end).await?;
        }
        Ok(())
    }

    /// Once an hour's samples have expired, it belongs whole to the period in which it begins.
    async fn read_part_of_hour(
        &mut self,
        node: Node<'_>,
        window: &Window<'_>,
        step_ms: i64,
        hour_ms: i64,
    ) -> Result<(), RequestError> {
        let (store, hour) = (&self.service.store, hour_ms..hour_ms + HOUR);
        let within = window.period.start.max(hour.start)..window.period.end.min(hour.end);
        let (mut blocks, mut parts, mut kept) =
            (store.blocks(node.name, node.live, &hour), Vec::new(), 0);
        while let Some(samples) = blocks.next().await.map_err(unreadable)? {
            kept += Rollup::by_step(&samples, HOUR, &hour).values().map(Rollup::count).sum::<u64>();
            parts.extend(Rollup::by_step(&samples, HOUR, &within));
        }
        let whole = store.next_rollups(node.name, node.live, HOUR, &mut hour.clone()).await;
        let whole = whole.map_err(unreadable)?;
        // Recent samples are all kept, though a block that was sealed just now makes the rollup larger.
        let is_recent = node.live.is_some_and(|live| live.open.may_overlap(&hour));
        if kept > 0 && is_recent || kept >= whole.iter().map(|(_, rollup)| rollup.count()).sum() {
            self.add(window, step_ms, parts);
        } else if window.period.contains(&hour_ms) {
            self.add(window, step_ms, whole);
        }
        Ok(())
    }

    fn add(
        &mut self,
        window: &Window,
        step_ms: i64,
        rollups: impl IntoIterator<Item = (i64, Rollup)>,
    ) {
        for (start_ms, mut rollup) in rollups {
            rollup.gpus.retain(|gpu| window.includes(self.class, &gpu.seat));
            self.steps.entry(start_ms - start_ms % step_ms).or_default().add(&rollup);
        }
    }

    /// Sends the steps that have ended by a time.
    fn send_steps(&mut self, node: Node, time_ms: i64) -> Result<(), RequestError> {
        let Some(step_ms) = self.step_ms else { return Ok(()) };
        let unfinished = self.steps.split_off(&(time_ms - step_ms + 1));
        let (steps, fleet) =
            (std::mem::replace(&mut self.steps, unfinished), self.service.writer.fleet());
        let gpus = steps
            .iter()
            .flat_map(|(&time_ms, step)| step.gpus.iter().map(move |gpu| (time_ms, gpu)));
        self.send(gpus.map(|(time_ms, gpu)| {
            let value = |metric: Metric| {
                gpu.metrics
                    .get(&metric.id())
                    .map(|summary| summary.value(metric))
                    .unwrap_or_default()
            };
            row(&fleet.ledger, node.name, time_ms, &gpu.seat, value)
        }))
    }

    fn send_each(
        &self,
        node: Node,
        window: &Window,
        samples: &Samples,
    ) -> Result<(), RequestError> {
        let fleet = self.service.writer.fleet();
        let devices =
            samples.layout.devices().filter(|cells| window.includes(self.class, cells.device));
        let ticks = samples
            .times_ms
            .iter()
            .enumerate()
            .filter(|(_, time_ms)| window.period.contains(time_ms));
        let rows = ticks.flat_map(|tick| devices.clone().map(move |cells| (tick, cells)));
        self.send(rows.map(|((tick, &time_ms), cells)| {
            let readings = samples.readings(cells, tick);
            row(&fleet.ledger, node.name, time_ms, cells.device, |metric| {
                metric.value(readings[metric])
            })
        }))
    }

    fn send(&self, rows: impl Iterator<Item = Vec<Value>>) -> Result<(), RequestError> {
        let mut rows = rows.peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        self.sink.push_table(Vec::new(), rows, |table| ListSamplesResponse { table })
    }
}
