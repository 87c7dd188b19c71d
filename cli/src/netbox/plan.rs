//! What must change in NetBox so that it agrees with the fleet.

use std::collections::{BTreeSet, HashMap, HashSet};

use gpuinv_model::{names::NodeNames, text::natural_order};
use gpuinv_proto::v1::{GpuFacts, GpuState, Obstacle};

use super::{
    matching::{self, Fitted, Host, ModuleIndex},
    model::Model,
    records::{Bay, Module, REMOVED_BAY, Records, SLOT_BAY, UUID_WORD, fit, has_our_tag},
};

const MAX_BAY_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 200;

const ACTIVE: &str = "active";
const FAILED: &str = "failed";
const OFFLINE: &str = "offline";
const DECOMMISSIONING: &str = "decommissioning";

/// A bay, which may not exist yet: its device's id, and its name.
pub(super) type BayKey = (u64, String);

/// The fields of a module that are to be written.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Fields {
    pub bay: Option<BayKey>,
    pub model: Option<Model>,
    pub status: Option<&'static str>,
    pub serial: Option<String>,
    pub description: Option<String>,
}

/// The writes, in the order in which they are made.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(super) new_bays: BTreeSet<BayKey>,
    /// NetBox refuses a move into a filled bay, so these go first. Some move on in `updates`.
    pub(super) removals: Vec<(u64, Fields)>,
    pub(super) updates: Vec<(u64, Fields)>,
    pub(super) new_modules: Vec<Fields>,
    pub(super) empty_bays: BTreeSet<BayKey>,
    /// The same for people, with what is skipped.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Action {
    Add,
    Move,
    Update,
    Remove,
    DeleteBay,
    #[default]
    Skip,
}

#[derive(Debug, Default)]
pub(crate) struct Entry {
    pub action: Action,
    pub node: String,
    pub pci: Option<String>,
    pub serial: Option<String>,
    pub detail: String,
}

struct Planner<'a> {
    plan: Plan,
    records: &'a Records,
    bays: HashMap<u64, &'a Bay>,
    bays_by_key: HashMap<BayKey, &'a Bay>,
    /// By the id of their bay.
    occupants: HashMap<u64, &'a Module>,
    device_names: HashMap<u64, &'a str>,
    /// The hosts that are synced, by the id of their device.
    hosts: HashMap<u64, &'a Host>,
    /// The node that each card works in, synced or not, by its UUID.
    homes: HashMap<&'a str, &'a str>,
}

pub(crate) fn plan(hosts: &[Host], records: &Records) -> Plan {
    let named = records.devices.iter().filter_map(|it| Some((it.id, it.name.as_deref()?)));
    let mut planner = Planner {
        plan: Plan::default(),
        records,
        bays: records.bays.iter().map(|bay| (bay.id, bay)).collect(),
        bays_by_key: records.bays.iter().map(|bay| (key_of(bay), bay)).collect(),
        occupants: records.modules.iter().map(|module| (module.module_bay.id, module)).collect(),
        device_names: named.collect(),
        hosts: HashMap::new(),
        homes: hosts.iter().flat_map(working_cards).collect(),
    };
    let gpus = planner.fitted_gpus(hosts);
    let (mut ours, theirs): (Vec<_>, Vec<_>) =
        records.modules.iter().partition(|module| has_our_tag(&module.tags));
    // Of two modules for one card, the one in use is the one that people have written on.
    ours.sort_by_key(|module| module.status.value == DECOMMISSIONING);
    planner.report_orphans(hosts, &ours);
    let modules = matching::modules(&gpus, &ModuleIndex::new(ours.iter().copied()));
    let by_hand = ByHand::new(&theirs, records);
    let mut placed = HashSet::new();
    for (gpu, module) in gpus.iter().zip(modules) {
        let outcome = match module {
            Some(module) => planner.update(gpu, module),
            None => planner.add(gpu, &by_hand),
        };
        match outcome {
            Ok(()) => placed.extend(module.map(|module| module.id)),
            Err(why) => planner.report(Action::Skip, gpu, why),
        }
    }
    planner.make_way_for_moves();
    for module in ours.into_iter().filter(|module| !placed.contains(&module.id)) {
        planner.mark_gone(module);
    }
    planner.plan_bays();
    planner.plan.entries.sort_by(|a, b| natural_order(&a.node, &b.node).then(a.pci.cmp(&b.pci)));
    planner.plan
}

fn working_cards(host: &Host) -> impl Iterator<Item = (&str, &str)> {
    let facts = host.gpus.iter().filter(|_| host.doubt.is_none()).flat_map(|gpu| &gpu.facts);
    let present = facts.filter(|facts| facts.state() != GpuState::Missing);
    present.filter_map(|facts| Some((facts.uuid.as_deref()?, host.name.as_str())))
}

/// The modules that people have made. A GPU that is one of them must not be listed twice.
struct ByHand<'a> {
    index: ModuleIndex<'a>,
    /// The devices with a module of NetBox's profile `GPU` that has no serial.
    with_unnamed_gpu: HashSet<u64>,
}

impl<'a> ByHand<'a> {
    fn new(modules: &[&'a Module], records: &Records) -> Self {
        let types = records.module_types.iter();
        let types = types.filter(|it| it.profile.as_ref().is_some_and(|it| it.name == "GPU"));
        let types: HashSet<_> = types.map(|it| it.id).collect();
        let unnamed =
            modules.iter().filter(|it| it.serial().is_none() && types.contains(&it.module_type.id));
        Self {
            index: ModuleIndex::new(modules.iter().copied()),
            with_unnamed_gpu: unnamed.map(|module| module.device.id).collect(),
        }
    }
}

impl<'a> Planner<'a> {
    fn fitted_gpus(&mut self, hosts: &'a [Host]) -> Vec<Fitted<'a>> {
        let mut fitted = Vec::new();
        let devices = matching::devices(hosts, &self.records.devices);
        for (host, device) in hosts.iter().zip(devices).filter(|(host, _)| host.is_selected) {
            let device = match host.doubt.map_or(device, |doubt| Err(doubt.to_owned())) {
                Ok(device) => device,
                Err(_) if host.gpus.is_empty() => continue,
                Err(detail) => {
                    let node = host.name.clone();
                    self.plan.entries.push(Entry { node, detail, ..Entry::default() });
                    continue;
                }
            };
            self.hosts.insert(device, host);
            for gpu in &host.gpus {
                if let Some(facts) = gpu.facts.as_ref().filter(|it| it.state() != GpuState::Missing)
                {
                    let bay = self.bays_by_key.get(&slot_bay(device, facts));
                    let occupant = bay.and_then(|bay| self.occupants.get(&bay.id)).copied();
                    let occupant = occupant.filter(|module| has_our_tag(&module.tags));
                    fitted.push(Fitted { gpu, facts, device, occupant });
                }
            }
        }
        fitted
    }

    /// A device may be that of a retired node, or of another gpuinv's, so its modules are left alone.
    fn report_orphans(&mut self, hosts: &[Host], ours: &[&Module]) {
        let nodes = NodeNames::from_iter(hosts.iter().map(|host| host.name.as_str()));
        let is_homeless = |it: &&&Module| it.uuid().is_none_or(|id| !self.homes.contains_key(id));
        let active = ours.iter().filter(|it| it.status.value == ACTIVE).filter(is_homeless);
        let devices: BTreeSet<_> =
            active.filter_map(|module| self.device_names.get(&module.device.id)).collect();
        let is_whole_fleet = hosts.iter().all(|host| host.is_selected);
        for name in
            devices.into_iter().filter(|it| is_whole_fleet && nodes.candidates(it).is_empty())
        {
            let detail = "it has active modules, and gpuinv has no such node".to_owned();
            self.plan.entries.push(Entry { node: (*name).to_owned(), detail, ..Entry::default() });
        }
    }

    /// Fails with the reason to skip the GPU, as `update` does.
    fn add(&mut self, gpu: &Fitted, by_hand: &ByHand) -> Result<(), String> {
        if let Some(module) = by_hand.index.naming(gpu).first() {
            let place = self.place(module);
            return Err(format!("it is a module that gpuinv did not make, in {place}"));
        }
        if by_hand.with_unnamed_gpu.contains(&gpu.device) {
            return Err("it could be the device's GPU module that has no serial".to_owned());
        }
        let bay = slot_bay(gpu.device, gpu.facts);
        self.check_usable(&bay)?;
        let model = Model::new(gpu.facts);
        self.report(Action::Add, gpu, model.name.clone());
        self.plan.new_modules.push(Fields {
            bay: Some(bay),
            model: Some(model),
            status: Some(status(gpu)),
            serial: gpu.serial().map(str::to_owned),
            description: description(gpu),
        });
        Ok(())
    }

    fn update(&mut self, gpu: &Fitted, module: &Module) -> Result<(), String> {
        let wanted = slot_bay(gpu.device, gpu.facts);
        // A person who moves it to a bay of their own knows its physical slot.
        let is_placed = module.device.id == gpu.device
            && self.our_bay(module).is_none_or(|bay| bay.name == wanted.1);
        let bay = Some(wanted).filter(|_| !is_placed);
        bay.iter().try_for_each(|bay| self.check_usable(bay))?;
        // Without a driver a GPU has no identifiers, and only a rough name.
        let is_unnamed = module.serial().is_none() && module.uuid().is_none();
        let is_other = |model: &Model| model.find(self.records) != Some(module.module_type.id);
        let fields = Fields {
            bay,
            model: is_unnamed.then(|| Model::new(gpu.facts)).filter(is_other),
            status: Some(status(gpu)).filter(|status| *status != module.status.value),
            serial: gpu.serial().filter(|serial| *serial != module.serial).map(str::to_owned),
            description: description(gpu).filter(|_| module.description.is_empty()),
        };
        if fields == Fields::default() {
            return Ok(());
        }
        let changes = [
            fields.bay.as_ref().map(|_| format!("from {}", self.place(module))),
            fields.model.as_ref().map(|model| format!("type {}", model.name)),
            fields.status.map(|status| format!("status {status}")),
            fields.serial.as_ref().map(|serial| format!("serial {serial}")),
            fields.description.clone(),
        ];
        let action = if fields.bay.is_some() { Action::Move } else { Action::Update };
        self.report(action, gpu, Vec::from_iter(changes.into_iter().flatten()).join("; "));
        self.plan.updates.push((module.id, fields));
        Ok(())
    }

    /// Two cards that were swapped each wait for the other's bay.
    fn make_way_for_moves(&mut self) {
        let moving: HashSet<_> = moves(&self.plan.updates).map(|(id, _)| id).collect();
        for (_, target) in moves(&self.plan.updates) {
            let occupant = self.bays_by_key.get(target).and_then(|bay| self.occupants.get(&bay.id));
            if let Some(module) = occupant.filter(|module| moving.contains(&module.id)) {
                let fields = Fields { bay: Some(removed_bay(module)), ..Fields::default() };
                self.plan.removals.push((module.id, fields));
            }
        }
    }

    /// For a module whose card is not where NetBox has it.
    fn mark_gone(&mut self, module: &Module) {
        let Some(host) = self.hosts.get(&module.device.id) else { return };
        let in_slot = self.our_bay(module).filter(|bay| !bay.name.starts_with(REMOVED_BAY));
        let key = in_slot.map(key_of);
        let mut slots = host.gpus.iter().filter_map(|gpu| gpu.facts.as_ref());
        let slot = slots.find(|slot| Some(slot_bay(module.device.id, slot)) == key);
        // A GPU that has fallen off the bus is probably still in its slot.
        let leaves = key.is_some() && slot.is_none_or(|slot| slot.state() != GpuState::Missing);
        if !leaves && ![ACTIVE, FAILED].contains(&module.status.value.as_str()) {
            return;
        }
        let home = module.uuid().and_then(|id| self.homes.get(id)).filter(|it| **it != host.name);
        let status = if leaves && home.is_none() { DECOMMISSIONING } else { OFFLINE };
        let home = home.map(|node| format!("; the card is in {node}")).unwrap_or_default();
        let bay = leaves.then(|| removed_bay(module));
        self.plan.entries.push(Entry {
            action: if leaves { Action::Remove } else { Action::Update },
            node: host.name.clone(),
            pci: slot.map(|slot| slot.slot.clone()),
            serial: module.serial().map(str::to_owned),
            detail: match &bay {
                Some((_, name)) => format!("to the bay '{name}'; status {status}{home}"),
                None => format!("status {status}{home}"),
            },
        });
        let fields = Fields { bay, status: Some(status), ..Fields::default() };
        self.plan.removals.push((module.id, fields));
    }

    /// Plans the bays that the other writes need, and the end of those that they leave empty.
    fn plan_bays(&mut self) {
        let plan = &mut self.plan;
        let now = self.records.modules.iter();
        let now = now.filter_map(|it| Some((it.id, key_of(self.bays.get(&it.module_bay.id)?))));
        let moved = || moves(&plan.removals).chain(moves(&plan.updates));
        let after: HashMap<_, _> = now.chain(moved().map(|(id, bay)| (id, bay.clone()))).collect();
        let added = || plan.new_modules.iter().filter_map(|fields| fields.bay.as_ref());
        let filled: HashSet<_> = after.values().chain(added()).collect();

        let needed = moved().map(|(_, bay)| bay).chain(added());
        plan.new_bays = needed.filter(|bay| !self.bays_by_key.contains_key(bay)).cloned().collect();
        plan.empty_bays =
            plan.new_bays.iter().filter(|bay| !filled.contains(bay)).cloned().collect();
        for bay in self.records.bays.iter().filter(|bay| bay.is_disposable()) {
            let (key, Some(host)) = (key_of(bay), self.hosts.get(&bay.device.id)) else { continue };
            let mut slots = host.gpus.iter().filter_map(|gpu| gpu.facts.as_ref());
            if !filled.contains(&key) && slots.all(|slot| slot_bay(bay.device.id, slot) != key) {
                let (node, detail) = (host.name.clone(), format!("'{}' is empty", bay.name));
                let action = Action::DeleteBay;
                plan.entries.push(Entry { action, node, detail, ..Entry::default() });
                plan.empty_bays.insert(key);
            }
        }
    }

    fn check_usable(&self, key: &BayKey) -> Result<(), String> {
        let Some(bay) = self.bays_by_key.get(key) else { return Ok(()) };
        if !has_our_tag(&bay.tags) {
            return Err(format!("gpuinv did not make the bay '{}'", bay.name));
        }
        if bay.enabled == Some(false) {
            return Err(format!("the bay '{}' is disabled", bay.name));
        }
        if self.occupants.get(&bay.id).is_some_and(|module| !has_our_tag(&module.tags)) {
            return Err(format!("a module that gpuinv did not make fills the bay '{}'", bay.name));
        }
        Ok(())
    }

    fn our_bay(&self, module: &Module) -> Option<&'a Bay> {
        self.bays.get(&module.module_bay.id).copied().filter(|bay| bay.is_ours())
    }

    fn place(&self, module: &Module) -> String {
        let device = self.device_names.get(&module.device.id).unwrap_or(&"a device without a name");
        let bay = self.bays.get(&module.module_bay.id).map_or("", |bay| &bay.name);
        format!("{device}, '{bay}'")
    }

    fn report(&mut self, action: Action, gpu: &Fitted, detail: String) {
        let (node, pci) = (gpu.gpu.node.clone(), Some(gpu.facts.slot.clone()));
        self.plan.entries.push(Entry {
            action,
            node,
            pci,
            serial: gpu.facts.serial.clone(),
            detail,
        });
    }
}

pub(super) fn key_of(bay: &Bay) -> BayKey {
    (bay.device.id, bay.name.clone())
}

fn slot_bay(device: u64, gpu: &GpuFacts) -> BayKey {
    (device, fit(&format!("{SLOT_BAY}{}", gpu.slot), MAX_BAY_NAME_BYTES))
}

/// Every module needs a bay, so one that leaves its slot gets its own.
fn removed_bay(module: &Module) -> BayKey {
    (module.device.id, format!("{REMOVED_BAY}{}", module.id))
}

fn moves(writes: &[(u64, Fields)]) -> impl Iterator<Item = (u64, &BayKey)> {
    writes.iter().filter_map(|(id, fields)| Some((*id, fields.bay.as_ref()?)))
}

fn status(gpu: &Fitted) -> &'static str {
    if gpu.gpu.obstacles().any(|obstacle| obstacle == Obstacle::Retired) {
        DECOMMISSIONING
    } else if gpu.facts.state() == GpuState::Unresponsive {
        FAILED
    } else {
        ACTIVE
    }
}

fn description(gpu: &Fitted) -> Option<String> {
    let text = format!("{UUID_WORD} {}", gpu.uuid()?);
    (text.len() <= MAX_DESCRIPTION_BYTES).then_some(text)
}
