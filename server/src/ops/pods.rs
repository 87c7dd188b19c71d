//! The pods that a cluster says its nodes have.

use gpuinv_model::{
    PciAddress,
    limits::{GPUS_PER_NODE, JOB_TEXT_BYTES, JOBS_PER_NODE},
    text::truncate,
};
use gpuinv_proto::v1::{DeclarePodsRequest, DeclaredPod, Holder, JobKind, NodePods, Partition};

use crate::{
    error::RequestError,
    ingest::jobs::{self, Changes, holder_text, job_gpus, unchanged},
    query::LazyNames,
    state::{
        Draft, NodeState,
        jobs::{Job, JobGpu},
        record::Slot,
    },
};

pub(crate) fn declare(draft: &mut Draft, request: DeclarePodsRequest) -> Result<(), RequestError> {
    request.nodes.iter().try_for_each(check).map_err(RequestError::Invalid)?;
    let ledger = draft.ledger().clone();
    let names = LazyNames::new(&ledger, None);
    for NodePods { node, pods } in &request.nodes {
        let Ok(Some(node)) = names.resolve(node) else { continue };
        let Some(view) = Changes::new(draft, node) else { continue };
        let now_ms = draft.now_ms;
        let is_gone = |job: &&Job| !pods.iter().any(|pod| pod.uid == job.holder.job());
        let gone = view.running_claims(JobKind::Pod).filter(is_gone);
        let ended = gone.map(|job| Job { end_ms: Some(now_ms), ..unchanged(job) });
        let changes = ended.chain(pods.iter().flat_map(|pod| changes(view, pod, now_ms))).collect();
        jobs::log(draft, node, changes);
    }
    Ok(())
}

fn check(node: &NodePods) -> Result<(), String> {
    let shown = truncate(&node.node, 100);
    if node.pods.len() > JOBS_PER_NODE || node.pods.iter().any(|it| it.gpus.len() > GPUS_PER_NODE) {
        return Err(format!(
            "'{shown}' may have at most {JOBS_PER_NODE} jobs, of at most {GPUS_PER_NODE} GPUs"
        ));
    }
    match node.pods.iter().all(|pod| (1..=JOB_TEXT_BYTES).contains(&pod.uid.len())) {
        true => Ok(()),
        false => Err(format!("each job of '{shown}' needs an id of 1 to {JOB_TEXT_BYTES} bytes")),
    }
}

/// Begins or renews a pod's claim, and gives its name to what its processes have begun.
fn changes(view: Changes, pod: &DeclaredPod, now_ms: i64) -> Vec<Job> {
    let own = view.live.jobs.iter().filter(|job| job.identity() == (JobKind::Pod, &*pod.uid));
    let processes = view.live.status.iter().flat_map(|status| &status.processes);
    let users = processes.filter(|process| process.pod() == pod.uid).map(|process| &process.user);
    let holder = Holder {
        kind: JobKind::Pod.into(),
        job: Some(pod.uid.clone()),
        user: own.clone().map(|job| &job.holder.user).chain(users).flatten().next().cloned(),
        account: holder_text(pod.namespace()),
        name: holder_text(pod.name()),
    };
    let gpus = job_gpus(pod.gpus.iter().filter_map(|name| find_device(view.state, name)));
    let claim = match own.clone().find(|job| job.claim != 0 && job.end_ms.is_none()) {
        // A pod keeps its GPUs, also when the cluster can no longer say which they are.
        Some(job) if pod.gpus.is_empty() => Some(unchanged(job)),
        Some(job) => Some(Job { gpus: changed_gpus(job, gpus, now_ms), ..unchanged(job) }),
        None => {
            // What is known of it already has its rows.
            let ended_ms =
                own.clone().filter(|job| job.claim != 0).filter_map(|job| job.end_ms).max();
            let start_ms = pod.since_ms.max(ended_ms).unwrap_or(now_ms).min(now_ms);
            view.begin(Job { claim: now_ms.max(1) as u64, start_ms, gpus, ..Job::default() })
        }
    };
    let claim = claim.map(|job| Job { declared_ms: now_ms, ..job });
    let unnamed = own.filter(|job| job.claim == 0 && *job.holder != holder).map(unchanged);
    claim
        .into_iter()
        .chain(unnamed)
        .map(|job| Job { holder: holder.clone().into(), ..job })
        .collect()
}

fn changed_gpus(job: &Job, declared: Vec<JobGpu>, now_ms: i64) -> Vec<JobGpu> {
    let left =
        job.held_gpus().filter(|old| !declared.iter().any(|new| new.device() == old.device()));
    let mut changed =
        Vec::from_iter(left.map(|old| JobGpu { until_ms: Some(now_ms), ..old.clone() }));
    let is_new = |new: &JobGpu| !job.held_gpus().any(|old| old.device() == new.device());
    changed
        .extend(declared.into_iter().filter(is_new).map(|new| JobGpu { since_ms: now_ms, ..new }));
    changed
}

fn find_device<'a>(node: &'a NodeState, name: &str) -> Option<(&'a Slot, Option<&'a Partition>)> {
    let address = name.parse::<PciAddress>().ok().map(|address| address.to_string());
    let is_named =
        |uuid: &Option<String>| uuid.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(name));
    node.slots.iter().find_map(|slot| {
        let partition = slot.facts.partitions.iter().find(|partition| is_named(&partition.uuid));
        let is_whole = is_named(&slot.facts.uuid) || address.is_some() && slot.facts.pci == address;
        (is_whole || partition.is_some()).then_some((&**slot, partition))
    })
}
