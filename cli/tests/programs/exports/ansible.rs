//! `gpuinv export ansible`, read by Ansible.

use std::process::Stdio;

use gpuinv_drivers::{has_program, nvidia_uuid};
use serde_json::{Value, json};

use super::fleets::{ODD_MODEL, joined, two_sockets, write_script};
use crate::support::{Site, complaint, program};

/// What one of Ansible's programs prints. It must not warn.
fn ansible(site: &Site, name: &str, arguments: &[&str]) -> String {
    let script = site.machine.path("inventory");
    write_script(
        &script,
        &format!(r#"exec '{}' export ansible "$@""#, program("gpuinv").display()),
    );
    let (mut command, gpuinv) = (site.machine.command(name), site.command("gpuinv"));
    command.envs(gpuinv.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("HOME", site.machine.path("home")).env("LC_ALL", "C.UTF-8").stdin(Stdio::null());
    let output = command.arg("--inventory").arg(script).args(arguments).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn ansible_finds_the_groups_and_variables() {
    if !has_program("ansible-inventory") {
        return;
    }
    let machine = two_sockets();
    let (site, _agent) = joined(&machine);
    site.text(&["label", "gpu1", "rack=A-3", "__ansible_vault=x"]);
    site.text(&["cordon", "gpu1", "--reason", "fans"]);
    let listed: Value =
        serde_json::from_str(&ansible(&site, "ansible-inventory", &["--list"])).unwrap();
    for group in
        "nodes cordoned vendor_nvidia model_nvidia_h100_80gb_hbm3 driver_580_65_06 label_rack_a_3"
            .split(' ')
    {
        assert_eq!(listed[format!("gpu_{group}")]["hosts"], json!(["gpu1"]), "{group}");
    }
    let hosts = listed["_meta"]["hostvars"].as_object().unwrap();
    assert_eq!(Vec::from_iter(hosts.keys()), ["gpu1"]);
    let variables = &hosts["gpu1"];
    assert_eq!((&variables["gpu_count"], &variables["gpu_cordon"]), (&json!(2), &json!("fans")));
    assert_eq!(variables["gpu_labels"], json!({"rack": "A-3"}));
    assert_eq!(variables["gpu_devices"][1]["uuid"], nvidia_uuid(1));

    let alone = site.text(&["export", "ansible", "--host", "gpu1"]);
    assert_eq!(serde_json::from_str::<Value>(&alone).unwrap(), *variables);
    assert!(complaint(site.run(&["export", "ansible", "--host", "gpu2"]), 1).contains("gpu2"));
}

#[test]
fn ansible_does_not_run_a_template_that_a_node_reports() {
    if !has_program("ansible") {
        return;
    }
    let machine = two_sockets();
    machine.set("/nvml/gpus/0/name", ODD_MODEL);
    let (site, _agent) = joined(&machine);
    let task = ["gpu_nodes", "-c", "local", "-m", "debug", "-a", "msg={{gpu_devices[0].model}}"];
    let said = ansible(&site, "ansible", &task);
    let result: Value = serde_json::from_str(said.split_once("=>").unwrap().1).unwrap();
    assert_eq!(result["msg"], ODD_MODEL);
}
