//! The fields that are read of pods and their claims.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::{NotUsed, Object};
use serde::Deserialize;

use super::objects::gpu_resources;
use crate::cluster::{Claim, DeviceAddress, Pod};

/// The API server tells of a pod that finishes as of one that is deleted.
pub(super) const BOUND_AND_UNFINISHED: &str =
    "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resource_claims: Vec<ClaimName>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Resources,
    restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    /// A device plugin's resource cannot be requested without a limit.
    limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimName {
    resource_claim_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodStatus {
    conditions: Vec<PodCondition>,
    resource_claim_statuses: Vec<ClaimName>,
    extended_resource_claim_status: Option<ClaimName>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    last_transition_time: Option<Time>,
}

pub(super) fn pod(object: Object<PodSpec, PodStatus>) -> Option<Pod> {
    let (metadata, spec, status) =
        (object.metadata, object.spec, object.status.unwrap_or_default());
    let namespace = metadata.namespace?;
    let claims: Vec<_> = (spec.resource_claims.into_iter())
        .chain(status.resource_claim_statuses)
        .chain(status.extended_resource_claim_status)
        .filter_map(|claim| Some(format!("{namespace}/{}", claim.resource_claim_name?)))
        .collect();
    let gpu_limits = gpu_limits(spec.containers, spec.init_containers);
    if claims.is_empty() && gpu_limits.is_empty() {
        return None;
    }
    let scheduled = status.conditions.into_iter().find(|it| it.r#type == "PodScheduled");
    let bound = scheduled.and_then(|it| it.last_transition_time).or(metadata.creation_timestamp);
    let bound_ms = bound.map(|time| time.0.as_millisecond());
    Some(Pod { uid: metadata.uid?, node: spec.node_name, bound_ms, gpu_limits, claims })
}

/// Containers and sidecars run together. Other init containers run alone, before them.
fn gpu_limits(
    mut containers: Vec<Container>,
    init_containers: Vec<Container>,
) -> Vec<(String, u64)> {
    let (sidecars, alone): (Vec<_>, Vec<_>) =
        init_containers.into_iter().partition(|it| it.restart_policy.as_deref() == Some("Always"));
    containers.extend(sidecars);
    let mut limits = BTreeMap::<_, u64>::new();
    for (name, count) in containers.into_iter().flat_map(|it| gpu_resources(it.resources.limits)) {
        let total = limits.entry(name).or_default();
        *total = total.saturating_add(count);
    }
    for (name, count) in alone.into_iter().flat_map(|it| gpu_resources(it.resources.limits)) {
        let total = limits.entry(name).or_default();
        *total = count.max(*total);
    }
    limits.into_iter().collect()
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct ClaimStatus {
    allocation: Allocation,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Allocation {
    devices: AllocatedDevices,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AllocatedDevices {
    results: Vec<AllocatedDevice>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AllocatedDevice {
    #[serde(flatten)]
    address: DeviceAddress,
    /// It is for monitoring, and takes the device from nobody.
    admin_access: Option<bool>,
}

pub(super) fn claim(object: Object<NotUsed, ClaimStatus>) -> Option<Claim> {
    let results = object.status?.allocation.devices.results.into_iter();
    let held = results.filter(|device| device.admin_access != Some(true));
    Some(held.map(|device| device.address).collect()).filter(|claim: &Claim| !claim.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(spec: Value) -> Option<Pod> {
        let metadata =
            json!({"uid": "u", "namespace": "team", "creationTimestamp": "1970-01-01T00:00:02Z"});
        pod(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    #[test]
    fn a_pod_asks_for_what_runs_in_it_at_once() {
        let asking =
            |gpus: &str| json!({"resources": {"limits": {"nvidia.com/gpu": gpus, "cpu": "1"}}});
        let mut sidecar = asking("1");
        sidecar["restartPolicy"] = "Always".into();
        let pod = read(
            json!({"containers": [asking("2"), asking("1")], "initContainers": [asking("3"), sidecar]}),
        );
        let pod = pod.unwrap();
        assert_eq!(
            (pod.gpu_limits, pod.bound_ms),
            (vec![("nvidia.com/gpu".into(), 4)], Some(2000))
        );
        assert_eq!(read(json!({"containers": [asking("0"), {}]})), None);
        let claims = json!([{"resourceClaimName": "shared"}, {"resourceClaimTemplateName": "t"}]);
        assert_eq!(read(json!({"resourceClaims": claims})).unwrap().claims, ["team/shared"]);
    }

    #[test]
    fn a_monitors_claim_holds_nothing() {
        let results =
            json!([{"device": "a", "adminAccess": true}, {"device": "b", "request": "gpu"}]);
        let object = json!({"metadata": {}, "spec": {}, "status": {"allocation": {"devices": {"results": results}}}});
        let held = claim(serde_json::from_value(object).unwrap());
        assert_eq!(held, Some(vec![DeviceAddress { device: "b".into(), ..Default::default() }]));
    }
}
