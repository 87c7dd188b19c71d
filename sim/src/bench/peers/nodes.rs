//! The simulated nodes, as a peer gets them: one series for each device and metric.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use gpuinv_model::Readings;
use reqwest::Client;
use tokio::{sync::oneshot, task::JoinSet};

use super::{
    exporter::Exporter,
    remote_write,
    series::{Device, Tick, devices},
};
use crate::{
    bench::{audit::PREFIX, feed::Intake, http},
    life::Life,
};

const PUSHES_AT_ONCE: usize = 8;

struct Node {
    life: Life,
    devices: Arc<[Device]>,
    unsent: Vec<Tick>,
    /// Closes when its newest push has ended.
    last_push: Option<oneshot::Receiver<()>>,
}

pub(super) struct Nodes {
    nodes: Vec<Node>,
    /// Those that have unsent ticks.
    due: Vec<usize>,
    client: Client,
    url: String,
    pushes: JoinSet<anyhow::Result<()>>,
    /// Once there is one, nothing more is pushed.
    exporter: Option<Exporter>,
    values: u64,
}

impl Nodes {
    pub(super) fn new(count: u32, url: String) -> anyhow::Result<Self> {
        let node = |life: Life| Node {
            devices: devices(&life.machine),
            life,
            unsent: Vec::new(),
            last_push: None,
        };
        let nodes = Life::uniform(PREFIX, count).map(node).collect();
        let (due, pushes) = Default::default();
        Ok(Self { nodes, due, client: http::client()?, url, pushes, exporter: None, values: 0 })
    }

    pub(super) async fn export(&mut self) -> anyhow::Result<Exporter> {
        let nodes = self
            .nodes
            .iter()
            .map(|node| (node.life.machine.name.clone(), Arc::clone(&node.devices)));
        Ok(self.exporter.insert(Exporter::start(nodes).await?).clone())
    }

    /// One push for each node that is due. It waits for the one before, since a peer refuses samples out of order.
    fn take_due(&mut self) -> Vec<impl Future<Output = anyhow::Result<()>> + use<>> {
        let push = |at: usize| {
            let node = &mut self.nodes[at];
            let (devices, ticks) = (Arc::clone(&node.devices), std::mem::take(&mut node.unsent));
            let (under_way, ended) = oneshot::channel();
            let (earlier, request) = (node.last_push.replace(ended), self.client.post(&self.url));
            async move {
                let _under_way = under_way;
                if let Some(earlier) = earlier {
                    let _ = earlier.await;
                }
                http::text(remote_write::fill(request, &devices, &ticks)?).await.map(drop)
            }
        };
        std::mem::take(&mut self.due).into_iter().map(push).collect()
    }
}

impl Intake for Nodes {
    fn tick(&mut self, at: usize, time_ms: i64) -> anyhow::Result<()> {
        let node = &mut self.nodes[at];
        let (_, mut readings) = node.life.tick(time_ms);
        readings.extend(node.life.ports());
        self.values += readings.iter().flat_map(Readings::known).count() as u64;
        match &self.exporter {
            Some(exporter) => exporter.show(at, readings),
            None => {
                self.due.extend(node.unsent.is_empty().then_some(at));
                node.unsent.push((time_ms, readings));
            }
        }
        std::iter::from_fn(|| self.pushes.try_join_next()).try_for_each(|pushed| pushed?)
    }

    fn send(&mut self) -> anyhow::Result<()> {
        let due = self.take_due();
        self.pushes.spawn(stream::iter(due).buffer_unordered(PUSHES_AT_ONCE).try_collect());
        Ok(())
    }

    async fn deliver(&mut self) -> anyhow::Result<()> {
        self.send()?;
        while let Some(pushed) = self.pushes.join_next().await {
            pushed??;
        }
        Ok(())
    }

    fn values(&self) -> u64 {
        self.values
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_push_never_overtakes_the_nodes_earlier_one() {
        // With this address, a push fails the moment that it is tried.
        let mut nodes = Nodes::new(1, "no address".to_owned()).unwrap();
        let [first, mut second] = [0, 1000].map(|time_ms| {
            nodes.tick(0, time_ms).unwrap();
            Box::pin(nodes.take_due().remove(0))
        });
        assert!(second.as_mut().now_or_never().is_none());
        assert!(first.now_or_never().is_some());
        assert!(second.now_or_never().is_some());
    }
}
