//! What the API server and Kubernetes' own controllers make of the chart.

use serde_json::{Value, json};

use super::cluster::Cluster;

#[test]
fn the_chart_installs_in_each_form_with_few_rights_and_lets_a_driver_be_upgraded() {
    let Some(cluster) = Cluster::start(&["scheduler"]) else { return };
    let runtime = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia",
    });
    cluster.create(runtime);
    cluster.install("image=registry.test/gpuinv:1");
    the_agent_leaves_for_a_driver_upgrade(&cluster);

    for (account, right) in [
        ("controller", "create devicetaintrules.resource.k8s.io"),
        ("controller", "update resourceslices.resource.k8s.io"),
        ("controller", "delete pods"),
        ("controller", "create pods --subresource eviction"),
        ("controller", "get secret/gpuinv-tokens"),
        ("tokens", "get secret/other"),
        ("tokens", "list nodes"),
    ] {
        let question =
            format!("auth can-i {right} --as system:serviceaccount:gpuinv:gpuinv-{account}");
        let answer = cluster.command("kubectl", &question).output().unwrap();
        assert_eq!(answer.stdout, b"no\n", "{question}");
    }

    // An upgrade keeps the tokens, and leaving SQLite keeps its store.
    cluster.kubectl(r#"patch secret gpuinv-tokens --patch '{"stringData": {"join": "kept"}}'"#);
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        define_monitoring_kind(&cluster, kind);
    }
    cluster.install(
        "server.postgresSecret=db,server.replicas=2,monitoring.serviceMonitor=true,monitoring.rules=true,\
         agent.nvidia=false,agent.rejoin=true",
    );
    assert!(cluster.get("secret gpuinv-tokens")["data"]["join"].is_string());
    assert_eq!(cluster.get("pvc gpuinv-server")["metadata"]["deletionTimestamp"], Value::Null);
    assert_eq!(
        cluster.get("prometheusrule gpuinv-alerts")["spec"]["groups"][0]["name"],
        "gpuinv-fleet"
    );
    let selector =
        cluster.get("servicemonitor gpuinv-server")["spec"]["selector"]["matchLabels"].take();
    assert_eq!(selector, cluster.get("service gpuinv-server")["spec"]["selector"]);

    cluster.install("server.enabled=false,external.address=head,external.tokenSecret=mine");
    assert_eq!(cluster.kubectl("get deployments -o name"), "deployment.apps/gpuinv-controller");
    for (setting, cause) in [
        ("--set server.replicas=2", "SQLite serves one server"),
        ("--set external.address=head", "server.enabled=false"),
        ("--set controller.taints=true", "taints"),
        ("--set-string controller.taint=false", "boolean"),
    ] {
        let mut helm = cluster.command("helm", &format!("template deploy/helm/gpuinv {setting}"));
        assert!(
            String::from_utf8_lossy(&helm.output().unwrap().stderr).contains(cause),
            "{setting}"
        );
    }
}

fn the_agent_leaves_for_a_driver_upgrade(cluster: &Cluster) {
    let wait_for_agents = |count: usize| {
        cluster.get_when("pods -l app.kubernetes.io/component=agent", |pods| {
            let is_running = |pod: &&Value| {
                pod["spec"]["nodeName"].is_string()
                    && pod["metadata"]["deletionTimestamp"].is_null()
            };
            pods["items"].as_array().unwrap().iter().filter(is_running).count() == count
        })
    };
    // The GPU Operator has the label `client` from its version 26.7.
    let nodes = [("new", "client"), ("old", "device-plugin")];
    let label = |value: &str| {
        for (node, key) in nodes {
            let labels = format!("nvidia.com/gpu.present=true nvidia.com/gpu.deploy.{key}={value}");
            cluster.kubectl(&format!("label --overwrite node {node} {labels}"));
        }
    };
    for (node, _) in nodes {
        cluster.add_node(node, 1);
    }
    cluster.kubectl("taint node new gpuinv/unhealthy:NoSchedule");
    label("true");
    wait_for_agents(2);
    label("paused-for-driver-upgrade");
    wait_for_agents(0);
}

/// Stands in for the Prometheus Operator's definition, and takes any fields.
fn define_monitoring_kind(cluster: &Cluster, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let name = format!("{plural}.monitoring.coreos.com");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    cluster.create(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
        "spec": {
            "group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    cluster.kubectl(&format!("wait --for condition=Established crd/{name}"));
}
