//! Simulated nodes that remember what they sent, and the comparison with what is stored.

use std::time::Duration;

use anyhow::Context;
use gpuinv_model::{DeviceClass, Metric, MetricKind, Readings, Table, Value};
use gpuinv_proto::{
    Access,
    v1::{ListSamplesRequest, Selection, history_service_client::HistoryServiceClient},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{Load, feed::Intake};
use crate::Simulation;

pub(super) const PREFIX: &str = "sim";
/// Reading every sample back would take longer than all else, so most nodes' older ones are passed over.
const WHOLE_PAST_OF_ONE_IN: usize = 20;
const PATIENCE: Duration = Duration::from_secs(900);

pub(super) struct Agents {
    pub simulation: Simulation,
    /// For each node, the time and digest of each tick.
    sent: Vec<Vec<(i64, u64)>>,
    /// The node and the time of each tick that is not made yet.
    due: Vec<(usize, i64)>,
    values: u64,
}

fn digest(gpus: &[Readings]) -> u64 {
    let mut bytes = Vec::with_capacity(gpus.len() * DeviceClass::Gpu.metrics().count() * 9);
    for (metric, value) in gpus.iter().flat_map(Readings::known) {
        bytes.push(metric as u8);
        bytes.extend(value.to_le_bytes());
    }
    xxh3_64(&bytes)
}

impl Agents {
    pub(super) fn start(joining: &Access, load: Load) -> Self {
        let simulation = Simulation::uniform(joining, PREFIX, load.nodes, load.interval);
        let sent = vec![Vec::new(); load.nodes as usize];
        Self { simulation, sent, due: Vec::new(), values: 0 }
    }

    /// Nodes for which the store does not hold exactly what was sent since a time.
    pub(super) async fn unequal_nodes(
        &self,
        admin: &Access,
        since_ms: i64,
    ) -> anyhow::Result<usize> {
        let mut client = HistoryServiceClient::new(admin.connect().await?);
        let mut unequal = 0;
        for (number, (node, sent)) in self.simulation.nodes.iter().zip(&self.sent).enumerate() {
            let since_ms = if number % WHOLE_PAST_OF_ONE_IN == 0 { 0 } else { since_ms };
            let targets = vec![node.machine().name.clone()];
            let selection = Some(Selection { targets, ..Selection::default() });
            let request =
                ListSamplesRequest { selection, since_ms, ..ListSamplesRequest::default() };
            let (mut parts, mut table) =
                (client.list_samples(request).await?.into_inner(), Table::default());
            while let Some(part) = parts.message().await? {
                table.append(part.table.unwrap_or_default());
            }
            let sent = &sent[sent.partition_point(|(time_ms, _)| *time_ms < since_ms)..];
            unequal +=
                usize::from(ticks(&table).context("a table of samples lacks a column")? != sent);
        }
        Ok(unequal)
    }
}

impl Intake for Agents {
    fn tick(&mut self, node: usize, time_ms: i64) -> anyhow::Result<()> {
        self.due.push((node, time_ms));
        Ok(())
    }

    /// Each node's ticks go together, as they do to the peers.
    fn send(&mut self) -> anyhow::Result<()> {
        self.due.sort_unstable();
        let mut due = std::mem::take(&mut self.due).into_iter().peekable();
        while let Some((node, time_ms)) = due.next() {
            let more_follow = due.peek().is_some_and(|next| next.0 == node);
            self.simulation.nodes[node].agent.hold_back(more_follow);
            let gpus = self.simulation.nodes[node].tick(time_ms)?;
            self.sent[node].push((time_ms, digest(&gpus)));
            let devices = gpus.into_iter().chain(self.simulation.nodes[node].life.ports());
            self.values += devices.map(|readings| readings.known().count() as u64).sum::<u64>();
        }
        Ok(())
    }

    async fn deliver(&mut self) -> anyhow::Result<()> {
        self.send()?;
        let delivered = tokio::time::timeout(PATIENCE, self.simulation.delivered()).await;
        delivered.context("the server does not take the agents' ticks")
    }

    fn values(&self) -> u64 {
        self.values
    }
}

fn ticks(samples: &Table) -> Option<Vec<(i64, u64)>> {
    let time = samples.position("time")?;
    let column = |metric: Metric| Some((metric, samples.position(metric.name())?));
    let columns: Vec<_> = DeviceClass::Gpu.metrics().map(column).collect::<Option<_>>()?;
    let readings = |row: &Vec<Value>| {
        columns
            .iter()
            .filter_map(|&(metric, at)| Some((metric, stored(metric, &row[at])?)))
            .collect()
    };
    let tick = |rows: &[Vec<Value>]| {
        let Value::Time(time_ms) = rows[0][time] else { return None };
        Some((time_ms, digest(&rows.iter().map(readings).collect::<Vec<_>>())))
    };
    samples.rows.chunk_by(|a, b| a[time] == b[time]).map(tick).collect()
}

fn stored(metric: Metric, value: &Value) -> Option<i64> {
    let (MetricKind::Bits(names), Value::List(set)) = (metric.kind(), value) else {
        return Some(metric.from_unit(value.as_number()?));
    };
    let bit = |flag: &Value| names.iter().position(|name| *flag == Value::from(*name));
    set.iter().map(|flag| Some(1 << bit(flag)?)).sum()
}
