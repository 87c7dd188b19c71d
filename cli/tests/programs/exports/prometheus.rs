//! `/metrics` and the alert rules, read by Prometheus.

use std::{collections::BTreeSet, fs, process::Command};

use gpuinv_drivers::{has_program, nvidia_uuid, wait_for};
use serde_json::{Value, json};

use super::fleets::{ODD_MODEL, joined, lose_second_gpu, two_sockets};
use crate::support::{Running, Site};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus");

struct Prometheus {
    url: String,
    _running: Running,
}

impl Prometheus {
    fn scraping(site: &Site) -> Self {
        fs::write(site.machine.path("gpuinv.pem"), site.text(&["ca"])).unwrap();
        let token = site.create_token(&["--role", "reader"]);
        fs::write(site.machine.path("gpuinv.token"), token).unwrap();
        let job = json!({
            "job_name": "gpuinv",
            "scheme": "https",
            "tls_config": {"ca_file": "gpuinv.pem", "server_name": "gpuinv"},
            "authorization": {"credentials_file": "gpuinv.token"},
            "static_configs": [{"targets": [site.address]}],
        });
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{RULES}/alerts.yml")],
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
    fn series(&self, query: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} series of {query}"), || {
            let mut promtool = Command::new("promtool");
            let output =
                promtool.args(["query", "instant", "-o", "json", &self.url, query]).output();
            let series: Vec<Value> = serde_json::from_slice(&output.unwrap().stdout).ok()?;
            (series.len() == count).then_some(series)
        })
    }
}

#[test]
fn prometheus_follows_a_gpu_from_working_to_missing_to_stale() {
    if !has_program("prometheus") || !has_program("promtool") {
        return;
    }
    let machine = two_sockets();
    machine.set("/nvml/gpus/0/name", ODD_MODEL);
    let (site, agent) = joined(&machine);
    let prometheus = Prometheus::scraping(&site);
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
