//! The controller, under the chart's service account.

use std::process::Command;

use gpuinv_drivers::{nvidia_uuid, wait_until};
use serde_json::{Value, json};

use super::{Installation, break_first_gpu, cluster::text};
use crate::support::{Running, Site, complaint};

fn taint_keys(node: &Value) -> Vec<&str> {
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.map(|taint| taint["key"].as_str().unwrap()).collect()
}

#[test]
fn the_scheduler_avoids_a_failed_gpu_and_uses_it_again_after_the_repair() {
    let options = ["device-taints", "scheduler"];
    let Some(installation) = Installation::start(&options, "controller.taint=true") else { return };
    let (cluster, site) = (&installation.cluster, &installation.site);
    cluster.add_node("gpu1.example.org", 0);
    // The failing card is `gpu-1`, though it has the minor 0.
    cluster.offer_by_dra("gpu1.example.org", &[nvidia_uuid(1), nvidia_uuid(0)]);
    let (machine, _agent) = installation.join("gpu1", 0);
    let controller = Running::start(&mut installation.controller());
    cluster.wait_for_health("gpu1.example.org", "True", "Healthy", "ok");

    break_first_gpu(&machine);
    let node = cluster.wait_for_health("gpu1.example.org", "False", "Xid", "critical");
    assert_eq!(
        (taint_keys(&node).len(), &node["metadata"]["labels"]["gpuinv/healthy-gpus"]),
        (0, &json!("1"))
    );
    cluster.wait_for_event("gpu1.example.org", "Tainted");
    assert!(cluster.kubectl("describe node gpu1.example.org").contains("serial 1650000000000"));
    cluster.add_dra_pod("first");
    cluster.node_of("first");
    let claim = &cluster.get("resourceclaims")["items"][0];
    assert_eq!(claim["status"]["allocation"]["devices"]["results"][0]["device"], "gpu-0");
    // It has no process, so only the cluster can say that it holds the GPU.
    let job = site.rows_when(&["jobs"], |jobs| jobs.len() == 1).remove(0);
    assert_eq!(job["job"], cluster.get("pod first")["metadata"]["uid"]);
    assert_eq!((&job["name"], &job["account"]), (&json!("first"), &json!("gpuinv")));
    site.rows_when(&["gpus"], |gpus| gpus[0]["busy"] == false && gpus[1]["busy"] == true);
    cluster.add_dra_pod("second");
    cluster.wait_until_refused("second", "cannot allocate all claims");

    installation.repair("gpu1");
    assert_eq!(cluster.node_of("second"), "gpu1.example.org");
    cluster.wait_for_event("gpu1.example.org", "Healthy");

    // Neither a cordon nor a clean-up evicts a pod.
    site.text(&["cordon", "gpu1", "--reason", "a new fan"]);
    cluster.get_when("devicetaintrules", |rules| rules["items"].as_array().unwrap().len() == 2);
    assert!(!controller.log().contains("cannot"), "{}", controller.log());
    assert!(controller.stop().success());
    text(installation.controller().arg("cleanup").output().unwrap());
    assert_eq!(cluster.get("devicetaintrules")["items"], json!([]));
    let node = cluster.get("node gpu1.example.org");
    assert!(!node.to_string().contains("puinv"), "{node}");
    assert_eq!(cluster.get("pod first")["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn without_device_taints_the_node_is_tainted_within_the_safety_rules() {
    let values = "controller.taint=true,controller.dryRun=true";
    let Some(mut installation) = Installation::start(&["scheduler"], values) else { return };
    let cluster = &installation.cluster;
    for (name, gpus) in [("gpu1", 2), ("gpu2", 2), ("unheard", 1), ("cpu", 0)] {
        cluster.add_node(name, gpus);
    }
    cluster.kubectl("taint node gpu1 team=a:PreferNoSchedule");
    let ((gpu1, _agent1), (gpu2, agent2)) =
        (installation.join("gpu1", 0), installation.join("gpu2", 2));
    installation.site.rows_when(&["gpus"], |gpus| gpus.len() == 4);
    break_first_gpu(&gpu1);

    let dry_run = Running::start(&mut installation.controller());
    wait_until("the dry run", || {
        dry_run.log().contains("gpu1: would taint the node with gpuinv/unhealthy")
    });
    assert!(!dry_run.kill().contains("cannot"));
    assert!(!cluster.get("nodes").to_string().contains("puinv"));

    cluster.install("controller.taint=true");
    let controller = Running::start(&mut installation.controller());
    let node = cluster.wait_for_health("gpu1", "False", "Xid", "critical");
    assert_eq!(taint_keys(&node), ["team", "gpuinv/unhealthy"]);
    cluster.wait_for_health("unheard", "Unknown", "NotReporting", "unknown");
    cluster.add_plugin_pod("first", 2);
    assert_eq!(cluster.node_of("first"), "gpu2");
    cluster.add_plugin_pod("second", 2);
    cluster.wait_until_refused("second", "untolerated taint");

    installation
        .site
        .rows_when(&["gpus", "gpu2"], |gpus| gpus.iter().all(|gpu| gpu["busy"] == true));

    // One node is the limit here.
    break_first_gpu(&gpu2);
    cluster.wait_for_event("gpu2", "TaintLimitReached");
    assert!(controller.log().contains("--max-tainted 20% is reached"));
    assert_eq!(taint_keys(&cluster.get("node gpu2")).len(), 0);
    installation.repair("gpu2");
    cluster.wait_for_health("gpu2", "True", "Healthy", "ok");

    installation.site.server = None;
    installation.cluster.wait_for_health("gpu2", "Unknown", "ServerLost", "unknown");
    let node = installation.cluster.wait_for_health("gpu1", "False", "Xid", "critical");
    assert_eq!(taint_keys(&node), ["team", "gpuinv/unhealthy"]);
    installation.site.start_server();

    let cluster = &installation.cluster;
    installation.repair("gpu1");
    assert_eq!(cluster.node_of("second"), "gpu1");
    assert_eq!(taint_keys(&cluster.get("node gpu1")), ["team"]);
    installation.site.rows_when(&["jobs"], |jobs| jobs.iter().any(|job| job["name"] == "second"));
    installation.site.text(&["retire", "gpu1/0"]);
    cluster.get_when("node gpu1", |node| taint_keys(node) == ["team", "gpuinv/cordoned"]);
    cluster.kubectl(
        r#"patch pod second --subresource status --patch '{"status": {"phase": "Succeeded"}}'"#,
    );
    installation.site.rows_when(&["jobs"], |jobs| {
        jobs.iter().any(|job| job["name"] == "second" && job["end"].is_string())
    });
    drop(agent2);
    cluster.wait_for_health("gpu2", "Unknown", "NodeStale", "unknown");
    assert!(!cluster.get("node cpu").to_string().contains("puinv"));
}

#[test]
fn without_their_rights_the_controller_exits_and_no_token_is_left_in_force() {
    let Some(installation) = Installation::start(&[], "controller.taint=true") else { return };
    let (cluster, site) = (&installation.cluster, &installation.site);
    let mut controller = installation.controller();
    let bindings = cluster.kubectl("get clusterrolebindings --output name");
    let binding = bindings.lines().find(|name| name.contains("gpuinv")).unwrap();
    cluster.kubectl(&format!("delete {binding}"));
    cluster.kubectl(r#"patch role gpuinv-tokens --type json --patch '[{"op": "replace", "path": "/rules/0/verbs", "value": ["get"]}]'"#);
    cluster.kubectl(r#"patch secret gpuinv-tokens --patch '{"data": {"reader": null}}'"#);
    for (account, action) in
        [("controller", "list nodes"), ("tokens", "patch secret/gpuinv-tokens")]
    {
        let question =
            format!("auth can-i {action} --as system:serviceaccount:gpuinv:gpuinv-{account}");
        wait_until(action, || {
            !cluster.command("kubectl", &question).output().unwrap().status.success()
        });
    }

    let output = controller.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && log.contains("is forbidden"), "{log}");

    let before = site.rows(&["token", "list"]).len();
    let mut tokens = site.command("gpuinv-kube");
    tokens.args(["tokens", "gpuinv-tokens", "--namespace", "gpuinv"]);
    let output = tokens.env("KUBECONFIG", cluster.kubeconfig_of("gpuinv-tokens")).output().unwrap();
    assert!(complaint(output, 2).contains("cannot write the Secret"));
    assert_eq!(site.rows(&["token", "list"]).len(), before);
}

#[test]
fn later_server_pods_on_postgresql_make_no_admin_token() {
    let Some(installation) = Installation::start(&[], "server.postgresSecret=db") else { return };
    let (cluster, site) = (&installation.cluster, &installation.site);
    let admins = || site.rows(&["token", "list"]).iter().filter(|it| it["role"] == "admin").count();
    let before = admins();
    cluster.kubectl(r#"patch secret gpuinv-tokens --patch '{"data": {"reader": null}}'"#);
    let mut container = installation.tokens_container("next-pod.token");
    let _container = Running::start(container.env("KEPT_ADMIN_TOKEN", installation.token("admin")));
    cluster.get_when("secret gpuinv-tokens", |secret| secret["data"]["reader"].is_string());
    assert_eq!(admins(), before);
}

#[test]
fn a_mistake_at_the_start_is_named() {
    let site = Site::new();
    let command = |kubeconfig: &str| -> Command {
        let mut command = site.command("gpuinv-kube");
        command
            .env("KUBECONFIG", site.machine.path(kubeconfig))
            .env_remove("KUBERNETES_SERVICE_HOST");
        command
    };
    assert!(complaint(command("absent").output().unwrap(), 2).contains("set KUBECONFIG"));
    let output = command("absent").args(["--max-tainted", "0.2"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("a whole percentage"));
}
