//! A real control plane with the chart installed. It has no kubelet, so the tests run the pods' programs themselves.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use gpuinv_drivers::{has_program, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::Running;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const PROGRAMS: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "helm"];

pub(super) struct Cluster {
    _daemons: Running,
    folder: TempDir,
}

#[track_caller]
pub(super) fn text(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Cluster {
    /// `options` are those of `control_plane.sh`. `None` if the test is skipped.
    pub(super) fn start(options: &[&str]) -> Option<Self> {
        if !PROGRAMS.into_iter().all(has_program) {
            return None;
        }
        let folder = TempDir::new().unwrap();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port().to_string());
        let mut script = Command::new(format!("{ROOT}/sim/src/bench/control_plane.sh"));
        let mut daemons = Running::start(script.arg(folder.path()).args(ports).args(options));
        daemons.word_after("ready in ");
        Some(Self { _daemons: daemons, folder })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// As the administrator, in the namespace `gpuinv`. `line` is split as a shell would.
    pub(super) fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", self.path("kubeconfig")).env("HOME", self.path("home"));
        command.args(["--namespace", "gpuinv"]).args(shlex::split(line).unwrap()).current_dir(ROOT);
        command
    }

    #[track_caller]
    pub(super) fn kubectl(&self, line: &str) -> String {
        text(self.command("kubectl", line).output().unwrap())
    }

    /// Installs the chart, or upgrades it, with these values.
    #[track_caller]
    pub(super) fn install(&self, values: &str) {
        let line = format!(
            "upgrade --install --create-namespace gpuinv deploy/helm/gpuinv --set '{values}'"
        );
        text(self.command("helm", &line).output().unwrap());
    }

    #[track_caller]
    pub(super) fn create(&self, object: Value) {
        let mut command = self.command("kubectl", "create -f -");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(object.to_string().as_bytes()).unwrap();
        text(child.wait_with_output().unwrap());
    }

    #[track_caller]
    pub(super) fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    /// Asks until the object is as wanted.
    #[track_caller]
    pub(super) fn get_when(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("the wanted {what}"), || Some(self.get(what)).filter(&wanted))
    }

    /// A kubeconfig with just the rights of one of the chart's service accounts.
    pub(super) fn kubeconfig_of(&self, account: &str) -> PathBuf {
        let path = self.path(account);
        let mut config: Value =
            serde_json::from_str(&self.kubectl("config view --raw -o json")).unwrap();
        config["users"][0]["user"] =
            json!({"token": self.kubectl(&format!("create token {account}"))});
        config["contexts"][0]["context"]["namespace"] = "gpuinv".into();
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// A ready node. `plugin_gpus` are those that a device plugin offers.
    pub(super) fn add_node(&self, name: &str, plugin_gpus: u32) {
        let resources =
            json!({"cpu": "8", "memory": "8Gi", "pods": "100", "nvidia.com/gpu": plugin_gpus});
        self.create(json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name},
            "status": {
                "capacity": resources, "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }));
    }

    /// Offers GPUs as NVIDIA's DRA driver does, and makes the template `gpu`, which claims one.
    pub(super) fn offer_by_dra(&self, node: &str, uuids: &[String]) {
        let object = |kind: &str, spec: Value| {
            let version = "resource.k8s.io/v1";
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": "gpu"}, "spec": spec})
        };
        let device = |(minor, uuid)| json!({"name": format!("gpu-{minor}"), "attributes": {"uuid": {"string": uuid}}});
        let slice = json!({
            "driver": "gpu.nvidia.com", "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": Value::from_iter(uuids.iter().enumerate().map(device)),
        });
        let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
        self.create(object("ResourceSlice", slice));
        self.create(object("DeviceClass", json!({})));
        self.create(object(
            "ResourceClaimTemplate",
            json!({"spec": {"devices": {"requests": requests}}}),
        ));
    }

    pub(super) fn add_plugin_pod(&self, name: &str, gpus: u32) {
        self.add_pod(name, json!({"limits": {"nvidia.com/gpu": gpus}}), json!([]));
    }

    pub(super) fn add_dra_pod(&self, name: &str) {
        let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]);
        self.add_pod(name, json!({"claims": [{"name": "gpu"}]}), claims);
    }

    fn add_pod(&self, name: &str, resources: Value, claims: Value) {
        self.get_when("serviceaccounts", |list| list["items"][0]["metadata"]["name"] == "default");
        let containers = json!([{"name": "work", "image": "work", "resources": resources}]);
        self.create(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
            "spec": {"containers": containers, "resourceClaims": claims},
        }));
    }

    /// Waits until the scheduler has bound the pod, and gives its node.
    #[track_caller]
    pub(super) fn node_of(&self, pod: &str) -> Value {
        self.get_when(&format!("pod {pod}"), |pod| pod["spec"]["nodeName"].is_string())["spec"]["nodeName"].take()
    }

    /// Waits until the scheduler has refused the pod for this cause.
    #[track_caller]
    pub(super) fn wait_until_refused(&self, pod: &str, cause: &str) {
        self.get_when(&format!("pod {pod}"), |pod| {
            assert_eq!(pod["spec"]["nodeName"], Value::Null);
            pod["status"]["conditions"][0]["message"].as_str().is_some_and(|it| it.contains(cause))
        });
    }

    /// Waits for `GpuinvHealthy` and the label that follows it, and gives the node.
    #[track_caller]
    pub(super) fn wait_for_health(
        &self,
        node: &str,
        status: &str,
        reason: &str,
        label: &str,
    ) -> Value {
        self.get_when(&format!("node {node}"), |node| {
            let conditions = node["status"]["conditions"].as_array().unwrap();
            assert!(conditions.iter().any(|it| it["type"] == "Ready"));
            let is_wanted = |it: &Value| {
                it["type"] == "GpuinvHealthy" && it["status"] == status && it["reason"] == reason
            };
            conditions.iter().any(is_wanted) && node["metadata"]["labels"]["gpuinv/health"] == label
        })
    }

    pub(super) fn wait_for_event(&self, node: &str, reason: &str) {
        let events = format!(
            "events -n default --field-selector involvedObject.name={node},reason={reason}"
        );
        self.get_when(&events, |list| list["items"] != json!([]));
    }
}
