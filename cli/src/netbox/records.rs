//! What NetBox has, in the fields that the sync reads.

use std::collections::HashSet;

use anyhow::bail;
use gpuinv_model::text::truncate;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Api, TAG};

pub(super) const TAGS: &str = "extras/tags";
pub(super) const MANUFACTURERS: &str = "dcim/manufacturers";
pub(super) const MODULE_TYPES: &str = "dcim/module-types";
pub(super) const BAYS: &str = "dcim/module-bays";
pub(super) const MODULES: &str = "dcim/modules";
const DEVICES: &str = "dcim/devices";

/// NetBox has no field for a UUID, so a module's description holds it, after this word.
pub(super) const UUID_WORD: &str = "UUID";
/// How the names of gpuinv's bays begin.
pub(super) const SLOT_BAY: &str = "GPU ";
pub(super) const REMOVED_BAY: &str = "Removed GPU ";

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
    pub position: Option<String>,
    pub custom_fields: Option<Map<String, Value>>,
    pub installed_module: Option<Reference>,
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
        let of_bay =
            "id,device,name,enabled,label,description,position,custom_fields,installed_module,tags";
        let records = Self {
            tags: api.list(TAGS, "slug").await?,
            manufacturers: api.list(MANUFACTURERS, "id,name,slug").await?,
            module_types: api.list(MODULE_TYPES, "id,manufacturer,model,profile").await?,
            devices: api.list(DEVICES, "id,name").await?,
            bays: api.list(BAYS, of_bay).await?,
            modules: api.list(MODULES, of_module).await?,
        };
        records.check_complete()?;
        Ok(records)
    }

    /// A bay whose module is hidden would pass for empty, and deleting it would delete the module.
    pub(super) fn check_complete(&self) -> anyhow::Result<()> {
        let seen: HashSet<_> = self.modules.iter().map(|module| module.id).collect();
        let hides = |bay: &&Bay| bay.installed_module.is_some_and(|it| !seen.contains(&it.id));
        match self.bays.iter().find(hides) {
            Some(Bay { name, device, .. }) => bail!(
                "the token cannot view the module in the bay '{name}' of device {}; let it view all modules",
                device.id
            ),
            None => Ok(()),
        }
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
    /// Whether gpuinv made it, and nobody has renamed it.
    pub(super) fn is_ours(&self) -> bool {
        has_our_tag(&self.tags)
            && [SLOT_BAY, REMOVED_BAY].iter().any(|it| self.name.starts_with(it))
    }

    /// Whether nobody has written on it either.
    pub(super) fn is_disposable(&self) -> bool {
        self.is_ours()
            && self.position.as_deref().is_none_or(str::is_empty)
            && self.custom_fields.iter().flat_map(Map::values).all(Value::is_null)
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
        // People may write sentences there.
        let word = word.filter(|word| word.contains(|c: char| c.is_ascii_digit()));
        word.map(|word| word.trim_end_matches([',', ';', '.']))
    }
}
