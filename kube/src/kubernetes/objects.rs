//! The fields that are read of each kind. They are the same in all of its versions.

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

/// What makers' drivers call the UUID or the address of a device, or of the GPU that it is a part of.
const ID_ATTRIBUTES: [&str; 6] =
    ["uuid", "parentUUID", "pciBusID", "pciAddr", "parentPciAddr", "pciAddress"];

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
fn gpu_resources(resources: BTreeMap<String, String>) -> impl Iterator<Item = (String, u64)> {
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
    let (mut devices, unidentified): (Vec<_>, Vec<_>) =
        devices.into_iter().flatten().map(device).partition(|device| !device.ids.is_empty());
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
    // An attribute's name may have a domain before it.
    let is_id = |name: &str| ID_ATTRIBUTES.contains(&name.rsplit('/').next().unwrap_or(name));
    let ids =
        attributes.into_iter().filter(|(name, _)| is_id(name)).filter_map(|(_, it)| it.string);
    let normalize = |id: String| id.parse::<PciAddress>().map_or(id, |address| address.to_string());
    Device { name, ids: ids.filter(|id| !id.is_empty()).map(normalize).collect() }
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
