//! Decides which device each node is, and which module each GPU is.

use std::collections::{HashMap, HashSet};

use gpuinv_model::{names::NodeNames, text::truncate};
use gpuinv_proto::v1::{Gpu, GpuFacts};

use super::records::{Device, Module};

const MAX_SERIAL_BYTES: usize = 50;

/// A node, with its GPUs.
pub(crate) struct Host {
    pub name: String,
    /// The others matter too: one of them may have the better claim to a device's name.
    pub is_selected: bool,
    /// Why what it has reported is no evidence of what it holds now.
    pub doubt: Option<&'static str>,
    pub gpus: Vec<Gpu>,
}

/// For each host the id of its device, or why it has none.
pub(super) fn devices(hosts: &[Host], devices: &[Device]) -> Vec<Result<u64, String>> {
    let mut ids = HashMap::<_, Vec<_>>::new();
    for device in devices {
        ids.entry(device.name.as_deref().unwrap_or_default()).or_default().push(device.id);
    }
    let device_names = NodeNames::from_iter(ids.keys().copied());
    let node_names = NodeNames::from_iter(hosts.iter().map(|host| host.name.as_str()));
    let device = |host: &Host| {
        let name = match device_names.candidates(&host.name)[..] {
            [] => return Err("NetBox has no device of this name".to_owned()),
            [name] => name,
            [first, second, ..] => {
                return Err(format!("it could be {first} or {second} in NetBox"));
            }
        };
        if let Some(other) = node_names.candidates(name).iter().find(|node| **node != host.name) {
            return Err(format!("the device {name} could be the node {other}"));
        }
        match ids[name][..] {
            [id] => Ok(id),
            ref several => Err(format!("NetBox has {} devices named {name}", several.len())),
        }
    };
    hosts.iter().map(device).collect()
}

/// A GPU that is in its slot now.
pub(super) struct Fitted<'a> {
    pub gpu: &'a Gpu,
    pub facts: &'a GpuFacts,
    pub device: u64,
    /// The module in its slot's bay.
    pub occupant: Option<&'a Module>,
}

impl<'a> Fitted<'a> {
    /// The serial, as far as NetBox has room for it.
    pub(super) fn serial(&self) -> Option<&'a str> {
        self.facts.serial.as_deref().map(|serial| truncate(serial, MAX_SERIAL_BYTES).trim())
    }

    pub(super) fn uuid(&self) -> Option<&'a str> {
        self.facts.uuid.as_deref()?.split_whitespace().next()
    }

    /// The UUID decides, else the serial. `None` if the two have neither in common.
    fn is(&self, module: &Module) -> Option<bool> {
        let ids = self.uuid().zip(module.uuid()).or(self.serial().zip(module.serial()));
        ids.map(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs))
    }
}

/// Modules by their UUIDs and serials, in lower case.
pub(super) struct ModuleIndex<'a>(HashMap<String, Vec<&'a Module>>);

impl<'a> ModuleIndex<'a> {
    pub(super) fn new(modules: impl Iterator<Item = &'a Module>) -> Self {
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for module in modules {
            for id in [module.uuid(), module.serial()].into_iter().flatten() {
                by_id.entry(id.to_ascii_lowercase()).or_default().push(module);
            }
        }
        Self(by_id)
    }

    /// The modules that name this GPU. The GPUs of one board share a serial.
    pub(super) fn naming(&self, gpu: &Fitted) -> Vec<&'a Module> {
        let ids = [gpu.uuid(), gpu.serial()].into_iter().flatten();
        let named = ids.filter_map(|id| self.0.get(&id.to_ascii_lowercase())).flatten().copied();
        named.filter(|module| gpu.is(module) == Some(true)).collect()
    }
}

/// For each GPU, its module among `index`. Better evidence goes first, and no module is given twice.
pub(super) fn modules<'a>(gpus: &[Fitted<'a>], index: &ModuleIndex<'a>) -> Vec<Option<&'a Module>> {
    let in_place = |gpu: &Fitted<'a>, verdict| {
        Vec::from_iter(gpu.occupant.filter(|module| gpu.is(module) == verdict))
    };
    let evidence: [&dyn Fn(&Fitted<'a>) -> _; 3] =
        [&|gpu| in_place(gpu, Some(true)), &|gpu| index.naming(gpu), &|gpu| in_place(gpu, None)];
    let (mut found, mut taken) = (vec![None; gpus.len()], HashSet::new());
    for candidates in evidence {
        for (gpu, found) in gpus.iter().zip(&mut found).filter(|(_, found)| found.is_none()) {
            *found = candidates(gpu).into_iter().find(|module| taken.insert(module.id));
        }
    }
    found
}
