//! What NetBox has, in the fields that the sync reads.

use gpuinv_model::text::truncate;
use serde::Deserialize;

use super::{Api, TAG};

pub(super) const TAGS: &str = "extras/tags";
pub(super) const MANUFACTURERS: &str = "dcim/manufacturers";
pub(super) const MODULE_TYPES: &str = "dcim/module-types";
pub(super) const BAYS: &str = "dcim/module-bays";
pub(super) const MODULES: &str = "dcim/modules";
const DEVICES: &str = "dcim/devices";

/// NetBox has no field for a UUID, so a module's description holds it, after this word.
pub(super) const UUID_WORD: &str = "UUID";

#[derive(Default)]
pub(crate) struct Records {
    pub(super) tags: Vec<Tag>,
    pub(super) manufacturers: Vec<Manufacturer>,
    pub(super) module_types: Vec<ModuleType>,
    pub(super) devices: Vec<Device>,
    pub(super) bays: Vec<Bay>,
    pub(super) modules: Vec<Module>,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Reference {
    pub id: u64,
}

#[derive(Deserialize)]
pub(super) struct Tag {
    pub slug: String,
}

#[derive(Deserialize)]
pub(super) struct Manufacturer {
    pub id: u64,
    pub name: String,
    pub slug: String,
}

#[derive(Deserialize)]
pub(super) struct ModuleType {
    pub id: u64,
    pub manufacturer: Reference,
    pub model: String,
    pub profile: Option<Profile>,
}

#[derive(Deserialize)]
pub(super) struct Profile {
    pub name: String,
}

#[derive(Deserialize)]
pub(super) struct Device {
    pub id: u64,
    pub name: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Bay {
    pub id: u64,
    pub device: Reference,
    pub name: String,
    pub enabled: Option<bool>,
    pub label: String,
    pub description: String,
    pub tags: Vec<Tag>,
}

#[derive(Deserialize)]
pub(super) struct Module {
    pub id: u64,
    pub device: Reference,
    pub module_bay: Reference,
    pub module_type: Reference,
    pub status: Status,
    pub serial: String,
    pub description: String,
    pub tags: Vec<Tag>,
}

#[derive(Deserialize)]
pub(super) struct Status {
    pub value: String,
}

impl Records {
    pub(crate) async fn fetch(api: &Api) -> anyhow::Result<Self> {
        let of_module = "id,device,module_bay,module_type,status,serial,description,tags";
        Ok(Self {
            tags: api.list(TAGS, "slug").await?,
            manufacturers: api.list(MANUFACTURERS, "id,name,slug").await?,
            module_types: api.list(MODULE_TYPES, "id,manufacturer,model,profile").await?,
            devices: api.list(DEVICES, "id,name").await?,
            bays: api.list(BAYS, "id,device,name,enabled,label,description,tags").await?,
            modules: api.list(MODULES, of_module).await?,
        })
    }
}

pub(super) fn has_our_tag(tags: &[Tag]) -> bool {
    tags.iter().any(|tag| tag.slug == TAG)
}

/// The text as NetBox would store it.
pub(super) fn fit(text: &str, max_bytes: usize) -> String {
    truncate(text, max_bytes).trim().to_owned()
}

impl Bay {
    /// Whether gpuinv made it, and nobody has written on it since.
    pub(super) fn is_disposable(&self) -> bool {
        has_our_tag(&self.tags)
            && self.tags.len() == 1
            && self.enabled != Some(false)
            && self.label.is_empty()
            && self.description.is_empty()
    }
}

impl Module {
    pub(super) fn serial(&self) -> Option<&str> {
        Some(self.serial.trim()).filter(|serial| !serial.is_empty())
    }

    pub(super) fn uuid(&self) -> Option<&str> {
        let word = self.description.split_whitespace().skip_while(|word| *word != UUID_WORD).nth(1);
        word.map(|word| word.trim_end_matches([',', ';', '.']))
    }
}
