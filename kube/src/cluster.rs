//! What the controller needs of the cluster's state. It keeps nothing else, so its memory stays small.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::fleet::{Cause, Gpu};

pub(crate) const CONDITION: &str = "GpuinvHealthy";
pub(crate) const HEALTH_LABEL: &str = "gpuinv/health";
pub(crate) const GPUS_LABEL: &str = "gpuinv/gpus";
pub(crate) const HEALTHY_GPUS_LABEL: &str = "gpuinv/healthy-gpus";
pub(crate) const LABELS: [&str; 3] = [HEALTH_LABEL, GPUS_LABEL, HEALTHY_GPUS_LABEL];
/// The only effect that the controller gives a taint, so that it never evicts a pod.
pub(crate) const EFFECT: &str = "NoSchedule";

#[derive(Default)]
pub(crate) struct Cluster {
    pub nodes: Cache<Node>,
    pub slices: Cache<Slice>,
    /// Only the controller's own.
    pub rules: Cache<Rule>,
    pub pods: Cache<Pod>,
    pub claims: Cache<Claim>,
    /// Whether it serves `DeviceTaintRule`s.
    pub has_rules: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    pub uid: String,
    /// Those of [`LABELS`].
    pub labels: BTreeMap<&'static str, String>,
    /// Everybody's, since they are written as one list.
    pub taints: Vec<Taint>,
    pub condition: Option<Condition>,
    /// The GPU resources that device plugins offer, such as `nvidia.com/gpu`.
    pub gpu_capacity: Vec<(String, u64)>,
    /// NVIDIA's GPU Operator has seen a GPU on its bus.
    pub has_gpu_label: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub(crate) fn new(cause: Cause) -> Self {
        Self { key: cause.taint_key().into(), value: None, effect: EFFECT.into(), time_added: None }
    }

    /// `None` for a taint that the controller did not write.
    pub(crate) fn cause(&self) -> Option<Cause> {
        Cause::from_taint_key(&self.key).filter(|_| self.effect == EFFECT && self.value.is_none())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// A `ResourceSlice` of one node, with those of its devices that have a UUID or a PCI address.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Slice {
    pub node: String,
    pub driver: String,
    pub pool: String,
    pub generation: i64,
    pub devices: Vec<Device>,
    /// It has devices that have neither.
    pub has_unidentified: bool,
}

pub(crate) fn is_gpu_driver(name: &str) -> bool {
    name.contains("gpu")
}

impl Slice {
    pub(crate) fn is_of_gpus(&self) -> bool {
        is_gpu_driver(&self.driver)
    }

    pub(crate) fn address(&self, device: &Device) -> DeviceAddress {
        let Self { driver, pool, .. } = self;
        DeviceAddress { driver: driver.clone(), pool: pool.clone(), device: device.name.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Device {
    pub name: String,
    pub uuid: Option<String>,
    /// A part of a GPU may have that GPU's.
    pub pci: Option<String>,
    /// The UUID or address of the GPU that it is a part of.
    pub parent: Option<String>,
}

impl Device {
    pub(crate) fn is_in(&self, gpu: &Gpu) -> bool {
        [&self.uuid, &self.pci, &self.parent].into_iter().flatten().any(|id| gpu.has_id(id))
    }

    /// What names just this device.
    pub(crate) fn own_id(&self) -> Option<&String> {
        self.pci.as_ref().filter(|_| self.parent.is_none()).or(self.uuid.as_ref())
    }
}

/// A pod that is bound, has not finished, and asks for GPUs or for DRA devices.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pod {
    pub uid: String,
    pub node: String,
    pub bound_ms: Option<i64>,
    /// What it asks of device plugins.
    pub gpu_limits: Vec<(String, u64)>,
    /// As `NAMESPACE/NAME`.
    pub claims: Vec<String>,
}

/// The devices that a `ResourceClaim` was given.
pub(crate) type Claim = Vec<DeviceAddress>;

/// How DRA names a device.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct DeviceAddress {
    pub driver: String,
    pub pool: String,
    pub device: String,
}

/// A `DeviceTaintRule` for one device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rule {
    pub node: String,
    /// The GPU's name in gpuinv.
    pub gpu: String,
    pub device: DeviceAddress,
    pub cause: Cause,
}

impl Cluster {
    /// Each node's slices. Only the newest generation of a pool is valid.
    pub(crate) fn slices_by_node(&self) -> HashMap<&str, Vec<&Slice>> {
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (_, slice) in self.slices.iter() {
            by_node.entry(slice.node.as_str()).or_default().push(slice);
        }
        for slices in by_node.values_mut() {
            let all = slices.clone();
            slices.retain(|slice| {
                !all.iter().any(|other| {
                    (&other.driver, &other.pool) == (&slice.driver, &slice.pool)
                        && other.generation > slice.generation
                })
            });
        }
        by_node
    }
}

/// The objects of one kind, by name or `NAMESPACE/NAME`, with their resource versions.
pub(crate) struct Cache<T> {
    objects: BTreeMap<String, (u64, T)>,
    /// It has all of them. Nothing is decided from half a list.
    pub is_synced: bool,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), is_synced: false }
    }
}

impl<T: PartialEq> Cache<T> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.objects.iter().map(|(name, (_, object))| (name.as_str(), object))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&T> {
        self.objects.get(name).map(|(_, object)| object)
    }

    pub(crate) fn version(&self, name: &str) -> Option<u64> {
        self.objects.get(name).map(|(version, _)| *version)
    }

    /// Stores or removes an object, and says whether that changed anything. The answer to a write
    /// comes before the watch's events, so an older version is ignored.
    pub(crate) fn update(&mut self, name: String, version: u64, object: Option<T>) -> bool {
        if self.version(&name).is_some_and(|known| known > version) {
            return false;
        }
        let has_changed = self.get(&name) != object.as_ref();
        match object {
            Some(object) => self.objects.insert(name, (version, object)),
            None => self.objects.remove(&name),
        };
        has_changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_event_does_not_undo_a_write() {
        let mut cache = Cache::default();
        assert!(cache.update("a".into(), 9, Some("tainted")));
        assert!(!cache.update("a".into(), 8, Some("clean")) && !cache.update("a".into(), 8, None));
        assert!(!cache.update("a".into(), 10, Some("tainted")));
        assert_eq!((cache.get("a"), cache.version("a")), (Some(&"tainted"), Some(10)));
        assert!(cache.update("a".into(), 11, None) && cache.get("a").is_none());
    }
}
