use gpuinv_proto::v1::{Finding, Health};

use super::*;
use crate::{
    cluster::{Device, DeviceAddress, Node, Pod, Slice, Taint},
    fleet::{Cause, FleetNode, Gpu},
};

const GPUS: usize = 4;

/// A fleet and a cluster, in which plans can be carried out.
struct World {
    fleet: Fleet,
    cluster: Cluster,
    is_server_lost: bool,
    limit: Option<TaintLimit>,
    events: Vec<String>,
}

fn uuid(node: &str, gpu: usize) -> String {
    format!("GPU-{node}-{gpu}")
}

impl World {
    /// Healthy nodes `n0`, `n1` and so on, whose GPUs a device plugin offers.
    fn new(count: usize) -> Self {
        let mut cluster = Cluster { has_rules: true, ..Cluster::default() };
        cluster.nodes.is_synced = true;
        cluster.slices.is_synced = true;
        cluster.rules.is_synced = true;
        let limit = Some(TaintLimit(20));
        let mut world =
            Self { fleet: Fleet::new(), cluster, is_server_lost: false, limit, events: Vec::new() };
        for name in (0..count).map(|number| format!("n{number}")) {
            world.add_to_fleet(&name);
            world.add_to_cluster(&name);
        }
        world.settle();
        world
    }

    fn add_to_fleet(&mut self, name: &str) {
        let gpu =
            |n| Gpu { name: format!("0000:0{n}:00.0"), uuid: Some(uuid(name, n)), withheld: None };
        self.fleet.insert(
            name.into(),
            FleetNode { gpus: (0..GPUS).map(gpu).collect(), ..Default::default() },
        );
    }

    fn add_to_cluster(&mut self, name: &str) {
        self.edit(name, |node| node.gpu_capacity = vec![("nvidia.com/gpu".into(), GPUS as u64)]);
    }

    fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.cluster.nodes.get(name).cloned().unwrap_or_default();
        edit(&mut node);
        self.cluster.nodes.update(name.into(), 0, Some(node));
    }

    /// Offers devices through DRA alone. Each has a name, and its GPU's id.
    fn offer(&mut self, node: &str, devices: &[(&str, String)]) {
        self.edit(node, |node| node.gpu_capacity.clear());
        let device = |(name, id): &(&str, String)| match name.starts_with("mig") {
            true => Device {
                name: name.to_string(),
                uuid: Some(name.to_string()),
                pci: None,
                parent: Some(id.clone()),
            },
            false => Device { name: name.to_string(), uuid: Some(id.clone()), ..Device::default() },
        };
        let slice = Slice {
            node: node.into(),
            driver: "gpu.nvidia.com".into(),
            pool: node.into(),
            devices: devices.iter().map(device).collect(),
            ..Slice::default()
        };
        self.cluster.slices.update(node.into(), 0, Some(slice));
    }

    fn offer_all(&mut self, node: &str) {
        self.offer(
            node,
            &[
                ("a", uuid(node, 0)),
                ("b", uuid(node, 1)),
                ("c", uuid(node, 2)),
                ("d", uuid(node, 3)),
            ],
        );
    }

    fn known(&mut self, node: &str) -> &mut FleetNode {
        self.fleet.get_mut(node).unwrap()
    }

    fn find(&mut self, node: &str, gpu: usize, rule: &str, severity: Health) {
        let known = self.known(node);
        let pci = Some(known.gpus[gpu].name.clone());
        let (rule, summary) = (rule.to_owned(), format!("{rule} was found"));
        known.findings.push(Finding {
            pci,
            rule,
            summary,
            severity: severity.into(),
            ..Default::default()
        });
        known.findings.sort_by_key(|finding| -finding.severity);
    }

    fn fail(&mut self, node: &str, gpu: usize) {
        self.find(node, gpu, "gpu_missing", Health::Critical);
        self.known(node).gpus[gpu].withheld = Some(Cause::Unhealthy);
    }

    fn plan(&self) -> Plan {
        plan((!self.is_server_lost).then_some(&self.fleet), &self.cluster, self.limit)
    }

    /// Carries plans out until one is empty. A second is needed only for room that the first has freed.
    #[track_caller]
    fn settle(&mut self) {
        for _ in 0..2 {
            self.apply(self.plan());
        }
        assert_eq!(self.plan().changes, BTreeMap::new());
    }

    fn apply(&mut self, plan: Plan) {
        for (name, changes) in plan.changes {
            for change in changes {
                self.events.extend(change.event().map(|event| format!("{name} {}", event.reason)));
                match change {
                    Change::CreateRule { name, rule } => {
                        self.cluster.rules.update(name, 0, Some(rule));
                    }
                    Change::DeleteRule { name, .. } => {
                        self.cluster.rules.update(name, 0, None);
                    }
                    Change::SetTaints(taints) => self.edit(&name, |node| node.taints = taints),
                    Change::SetCondition { condition, .. } => {
                        self.edit(&name, |node| node.condition = Some(condition))
                    }
                    Change::RemoveCondition => self.edit(&name, |node| node.condition = None),
                    Change::SetLabels(labels) => self.edit(&name, |node| {
                        node.labels.retain(|key, _| !labels.contains_key(key));
                        node.labels.extend(
                            labels.into_iter().filter_map(|(key, value)| Some((key, value?))),
                        );
                    }),
                }
            }
        }
    }

    /// The condition's status and reason, and the labels' values, once all is settled.
    #[track_caller]
    fn status(&mut self, name: &str) -> String {
        self.settle();
        let node = self.cluster.nodes.get(name).unwrap();
        let condition = node.condition.iter().flat_map(|it| [&*it.status, &*it.reason]);
        Vec::from_iter(condition.chain(node.labels.values().map(String::as_str))).join(" ")
    }

    /// Every taint in the cluster, once all is settled.
    #[track_caller]
    fn taints(&mut self) -> Vec<String> {
        self.settle();
        let on_nodes = self.cluster.nodes.iter().flat_map(|(name, node)| {
            node.taints.iter().map(move |taint| format!("{name} {}", taint.key))
        });
        let on_devices = self.cluster.rules.iter().map(|(_, rule)| {
            format!("{}/{} {}", rule.device.pool, rule.device.device, rule.cause.taint_key())
        });
        let mut all: Vec<_> = on_nodes.chain(on_devices).collect();
        all.sort();
        all
    }
}

const NONE: [&str; 0] = [];

#[test]
fn a_finding_shows_in_the_condition_the_labels_and_one_event() {
    let mut world = World::new(1);
    assert_eq!(world.status("n0"), "True Healthy 4 ok 4");
    world.find("n0", 0, "pcie_narrow", Health::Warning);
    assert_eq!(world.status("n0"), "True PcieNarrow 4 warning 4");
    assert_eq!(world.taints(), NONE);
    world.fail("n0", 1);
    assert_eq!(world.status("n0"), "False GpuMissing 4 critical 3");
    world.known("n0").findings[0].evidence = "another number".into();
    assert!(world.plan().changes.is_empty());
    world.add_to_fleet("n0");
    assert_eq!(world.status("n0"), "True Healthy 4 ok 4");
    assert_eq!(
        world.events,
        ["n0 PcieNarrow", "n0 Tainted", "n0 GpuMissing", "n0 Untainted", "n0 Healthy"]
    );
}

#[test]
fn a_node_is_healthy_only_while_an_agent_watches_its_gpus() {
    let mut world = World::new(5);
    world.known("n0").stale = true;
    world.known("n1").paused = true;
    world.known("n2").gpus.clear();
    world.fleet.remove("n3");
    world.edit("no-gpus", |_| ());
    assert_eq!(world.status("n0"), "Unknown NotReporting unknown");
    assert_eq!(world.status("n1"), "Unknown AgentPaused unknown");
    assert_eq!(world.status("n2"), "Unknown NoGpus unknown");
    assert_eq!(world.status("n3"), "Unknown NotReporting unknown");
    assert_eq!(world.status("no-gpus"), "");
    world.is_server_lost = true;
    assert_eq!(world.status("n4"), "Unknown ServerLost unknown");
    assert_eq!(world.status("no-gpus"), "");
    world.is_server_lost = false;
    assert_eq!(world.status("n4"), "True Healthy 4 ok 4");
    assert_eq!(world.events, NONE);
}

#[test]
fn silence_changes_no_taint_and_ends_no_finding() {
    let silences: [fn(&mut World); 4] = [
        |world| world.is_server_lost = true,
        |world| world.fleet.values_mut().for_each(|node| node.stale = true),
        |world| world.fleet.values_mut().for_each(|node| node.paused = true),
        |world| world.fleet.clear(),
    ];
    for silence in silences {
        let mut world = World::new(20);
        world.offer_all("n1");
        world.fail("n0", 0);
        world.fail("n1", 0);
        let before = world.taints();
        assert_eq!(before, ["n0 gpuinv/unhealthy", "n1/a gpuinv/unhealthy"]);
        world.add_to_fleet("n1");
        world.fail("n2", 0);
        silence(&mut world);
        assert_eq!(world.taints(), before);
        assert_eq!(world.status("n0").starts_with("False"), !world.fleet.is_empty());
        assert!(!world.status("n1").starts_with("True"));
    }
}

#[test]
fn an_agent_that_cannot_ask_its_driver_adds_taints_and_lifts_none() {
    let mut world = World::new(20);
    world.offer_all("n0");
    world.fail("n0", 0);
    world.settle();
    world.add_to_fleet("n0");
    world.known("n0").is_blind = true;
    assert_eq!(world.status("n0"), "Unknown SourceFailing 4 unknown");
    world.fail("n0", 1);
    assert_eq!(world.taints(), ["n0/a gpuinv/unhealthy", "n0/b gpuinv/unhealthy"]);
}

#[test]
fn nothing_is_decided_from_half_a_list() {
    let mut world = World::new(1);
    world.fail("n0", 0);
    world.cluster.rules.is_synced = false;
    assert!(!world.plan().changes["n0"].iter().any(Change::is_of_taints));
    world.cluster.nodes.is_synced = false;
    assert!(world.plan().changes.is_empty());
}

#[test]
fn names_match_with_or_without_their_domain_but_never_by_a_guess() {
    let mut world = World::new(0);
    for name in ["a", "B.example.org", "c", "d.x", "d.y", "e", "f.x"] {
        world.add_to_fleet(name);
    }
    let expected = [
        ("a.example.org", "True Healthy"),
        ("b", "True Healthy"),
        ("c.x", "Unknown AmbiguousName"),
        ("c.y", "Unknown AmbiguousName"),
        ("d", "Unknown AmbiguousName"),
        ("e", "True Healthy"),
        ("e.x", "Unknown NotReporting"),
        ("f.y", "Unknown NotReporting"),
    ];
    for (name, _) in expected {
        world.add_to_cluster(name);
    }
    for (name, status) in expected {
        assert!(world.status(name).starts_with(status), "{name}");
    }
}

#[test]
fn others_taints_stay_even_under_the_same_key() {
    let mut world = World::new(1);
    let others = vec![
        Taint {
            key: "team".into(),
            time_added: Some("then".into()),
            ..Taint::new(Cause::Unhealthy)
        },
        Taint { effect: "NoExecute".into(), ..Taint::new(Cause::Unhealthy) },
        Taint { value: Some("by-hand".into()), ..Taint::new(Cause::Cordoned) },
    ];
    world.edit("n0", |node| node.taints = others.clone());
    world.fail("n0", 0);
    world.known("n0").gpus[1].withheld = Some(Cause::Cordoned);
    assert_eq!(world.taints().len(), 4);
    world.add_to_fleet("n0");
    world.settle();
    assert_eq!(world.cluster.nodes.get("n0").unwrap().taints, others);
}

#[test]
fn one_gpu_is_tainted_only_where_that_is_enough() {
    let mut world = World::new(40);
    // The minors are in another order than the addresses, and the first GPU is split.
    world.offer(
        "n0",
        &[("gpu-0", uuid("n0", 1)), ("mig-1", uuid("n0", 0)), ("mig-2", uuid("n0", 0))],
    );
    world.offer("n1", &[("by-address", "0000:00:00.0".into())]);
    world.offer("n2", &[("unknown", "GPU-other".into())]);
    // Its driver has withdrawn the failed GPU.
    world.offer("n3", &[("good", uuid("n3", 1))]);
    // It has a device plugin too.
    world.offer_all("n4");
    world.add_to_cluster("n4");
    for node in ["n0", "n1", "n2", "n3", "n4"] {
        world.fail(node, 0);
    }
    let tainted = |world: &mut World| world.taints().join(",").replace(" gpuinv/unhealthy", "");
    assert_eq!(tainted(&mut world), "n0/mig-1,n0/mig-2,n1/by-address,n2,n4");
    world.cluster.slices.update("n0".into(), 0, None);
    world.cluster.nodes.update("n1".into(), 0, None);
    assert_eq!(tainted(&mut world), "n0/mig-1,n0/mig-2,n2,n4");

    let mut without_rules = World::new(1);
    without_rules.cluster.has_rules = false;
    without_rules.offer_all("n0");
    without_rules.fail("n0", 0);
    assert_eq!(tainted(&mut without_rules), "n0");
}

#[test]
fn a_new_taint_comes_before_the_one_that_it_replaces_goes() {
    let mut world = World::new(1);
    world.offer_all("n0");
    world.known("n0").gpus[0].withheld = Some(Cause::Cordoned);
    assert_eq!(world.taints(), ["n0/a gpuinv/cordoned"]);
    world.fail("n0", 0);
    let changes = &world.plan().changes["n0"];
    assert!(matches!(changes[..], [Change::CreateRule { .. }, Change::DeleteRule { .. }, ..]));
    assert_eq!(world.taints(), ["n0/a gpuinv/unhealthy"]);
}

#[test]
fn the_limit_stops_new_taints_loudly_and_lifts_none() {
    let mut world = World::new(10);
    world.fail("n9", 0);
    world.settle();
    world.events.clear();
    world.known("n9").stale = true;
    world.known("n0").gpus[0].withheld = Some(Cause::Cordoned);
    world.fail("n1", 0);
    world.fail("n2", 0);
    assert_eq!(world.taints(), ["n1 gpuinv/unhealthy", "n9 gpuinv/unhealthy"]);
    assert_eq!(world.plan().over_limit, ["n2", "n0"]);
    assert_eq!(
        world.events,
        ["n0 TaintLimitReached", "n1 Tainted", "n1 GpuMissing", "n2 TaintLimitReached"]
    );
    world.add_to_fleet("n1");
    assert_eq!(world.taints(), ["n2 gpuinv/unhealthy", "n9 gpuinv/unhealthy"]);
    world.limit = Some(TaintLimit(1));
    assert_eq!(world.taints(), ["n2 gpuinv/unhealthy", "n9 gpuinv/unhealthy"]);
}

#[test]
fn cordons_that_fill_the_limit_leave_room_for_failures() {
    let mut world = World::new(10);
    for node in ["n0", "n1", "n2"] {
        world.known(node).gpus[0].withheld = Some(Cause::Cordoned);
    }
    assert_eq!(world.taints(), ["n0 gpuinv/cordoned", "n1 gpuinv/cordoned"]);
    ["n7", "n8", "n9"].into_iter().for_each(|node| world.fail(node, 0));
    assert_eq!(world.taints()[2..], ["n7 gpuinv/unhealthy", "n8 gpuinv/unhealthy"]);
    assert_eq!(world.plan().over_limit, ["n9", "n2"]);
}

/// The most GPUs that are tainted at once, while faults, cordons, repairs and silences come at random.
fn most_taken_out(with_cordons: bool) -> usize {
    let (mut world, mut random) = (World::new(10), fastrand::Rng::with_seed(7));
    for node in ["n0", "n1", "n2", "n3", "n4"] {
        world.offer_all(node);
    }
    let mut most = 0;
    for _ in 0..500 {
        let (node, gpu) = (format!("n{}", random.u8(..10)), random.usize(..GPUS));
        match random.u8(..5) {
            0 | 1 => world.add_to_fleet(&node),
            2 if with_cordons => world.known(&node).gpus[gpu].withheld = Some(Cause::Cordoned),
            2 | 3 => world.fail(&node, gpu),
            _ => world.known(&node).stale ^= true,
        }
        world.settle();
        let nodes = world.cluster.nodes.iter().filter(|(_, node)| !node.taints.is_empty());
        most = most.max(nodes.count() * GPUS + world.cluster.rules.iter().count());
    }
    most
}

#[test]
fn no_sequence_takes_more_out_than_the_limit_for_failures_and_again_for_cordons() {
    assert_eq!(most_taken_out(false), 8);
    let most = most_taken_out(true);
    assert!((9..=16).contains(&most), "{most}");
}

#[test]
fn taints_go_without_the_flag_and_all_goes_in_a_clean_up() {
    let mut world = World::new(10);
    world.offer_all("n1");
    world.fail("n0", 0);
    world.fail("n1", 0);
    assert_eq!(world.taints().len(), 2);
    world.apply(clean_up(&world.cluster));
    let is_clean =
        |node: &Node| node.taints.is_empty() && node.labels.is_empty() && node.condition.is_none();
    assert!(world.cluster.nodes.iter().all(|(_, node)| is_clean(node)));
    assert_eq!(world.cluster.rules.iter().count(), 0);
    assert_eq!(world.taints().len(), 2);
    (world.limit, world.is_server_lost) = (None, true);
    assert_eq!(world.taints().len(), 2);
    world.is_server_lost = false;
    assert_eq!(world.taints(), NONE);
}

#[test]
fn a_limit_is_a_whole_percentage() {
    for typed in ["20", "20%", " 20 % "] {
        assert_eq!(typed.parse(), Ok(TaintLimit(20)));
    }
    for typed in ["", "0", "0.2", "101%", "-1", "half"] {
        assert!(typed.parse::<TaintLimit>().is_err(), "{typed}");
    }
}

#[test]
fn a_pod_holds_only_the_gpus_that_the_cluster_can_name() {
    let mut world = World::new(5);
    world.offer("n0", &[("gpu-0", uuid("n0", 1)), ("mig-1", uuid("n0", 0))]);
    // Time slicing makes 8 of its 4.
    world.edit("n3", |node| node.gpu_capacity[0].1 = 8);
    let Cluster { pods, claims, .. } = &mut world.cluster;
    for (name, driver, device) in [
        ("whole", "gpu.nvidia.com", "gpu-0"),
        ("part", "gpu.nvidia.com", "mig-1"),
        ("withdrawn", "gpu.nvidia.com", "gpu-7"),
        ("network", "dra.net", "gpu-0"),
    ] {
        let (name, node) = (format!("a/{name}"), "n0".to_owned());
        let address =
            DeviceAddress { driver: driver.into(), pool: node.clone(), device: device.into() };
        claims.update(name.clone(), 0, Some(vec![address]));
        pods.update(name.clone(), 0, Some(Pod { node, claims: vec![name], ..Pod::default() }));
    }
    for (name, node, count) in [("b/all", "n1", 4), ("b/some", "n2", 3), ("b/slices", "n3", 4)] {
        let gpu_limits = vec![("nvidia.com/gpu".into(), count)];
        pods.update(name.into(), 0, Some(Pod { node: node.into(), gpu_limits, ..Pod::default() }));
    }
    claims.is_synced = true;
    assert_eq!(jobs(&world.fleet, &world.cluster), None);
    world.cluster.pods.is_synced = true;

    let jobs = jobs(&world.fleet, &world.cluster).unwrap();
    let described = jobs.iter().flat_map(|(node, jobs)| {
        jobs.iter().map(move |job| {
            format!("{node} {} {} {}", job.namespace(), job.name(), job.gpus.join(","))
        })
    });
    let expected = [
        "n0 a part mig-1",
        "n0 a whole GPU-n0-1",
        "n0 a withdrawn ",
        "n1 b all 0000:00:00.0,0000:01:00.0,0000:02:00.0,0000:03:00.0",
        "n2 b some ",
        "n3 b slices ",
    ];
    assert_eq!(Vec::from_iter(described), expected);
    assert_eq!(jobs["n4"], []);
}
