//! What an agent spooled reaches a real server, at its true time, or is counted there as lost.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use gpuinv_drivers::{WallClock, wait_until};
use gpuinv_model::time::{DAY, now_ms, rfc3339};

use super::proxy::{Proxy, Wire};
use crate::support::{Running, Site};

const FIRST_SEGMENT: &str = "spool/000000000001.spool";

fn site() -> Site {
    let site = Site::with_server(None);
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    site
}

fn state(site: &Site, path: &str) -> PathBuf {
    site.machine.path("home/gpuinv/agent").join(path)
}

/// Runs an agent that cannot reach the server, at 50 °C. Returns how many ticks it sampled.
fn sample_offline(site: &Site, clock: Option<&WallClock>) -> usize {
    let nowhere = Proxy::to(site.address.clone().unwrap());
    nowhere.set(Wire::Cut);
    site.machine.set("/nvml/gpus/0/temp", 50);
    let mut command = site.command("gpuinv-agent");
    command.args(["run", "--name", "gpu1", "--interval", "100ms"]).env("GPUINV_LOG", "trace");
    if let Some(clock) = clock {
        clock.give_to(&mut command);
    }
    let agent = Running::start(command.args(["--server", &nowhere.address]));
    let sampled = || agent.log().matches("sampled").count();
    wait_until("some ticks", || sampled() >= 5);
    site.machine.log("NVRM: Xid (PCI:0000:3b:00): 13, a bad program");
    let counted = || fs::read_to_string(state(site, "faults.json")).unwrap_or_default();
    wait_until("the fault to be spooled", || counted().contains("a bad program"));
    agent.signal(rustix::process::Signal::TERM);
    // The agent has stopped once its folder is free.
    wait_until("the agent to end", || {
        fs::File::open(state(site, "lock")).unwrap().try_lock().is_ok()
    });
    site.machine.set("/nvml/gpus/0/temp", 60);
    sampled()
}

fn start_online(site: &Site) -> Running {
    let agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| gpus.iter().any(|gpu| gpu["temp"] == 60));
    agent
}

/// How many of the offline ticks the server has since then, and how many messages it counts as lost.
fn arrived_and_lost(site: &Site, since_ms: i64) -> (usize, usize) {
    let samples = site.rows(&["samples", "gpu1", "--since", &rfc3339(since_ms)]);
    let lost = site.rows(&["nodes"])[0]["lost_messages"].as_u64().unwrap();
    (samples.iter().filter(|sample| sample["temp"] == 50).count(), lost as usize)
}

fn fault_count(site: &Site, since_ms: i64) -> usize {
    site.rows(&["events", "--kind", "fault", "--since", &rfc3339(since_ms)]).len()
}

#[test]
fn a_damaged_inventory_and_a_lost_tail_are_counted() {
    let (site, start_ms) = (site(), now_ms());
    let sampled = sample_offline(&site, None);
    let mut bytes = fs::read(state(&site, FIRST_SEGMENT)).unwrap();
    // The first frame's length, and the end of the last frame.
    bytes[24] ^= 0x40;
    bytes.pop();
    fs::write(state(&site, FIRST_SEGMENT), bytes).unwrap();
    let _agent = start_online(&site);
    assert_eq!(arrived_and_lost(&site, start_ms), (sampled - 2, 2));
}

#[test]
fn a_segment_that_cannot_be_read_for_one_start_is_sent_after_the_next() {
    let (site, start_ms) = (site(), now_ms());
    let sampled = sample_offline(&site, None);
    // Unlike permissions, a link to itself keeps root out too.
    let (segment, aside) = (state(&site, FIRST_SEGMENT), site.machine.path("aside"));
    fs::rename(&segment, &aside).unwrap();
    symlink(&segment, &segment).unwrap();
    let agent = start_online(&site);
    assert_eq!(arrived_and_lost(&site, start_ms), (0, sampled));
    site.rows_when(&["health", "--all", "--rule", "spool_failing"], |found| found.len() == 1);
    assert!(agent.stop().success());

    fs::rename(&aside, &segment).unwrap();
    let _agent = start_online(&site);
    site.rows_when(&["nodes"], |nodes| nodes[0]["lost_messages"] == 0);
    assert_eq!(arrived_and_lost(&site, start_ms), (sampled, 0));
    assert_eq!(fault_count(&site, start_ms), 1);
}

#[test]
fn what_was_spooled_with_the_clock_a_month_behind_gets_its_true_time() {
    let (site, start_ms, clock) = (site(), now_ms(), WallClock::default());
    clock.set_offset_ms(-30 * DAY);
    let sampled = sample_offline(&site, Some(&clock));
    let _agent = start_online(&site);
    assert_eq!(arrived_and_lost(&site, start_ms), (sampled, 0));
    assert_eq!(fault_count(&site, start_ms), 1);
}

#[test]
fn a_renamed_machine_sends_its_spool_once_and_a_clone_does_not() {
    for (is_clone, is_renamed_first) in [(false, false), (false, true), (true, false)] {
        let (site, start_ms) = (site(), now_ms());
        site.machine.write("sys/class/dmi/id/product_uuid", "first");
        site.machine.set("/nvml/gpus/0/temp", 40);
        let agent = site.start_agent(&site.machine, "gpu1");
        site.rows_when(&["gpus"], |gpus| gpus.iter().any(|gpu| gpu["temp"] == 40));
        assert!(agent.stop().success());
        let card = site.rows(&["gpus"])[0]["uuid"].as_str().unwrap().to_owned();
        let count_at = |temp: i64| {
            let samples = site.rows(&["samples", &card, "--since", &rfc3339(start_ms)]);
            samples.iter().filter(|sample| sample["temp"] == temp).count()
        };
        let (delivered, sampled) = (count_at(40), sample_offline(&site, None));
        if is_clone {
            site.machine.write("sys/class/dmi/id/product_uuid", "second");
        }
        if is_renamed_first {
            site.rows_when(&["nodes"], |nodes| nodes[0]["stale"] == true);
            site.text(&["rename", "gpu1", "gpu2"]);
        }

        let _agent = site.start_agent(&site.machine, "gpu2");
        site.rows_when(&["gpus"], |gpus| gpus.iter().any(|gpu| gpu["temp"] == 60));
        assert_eq!((count_at(40), count_at(50)), (delivered, if is_clone { 0 } else { sampled }));
        assert_eq!(site.rows(&["nodes", "gpu2"])[0]["lost_messages"], 0);
    }
}
