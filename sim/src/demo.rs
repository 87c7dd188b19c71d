//! The demonstration fleet: several kinds of server, a month of jobs, and a day with one of each trouble.

use std::time::Duration;

use gpuinv_model::time::{DAY, HOUR, MINUTE, now_ms};
use gpuinv_proto::{Access, v1::DiagLevel};

use crate::{
    Simulation, Trouble,
    card::Card,
    shapes::{DESKTOP, HGX, INSTINCT, MIG, PAIRS, Shape},
};

const INTERVAL: Duration = Duration::from_secs(5);
/// The time between the ticks of the last day, and between those of the month before it. They are
/// long, so that the demonstration starts quickly.
const DAY_STEP: i64 = 5 * MINUTE;
const MONTH_STEP: i64 = DAY;
/// A larger fleet has only the last day.
const MAX_NODES_WITH_MONTH: u32 = 200;
/// In place of the hours of an event that comes before the first tick.
const FROM_THE_START: i64 = i64::MAX;
/// How many hours ago the whole fleet was tested.
const TESTS: [(i64, DiagLevel); 4] =
    [(23, DiagLevel::Full), (19, DiagLevel::Quick), (13, DiagLevel::Quick), (7, DiagLevel::Quick)];

#[derive(Clone, Copy)]
enum Event {
    Trouble(Trouble),
    /// The card is swapped for a new one.
    Replacement,
    /// The card is swapped with the one in the same slot of the next node of this shape.
    Exchange,
    /// Every node of this shape reboots into this driver.
    Upgrade(&'static str),
}

/// Each row is: hours ago, shape, the node's number within that shape, slot, and event.
const TIMELINE: &[(i64, &Shape, usize, usize, Event)] = &[
    (FROM_THE_START, &HGX, 1, 7, Event::Trouble(Trouble::Gone)),
    (28 * 24, &HGX, 0, 1, Event::Trouble(Trouble::Xid(79))),
    (28 * 24, &HGX, 0, 1, Event::Trouble(Trouble::Gone)),
    (26 * 24, &HGX, 0, 1, Event::Replacement),
    (25 * 24, &HGX, 4, 3, Event::Trouble(Trouble::Xid(119))),
    (24 * 24, &HGX, 4, 3, Event::Trouble(Trouble::Reboot)),
    // This trouble stays with its slot.
    (23 * 24, &HGX, 11, 6, Event::Trouble(Trouble::Xid(79))),
    (23 * 24, &HGX, 11, 6, Event::Trouble(Trouble::Gone)),
    (22 * 24, &HGX, 11, 6, Event::Replacement),
    (21 * 24, &HGX, 11, 6, Event::Trouble(Trouble::Xid(79))),
    (21 * 24, &HGX, 11, 6, Event::Trouble(Trouble::Gone)),
    (18 * 24, &HGX, 11, 6, Event::Replacement),
    // This one follows its card.
    (17 * 24, &HGX, 12, 4, Event::Trouble(Trouble::Xid(48))),
    (16 * 24, &HGX, 12, 4, Event::Exchange),
    (13 * 24, &HGX, 13, 4, Event::Trouble(Trouble::Xid(48))),
    (12 * 24, &HGX, 13, 4, Event::Replacement),
    (11 * 24, &DESKTOP, 0, 0, Event::Trouble(Trouble::Xid(31))),
    (10 * 24, &PAIRS, 1, 2, Event::Trouble(Trouble::Xid(48))),
    (9 * 24, &PAIRS, 1, 2, Event::Replacement),
    (7 * 24, &INSTINCT, 1, 3, Event::Trouble(Trouble::ResetFailed)),
    (6 * 24, &INSTINCT, 1, 3, Event::Trouble(Trouble::Reboot)),
    (5 * 24, &HGX, 6, 0, Event::Trouble(Trouble::Xid(79))),
    (5 * 24, &HGX, 6, 0, Event::Trouble(Trouble::Gone)),
    (3 * 24, &HGX, 6, 0, Event::Replacement),
    (24, &HGX, 2, 0, Event::Trouble(Trouble::OldDriver)),
    (24, &HGX, 3, 4, Event::Trouble(Trouble::OldVbios)),
    (24, &PAIRS, 1, 0, Event::Trouble(Trouble::SkewedClock)),
    (24, &HGX, 2, 3, Event::Trouble(Trouble::LowPowerLimit)),
    (24, &HGX, 3, 6, Event::Trouble(Trouble::EccOff)),
    (24, &HGX, 4, 1, Event::Trouble(Trouble::OldErrors)),
    (24, &HGX, 7, 2, Event::Trouble(Trouble::NoSpareRows)),
    (22, &HGX, 1, 2, Event::Trouble(Trouble::Xid(119))),
    (21, &HGX, 1, 2, Event::Trouble(Trouble::Reboot)),
    (20, &PAIRS, 0, 0, Event::Upgrade("570.124.06")),
    (17, &HGX, 0, 2, Event::Trouble(Trouble::Xid(13))),
    (16, &HGX, 3, 2, Event::Trouble(Trouble::SlowMemory)),
    (16, &HGX, 1, 2, Event::Trouble(Trouble::Xid(120))),
    (15, &HGX, 0, 5, Event::Replacement),
    (13, &HGX, 1, 2, Event::Trouble(Trouble::Reboot)),
    (12, &HGX, 12, 1, Event::Exchange),
    (11, &HGX, 1, 2, Event::Trouble(Trouble::Xid(119))),
    (10, &HGX, 1, 2, Event::Trouble(Trouble::Reboot)),
    (10, &HGX, 7, 3, Event::Trouble(Trouble::WrongResults)),
    (9, &HGX, 4, 6, Event::Trouble(Trouble::NarrowLink)),
    (9, &HGX, 5, 2, Event::Trouble(Trouble::NvLinkDown)),
    (9, &HGX, 4, 6, Event::Trouble(Trouble::PcieReplays)),
    (9, &HGX, 5, 2, Event::Trouble(Trouble::FabricDegraded)),
    (8, &HGX, 5, 4, Event::Trouble(Trouble::LinkErrors)),
    (8, &HGX, 6, 3, Event::Trouble(Trouble::CorrectedErrors)),
    (8, &INSTINCT, 0, 2, Event::Trouble(Trouble::PortSlow)),
    (7, &PAIRS, 0, 3, Event::Trouble(Trouble::IdleJob)),
    (7, &HGX, 7, 5, Event::Trouble(Trouble::WornSram)),
    (6, &HGX, 6, 3, Event::Trouble(Trouble::UncorrectedErrors)),
    (6, &HGX, 6, 3, Event::Trouble(Trouble::RemapPending)),
    (6, &HGX, 10, 1, Event::Trouble(Trouble::PortFlaps)),
    (6, &HGX, 10, 1, Event::Trouble(Trouble::PortErrors)),
    (5, &HGX, 7, 0, Event::Trouble(Trouble::RemapFailed)),
    (5, &HGX, 9, 6, Event::Trouble(Trouble::FabricDown)),
    (4, &HGX, 8, 5, Event::Trouble(Trouble::Xid(79))),
    (4, &HGX, 8, 5, Event::Trouble(Trouble::Gone)),
    (4, &HGX, 3, 1, Event::Trouble(Trouble::PortDown)),
    (3, &HGX, 9, 1, Event::Trouble(Trouble::Unanswering)),
    (3, &PAIRS, 2, 0, Event::Trouble(Trouble::FailingSource)),
    (3, &INSTINCT, 0, 5, Event::Trouble(Trouble::ResetFailed)),
    (3, &MIG, 1, 1, Event::Trouble(Trouble::Unlicensed)),
    (2, &HGX, 10, 4, Event::Trouble(Trouble::Overheating)),
    (2, &PAIRS, 2, 2, Event::Trouble(Trouble::PowerBrake)),
    (2, &PAIRS, 1, 1, Event::Trouble(Trouble::SlowLink)),
    (2, &HGX, 10, 5, Event::Trouble(Trouble::PoorCooling)),
    (2, &HGX, 2, 6, Event::Trouble(Trouble::LockedClocks)),
    (1, &HGX, 11, 0, Event::Trouble(Trouble::Silent)),
    (1, &PAIRS, 3, 0, Event::Trouble(Trouble::FailingSensors)),
];

/// Builds the fleet, and reports its past to the server. Events for nodes that a small fleet
/// lacks are skipped.
pub async fn demo(server: &Access, nodes: u32) -> anyhow::Result<Simulation> {
    let mut simulation = Simulation::mixed(server, nodes, INTERVAL);
    let end_ms = now_ms();
    let start_ms = end_ms - if nodes <= MAX_NODES_WITH_MONTH { 31 * DAY } else { DAY };
    let month = (start_ms..end_ms - DAY).step_by(MONTH_STEP as usize);
    for time_ms in month.chain((end_ms - DAY..end_ms).step_by(DAY_STEP as usize)) {
        let due = TIMELINE.iter().filter(|&&(hours_ago, ..)| match hours_ago {
            FROM_THE_START => time_ms == start_ms,
            _ => end_ms - hours_ago * HOUR == time_ms,
        });
        let mut struck = Vec::new();
        for &(_, shape, nth, seat, event) in due {
            let of_shape = |&at: &usize| simulation.nodes[at].machine().shape.name == shape.name;
            let alike: Vec<_> = (0..simulation.nodes.len()).filter(of_shape).skip(nth).collect();
            event.apply(&mut simulation, &alike, seat, time_ms);
            struck.extend(alike.into_iter().take(event.moved_nodes()));
        }
        for (_, level) in TESTS.iter().filter(|(hours_ago, _)| end_ms - hours_ago * HOUR == time_ms)
        {
            simulation.test(*level, time_ms);
        }
        simulation.tick(time_ms)?;
        for node in struck {
            simulation.nodes[node].delivered().await;
        }
    }
    simulation.tick(now_ms())?;
    simulation.delivered().await;
    Ok(simulation)
}

impl Event {
    /// How many nodes gain or lose a card. The server must hear of that in order.
    fn moved_nodes(self) -> usize {
        match self {
            Self::Exchange => 2,
            Self::Replacement | Self::Trouble(Trouble::Gone) => 1,
            Self::Trouble(_) | Self::Upgrade(_) => 0,
        }
    }

    /// Applies the event. `nodes` is the target node, followed by the later nodes of its shape.
    fn apply(self, simulation: &mut Simulation, nodes: &[usize], seat: usize, time_ms: i64) {
        let machine = nodes.first().map(|&node| simulation.nodes[node].machine());
        let seed = machine.map(|it| format!("a spare for {} in boot {}", it.name, it.boots));
        let spare = Card::new(&seed.unwrap_or_default());
        let mut install = |node: usize, card: Option<Card>| {
            let machine = simulation.nodes[node].machine_mut();
            machine.reboot();
            std::mem::replace(&mut machine.seats[seat].card, card)
        };
        match (self, nodes) {
            (Self::Trouble(trouble), &[node, ..]) => simulation.plant(node, seat, trouble, time_ms),
            (Self::Replacement, &[node, ..]) => drop(install(node, Some(spare))),
            (Self::Exchange, &[first, second, ..]) => {
                let card = install(first, None);
                let other = install(second, card);
                install(first, other);
            }
            (Self::Upgrade(driver), _) => {
                for &node in nodes {
                    let machine = simulation.nodes[node].machine_mut();
                    machine.reboot();
                    machine.driver = driver;
                }
            }
            _ => {}
        }
    }
}
