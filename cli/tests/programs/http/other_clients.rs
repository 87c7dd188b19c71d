//! curl and schemathesis, which share no code with the server.

use std::{fs, process::Command};

use gpuinv_drivers::has_program;
use serde_json::{Value, json};

use super::{demo, get};
use crate::support::Site;

#[test]
fn curl_gets_answers_and_metrics_compressed_if_it_asks() {
    if !has_program("curl") {
        return;
    }
    let site = Site::with_server(None);
    let header = format!("Authorization: Bearer {}", site.token.as_ref().unwrap());
    fs::write(site.machine.path("header"), header).unwrap();
    let curl = |path: &str, flags: &[&str]| {
        let mut curl = Command::new("curl");
        curl.current_dir(site.machine.path("")).args(["-fsS", "--noproxy", "*", "-H", "@header"]);
        curl.args(["-w", "%{stderr}%{size_download}"]).args(flags);
        let output =
            curl.arg(format!("{}{path}", site.address.as_ref().unwrap())).output().unwrap();
        let size: usize = String::from_utf8(output.stderr).unwrap().parse().unwrap();
        (String::from_utf8(output.stdout).unwrap(), size)
    };
    for (path, content) in [("/v1/fields", "\"name\":\"uuid\""), ("/metrics", "# HELP gpuinv_")] {
        let (plain, size) = curl(path, &[]);
        assert!(plain.contains(content) && size == plain.len());
        // More often than there are compressors, each of which must be given back.
        for _ in 0..40 {
            let (text, size) = curl(path, &["--compressed"]);
            assert!(
                text.lines().count() == plain.lines().count() && size < text.len() / 2,
                "{size}"
            );
        }
    }
}

#[test]
fn schemathesis_finds_the_server_true_to_its_description() {
    if !has_program("schemathesis") {
        return;
    }
    let (site, _up) = demo("4");
    site.text(&["expect", "sim-hgx-02", "--gpus", "8"]);
    site.text(&["rule", "add", "hot", "--where", "temp > 200"]);
    site.text(&["lease", "acquire", "--gpus", "1"]);
    let mut description = get(&site, "/v1/openapi.json").ok();
    for methods in description["paths"].as_object_mut().unwrap().values_mut() {
        methods.as_object_mut().unwrap().values_mut().for_each(prepare);
    }
    fs::write(site.machine.path("openapi.json"), description.to_string()).unwrap();
    let config = "base-url = 'http://${GPUINV_SERVER}'\n\
                  headers = { Authorization = 'Bearer ${GPUINV_TOKEN}' }\n";
    fs::write(site.machine.path("schemathesis.toml"), config).unwrap();

    let mut run = site.machine.command("schemathesis");
    run.current_dir(site.machine.path("")).env("NO_PROXY", "*");
    run.env("GPUINV_SERVER", site.address.as_ref().unwrap());
    run.env("GPUINV_TOKEN", site.token.as_ref().unwrap());
    run.args(["run", "openapi.json", "--seed", "1", "--max-examples", "10", "--no-color"]);
    // A schema cannot say which texts are filters or times, so a request that fits it may be refused.
    run.args(["--checks", "all", "--exclude-checks", "positive_data_acceptance"]);
    let output = run.args(["--suppress-health-check", "all"]).output().unwrap();
    let [said, complained] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{said}{complained}");
}

/// Leaves out what never ends, and names real GPUs, so that there are rows to check.
fn prepare(operation: &mut Value) {
    let parameters = operation["parameters"].as_array_mut().unwrap();
    parameters.retain(|parameter| parameter["name"] != "follow");
    for target in parameters.iter_mut().filter(|parameter| parameter["name"] == "target") {
        target["schema"]["examples"] = json!([["sim-hgx-01/5"]]);
    }
}
