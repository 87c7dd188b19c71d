//! Faults at seeded random in a large simulated fleet.

use std::{collections::BTreeSet, time::Duration};

use gpuinv_model::time::{HOUR, MINUTE, now_ms};
use gpuinv_program::raise_open_file_limit;
use gpuinv_proto::v1::DiagLevel;
use gpuinv_sim::{Simulation, Trouble};

use super::column;
use crate::support::Site;

const NODES: u32 = 2000;
const SEED: u64 = 20_000;
const OF_EACH: usize = 5;
/// So long that no node goes stale unless it is meant to, however slowly the test runs.
const INTERVAL: Duration = Duration::from_secs(3600);

const ANY: &str = "hgx a100 mig lab amd";
const NVIDIA: &str = "hgx a100 mig lab";
const WITH_ECC: &str = "hgx a100 mig";
const SERVERS: &str = "hgx a100 mig amd";
const WITH_PORTS: &str = "hgx amd";
const TESTABLE: &str = "hgx a100 lab amd";

#[derive(Clone, Copy)]
enum Found {
    OnGpu(&'static str),
    OnNode(&'static str),
    OnPort(&'static str),
    Not,
}

/// A trouble, the shapes of node that can have it, and how it must be found.
type Plant = (Trouble, &'static str, Found);

const FROM_THE_START: &[Plant] = &[
    (Trouble::Gone, ANY, Found::OnNode("few_gpus")),
    (Trouble::OldDriver, ANY, Found::OnNode("driver_differs")),
    (Trouble::OldVbios, ANY, Found::OnGpu("vbios_differs")),
    (Trouble::NarrowLink, SERVERS, Found::OnGpu("pcie_narrow")),
    (Trouble::NvLinkDown, "hgx a100", Found::OnGpu("links_down")),
    (Trouble::LowPowerLimit, ANY, Found::OnGpu("power_limit_differs")),
    (Trouble::EccOff, WITH_ECC, Found::OnGpu("ecc_differs")),
    (Trouble::Unlicensed, NVIDIA, Found::OnGpu("unlicensed")),
    (Trouble::PoorCooling, ANY, Found::OnGpu("runs_hot")),
    (Trouble::LockedClocks, "hgx a100 amd", Found::OnGpu("runs_slow")),
    (Trouble::PortDown, WITH_PORTS, Found::OnPort("port_down")),
    (Trouble::PortSlow, WITH_PORTS, Found::OnPort("port_slow")),
    (Trouble::OldErrors, ANY, Found::Not),
    (Trouble::SlowMemory, TESTABLE, Found::OnGpu("diag_slow")),
    (Trouble::Prohibited, NVIDIA, Found::Not),
];

/// It is planted again in each of the next two boots.
const RETURNING: Plant = (Trouble::Xid(119), NVIDIA, Found::OnGpu("repeated_faults"));

const LATER: &[Plant] = &[
    (Trouble::Gone, NVIDIA, Found::OnGpu("gpu_missing")),
    (Trouble::Unanswering, NVIDIA, Found::OnGpu("gpu_unresponsive")),
    (Trouble::FailingSource, ANY, Found::OnNode("source_failing")),
    (Trouble::Silent, ANY, Found::OnNode("node_stale")),
    (Trouble::SkewedClock, ANY, Found::OnNode("clock_skew")),
    (Trouble::NarrowLink, SERVERS, Found::OnGpu("pcie_narrow")),
    (Trouble::SlowLink, "hgx a100 lab amd", Found::OnGpu("pcie_slow")),
    (Trouble::NvLinkDown, "hgx a100", Found::OnGpu("links_down")),
    (Trouble::UncorrectedErrors, WITH_ECC, Found::OnGpu("ecc_uncorrected")),
    (Trouble::RemapPending, WITH_ECC, Found::OnGpu("remap_pending")),
    (Trouble::RemapFailed, WITH_ECC, Found::OnGpu("remap_failed")),
    (Trouble::Overheating, NVIDIA, Found::OnGpu("thermal_slowdown")),
    (Trouble::PowerBrake, NVIDIA, Found::OnGpu("hardware_slowdown")),
    (Trouble::Xid(119), NVIDIA, Found::OnGpu("xid")),
    (Trouble::Xid(13), NVIDIA, Found::Not),
    (Trouble::IdleJob, ANY, Found::Not),
    (Trouble::Reboot, ANY, Found::Not),
    (Trouble::FabricDown, "hgx", Found::OnGpu("fabric_down")),
    (Trouble::FabricDegraded, "hgx", Found::OnGpu("fabric_unhealthy")),
    (Trouble::FailingSensors, ANY, Found::OnGpu("sensors_failing")),
    (Trouble::PcieReplays, ANY, Found::OnGpu("pcie_errors")),
    (Trouble::FatalPcieError, SERVERS, Found::OnGpu("pcie_errors")),
    (Trouble::LinkErrors, "hgx a100 amd", Found::OnGpu("link_errors")),
    (Trouble::CorrectedErrors, SERVERS, Found::OnGpu("ecc_corrected")),
    (Trouble::UncorrectedErrors, "amd", Found::OnGpu("ecc_uncorrected")),
    (Trouble::NoSpareRows, WITH_ECC, Found::OnGpu("spare_memory_low")),
    (Trouble::WornSram, WITH_ECC, Found::OnGpu("sram_worn")),
    (Trouble::ResetFailed, "amd", Found::OnGpu("driver_fault")),
    (Trouble::WrongResults, TESTABLE, Found::OnGpu("diag_failed")),
    (Trouble::SlowMemory, TESTABLE, Found::OnGpu("diag_slow")),
    (Trouble::PortDown, WITH_PORTS, Found::OnPort("port_down")),
    (Trouble::PortSlow, WITH_PORTS, Found::OnPort("port_slow")),
    (Trouble::PortFlaps, WITH_PORTS, Found::OnPort("port_flapping")),
    (Trouble::PortErrors, WITH_PORTS, Found::OnPort("port_errors")),
];

struct Planter {
    rng: fastrand::Rng,
    /// The number, name and seats of each node that has no trouble yet, in random order.
    untouched: Vec<(usize, (String, Vec<String>))>,
    /// Node, device and rule.
    expected: BTreeSet<String>,
}

impl Planter {
    fn new(simulation: &Simulation) -> Self {
        let mut rng = fastrand::Rng::with_seed(SEED);
        let nodes = simulation.seats().map(|(name, seats)| (name.to_owned(), seats));
        let mut untouched = Vec::from_iter(nodes.enumerate());
        rng.shuffle(&mut untouched);
        Self { rng, untouched, expected: BTreeSet::new() }
    }

    /// Returns the node and seat of each.
    fn plant(
        &mut self,
        simulation: &mut Simulation,
        plants: &[Plant],
        time_ms: i64,
    ) -> Vec<(usize, usize)> {
        let mut places = Vec::new();
        for (trouble, shapes, found) in plants.repeat(OF_EACH) {
            let suits = |name: &str| shapes.split(' ').any(|shape| name.contains(shape));
            let at = self.untouched.iter().position(|(_, (name, _))| suits(name)).unwrap();
            let (node, (name, seats)) = self.untouched.swap_remove(at);
            let seat = self.rng.usize(..seats.len());
            simulation.plant(node, seat, trouble, time_ms);
            self.expected.extend(match found {
                Found::OnGpu(rule) => Some(format!("{name} {} {rule}", seats[seat])),
                Found::OnNode(rule) => Some(format!("{name}  {rule}")),
                Found::OnPort(rule) => Some(format!("{name} mlx5_{seat}/1 {rule}")),
                Found::Not => None,
            });
            places.push((node, seat));
        }
        places
    }
}

#[tokio::test]
async fn every_planted_fault_is_found_and_nothing_else() {
    raise_open_file_limit();
    let mut site = Site::new();
    // So many handshakes would take most of the time in a debug build.
    site.start_server_with(&["--insecure"]);
    let mut simulation = Simulation::mixed(&site.access(), NODES, INTERVAL);
    let (mut planter, now_ms) = (Planter::new(&simulation), now_ms());
    planter.plant(&mut simulation, FROM_THE_START, now_ms - 4 * HOUR);
    let returning = planter.plant(&mut simulation, &[RETURNING], now_ms - 4 * HOUR);
    simulation.test(DiagLevel::Quick, now_ms - 4 * HOUR);
    simulation.tick(now_ms - 4 * HOUR).unwrap();
    planter.plant(&mut simulation, LATER, now_ms - 2 * MINUTE);
    for minutes_ago in [2, 1, 0] {
        let time_ms = now_ms - minutes_ago * MINUTE;
        for &(node, seat) in &returning {
            simulation.plant(node, seat, Trouble::Reboot, time_ms);
            if minutes_ago > 0 {
                simulation.plant(node, seat, RETURNING.0, time_ms);
            }
        }
        if minutes_ago > 0 {
            simulation.test(DiagLevel::Quick, time_ms);
        }
        simulation.tick(time_ms).unwrap();
    }
    simulation.delivered().await;

    // Only an assessment that has seen every tick can find this node absent.
    site.text(&["expect", "last"]);
    let findings = site.rows_when(&["health"], |findings| {
        let stale = column(findings, "rule").into_iter().filter(|&rule| rule == "node_stale");
        stale.count() >= OF_EACH && column(findings, "node").contains(&"last")
    });
    let [nodes, addresses, ports, rules] =
        ["node", "pci", "port", "rule"].map(|name| column(&findings, name));
    let line = |at: usize| {
        let device = if ports[at].is_empty() { addresses[at] } else { ports[at] };
        format!("{} {device} {}", nodes[at], rules[at])
    };
    let found =
        BTreeSet::from_iter((0..findings.len()).filter(|&at| nodes[at] != "last").map(line));
    let missed = Vec::from_iter(planter.expected.difference(&found));
    let unplanted = Vec::from_iter(found.difference(&planter.expected));
    assert!(
        missed.is_empty() && unplanted.is_empty(),
        "missed {missed:?}, unplanted {unplanted:?}"
    );
    assert_eq!(site.rows(&["nodes", "-w", "simulated", "-c", "name"]).len(), NODES as usize);
}
