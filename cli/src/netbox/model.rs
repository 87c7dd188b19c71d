//! A GPU's manufacturer and module type in NetBox.

use gpuinv_proto::v1::GpuFacts;

use super::records::{Records, fit};

const MAX_MODEL_BYTES: usize = 100;

/// A module type, which may not exist yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Model {
    pub manufacturer: String,
    pub name: String,
}

impl Model {
    pub(super) fn new(gpu: &GpuFacts) -> Self {
        let manufacturer = match gpu.vendor().trim() {
            "nvidia" => "NVIDIA",
            "amd" => "AMD",
            "intel" => "Intel",
            "" => "Unknown",
            other => other,
        };
        let name = [gpu.model(), gpu.pci_id()].into_iter().find(|name| !name.trim().is_empty());
        let [manufacturer, name] =
            [manufacturer, name.unwrap_or("Unknown GPU")].map(|text| fit(text, MAX_MODEL_BYTES));
        Self { manufacturer, name }
    }

    /// The id of its manufacturer.
    pub(super) fn find_manufacturer(&self, records: &Records) -> Option<u64> {
        let mut known = records.manufacturers.iter();
        let is_it = |name: &str| slug(name) == slug(&self.manufacturer);
        known.find(|it| is_it(&it.name) || is_it(&it.slug)).map(|it| it.id)
    }

    /// The id of its module type.
    pub(super) fn find(&self, records: &Records) -> Option<u64> {
        let manufacturer = self.find_manufacturer(records)?;
        let mut types = records.module_types.iter().filter(|it| it.manufacturer.id == manufacturer);
        types.find(|it| it.model.eq_ignore_ascii_case(&self.name)).map(|it| it.id)
    }
}

pub(super) fn slug(name: &str) -> String {
    name.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}
