use gpuinv_proto::v1::{Gpu, GpuFacts, GpuState, Obstacle};
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

use super::{
    plan::{BayKey, Fields, key_of},
    records::{Bay, Device, Manufacturer, Module, ModuleType, Profile, Reference, Status, Tag},
    *,
};

fn host(name: &str, cards: &[u8]) -> Host {
    let gpu = |(slot, card): (usize, &u8)| {
        let facts = GpuFacts {
            slot: slot.to_string(),
            uuid: Some(format!("GPU-{card}")),
            serial: Some(format!("S{card}")),
            vendor: Some("nvidia".to_owned()),
            model: Some("H100".to_owned()),
            state: GpuState::Ok.into(),
            ..GpuFacts::default()
        };
        Gpu { node: name.to_owned(), facts: Some(facts), ..Gpu::default() }
    };
    let gpus = cards.iter().enumerate().map(gpu).collect();
    Host { name: name.to_owned(), is_selected: true, doubt: None, gpus }
}

fn facts(host: &mut Host, slot: usize) -> &mut GpuFacts {
    host.gpus[slot].facts.as_mut().unwrap()
}

/// The devices' ids are their positions.
fn netbox(devices: &[&str]) -> Records {
    let device = |(id, name): (u64, &&str)| Device { id, name: Some((*name).to_owned()) };
    let (manufacturer, profile) = (Reference { id: 0 }, Some(Profile { name: "GPU".to_owned() }));
    Records {
        devices: (0..).zip(devices).map(device).collect(),
        manufacturers: vec![Manufacturer { id: 0, name: "Nvidia".into(), slug: "nv".into() }],
        module_types: vec![ModuleType { id: 0, manufacturer, model: "H100".to_owned(), profile }],
        ..Records::default()
    }
}

fn tags(is_ours: bool) -> Vec<Tag> {
    Vec::from_iter(is_ours.then(|| Tag { slug: TAG.to_owned() }))
}

impl Records {
    fn add_bay(&mut self, (device, name): BayKey, is_ours: bool) {
        assert!(self.bays.iter().all(|bay| key_of(bay) != (device, name.clone())));
        let id = self.bays.last().map_or(0, |bay| bay.id + 1);
        let (device, tags) = (Reference { id: device }, tags(is_ours));
        let (enabled, label, description, position, custom_fields, installed_module) =
            Default::default();
        self.bays.push(Bay {
            id,
            device,
            name,
            enabled,
            label,
            description,
            position,
            custom_fields,
            installed_module,
            tags,
        });
    }

    fn add_module(&mut self, fields: &Fields, is_ours: bool) {
        let (id, none) = (self.modules.len() as u64, Reference { id: u64::MAX });
        self.modules.push(Module {
            id,
            device: none,
            module_bay: none,
            module_type: Reference { id: 0 },
            status: Status { value: "planned".to_owned() },
            serial: String::new(),
            description: String::new(),
            tags: tags(is_ours),
        });
        self.write(id, fields);
    }

    fn add_by_hand(&mut self, device: u64, bay: &str, serial: &str) {
        let bay = (device, bay.to_owned());
        self.add_bay(bay.clone(), false);
        let fields = Fields { bay: Some(bay), serial: Some(serial.into()), ..Fields::default() };
        self.add_module(&fields, false);
    }

    fn bay(&self, key: &BayKey) -> &Bay {
        self.bays.iter().find(|bay| key_of(bay) == *key).unwrap()
    }

    fn is_empty(&self, key: &BayKey) -> bool {
        self.modules.iter().all(|module| module.module_bay.id != self.bay(key).id)
    }

    fn write(&mut self, id: u64, fields: &Fields) {
        if let Some(key) = &fields.bay {
            assert!(self.is_empty(key), "{key:?} is filled");
            let bay = Reference { id: self.bay(key).id };
            self.modules[id as usize].module_bay = bay;
            self.modules[id as usize].device.id = key.0;
        }
        let module = &mut self.modules[id as usize];
        fields.status.iter().for_each(|status| module.status.value = (*status).to_owned());
        fields.serial.iter().for_each(|serial| module.serial.clone_from(serial));
        fields.description.iter().for_each(|text| module.description.clone_from(text));
    }

    /// Returns the plan's entries. Fails if it touches what people made, or if a second one writes.
    fn sync(&mut self, hosts: &[Host]) -> Vec<String> {
        let first = plan(hosts, self);
        first.new_bays.iter().for_each(|bay| self.add_bay(bay.clone(), true));
        let writes = first.removals.iter().chain(&first.updates);
        let written = writes.clone().map(|(_, fields)| fields).chain(&first.new_modules);
        for bay in written.filter_map(|fields| fields.bay.as_ref()).chain(&first.empty_bays) {
            assert!(!self.bay(bay).tags.is_empty());
        }
        for (id, fields) in writes {
            assert!(!self.modules[*id as usize].tags.is_empty());
            self.write(*id, fields);
        }
        first.new_modules.iter().for_each(|fields| self.add_module(fields, true));
        assert!(first.empty_bays.iter().all(|bay| self.is_empty(bay)));
        self.bays.retain(|bay| !first.empty_bays.contains(&key_of(bay)));

        let second = plan(hosts, self);
        assert!(second.entries.iter().all(|entry| entry.action == Action::Skip), "{second:#?}");
        assert!(second.new_bays.is_empty() && second.empty_bays.is_empty(), "{second:#?}");
        first.entries.iter().map(|entry| format!("{:?} {}", entry.action, entry.detail)).collect()
    }
}

#[test]
fn a_name_that_could_mean_two_things_is_skipped() {
    let mut netbox = netbox(&["twin", "twin", "a.x", "a.y", "b", "c"]);
    let mut hosts = ["twin", "a", "b.x", "b.y", "c", "c.x", "d"].map(|name| host(name, &[1]));
    hosts[3].is_selected = false;
    assert_eq!(
        netbox.sync(&hosts),
        [
            "Skip it could be a.x or a.y in NetBox",
            "Skip the device b could be the node b.y",
            "Add H100",
            "Skip the device c could be the node c",
            "Skip NetBox has no device of this name",
            "Skip NetBox has 2 devices named twin"
        ]
    );
}

#[test]
fn what_people_made_is_neither_taken_over_nor_listed_twice() {
    let mut netbox = netbox(&["a", "b"]);
    netbox.add_by_hand(1, "PCIe 4", "s1");
    netbox.add_by_hand(1, "PCIe 5", "");
    netbox.add_bay((0, "GPU 1".to_owned()), false);
    assert_eq!(
        netbox.sync(&[host("a", &[1, 2, 3]), host("b", &[4])]),
        [
            "Skip it is a module that gpuinv did not make, in b, 'PCIe 4'",
            "Skip gpuinv did not make the bay 'GPU 1'",
            "Add H100",
            "Skip it could be the device's GPU module that has no serial"
        ]
    );
}

#[test]
fn a_module_stays_in_the_bay_that_a_person_moved_it_to() {
    let (mut netbox, bay) = (netbox(&["a"]), (0, "SXM 1".to_owned()));
    netbox.sync(&[host("a", &[1])]);
    netbox.add_bay(bay.clone(), false);
    netbox.write(
        0,
        &Fields { bay: Some(bay), description: Some("mine".into()), ..Fields::default() },
    );
    assert!(netbox.sync(&[host("a", &[1])]).is_empty());
    assert_eq!(netbox.sync(&[host("a", &[2])]), ["Update status offline", "Add H100"]);
}

#[test]
fn a_card_keeps_its_module_from_its_arrival_to_its_return_from_repair() {
    let (mut netbox, mut hosts) = (netbox(&["a", "b"]), [host("a", &[1])]);
    (facts(&mut hosts[0], 0).uuid, facts(&mut hosts[0], 0).serial) = (None, None);
    assert_eq!(netbox.sync(&hosts), ["Add H100"]);
    let mut hosts = [host("a", &[1])];
    assert_eq!(netbox.sync(&hosts), ["Update serial S1; UUID GPU-1"]);
    for (state, status) in [(GpuState::Unresponsive, "failed"), (GpuState::Missing, "offline")] {
        facts(&mut hosts[0], 0).set_state(state);
        assert_eq!(netbox.sync(&hosts), [format!("Update status {status}")]);
    }
    let mut hosts = [host("a", &[2])];
    assert_eq!(
        netbox.sync(&hosts),
        ["Add H100", "Remove to the bay 'Removed GPU 0'; status decommissioning"]
    );
    hosts[0].gpus[0].push_obstacles(Obstacle::Retired);
    assert_eq!(netbox.sync(&hosts), ["Update status decommissioning"]);
    let [first] = hosts;
    assert_eq!(
        netbox.sync(&[first, host("b", &[1])]),
        ["DeleteBay 'Removed GPU 0' is empty", "Move from a, 'Removed GPU 0'; status active"]
    );
}

#[test]
fn a_disabled_bay_gets_no_module() {
    let mut netbox = netbox(&["a"]);
    netbox.add_bay((0, "GPU 0".to_owned()), true);
    netbox.bays[0].enabled = Some(false);
    assert_eq!(netbox.sync(&[host("a", &[1])]), ["Skip the bay 'GPU 0' is disabled"]);
}

#[test]
fn a_stale_node_neither_claims_a_card_nor_loses_one() {
    let mut netbox = netbox(&["a", "b"]);
    netbox.sync(&[host("a", &[1, 2])]);
    let stale = Host { doubt: Some("it is stale"), ..host("a", &[1]) };
    assert_eq!(
        netbox.sync(&[stale, host("b", &[1])]),
        ["Skip it is stale", "Move from a, 'GPU 0'"]
    );
}

#[test]
fn what_people_write_on_a_bay_or_a_module_is_kept() {
    let (mut netbox, hosts) = (netbox(&["a"]), [host("a", &[1, 2])]);
    netbox.sync(&hosts);
    netbox.bays[0].name = "PCIe slot 3".into();
    netbox.bays[1].position = Some("4".into());
    netbox.modules[0].description = "UUID label is on the back".into();
    assert!(netbox.sync(&hosts).is_empty());
    let removed = "Remove to the bay 'Removed GPU 1'; status decommissioning";
    assert_eq!(netbox.sync(&[host("a", &[1])]), [removed]);
}

#[test]
fn a_token_that_cannot_see_a_bays_module_stops_the_sync() {
    let mut netbox = netbox(&["a"]);
    netbox.sync(&[host("a", &[1])]);
    netbox.bays[0].installed_module = Some(Reference { id: 0 });
    assert!(netbox.check_complete().is_ok());
    netbox.modules.clear();
    assert!(netbox.check_complete().unwrap_err().to_string().contains("'GPU 0' of device 0"));
}

#[test]
fn a_card_that_works_elsewhere_is_not_decommissioned_and_a_forgotten_device_is_named() {
    let mut netbox = netbox(&["a", "retired"]);
    netbox.sync(&[host("a", &[1]), host("retired", &[2])]);
    assert_eq!(
        netbox.sync(&[host("a", &[]), host("new", &[1])]),
        [
            "Remove to the bay 'Removed GPU 0'; status offline; the card is in new",
            "DeleteBay 'GPU 0' is empty",
            "Skip NetBox has no device of this name",
            "Skip it has active modules, and gpuinv has no such node"
        ]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Cards 0 and 1 are one board, card 2 has no identifiers, and card 3 is listed by hand.
    #[test]
    fn any_moves_end_with_each_card_in_its_slot(
        days in vec((Just(Vec::from_iter(0..12_u8)).prop_shuffle(), 0..4_usize, option::of(0..3_usize)), 1..6),
    ) {
        let mut netbox = netbox(&["a", "b"]);
        netbox.add_by_hand(1, "GPU 2", "S3");
        for (cards, count, missing) in days {
            let mut hosts = [host("a", &cards[..count]), host("b", &cards[4..7])];
            missing.iter().for_each(|&slot| facts(&mut hosts[1], slot).set_state(GpuState::Missing));
            for facts in hosts.iter_mut().flat_map(|host| &mut host.gpus).flat_map(|gpu| &mut gpu.facts) {
                match facts.uuid() {
                    "GPU-1" => facts.serial = Some("S0".to_owned()),
                    "GPU-2" => (facts.uuid, facts.serial) = (None, None),
                    _ => {}
                }
            }
            netbox.sync(&hosts);
            for (device, host) in (0..).zip(&hosts) {
                for facts in host.gpus.iter().flat_map(|gpu| &gpu.facts) {
                    let bay = (device, format!("GPU {}", facts.slot));
                    let is_skipped = facts.serial() == "S3" || bay == (1, "GPU 2".to_owned());
                    if facts.state() == GpuState::Ok && facts.uuid.is_some() && !is_skipped {
                        let own = netbox.modules.iter().filter(|it| it.uuid() == Some(facts.uuid()));
                        let bays = Vec::from_iter(own.map(|module| module.module_bay.id));
                        prop_assert_eq!(bays, [netbox.bay(&bay).id]);
                    }
                }
            }
        }
    }
}
