//! What an administrator asks of the demonstration fleet. It takes a while to start, so it starts once.

use std::{collections::BTreeSet, fs};

use gpuinv_model::time::{DAY, now_ms, rfc3339};
use serde_json::{Value, json};

use super::column;
use crate::support::{Running, Site, complaint, program};

#[test]
fn the_demo_answers_every_kind_of_question() {
    let site = Site::new();
    let arguments = ["up", "--demo", "--name", "here", "--listen", "127.0.0.1:0"];
    let mut up = Running::start(site.command("gpuinv").args(arguments));
    assert_eq!(up.word_after("sim-hgx-04   "), "warning", "the first screen has the findings");
    up.word_after("listens on ");
    it_shows_one_of_each_fault(&site);
    lists_are_filtered_sorted_and_grouped(&site);
    mistakes_are_errors(&site);
    it_has_a_history(&site);
    a_card_is_followed_across_nodes(&site);
    reports_agree_with_the_samples(&site);
    a_month_of_jobs_adds_up_to_its_energy(&site);
    every_report_has_every_format(&site);
    a_bad_port_bears_on_the_gpu_beside_it(&site);
    outliers_are_ranked(&site);
    a_site_has_rules_of_its_own(&site);
}

#[test]
fn the_demo_listens_for_a_closed_terminal_unless_it_runs_under_nohup() {
    let site = Site::new();
    let start = |before: &str| {
        let up = "up --demo 1 --name here --listen 127.0.0.1:0";
        let script = format!(r#"{before} echo "process $$ "; exec "$0" {up}"#);
        let mut shell = site.machine.command("sh");
        shell.args(["-c", &script]).arg(program("gpuinv"));
        let mut up = Running::start(shell.env("XDG_DATA_HOME", site.machine.path("home")));
        up.word_after("listens on ");
        (up.word_after("process "), up)
    };
    // The lowest bit of these masks is SIGHUP's.
    let hangup_is_in = |process: &str, mask: &str| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let bits = status.lines().find_map(|line| line.strip_prefix(mask)).unwrap();
        u64::from_str_radix(bits.trim(), 16).unwrap() & 1 == 1
    };
    let (process, _up) = start("trap '' HUP;");
    assert!(hangup_is_in(&process, "SigIgn:"));
    let (process, _up) = start("");
    assert!(hangup_is_in(&process, "SigCgt:") || hangup_is_in("self", "SigIgn:"));
}

fn it_shows_one_of_each_fault(site: &Site) {
    let rules = "clock_skew diag_failed diag_slow \
        driver_differs driver_fault ecc_corrected ecc_differs ecc_uncorrected \
        fabric_down fabric_unhealthy few_gpus gpu_missing gpu_unresponsive hardware_slowdown \
        link_errors links_down node_stale pcie_errors pcie_narrow pcie_slow port_down port_errors \
        port_flapping port_slow power_limit_differs remap_failed remap_pending repeated_faults \
        runs_hot runs_slow sensors_failing source_failing spare_memory_low sram_worn \
        thermal_slowdown unlicensed vbios_differs xid";
    let findings = site.rows_when(&["health"], |findings| {
        let mut found = column(findings, "rule");
        found.sort();
        found == Vec::from_iter(rules.split(' '))
    });
    assert!(column(&findings, "severity").is_sorted(), "critical comes before warning");
    assert!(site.text(&["health", "sim-hgx-09"]).contains("Xid 79 was logged"));
}

fn lists_are_filtered_sorted_and_grouped(site: &Site) {
    let filter = "model ~ h100 and memory >= 75GiB and driver < 550.90 and node in sim-hgx-[01-14]";
    assert_eq!(site.text(&["gpus", "--where", filter, "-o", "hostlist"]), "sim-hgx-03\n");
    assert_eq!(
        site.text(&["nodes", "-w", "simulated", "-w", "mig or vendor = AMD", "-o", "hostlist"]),
        "sim-amd-[01-02],sim-mig-[01-02]\n"
    );
    assert_eq!(
        site.text(&["gpus", "--sort", "-temp", "--limit", "1", "-c", "node", "-o", "jsonl"]),
        "{\"node\":\"sim-hgx-11\"}\n"
    );
    assert_eq!(
        site.text(&["gpus", "--group-by", "vendor", "--sort", "-count", "-o", "csv"]),
        "vendor,count\nnvidia,135\namd,16\n"
    );
    site.text(&["label", "sim-lab-[01-02]", "team=vision"]);
    assert_eq!(
        site.rows(&["gpus", "-w", "label.team = vision and opencl.extensions ~ fp64"]).len(),
        4
    );
    let mut fields = site.rows(&["fields"]);
    fields.retain(|field| field["subject"] == "gpu" || field["subject"] == "node");
    let names = column(&fields, "name");
    assert!(
        ["memory", "kernel", "label.team", "opencl.version"]
            .iter()
            .all(|name| names.contains(name))
    );
    assert_eq!(
        site.rows(&["gpus", "-n", "1", "-c", &names.join(",").replace(",name,", ",")]).len(),
        1
    );
}

fn mistakes_are_errors(site: &Site) {
    for command in [
        &["gpus"][..],
        &["nodes"],
        &["health"],
        &["events"],
        &["samples"],
        &["diff", "1d"],
        &["report", "energy"],
        &["retire"],
    ] {
        let output = site.run(&[command, &["--where", "not stale and memroy > 1GiB"]].concat());
        let said = String::from_utf8(output.stderr).unwrap();
        let end = "did you mean 'memory'?\n  not stale and memroy > 1GiB\n                ^^^^^^\n";
        assert!(output.status.code() == Some(2) && said.ends_with(end), "{command:?}: {said}");
    }
    assert!(complaint(site.run(&["health", "sim-hgx-99"]), 1).contains("no known node"));
    assert!(complaint(site.run(&["diff", "1h", "2h"]), 2).contains("the earlier one first"));
}

fn it_has_a_history(site: &Site) {
    let drivers =
        |at| site.text(&["gpus", "sim-a100-01/0", "--at", at, "-c", "driver", "-o", "csv"]);
    assert_eq!([drivers("21h"), drivers("19h")], ["driver\n550.127.05\n", "driver\n570.124.06\n"]);
    assert!(site.rows(&["gpus", "--at", "40d"]).is_empty());
    let differences = site.rows(&["diff", "16h", "14h"]);
    assert_eq!(column(&differences, "kind"), ["changed", "gpu_replaced"]);
    assert_eq!(column(&differences, "node"), ["sim-hgx-01"; 2]);
    let missing = site.rows(&["events", "--kind", "gpu_missing", "--since", "5h", "--until", "3h"]);
    assert_eq!(column(&missing, "node"), ["sim-hgx-09"]);
    let drawn = site.text(&["samples", "sim-hgx-11/4", "--since", "1d", "--sparklines"]);
    assert!(drawn.lines().any(|line| line.contains("temp") && line.contains('█')), "{drawn}");
}

fn a_card_is_followed_across_nodes(site: &Site) {
    let moves = site.rows(&["events", "sim-hgx-13", "--kind", "gpu_moved"]);
    assert_eq!(BTreeSet::from_iter(column(&moves, "node")), ["sim-hgx-13", "sim-hgx-14"].into());
    let gpu = site.rows(&["gpus", "sim-hgx-14/1"]).remove(0);
    let serial = gpu["serial"].as_str().unwrap();
    let card = &site.json(&["show", serial])["cards"][0];
    assert_eq!(column(card["stays"].as_array().unwrap(), "node"), ["sim-hgx-13", "sim-hgx-14"]);
    assert_eq!(card["ecc_uncorrected_lifetime"], 0);
    assert!(site.text(&["show", serial]).contains("moved here from sim-hgx-13"));
    let samples = site.rows(&["samples", serial, "--since", "1d"]);
    assert!(column(&samples, "time").is_sorted());
    let mut nodes = column(&samples, "node");
    nodes.dedup();
    assert_eq!(nodes, ["sim-hgx-13", "sim-hgx-14"]);
}

fn reports_agree_with_the_samples(site: &Site) {
    let hours = site.rows(&["samples", "sim-amd-01/0", "--since", "12h", "--step", "1h"]);
    let [since, until] = [1, 7].map(|hour| hours[hour]["time"].as_str().unwrap());
    let period = ["sim-amd-01/0", "--since", since, "--until", until];
    let mean = |rows: &[Value], name: &str| {
        rows.iter().map(|row| row[name].as_f64().unwrap()).sum::<f64>() / rows.len() as f64
    };
    let ask = |command: &[&str]| site.rows(&[command, &period].concat());
    let samples = ask(&["samples"]);
    for (got, wanted) in [
        (mean(&hours[1..7], "util"), mean(&samples, "util")),
        (mean(&ask(&["samples", "--step", "30m"]), "power"), mean(&samples, "power")),
        (mean(&ask(&["report", "utilization"]), "util"), mean(&samples, "util")),
        (mean(&ask(&["report", "energy"]), "energy_kwh"), mean(&samples, "power") * 6.0 / 1000.0),
    ] {
        assert!((got - wanted).abs() < 0.01, "{got} is not {wanted}");
    }
    let idle = site.rows(&["report", "idle", "--for", "6h"]);
    assert_eq!(column(&idle, "node"), ["sim-a100-01"]);
    assert!(idle[0]["users"][0].is_string() && idle[0]["jobs"][0].is_string());
    let summary = site.rows(&["report", "summary", "-w", "model ~ h100"]).remove(0);
    assert_eq!([&summary["count"], &summary["missing"]], [&json!(111), &json!(1)]);
}

fn every_report_has_every_format(site: &Site) {
    for kind in "summary versions utilization energy usage idle failures availability".split(' ') {
        for (format, mark) in [
            ("table", "MODEL"),
            ("json", "\"model\": "),
            ("jsonl", "\"model\":"),
            ("csv", "model,"),
            ("markdown", "| model |"),
            ("hostlist", "sim-a100-"),
        ] {
            let by: &[&str] = if kind == "usage" { &["--by", "model"] } else { &[] };
            let text = site.text(&[&["report", kind, "-o", format], by].concat());
            assert!(text.contains(mark), "{kind} as {format}: {text}");
        }
    }
}

fn a_bad_port_bears_on_the_gpu_beside_it(site: &Site) {
    let columns = "device,port,state,rate,health,gpus";
    assert_eq!(
        site.text(&["ports", "sim-hgx-04", "-w", "state != active", "-c", columns, "-o", "csv"]),
        format!("{columns}\nmlx5_0,2,down,,ok,0000:13:00.0\nmlx5_1,1,down,,warning,0000:2f:00.0\n")
    );
    let gpu = site.rows(&["gpus", "sim-hgx-04/1"]).remove(0);
    assert_eq!(gpu["health"], "warning");
    assert!(site.text(&["show", "sim-hgx-04/1"]).contains("mlx5_1/1 has no link"));
    let slow = site.rows(&["ports", "-w", "rate < 400"]);
    assert_eq!((column(&slow, "node"), &slow[0]["rate"]), (vec!["sim-amd-01"], &json!(200)));
}

fn outliers_are_ranked(site: &Site) {
    let outliers = site.rows(&["report", "outliers"]);
    assert!(outliers.iter().map(|row| -row["score"].as_f64().unwrap()).is_sorted());
    assert_eq!(
        BTreeSet::from_iter(column(&outliers, "field")),
        ["ecc", "ecc_corrected", "power_limit", "sm_clock", "temp"].into()
    );
}

fn a_site_has_rules_of_its_own(site: &Site) {
    let add = |filter| site.run(&["rule", "add", "capped", "--where", filter]);
    let refusal = String::from_utf8(add("power_limt < 500").stderr).unwrap();
    assert!(refusal.contains("did you mean 'power_limit'?"), "{refusal}");
    assert!(add("power_limit < power_limit_default").status.success());
    let findings = site.rows_when(&["health", "--rule", "capped"], |rows| !rows.is_empty());
    assert_eq!(column(&findings, "node"), ["sim-hgx-03"]);
    assert!(column(&findings, "serial")[0].starts_with("SIM"));
    site.text(&["rule", "remove", "capped"]);
    assert!(site.rows(&["rule", "list"]).is_empty());
    assert!(!column(&site.rows(&["health"]), "rule").contains(&"capped"));
}

fn a_month_of_jobs_adds_up_to_its_energy(site: &Site) {
    assert!(site.rows(&["jobs", "--since", "30d", "--until", "20d", "-c", "job"]).len() > 500);
    let [since, until] = [30, 1].map(|days| rfc3339(now_ms() - days * DAY));
    let [usage, energy] = [("usage", "user,account"), ("energy", "model")].map(|(kind, by)| {
        let rows = site.rows(&["report", kind, "--by", by, "--since", &since, "--until", &until]);
        rows.iter().map(|row| row["energy_kwh"].as_f64().unwrap()).sum::<f64>()
    });
    assert!(energy > 10_000.0 && (usage - energy).abs() < energy / 1000.0, "{usage} and {energy}");
}
