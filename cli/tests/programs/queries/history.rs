//! `gpuinv events --follow`, and a card's way back to its maker.

use gpuinv_drivers::{nvidia_uuid, wait_until};
use gpuinv_model::time::{now_ms, parse_time, rfc3339};
use gpuinv_test_postgres::Database;
use serde_json::Value;

use super::{column, join, log_xid};
use crate::support::{Running, Site, complaint};

fn following_misses_and_repeats_nothing_across_a_restart(mut site: Site) {
    let (machine, _agent) = join(&site, "gpu1", 1);
    let arguments = ["events", "--follow", "--kind", "gpu_added,fault", "-o", "jsonl"];
    let follower = Running::start(site.command("gpuinv").args(arguments));
    let wait_for_line = |text| wait_until(text, || follower.log().contains(text));
    wait_for_line("gpu_added");
    log_xid(&machine, 13);
    wait_for_line("Xid 13");
    assert!(site.server.take().unwrap().stop().success());
    log_xid(&machine, 31);
    site.start_server();
    wait_for_line("Xid 31");

    let log = follower.log();
    let events: Vec<Value> =
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!(column(&events, "new"), ["", "13", "31"], "{log}");
}

#[test]
fn following_events_on_sqlite() {
    following_misses_and_repeats_nothing_across_a_restart(Site::with_server(None));
}

#[test]
fn following_events_on_postgres() {
    let Some(database) = Database::create() else { return };
    following_misses_and_repeats_nothing_across_a_restart(Site::with_server(Some(database)));
}

#[test]
fn a_card_that_is_in_no_slot_still_has_what_a_warranty_return_needs() {
    const SERIAL: &str = "1650000000001";
    let site = Site::with_server(None);
    let (machine, agent) = join(&site, "gpu1", 1);
    machine.set("/nvml/gpus/0/fields/6", 4);
    log_xid(&machine, 48);
    site.rows_when(&["gpus"], |gpus| gpus[0]["ecc_uncorrected_lifetime"] == 4);
    site.rows_when(&["events", "--kind", "fault"], |faults| faults.len() == 1);
    site.text(&["cordon", SERIAL, "--reason", "memory errors"]);
    assert!(agent.stop().success());
    machine.set("/nvml/gpus/0/serial", "1650000000002");
    machine.set("/nvml/gpus/0/uuid", nvidia_uuid(2));
    machine.set("/nvml/gpus/0/fields/6", 0);
    machine.write("dev/kmsg", "");
    let _agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| gpus[0]["serial"] == "1650000000002");
    assert!(site.text(&["retire", SERIAL, "--reason", "RMA 7"]).starts_with("Retired NVIDIA H100"));

    let card = &site.json(&["show", SERIAL])["cards"][0];
    assert_eq!((&card["retired"], &card["ecc_uncorrected_lifetime"]), (&true.into(), &4.into()));
    let story = ["gpu_added", "fault", "cordoned", "gpu_replaced", "retired"];
    assert_eq!(column(card["events"].as_array().unwrap(), "kind"), story);
    let text = site.text(&["show", SERIAL]);
    assert!(
        ["in no slot", "692-2G520", "Xid 48", "RMA 7"].iter().all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn a_report_names_its_period_and_tells_the_past_as_it_was() {
    let site = Site::with_server(None);
    let (_machine, _agent) = join(&site, "gpu1", 1);
    let watts = site.rows(&["gpus"])[0]["power"].as_f64().unwrap();
    let by_rack =
        ["report", "energy", "--by", "label.rack", "--since", "2020-01-01T05:30:00+05:30"];
    for (count, rack) in [(1, "rack=r1"), (2, "rack=r2")] {
        site.text(&["label", "gpu1", rack]);
        site.rows_when(&by_rack, |rows| {
            rows.get(count - 1).is_some_and(|row| {
                row["label.rack"] == rack[5..] && row["energy_kwh"].as_f64() > Some(2e-5)
            })
        });
    }
    let rows = site.rows(&by_rack);
    assert_eq!(column(&rows, "label.rack")[..2], ["r1", "r2"]);
    assert_eq!(rows[0]["since"], "2020-01-01T00:00:00.000Z");
    assert!(rows[0]["until"].as_str() > site.rows(&["events"])[0]["time"].as_str());
    assert!((rows[0]["mean_power"].as_f64().unwrap() - watts).abs() < 1.0, "{rows:?}");
    let csv = site.text(&["report", "utilization", "-o", "csv"]);
    assert!(
        csv.starts_with("model,count,util,gpu_hours,busy_hours,sm_active,since,until\n"),
        "{csv}"
    );
    let refusal = complaint(site.run(&["report", "energy", "--by", "processes"]), 2);
    assert!(refusal.contains("kept only as its latest value"), "{refusal}");
}

#[test]
fn a_report_goes_by_day_in_the_readers_time_zone() {
    let site = Site::with_server(None);
    let (_machine, _agent) = join(&site, "gpu1", 1);
    site.rows_when(&["report", "energy"], |rows| rows.len() == 1);
    let run = |zone: &str, flags: &[&str]| {
        let mut command = site.command("gpuinv");
        command.env("TZ", zone).args(["report", "energy", "-o", "json"]).args(flags);
        command.output().unwrap()
    };
    let last_row = |zone, flags: &[&str]| {
        let rows: Vec<Value> = serde_json::from_slice(&run(zone, flags).stdout).unwrap();
        rows.last().unwrap().clone()
    };
    for zone in ["Asia/Kolkata", "IST-5:30"] {
        let today = last_row(zone, &["--by", "day"]);
        let day = today["day"].as_str().unwrap();
        let midnight_ms = parse_time(&format!("{day}T00:00:00+05:30")).unwrap();
        assert_eq!(today["since"], rfc3339(midnight_ms));
        assert!(today.get("model").is_none(), "{today}");

        let month = last_row(zone, &["--month", &day[..7]]);
        let first_ms = parse_time(&format!("{}-01T00:00:00+05:30", &day[..7])).unwrap();
        assert_eq!(month["since"], rfc3339(first_ms));
        assert!(month["until"].as_str() <= Some(&rfc3339(now_ms())), "{month}");
    }
    for (flags, reason) in [
        (&["--month", "2999-01"][..], "has not begun"),
        (&["--month", "december"], "is no month"),
        (&["--by", "day", "--since", "5y"], "at most 500 days"),
    ] {
        let refusal = complaint(run("UTC", flags), 2);
        assert!(refusal.contains(reason), "{refusal}");
    }
    let refusal = complaint(site.run(&["report", "summary", "--by", "day"]), 2);
    assert!(refusal.contains("covers no period"), "{refusal}");
}

#[test]
fn a_host_list_of_a_ranked_report_has_the_nodes_of_its_rows() {
    let site = Site::with_server(None);
    let _nodes = [join(&site, "gpu1", 1), join(&site, "gpu2", 2)];
    let ranked = ["report", "summary", "--sort", "-node", "-n", "1", "-o", "hostlist"];
    assert_eq!(site.text(&[&ranked[..], &["--by", "model,node"]].concat()), "gpu2\n");
    assert!(String::from_utf8_lossy(&site.run(&ranked).stderr).contains("give --by node"));
}
