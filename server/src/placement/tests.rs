use gpuinv_proto::v1::*;

use super::{Reserved, abridge::abridge, allotments};
use crate::{
    error::RequestError,
    ops::{cordons, leases},
    state::{Fleet, record::Hold},
    testing::*,
};

/// Eight GPUs: two on each switch, and four on each NUMA node.
fn pcie_node(name: &str) -> Agent {
    let gpus =
        (0..8).map(|bus| attached(gpu(bus, &format!("{name}-{bus}")), bus / 4, bus / 2, bus));
    Agent::new(name, gpus.collect::<Vec<_>>())
}

fn attached(gpu: GpuFacts, numa: u8, switch: u8, port: u8) -> GpuFacts {
    let path = [
        format!("host{numa}"),
        format!("root{switch}"),
        format!("up{switch}"),
        format!("down{port}"),
    ];
    let cpus = Some(format!("{}-{}", numa * 32, numa * 32 + 31));
    let attachment =
        Attachment { path: path.into(), numa: Some(numa.into()), cpus, ..Attachment::default() };
    GpuFacts { attachment: Some(attachment), ..gpu }
}

fn link(kind: LinkKind, count: u32, peer: Option<u8>) -> PeerLink {
    let end = if peer.is_some() { LinkEnd::Gpu } else { LinkEnd::Switch };
    PeerLink {
        kind: kind.into(),
        active: true,
        count,
        far_end: end.into(),
        peer_pci: peer.map(address),
    }
}

fn join(agent: &mut Agent, kind: LinkKind, count: u32, a: u8, b: u8) {
    agent.gpus[usize::from(a)].links.push(link(kind, count, Some(b)));
    agent.gpus[usize::from(b)].links.push(link(kind, count, Some(a)));
}

fn switched_node(name: &str) -> Agent {
    let mut agent = pcie_node(name);
    agent.gpus.iter_mut().for_each(|gpu| gpu.links.push(link(LinkKind::Nvlink, 18, None)));
    agent
}

fn warn(gpu: &mut GpuFacts) {
    gpu.memory_repair = Some(MemoryRepair { remap_pending: Some(true), ..MemoryRepair::default() });
}

fn near_network(gpu: &mut GpuFacts, distance: &str) {
    gpu.nearest_network_cards =
        vec![NearNetworkCard { name: "mlx5_0".into(), distance: distance.into() }];
}

fn split(gpu: &mut GpuFacts, profiles: &[&str]) {
    let device = |(index, profile): (u32, &&str)| Partition {
        index,
        uuid: Some(format!("MIG-{}-{index}", gpu.index())),
        profile: Some((*profile).to_owned()),
        gpu_instance: Some(index),
        ..Partition::default()
    };
    (gpu.partitions, gpu.mig_enabled) = ((0..).zip(profiles).map(device).collect(), Some(true));
}

fn fixture(agents: impl IntoIterator<Item = Agent>) -> Fixture {
    let mut fixture = Fixture::new();
    agents.into_iter().for_each(|mut agent| fixture.hear(&mut agent));
    fixture.findings();
    fixture
}

fn take(fixture: &mut Fixture, targets: &[&str]) {
    let targets = targets.iter().map(|&target| target.to_owned()).collect();
    let request = AcquireLeaseRequest { targets, ttl_ms: 60_000, ..AcquireLeaseRequest::default() };
    fixture.change(|draft| leases::acquire(draft, request)).unwrap();
}

fn gpus(gpus: u32) -> Demand {
    Demand { gpus_per_node: gpus, ..Demand::default() }
}

fn place(fleet: &Fleet, demand: &Demand, now_ms: i64) -> Result<Vec<Hold>, RequestError> {
    super::place(fleet, demand, &Reserved::default(), now_ms)
}

fn placed(fixture: &Fixture, demand: Demand) -> Vec<Allotment> {
    allotments(
        &fixture.fleet.ledger,
        &place(&fixture.fleet, &demand, fixture.now_ms).unwrap(),
        fixture.now_ms,
    )
    .collect()
}

fn indexes(allotment: &Allotment) -> Vec<u32> {
    allotment.gpus.iter().map(|gpu| gpu.facts.as_ref().unwrap().index()).collect()
}

/// Describes a placement, as in "a[0, 1] PIX".
fn choice(fixture: &Fixture, demand: Demand) -> String {
    let describe = |it: &Allotment| {
        format!("{}{:?} {}", it.node, indexes(it), it.connection()).trim().to_owned()
    };
    placed(fixture, demand).iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn nodes(fixture: &Fixture, demand: Demand) -> Vec<String> {
    placed(fixture, demand).into_iter().map(|allotment| allotment.node).collect()
}

fn why_not(fixture: &Fixture, demand: Demand) -> String {
    match place(&fixture.fleet, &demand, fixture.now_ms) {
        Err(RequestError::NothingFits(why)) => {
            why.strip_prefix("nothing fits: ").unwrap().to_owned()
        }
        other => panic!("{other:?}"),
    }
}

fn environment(fixture: &Fixture, demand: Demand) -> String {
    let variables = placed(fixture, demand).remove(0).environment.into_iter();
    variables.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

/// The worth of a set is worked out from how the machine was drawn, without the code under test.
#[test]
fn the_choice_within_a_node_is_as_good_as_the_best_of_all_sets() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(2..=10);
        let mut draw = |most: u8| Vec::from_iter((0..size).map(|_| random.u8(0..=most)));
        let (switch, network, luck) = (draw(3), draw(2), draw(5));
        let taken = |at: usize| luck[at] == 1;
        let mut agent = Agent::new("n", []);
        for at in 0..size {
            let mut gpu =
                attached(gpu(at as u8, &at.to_string()), switch[at] / 2, switch[at], at as u8);
            near_network(&mut gpu, ["SYS", "PHB", "PIX"][usize::from(network[at])]);
            if luck[at] == 0 {
                warn(&mut gpu);
            }
            agent.gpus.push(gpu);
        }
        let pairs = Vec::from_iter((0..size).flat_map(|a| (0..a).map(move |b| (a, b))));
        let links = Vec::from_iter(pairs.iter().map(|_| random.u32(0..8).saturating_sub(5)));
        for (&(a, b), &count) in pairs.iter().zip(&links).filter(|(_, count)| **count > 0) {
            join(&mut agent, LinkKind::Nvlink, count, a as u8, b as u8);
        }
        let mut fixture = fixture([agent]);
        (0..size).filter(|&at| taken(at)).for_each(|at| take(&mut fixture, &[&format!("n/{at}")]));

        // A GPU with fewer links than the rest of its board has a warning too.
        let findings = &fixture.fleet.ledger.node("n").unwrap().findings;
        let warned = |at| findings.iter().any(|record| record.finding.pci() == address(at as u8));
        let worth = |set: u32| {
            let has = |at: usize| set >> at & 1 == 1;
            let mut worth = [0; 4];
            for at in (0..size).filter(|&at| has(at)) {
                worth[0] += u32::from(!warned(at));
                worth[3] += u32::from(network[at]);
            }
            for (&(a, b), count) in
                pairs.iter().zip(&links).filter(|((a, b), _)| has(*a) && has(*b))
            {
                worth[1] += count;
                worth[2] +=
                    u32::from(switch[a] == switch[b]) + u32::from(switch[a] / 2 == switch[b] / 2);
            }
            worth
        };
        let free: u32 = (0..size).filter(|&at| !taken(at)).map(|at| 1 << at).sum();
        for count in 1..=free.count_ones() {
            let sets = (0..=free).filter(|set| set & !free == 0 && set.count_ones() == count);
            let chosen: u32 =
                indexes(&placed(&fixture, gpus(count))[0]).iter().map(|at| 1 << at).sum();
            assert_eq!((chosen & !free, chosen.count_ones()), (0, count), "seed {seed}");
            assert_eq!(Some(worth(chosen)), sets.map(worth).max(), "seed {seed}, {count} GPUs");
        }
    }
}

#[test]
fn a_node_too_large_to_search_still_gives_its_linked_island() {
    let mut agent = Agent::new("n", Vec::from_iter((0..32).map(|bus| gpu(bus, &bus.to_string()))));
    let island = [1, 5, 9, 14, 20, 23, 27, 31];
    for (at, &a) in island.iter().enumerate() {
        island[..at].iter().for_each(|&b| join(&mut agent, LinkKind::Nvlink, 1, a, b));
    }
    assert_eq!(choice(&fixture([agent]), gpus(8)), format!("n{island:?} NV1"));
}

#[test]
fn pcie_goes_by_switch_and_then_by_numa_node() {
    let mut fixture = fixture([pcie_node("a")]);
    take(&mut fixture, &["a/0"]);
    assert_eq!(choice(&fixture, gpus(1)), "a[1]");
    assert_eq!(choice(&fixture, gpus(2)), "a[2, 3] PIX");
    assert_eq!(choice(&fixture, gpus(3)), "a[1, 2, 3] PHB");
    assert_eq!(choice(&fixture, gpus(4)), "a[4, 5, 6, 7] PHB");
    assert_eq!(placed(&fixture, gpus(5))[0].connection(), "SYS");
}

#[test]
fn nvswitch_beats_a_fuller_node_without_it() {
    let mut fixture = fixture([pcie_node("a"), switched_node("b")]);
    take(&mut fixture, &["a/0"]);
    assert_eq!(choice(&fixture, gpus(2)), "b[0, 1] NV18");
    assert_eq!(choice(&fixture, gpus(1)), "a[1]");
}

#[test]
fn a_bridge_beats_a_shared_switch_and_is_not_broken_for_one_gpu() {
    let mut agent = pcie_node("a");
    agent.gpus.drain(5..);
    join(&mut agent, LinkKind::Nvlink, 12, 0, 4);
    join(&mut agent, LinkKind::Nvlink, 12, 1, 2);
    let mut fixture = fixture([agent]);
    assert_eq!(choice(&fixture, gpus(1)), "a[3]");
    assert_eq!(choice(&fixture, gpus(2)), "a[1, 2] NV12");
    take(&mut fixture, &["a/1"]);
    assert_eq!(choice(&fixture, gpus(2)), "a[0, 4] NV12");
}

#[test]
fn xgmi_counts_as_a_link() {
    let mut agent = pcie_node("a");
    agent.gpus.iter_mut().for_each(|gpu| gpu.vendor = Some("amd".into()));
    join(&mut agent, LinkKind::Xgmi, 1, 2, 7);
    let fixture = fixture([agent]);
    assert_eq!(choice(&fixture, gpus(2)), "a[2, 7] XGMI");
    assert_eq!(environment(&fixture, gpus(2)), "ROCR_VISIBLE_DEVICES=GPU-a-2,GPU-a-7");
}

#[test]
fn a_near_network_card_decides_between_equals() {
    let mut agent = pcie_node("a");
    agent.gpus.iter_mut().for_each(|gpu| near_network(gpu, "SYS"));
    agent.gpus[4..6].iter_mut().for_each(|gpu| near_network(gpu, "PIX"));
    assert_eq!(choice(&fixture([agent]), gpus(2)), "a[4, 5] PIX");
}

#[test]
fn gpus_with_a_warning_come_last_within_a_node_and_among_nodes() {
    let mut agents = ["a", "b"].map(switched_node);
    warn(&mut agents[0].gpus[0]);
    let mut fixture = fixture(agents);
    take(&mut fixture, &["a/4", "a/5", "a/6", "a/7"]);
    assert_eq!(choice(&fixture, gpus(3)), "a[1, 2, 3] NV18");
    assert_eq!(nodes(&fixture, gpus(4)), ["b"]);
    take(&mut fixture, &["b"]);
    assert_eq!(choice(&fixture, gpus(4)), "a[0, 1, 2, 3] NV18");
}

#[test]
fn a_node_that_is_not_heard_is_never_placed() {
    let mut fixture = fixture([pcie_node("a")]);
    fixture.now_ms += 4 * INTERVAL;
    let why = "nothing fits: 8 match; 8 stale; the best node has 0 of the 8 needed";
    assert_eq!(
        place(&fixture.fleet, &gpus(8), fixture.now_ms),
        Err(RequestError::NothingFits(why.into()))
    );
    fixture.hear(&mut pcie_node("b"));
    assert_eq!(nodes(&fixture, gpus(8)), ["b"]);
}

#[test]
fn small_jobs_fill_a_node_before_they_open_another() {
    let mut fixture = fixture(["a", "b", "c"].map(switched_node));
    let mut used = Vec::new();
    for count in [1, 2, 4, 4, 1, 2, 2, 8] {
        let allotment = placed(&fixture, gpus(count)).remove(0);
        take(&mut fixture, &Vec::from_iter(allotment.uuids.iter().map(String::as_str)));
        used.push(allotment.node);
    }
    assert_eq!(used.concat(), "aaababbc");
}

#[test]
fn several_nodes_are_the_fullest_that_have_room() {
    let mut fixture = fixture(["a", "b", "c", "d"].map(switched_node));
    take(&mut fixture, &["b/0", "d/0", "d/1", "c/0", "c/1", "c/2", "c/3", "c/4"]);
    let demand = Demand { node_count: 2, ..gpus(4) };
    assert_eq!(choice(&fixture, demand), "b[4, 5, 6, 7] NV18, d[4, 5, 6, 7] NV18");
}

fn racks() -> Fixture {
    let racks = [("a", "1"), ("b", "1"), ("c", "1"), ("d", "2"), ("e", "2"), ("f", "")];
    fixture(racks.map(|(name, rack)| {
        let mut agent = switched_node(name);
        agent.node.labels.extend((!rack.is_empty()).then(|| ("rack".into(), rack.into())));
        let clique = ["c", "f"].contains(&name).then(|| "cluster.7".to_owned());
        agent.gpus.iter_mut().for_each(|gpu| gpu.clique = clique.clone());
        agent
    }))
}

fn within(field: &str, nodes: u32, count: u32) -> Demand {
    Demand { node_count: nodes, within: field.to_owned(), ..gpus(count) }
}

#[test]
fn within_takes_the_smallest_rack_or_clique_that_serves() {
    let fixture = racks();
    assert_eq!(nodes(&fixture, within("label.rack", 2, 8)), ["d", "e"]);
    assert_eq!(nodes(&fixture, within("label.rack", 3, 8)), ["a", "b", "c"]);
    assert_eq!(nodes(&fixture, within("clique", 2, 8)), ["c", "f"]);
    assert_eq!(
        why_not(&fixture, within("label.rack", 4, 8)),
        "48 match; 8 with no label.rack; the best label.rack has 3 of the 4 nodes needed"
    );
}

#[test]
fn within_opens_no_whole_node_for_the_sake_of_a_smaller_rack() {
    let mut fixture = racks();
    take(&mut fixture, &["b/0"]);
    assert_eq!(nodes(&fixture, within("label.rack", 1, 2)), ["b"]);
}

#[test]
fn a_job_gets_one_model_if_it_can_and_always_one_vendor() {
    let mut agents = ["a", "b", "c", "d"].map(switched_node);
    agents[1].gpus[..4].iter_mut().for_each(|gpu| gpu.model = Some("A100".into()));
    agents[3].gpus.iter_mut().for_each(|gpu| gpu.vendor = Some("amd".into()));
    let fixture = fixture(agents);
    assert_eq!(nodes(&fixture, Demand { node_count: 2, ..gpus(8) }), ["a", "c"]);
    assert_eq!(nodes(&fixture, Demand { node_count: 3, ..gpus(8) }), ["a", "b", "c"]);
    assert_eq!(
        why_not(&fixture, Demand { node_count: 4, ..gpus(8) }),
        "32 match; there is room for 8 on 3 of the 4 nodes needed, of one vendor"
    );
}

#[test]
fn a_built_in_gpu_is_given_only_to_a_job_that_asks_for_no_other() {
    let built_in = GpuFacts { vendor: Some("intel".into()), memory_bytes: None, ..gpu(0, "x") };
    let mut fixture = fixture([Agent::new("desk", [built_in, gpu(1, "y")])]);
    assert_eq!(choice(&fixture, gpus(1)), "desk[1]");
    take(&mut fixture, &["desk/1"]);
    assert_eq!(
        why_not(&fixture, gpus(1)),
        "2 match; 1 leased, 1 only for a display; the best node has 0 of the 1 needed"
    );
    assert_eq!(
        environment(&fixture, Demand { filter: "vendor = intel".into(), ..gpus(1) }),
        "ZE_AFFINITY_MASK=0 ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE"
    );
}

#[test]
fn rocm_counts_each_partition_of_an_amd_card() {
    let card = |bus: u8| GpuFacts {
        vendor: Some("amd".into()),
        render_minor: Some(128 + 8 * u32::from(bus)),
        partitions: (0..4).map(|index| Partition { index, ..Partition::default() }).collect(),
        ..gpu(bus, &bus.to_string())
    };
    let mut fixture = fixture([Agent::new("amd", [card(0), card(1)])]);
    take(&mut fixture, &["amd/0"]);
    assert_eq!(environment(&fixture, gpus(1)), "ROCR_VISIBLE_DEVICES=4,5,6,7");
}

#[test]
fn mig_devices_go_by_profile_and_fill_one_gpu_first() {
    let mut agent = pcie_node("a");
    agent.gpus.truncate(3);
    agent.readings[gpuinv_model::Metric::ProcessCount] = Some(0);
    split(&mut agent.gpus[0], &["1g.10gb", "1g.10gb", "1g.10gb", "3g.40gb"]);
    split(&mut agent.gpus[1], &["1g.10gb", "1g.10gb", "1g.10gb"]);
    agent.status.processes = vec![Process {
        slot: address(1),
        compute: true,
        gpu_instance: Some(0),
        ..Process::default()
    }];
    let mut fixture = fixture([agent]);
    let mig = |profile: &str, count| Demand { mig_profile: profile.to_owned(), ..gpus(count) };
    assert_eq!(environment(&fixture, mig("3G.40GB", 1)), "CUDA_VISIBLE_DEVICES=MIG-0-3");
    assert_eq!(placed(&fixture, mig("1g.10gb", 2))[0].uuids, ["MIG-1-1", "MIG-1-2"]);
    take(&mut fixture, &["MIG-1-1"]);
    assert_eq!(placed(&fixture, mig("1g.10gb", 1))[0].uuids, ["MIG-1-2"]);
    assert_eq!(
        why_not(&fixture, mig("1g.10gb", 5)),
        "6 match; 1 leased, 1 busy; the best node has 4 of the 5 needed"
    );
    assert_eq!(why_not(&fixture, mig("7g.80gb", 1)), "no 7g.80gb MIG device matches");
    assert_eq!(choice(&fixture, gpus(1)), "a[2]");
    take(&mut fixture, &["a/0"]);
    assert_eq!(
        why_not(&fixture, mig("3g.40gb", 1)),
        "1 matches; 1 leased; the best node has 0 of the 1 needed"
    );
}

#[test]
fn the_answer_names_the_gpus_and_their_cpus() {
    let mut fixture = fixture([pcie_node("a"), Agent::new("vm", [gpu(0, "vm")])]);
    take(&mut fixture, &["a/0"]);
    assert_eq!(environment(&fixture, gpus(2)), "CUDA_VISIBLE_DEVICES=GPU-a-2,GPU-a-3");
    let cpus = |demand| placed(&fixture, demand).remove(0).cpus;
    assert_eq!(cpus(gpus(4)).as_deref(), Some("32-63"));
    assert_eq!(cpus(gpus(5)).as_deref(), Some("0-63"));
    assert_eq!(cpus(Demand { filter: "node = vm".into(), ..gpus(1) }), None);
}

#[test]
fn without_uuids_gpus_are_counted_as_their_driver_counts_them() {
    let nameless = |bus, state: GpuState| GpuFacts {
        uuid: None,
        state: state.into(),
        ..gpu(bus, &bus.to_string())
    };
    let states = [GpuState::NoDriver, GpuState::Passthrough, GpuState::Suspended, GpuState::Ok];
    let fixture = fixture([Agent::new(
        "a",
        Vec::from_iter((0..).zip(states).map(|(bus, state)| nameless(bus, state))),
    )]);
    assert_eq!(
        environment(&fixture, gpus(1)),
        "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1"
    );
}

#[test]
fn when_nothing_fits_it_counts_what_is_in_the_way() {
    let mut agents = ["a", "b", "c"].map(switched_node);
    agents[1].gpus[..3].iter_mut().for_each(|gpu| gpu.recovery_action = Some("reset".into()));
    let mut fixture = fixture(agents);
    take(&mut fixture, &["a", "b/3", "b/4"]);
    let request = CordonRequest {
        selection: targets(&["c"]),
        reason: "work".into(),
        ..CordonRequest::default()
    };
    fixture.change(|draft| cordons::cordon(draft, request)).unwrap();
    assert_eq!(
        why_not(&fixture, gpus(4)),
        "24 match; 10 leased, 8 cordoned, 3 unhealthy; the best node has 3 of the 4 needed"
    );
    assert!(
        why_not(&fixture, Demand { node_count: u32::MAX, ..gpus(2) })
            .contains("room for 2 on 1 of")
    );
    assert_eq!(
        why_not(&fixture, Demand { filter: "model ~ a100".into(), ..gpus(1) }),
        "no GPU matches"
    );
}

#[test]
fn a_malformed_demand_is_not_taken_for_a_full_fleet() {
    let fixture = fixture([pcie_node("a")]);
    for demand in
        [gpus(0), gpus(257), within("rak", 1, 1), Demand { filter: "model ~".into(), ..gpus(1) }]
    {
        let answer = place(&fixture.fleet, &demand, fixture.now_ms);
        assert!(matches!(answer, Err(RequestError::Invalid(_))), "{demand:?}: {answer:?}");
    }
}

#[test]
fn a_demand_for_one_node_takes_its_exact_name() {
    let fixture = fixture([pcie_node("GPU01"), pcie_node("gpu01")]);
    let on = |node: &str| Demand { node: node.into(), ..gpus(1) };
    assert_eq!(
        [nodes(&fixture, on("GPU01")), nodes(&fixture, on("gpu01"))],
        [["GPU01"], ["gpu01"]]
    );
    assert_eq!(why_not(&fixture, on("Gpu01")), "no GPU matches");
}

#[test]
fn allotments_lose_only_as_much_as_they_must_to_fit() {
    let fixture = fixture([switched_node("a"), switched_node("b"), switched_node("c")]);
    let whole = placed(&fixture, Demand { node_count: 3, ..gpus(8) });
    let size = |allotments: &[Allotment]| {
        let message = PlaceResponse { allotments: allotments.to_vec(), ..Default::default() };
        prost::Message::encoded_len(&message)
    };
    assert_eq!(abridge(whole.clone().into_iter(), size(&whole)), (whole.clone(), false));
    let (mut last, mut steps) = (whole.clone(), Vec::new());
    while !last.is_empty() {
        let max_bytes = size(&last) - 1;
        let (shorter, is_marked) = abridge(whole.clone().into_iter(), max_bytes);
        assert!(size(&shorter) <= max_bytes && is_marked);
        last = shorter;
        steps.push(last.get(2).map(|it| (it.gpus.len(), it.environment.len(), it.uuids.len())));
    }
    assert_eq!(steps, [Some((8, 1, 8)), Some((0, 1, 8)), Some((0, 0, 8)), Some((0, 0, 0)), None]);
}
