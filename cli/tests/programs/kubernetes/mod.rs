//! `gpuinv-kube` and the chart, against a real API server and scheduler.

mod chart;
mod cluster;
mod controller;

use std::{env, process::Command};

use cluster::Cluster;
use gpuinv_drivers::{Machine, PciDevice};

use crate::support::{Running, Site, program};

const ADDRESSES: [&str; 2] = ["0000:3b:00.0", "0000:5e:00.0"];

/// A cluster with the chart in it, and the server that its pod would run.
struct Installation {
    cluster: Cluster,
    site: Site,
}

impl Installation {
    fn start(options: &[&str], values: &str) -> Option<Self> {
        let cluster = Cluster::start(options)?;
        cluster.install(values);
        let installation = Self { cluster, site: Site::with_server(None) };
        installation.make_tokens();
        Some(installation)
    }

    /// A container of the chart, with its command, its arguments and its service account.
    fn container(&self, deployment: &str, name: &str) -> Command {
        let pod = self.cluster.get(&format!("deployment {deployment}"))["spec"]["template"]["spec"]
            .take();
        let container =
            pod["containers"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
        let words =
            ["command", "args"].into_iter().filter_map(|key| container[key].as_array()).flatten();
        let programs = program("gpuinv-kube").with_file_name("");
        let mut command = self.site.machine.command("env");
        command
            .args(words.map(|word| word.as_str().unwrap()))
            .env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()))
            .env(
                "KUBECONFIG",
                self.cluster.kubeconfig_of(pod["serviceAccountName"].as_str().unwrap()),
            )
            .env("XDG_DATA_HOME", self.cluster.path("home"))
            .env("GPUINV_SERVER", self.site.address.as_ref().unwrap());
        command
    }

    /// As on a pod that has not seen the store's first start, and so has no admin token yet.
    fn tokens_container(&self, token_file: &str) -> Command {
        let mut command = self.container("gpuinv-server", "tokens");
        command
            .env("GPUINV_LISTEN", self.site.address.as_ref().unwrap())
            .env("GPUINV_DATA_DIR", self.site.machine.path("home/gpuinv"))
            .env("GPUINV_TOKEN_FILE", self.cluster.path(token_file));
        command
    }

    fn make_tokens(&self) {
        let _container = Running::start(&mut self.tokens_container("admin.token"));
        self.cluster.get_when("secret gpuinv-tokens", |secret| secret["data"].is_object());
    }

    fn token(&self, key: &str) -> String {
        self.cluster.kubectl(&format!(
            "get secret gpuinv-tokens --template '{{{{.data.{key} | base64decode}}}}'"
        ))
    }

    fn controller(&self) -> Command {
        let mut command = self.container("gpuinv-controller", "controller");
        command.env("GPUINV_TOKEN", self.token("scheduler"));
        command
    }

    /// A node with the cards `first_card` and the next.
    fn join(&self, name: &str, first_card: u32) -> (Machine, Running) {
        let machine = Machine::new();
        for (card, address) in (first_card..).zip(ADDRESSES) {
            machine.add_nvidia_card(PciDevice::nvidia(address), card);
        }
        let mut agent = self.site.command_on(&machine, "gpuinv-agent");
        agent
            .args(["run", "--name", name, "--interval", "2s"])
            .env("GPUINV_TOKEN", self.token("join"));
        let agent = Running::start(&mut agent);
        (machine, agent)
    }

    fn repair(&self, node: &str) {
        self.site.text(&["resolve", node, "--rule", "xid", "-r", "reset"]);
    }
}

fn break_first_gpu(machine: &Machine) {
    machine.log("NVRM: Xid (PCI:0000:3b:00): 119, pid=1, Timeout waiting for RPC from GSP");
}
