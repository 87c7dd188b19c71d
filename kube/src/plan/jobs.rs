//! Which pods each node has, and the GPUs that they are known to hold.

use std::collections::{BTreeMap, HashMap};

use gpuinv_proto::v1::DeclaredPod;

use super::{Match, MatchedNode, match_nodes};
use crate::{
    cluster::{Cluster, DeviceAddress, Pod, is_gpu_driver},
    fleet::{Fleet, FleetNode},
};

/// The server's limit.
const MAX_JOBS_PER_NODE: usize = 256;

/// By the nodes' names in gpuinv. Each node that is in both the fleet and the cluster has an entry.
pub(crate) type Jobs = BTreeMap<String, Vec<DeclaredPod>>;

/// `None` until the cluster is known whole, since a pod that is left out has ended.
pub(crate) fn jobs(fleet: &Fleet, cluster: &Cluster) -> Option<Jobs> {
    let Cluster { nodes, slices, pods, claims, .. } = cluster;
    if !(nodes.is_synced && slices.is_synced && pods.is_synced && claims.is_synced) {
        return None;
    }
    let mut by_node = HashMap::<_, Vec<_>>::new();
    for (name, pod) in pods.iter() {
        by_node.entry(pod.node.as_str()).or_default().push((name, pod));
    }
    let mut jobs = Jobs::new();
    for matched in match_nodes(Some(fleet), cluster) {
        let Match::Found(name, known) = matched.in_fleet else { continue };
        let pods = by_node.remove(matched.name).unwrap_or_default();
        let declared = pods.into_iter().filter_map(|(name, pod)| {
            let (namespace, name) = name.split_once('/')?;
            Some(DeclaredPod {
                gpus: held_gpus(pod, &matched, known, cluster)?,
                uid: pod.uid.clone(),
                name: Some(name.to_owned()),
                namespace: Some(namespace.to_owned()),
                since_ms: pod.bound_ms,
            })
        });
        jobs.insert(name.to_owned(), declared.take(MAX_JOBS_PER_NODE).collect());
    }
    Some(jobs)
}

/// Empty if the cluster cannot say which they are, and `None` if the pod has only other devices.
fn held_gpus(
    pod: &Pod,
    matched: &MatchedNode,
    known: &FleetNode,
    cluster: &Cluster,
) -> Option<Vec<String>> {
    // A device plugin does not tell which GPUs it gave, unless it gave all. Its count can also be of
    // time slices or MIG devices.
    let is_whole_node = |limit: &(String, u64)| {
        matched.node.gpu_capacity.contains(limit)
            && limit.1 == known.gpus.len() as u64
            && limit.0.ends_with("/gpu")
    };
    if pod.gpu_limits.iter().any(is_whole_node) {
        return Some(known.gpus.iter().map(|gpu| gpu.name.clone()).collect());
    }
    let (mut asks_for_gpus, mut held) = (!pod.gpu_limits.is_empty(), Vec::new());
    for DeviceAddress { driver, pool, device } in
        pod.claims.iter().filter_map(|name| cluster.claims.get(name)).flatten()
    {
        let slices =
            matched.slices.iter().filter(|slice| slice.driver == *driver && slice.pool == *pool);
        let offered =
            slices.flat_map(|slice| &slice.devices).find(|offered| offered.name == *device);
        let in_gpu = offered.filter(|offered| known.gpus.iter().any(|gpu| offered.is_in(gpu)));
        asks_for_gpus |= in_gpu.is_some() || is_gpu_driver(driver);
        held.extend(in_gpu.and_then(|device| device.own_id()).cloned());
    }
    held.sort();
    held.dedup();
    asks_for_gpus.then_some(held)
}
