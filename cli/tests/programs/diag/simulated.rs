//! `gpuinv diag` on a simulated fleet.

use std::time::Duration;

use gpuinv_model::time::now_ms;
use gpuinv_sim::{Simulation, Trouble};
use tokio::{runtime::Runtime, sync::oneshot};

use super::{assert_says, diag};
use crate::support::Site;

#[test]
fn a_fleet_is_tested_a_few_nodes_at_a_time_and_listed_worst_first() {
    let site = Site::with_server(None);
    let (runtime, (_stop, stopped)) = (Runtime::new().unwrap(), oneshot::channel::<()>());
    let _entered = runtime.enter();
    let mut simulation = Simulation::uniform(&site.access(), "n", 6, Duration::from_millis(300));
    (0..6).for_each(|node| simulation.plant(node, 0, Trouble::Drained, now_ms()));
    simulation.plant(3, 1, Trouble::WrongResults, now_ms());
    (0..8).for_each(|seat| simulation.plant(4, seat, Trouble::SlowMemory, now_ms()));
    runtime.spawn(simulation.run(async { drop(stopped.await) }));
    site.rows_when(&["gpus", "-w", "available"], |gpus| gpus.len() == 48);

    let first = diag(&site, "-w simulated --at-once 2", 2);
    assert_eq!((first.len(), &first[0]["node"]), (48 * 8, &"n00004".into()));
    let bandwidth = &first[8 + 2];
    assert_eq!((&bandwidth["node"], &bandwidth["slow"]), (&"n00005".into(), &false.into()));
    assert_says(&bandwidth["detail"], "below its peers, in one run");

    let events = site.rows(&["events", "--kind", "lease_acquired,lease_ended"]);
    let mut changes =
        Vec::from_iter(events.iter().map(|it| (it["revision"].as_u64(), &it["kind"])));
    changes.sort_by_key(|(revision, _)| *revision);
    let held = changes.iter().scan(0, |held, (_, kind)| {
        *held += if *kind == "lease_acquired" { 1 } else { -1 };
        Some(*held)
    });
    assert_eq!((events.len(), held.clone().max(), held.last()), (12, Some(2), Some(0)));

    let output = site.run(&["diag", "n00001,n00005"]);
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(output.stderr, b"GPUs: 8 slow, 8 passed.\n");
    let table = String::from_utf8(output.stdout).unwrap();
    let worst = table.lines().nth(1).unwrap();
    assert!(worst.starts_with("n00005") && worst.contains("its peers, in two runs"), "{table}");
    site.rows_when(&["gpus", "-w", "diag = slow and health = warning"], |gpus| gpus.len() == 8);

    site.text(&["expect", "absent"]);
    assert_says(&diag(&site, "n00001 absent", 3)[0]["detail"], "no GPU of this node is known");

    for (format, lines) in [("jsonl", 64), ("csv", 65), ("markdown", 10), ("hostlist", 1)] {
        assert_eq!(site.text(&["diag", "n00001", "-o", format]).lines().count(), lines, "{format}");
    }
}
