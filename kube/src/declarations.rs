//! Tells the gpuinv server of pods: each node's when they change, and again before they lapse.

use std::{convert::Infallible, sync::Arc, time::Duration};

use gpuinv_client::{Client, ConnectionArgs};
use gpuinv_proto::v1::{DeclarePodsRequest, NodePods};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::warn;

use crate::plan::Jobs;

const SEND_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// The server drops a declaration after 10 minutes.
const REPEAT_EVERY: Duration = Duration::from_secs(180);
/// Keeps a request below the server's limit, even if each node has the most pods.
const MAX_NODES_PER_REQUEST: usize = 25;

/// `wanted` is `None` while the pods are not known. Nothing is repeated then, so old declarations lapse.
pub(crate) async fn declare(
    server: &ConnectionArgs,
    wanted: watch::Receiver<Option<Arc<Jobs>>>,
) -> Infallible {
    let (mut client, mut sent, mut last_failure) = (None, Arc::<Jobs>::default(), String::new());
    let mut next_repeat = Instant::now() + REPEAT_EVERY;
    loop {
        sleep(SEND_EVERY).await;
        let Some(jobs) = wanted.borrow().clone() else {
            sent = Arc::default();
            continue;
        };
        let repeats = Instant::now() >= next_repeat;
        if Arc::ptr_eq(&sent, &jobs) && !repeats {
            continue;
        }
        match send(server, &mut client, due(&sent, &jobs, repeats)).await {
            Ok(()) => {
                sent = jobs;
                last_failure.clear();
                if repeats {
                    next_repeat = Instant::now() + REPEAT_EVERY;
                }
            }
            Err(failure) => {
                client = None;
                // Part of it may have arrived, so all is sent again.
                sent = Arc::default();
                let failure = format!("{failure:#}");
                if failure != last_failure {
                    warn!("cannot tell the gpuinv server of pods: {failure}");
                    last_failure = failure;
                }
                sleep(RETRY_AFTER).await;
            }
        }
    }
}

fn due<'a>(sent: &'a Jobs, wanted: &'a Jobs, repeats: bool) -> impl Iterator<Item = NodePods> + 'a {
    let changed = wanted
        .iter()
        .filter(move |(node, jobs)| sent.get(*node) != Some(jobs) || (repeats && !jobs.is_empty()))
        .map(|(node, jobs)| NodePods { node: node.clone(), pods: jobs.clone() });
    let gone = sent.keys().filter(|node| !wanted.contains_key(*node));
    changed.chain(gone.map(|node| NodePods { node: node.clone(), pods: Vec::new() }))
}

async fn send(
    server: &ConnectionArgs,
    client: &mut Option<Client>,
    mut due: impl Iterator<Item = NodePods>,
) -> anyhow::Result<()> {
    let client = match client {
        Some(client) => client,
        None => client.insert(Client::connect(server.accesses()?).await?),
    };
    loop {
        let nodes: Vec<_> = due.by_ref().take(MAX_NODES_PER_REQUEST).collect();
        if nodes.is_empty() {
            return Ok(());
        }
        client.call(client.jobs().declare_pods(DeclarePodsRequest { nodes })).await?;
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_proto::v1::DeclaredPod;

    use super::*;

    #[test]
    fn a_node_is_sent_when_its_pods_change_and_when_they_would_lapse() {
        let jobs = |counts: &[(&str, usize)]| -> Jobs {
            counts
                .iter()
                .map(|&(node, count)| (node.into(), vec![DeclaredPod::default(); count]))
                .collect()
        };
        let sent = jobs(&[("emptied", 1), ("gone", 1), ("idle", 0), ("same", 1)]);
        let wanted = jobs(&[("emptied", 0), ("idle", 0), ("new", 0), ("same", 1)]);
        let due = |repeats| {
            Vec::from_iter(
                due(&sent, &wanted, repeats).map(|it| format!("{} {}", it.node, it.pods.len())),
            )
        };
        assert_eq!(due(false), ["emptied 0", "new 0", "gone 0"]);
        assert_eq!(due(true), ["emptied 0", "new 0", "same 1", "gone 0"]);
    }
}
