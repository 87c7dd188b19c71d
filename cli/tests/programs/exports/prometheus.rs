//! `/metrics` and the alert rules, read by Prometheus.

use std::{collections::BTreeSet, fs, process::Command};

use gpuinv_drivers::{has_program, nvidia_uuid, wait_for};
use serde_json::{Value, json};

use super::fleets::{ODD_MODEL, joined, lose_second_gpu, two_sockets};
use crate::support::{Running, Site};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus");

pub(super) struct Prometheus {
    url: String,
    _running: Running,
}

impl Prometheus {
    /// Scrapes the server as if it were so many of one store. It has the manual's rules too.
    pub(super) fn scraping(site: &Site, servers: usize) -> Self {
        let target = |server: usize| json!({"targets": [site.address], "labels": {"instance": server.to_string()}});
        let rules = manual_blocks("yaml").into_iter().find(|block| block.starts_with("groups:"));
        fs::write(site.machine.path("manual.yml"), rules.unwrap()).unwrap();
        fs::write(site.machine.path("gpuinv.pem"), site.text(&["ca"])).unwrap();
        let token = site.create_token(&["--role", "reader"]);
        fs::write(site.machine.path("gpuinv.token"), token).unwrap();
        let job = json!({
            "job_name": "gpuinv",
            "scheme": "https",
            "tls_config": {"ca_file": "gpuinv.pem", "server_name": "gpuinv"},
            "authorization": {"credentials_file": "gpuinv.token"},
            "static_configs": Vec::from_iter((0..servers).map(target)),
        });
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{RULES}/alerts.yml"), "manual.yml"],
            "scrape_configs": [job],
        });
        fs::write(site.machine.path("prometheus.yml"), config.to_string()).unwrap();
        let mut command = Command::new("prometheus");
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
        command.arg("--web.listen-address=127.0.0.1:0").current_dir(site.machine.path(""));
        let mut running = Running::start(&mut command);
        let url = format!("http://{}", running.word_after(r#"msg="Listening on" address="#));
        Self { url, _running: running }
    }

    /// Asks until so many series match.
    #[track_caller]
    pub(super) fn series(&self, query: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} series of {query}"), || {
            self.query(query).filter(|series| series.len() == count)
        })
    }

    /// Asks until any series matches.
    #[track_caller]
    pub(super) fn some_series(&self, query: &str) -> Vec<Value> {
        wait_for(query, || self.query(query).filter(|series| !series.is_empty()))
    }

    fn query(&self, query: &str) -> Option<Vec<Value>> {
        let mut promtool = Command::new("promtool");
        let output = promtool.args(["query", "instant", "-o", "json", &self.url, query]).output();
        serde_json::from_slice(&output.unwrap().stdout).ok()
    }
}

/// The manual's blocks of code in one language.
fn manual_blocks(language: &str) -> Vec<String> {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/exports.md"));
    let (manual, start) = (manual.unwrap(), format!("{language}\n"));
    manual.split("```").filter_map(|block| Some(block.strip_prefix(&start)?.to_owned())).collect()
}

#[test]
fn the_manuals_joins_hold_with_several_holders_and_servers() {
    if !has_program("prometheus") || !has_program("promtool") {
        return;
    }
    let machine = two_sockets();
    machine.write("etc/passwd", "bob:x:1000:1000::/:/bin/sh\neve:x:1001:1001::/:/bin/sh\n");
    for (pid, uid) in [(40, 1000), (41, 1000), (42, 1001)] {
        machine.write(&format!("proc/{pid}/status"), format!("Uid:\t{uid}\n"));
        let cgroup = format!("0::/system.slice/slurmstepd.scope/job_{pid}/step_0\n");
        machine.write(&format!("proc/{pid}/cgroup"), cgroup);
    }
    machine.set("/nvml/gpus/0/processes", json!([{"pid": 40}, {"pid": 41}, {"pid": 42}]));
    let (site, _agent) = joined(&machine);
    site.text(&["label", "gpu1", "Rack=r7", "a.b=1", "a/b=2", &format!("note={ODD_MODEL}")]);
    site.text(&["label", "1650000000001", "owner=physics"]);
    let prometheus = Prometheus::scraping(&site, 2);
    prometheus.series("gpuinv_holder_info", 2 * 3);
    let node = &prometheus.series("gpuinv_node_info", 2)[0]["metric"];
    assert_eq!([&node["label_a_b"], &node["label_note"]], ["1", ODD_MODEL]);

    let joins = manual_blocks("promql").concat();
    let joins = Vec::from_iter(joins.split("\n\n"));
    let of = |join: usize, count: usize, label: &str| {
        let series = prometheus.series(joins[join], count).into_iter();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let pair = |it: Value| format!("{}={}", text(&it["metric"][label]), text(&it["value"][1]));
        Vec::from_iter(BTreeSet::from_iter(series.map(pair)))
    };
    assert_eq!(joins.len(), 4);
    assert_eq!(of(0, 1, "label_rack"), ["r7=1"]);
    assert_eq!(of(1, 2, "serial"), ["1650000000000=35", "1650000000001=35"]);
    assert_eq!(of(1, 2, "label_owner"), ["=35", "physics=35"]);
    assert_eq!(of(2, 3, "job_id"), ["40=70", "41=70", "42=70"]);
    assert_eq!(of(3, 2, "user"), ["bob=1", "eve=1"]);

    lose_second_gpu(&site, &machine);
    prometheus.series(r#"ALERTS{rule="gpu_missing", label_rack="r7", serial="1650000000001"}"#, 1);
}

#[test]
fn prometheus_follows_a_gpu_from_working_to_missing_to_stale() {
    if !has_program("prometheus") || !has_program("promtool") {
        return;
    }
    let machine = two_sockets();
    machine.set("/nvml/gpus/0/name", ODD_MODEL);
    let (site, agent) = joined(&machine);
    let prometheus = Prometheus::scraping(&site, 1);
    let mut power = prometheus.series(r#"DCGM_FI_DEV_POWER_USAGE{gpu="0"} == 70"#, 1).remove(0);
    power["metric"].as_object_mut().unwrap().retain(|name, _| name != "instance");
    assert_eq!(
        power["metric"],
        json!({
            "__name__": "DCGM_FI_DEV_POWER_USAGE", "job": "gpuinv", "gpu": "0", "device": "nvidia0",
            "UUID": nvidia_uuid(0), "pci_bus_id": "00000000:3B:00.0", "modelName": ODD_MODEL,
            "Hostname": "gpu1", "DCGM_FI_DRIVER_VERSION": "580.65.06",
        })
    );
    prometheus.series("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION == 1e6", 2);
    prometheus.series("gpuinv_gpu_available == 1", 2);
    prometheus.series("gpuinv_agents_connected == 1 and gpuinv_messages_total > 0", 1);

    lose_second_gpu(&site, &machine);
    prometheus.series(r#"ALERTS{alertname="GpuinvCriticalFinding", rule="gpu_missing"}"#, 1);
    prometheus.series("DCGM_FI_DEV_GPU_TEMP", 1);
    let rules = fs::read_to_string(format!("{RULES}/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for metric in BTreeSet::from_iter(words.filter(|word| word.starts_with("gpuinv_"))) {
        prometheus.series(&format!("count({metric})"), 1);
    }

    site.text(&["cordon", "gpu1", "--reason", "repair"]);
    prometheus.series(r#"gpuinv_gpus_unavailable{reason="cordoned"} == 2"#, 1);
    prometheus.series("gpuinv_finding", 0);

    drop(agent);
    prometheus.series("gpuinv_node_stale == 1", 1);
    prometheus.series(r#"{__name__=~"DCGM.*"}"#, 0);
}

#[test]
fn the_alert_rules_pass_their_unit_tests() {
    if !has_program("promtool") {
        return;
    }
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        let output = Command::new("promtool").args(arguments).current_dir(RULES).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
