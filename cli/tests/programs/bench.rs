//! The benchmark, on a fleet so small that only its checks count, and none of its times.

use std::process::Command;

use gpuinv_drivers::has_program;
use serde_json::Value;

use crate::support::program;

fn rows(parts: &str) -> Vec<Value> {
    let flags = ["--nodes", "3", "--interval", "1s", "--history", "8m", "-o", "json"];
    let mut bench = Command::new(program("gpuinv-sim"));
    let output = bench.args(["bench", "--quick", "--only", parts]).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn row<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no row {name}"))
}

#[test]
fn the_benchmark_finds_what_it_sent_and_judges_nothing_against_absent_peers() {
    let rows = rows("fleet");
    let unequal = row(&rows, "unequal_nodes");
    assert_eq!((unequal["gpuinv"].as_f64(), unequal["met"].as_bool()), (Some(0.0), Some(true)));
    assert!(row(&rows, "sample_bytes")["gpuinv"].as_f64().unwrap() > 0.0);
    assert!(row(&rows, "query_latest")["met"].is_null());
}

#[test]
fn both_peers_take_the_values_by_push_and_by_scrape() {
    if has_program("prometheus") && has_program("victoria-metrics") {
        let rows = rows("peers");
        for peer in ["prometheus", "victoria_metrics"] {
            assert!(row(&rows, "cpu_by_scrape")[peer].is_number());
            assert!(row(&rows, "query_idle")[peer].is_number());
        }
    }
}

#[test]
fn no_slow_reader_or_waiter_of_the_benchmark_is_refused() {
    let rows = rows("pressure");
    for case in ["waiters", "pollers", "slow_gpus", "slow_metrics", "slow_events", "slow_past"] {
        assert_eq!(row(&rows, &format!("{case}_cut_off"))["gpuinv"].as_f64(), Some(0.0), "{case}");
        assert!(row(&rows, &format!("{case}_write_max"))["gpuinv"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn the_benchmarks_import_labels_every_card() {
    assert!(row(&rows("assets"), "import")["gpuinv"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_month_of_jobs_is_stored_and_found() {
    let rows = rows("jobs");
    for name in ["month_usage", "job_details", "job_bytes"] {
        assert!(row(&rows, name)["gpuinv"].as_f64().unwrap() > 0.0, "{name}");
    }
}

#[test]
fn the_kubernetes_controller_writes_nothing_while_nothing_changes() {
    if ["etcd", "kube-apiserver", "kubectl"].into_iter().all(has_program) {
        let rows = rows("kube");
        assert_eq!(row(&rows, "kube_idle_writes")["gpuinv"].as_f64(), Some(0.0));
        assert!(row(&rows, "kube_memory")["gpuinv"].as_f64().unwrap() > 0.0);
    }
}
