//! Results of `gpuinv-agent diag` become the card's history.

use serde_json::Value;

use super::{Node, assert_says, gpu_when, results};
use crate::support::Site;

#[test]
fn results_outlast_an_outage_and_a_killed_agent_and_have_a_past() {
    let Some(node) = Node::new() else { return };
    let mut site = Site::with_server(None);
    let run = |site: &Site, fault: Option<&str>, status| {
        let mut command = node.command(site, "diag -o json");
        let output = command.envs(fault.map(|it| ("GPUINV_PLANT", it))).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        results(output, status);
        said
    };
    assert!(run(&site, None, 0).starts_with("No agent took the results: "));

    let agent = node.start(&site, "", None);
    assert_eq!(gpu_when(&site, "last_diag is unknown")["diag"], Value::Null);
    assert_eq!(run(&site, None, 0), "The agent of gpu1 took the results of 1 GPU.\n");
    let passed = gpu_when(&site, "diag = passed and last_diag > 1m ago");

    site.server = None;
    assert!(run(&site, Some("wrong_unit"), 2).contains("took the results"));
    agent.kill();
    site.start_server();
    let _agent = node.start(&site, "", None);
    gpu_when(&site, "diag = failed and health = critical and not available");
    let findings = site.rows(&["health", "--rule", "diag_failed"]);
    assert_says(&findings[0]["evidence"], "are wrong, from work-group 5");
    assert!(site.metrics().contains("gpuinv_gpu_diag{node=\"gpu1\",pci=\"0000:3b:00.0\"} 2\n"));

    site.server = None;
    site.start_server();
    let card = &site.json(&["show", "gpu1/0"])["cards"][0];
    let runs = card["diag_runs"].as_array().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &run["result"])), ["passed", "failed"]);
    assert_eq!(runs[0]["end"], passed["last_diag"]);
    assert_eq!(runs[0]["tests"].as_array().unwrap().len(), 8);
    let page = site.text(&["show", "gpu1/0"]);
    assert!(page.contains("Tests\n") && page.contains("nothing to compare"), "{page}");
    assert_eq!(site.rows(&["events", "--kind", "diag"]).len(), 2);
    let at = |time: &Value| site.rows(&["gpus", "--at", time.as_str().unwrap()])[0]["diag"].clone();
    assert_eq!([at(&runs[0]["start"]), at(&runs[1]["start"])], [Value::Null, "passed".into()]);
    assert_eq!(site.rows(&["gpus"])[0]["diag"], "failed");
}

#[test]
fn a_device_that_is_no_gpu_belongs_to_no_card() {
    let Some(node) = Node::new() else { return };
    let site = Site::with_server(None);
    let _agent = node.start(&site, "", None);
    let mut command = node.command(&site, "diag --platform portable -o json");
    let output = command.env_remove("GPUINV_POSE").output().unwrap();
    assert_eq!(output.stderr, b"The results are not kept, because no GPU was tested.\n");
    results(output, 0);
}
