//! The fields that are read of nodes, slices and rules. They are the same in all versions of a kind.

use std::collections::BTreeMap;

use gpuinv_model::PciAddress;
use kube::core::{NotUsed, Object};
use serde::Deserialize;

use crate::{
    cluster::{CONDITION, Condition, Device, DeviceAddress, LABELS, Node, Rule, Slice, Taint},
    fleet::Cause,
};

pub(super) const NODE_ANNOTATION: &str = "gpuinv/node";
pub(super) const GPU_ANNOTATION: &str = "gpuinv/gpu";
pub(super) const OWNER_LABEL: &str = "app.kubernetes.io/managed-by";
pub(super) const OWNER: &str = "gpuinv-kube";

pub(super) type NodeObject = Object<NodeSpec, NodeStatus>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeSpec {
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeStatus {
    capacity: BTreeMap<String, String>,
    conditions: Vec<TypedCondition>,
}

#[derive(Clone, Debug, Deserialize)]
struct TypedCondition {
    r#type: String,
    #[serde(flatten)]
    condition: Condition,
}

pub(super) fn node(object: NodeObject) -> Option<Node> {
    let (labels, status) =
        (object.metadata.labels.unwrap_or_default(), object.status.unwrap_or_default());
    let condition = status.conditions.into_iter().find(|it| it.r#type == CONDITION);
    Some(Node {
        uid: object.metadata.uid?,
        labels: LABELS
            .into_iter()
            .filter_map(|key| Some((key, labels.get(key)?.clone())))
            .collect(),
        taints: object.spec.taints,
        condition: condition.map(|it| it.condition),
        gpu_capacity: gpu_resources(status.capacity).collect(),
        has_gpu_label: labels.get("nvidia.com/gpu.present").is_some_and(|value| value == "true"),
    })
}

/// The GPU resources with a count above zero.
pub(super) fn gpu_resources(
    resources: BTreeMap<String, String>,
) -> impl Iterator<Item = (String, u64)> {
    let gpus = (resources.into_iter())
        .filter(|(name, _)| name.contains("gpu") || name.starts_with("nvidia.com/mig-"));
    // A quantity that is no plain number has a suffix, as in "1k", and so is large.
    gpus.map(|(name, count)| (name, count.parse().unwrap_or(u64::MAX)))
        .filter(|(_, count)| *count > 0)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SliceSpec {
    node_name: Option<String>,
    driver: String,
    pool: Pool,
    devices: Option<Vec<DeviceSpec>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Pool {
    name: String,
    generation: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct DeviceSpec {
    name: String,
    attributes: BTreeMap<String, Attribute>,
}

#[derive(Clone, Debug, Deserialize)]
struct Attribute {
    string: Option<String>,
}

pub(super) fn slice(object: Object<SliceSpec, NotUsed>) -> Option<Slice> {
    let SliceSpec { node_name, driver, pool, devices } = object.spec;
    let (mut devices, unidentified): (Vec<_>, Vec<_>) = devices
        .into_iter()
        .flatten()
        .map(device)
        .partition(|device| device.own_id().is_some() || device.parent.is_some());
    devices.shrink_to_fit();
    Some(Slice {
        node: node_name?,
        driver,
        pool: pool.name,
        generation: pool.generation,
        devices,
        has_unidentified: !unidentified.is_empty(),
    })
}

fn device(DeviceSpec { name, attributes }: DeviceSpec) -> Device {
    let find = |names: &[&str]| {
        // An attribute's name may have a domain before it.
        let is_named = |key: &str| names.contains(&key.rsplit('/').next().unwrap_or(key));
        let mut named = attributes.iter().filter(|(key, _)| is_named(key));
        let id = named.find_map(|(_, value)| value.string.clone().filter(|id| !id.is_empty()))?;
        Some(id.parse::<PciAddress>().map_or(id, |address| address.to_string()))
    };
    // Each maker's driver has its own names.
    Device {
        name,
        uuid: find(&["uuid"]),
        pci: find(&["pciBusID", "pciAddr", "pciAddress"]),
        parent: find(&["parentUUID", "parentPciAddr"]),
    }
}

pub(super) type RuleObject = Object<RuleSpec, NotUsed>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RuleSpec {
    device_selector: DeviceAddress,
    taint: Option<Taint>,
}

/// `None` for a rule that the controller did not write so.
pub(super) fn rule(object: RuleObject) -> Option<Rule> {
    let mut annotations = object.metadata.annotations?;
    Some(Rule {
        node: annotations.remove(NODE_ANNOTATION)?,
        gpu: annotations.remove(GPU_ANNOTATION)?,
        device: object.spec.device_selector,
        cause: Cause::from_taint_key(&object.spec.taint?.key)?,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_slice_names_its_gpus_in_any_makers_way() {
        let device = |name, key: &str, id| json!({"name": name, "attributes": {key: {"string": id}, "index": {"int": 0}}});
        let mut mig = device("mig", "parentUUID", "GPU-1");
        mig["attributes"]["resource.kubernetes.io/pciBusID"] = json!({"string": "0000:3b:00.0"});
        let devices = [
            device("nvidia", "uuid", "GPU-1"),
            device("standard", "resource.kubernetes.io/pciBusID", "00000000:3B:00.0"),
            device("amd", "pciAddr", "0000:5e:00.0"),
            mig,
            device("nameless", "uuid", ""),
        ];
        let object = json!({"metadata": {}, "spec": {"nodeName": "n", "devices": devices}});
        let slice = slice(serde_json::from_value(object).unwrap()).unwrap();
        let ids = Vec::from_iter(slice.devices.iter().map(|it| it.own_id().map(String::as_str)));
        assert_eq!(ids, [Some("GPU-1"), Some("0000:3b:00.0"), Some("0000:5e:00.0"), None]);
        assert!(slice.has_unidentified);
    }
}
