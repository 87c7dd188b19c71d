//! `gpuinv export ansible`

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use gpuinv_client::Client;
use gpuinv_model::names::NodeNames;
use gpuinv_program::NotFound;
use gpuinv_proto::v1::GpuFacts;
use gpuinv_terminal::{escape, print};
use serde_json::{Map, Value, json};

use super::hosts::{self, Host, works};
use crate::selector_args::SelectorArgs;

/// Print a dynamic inventory for Ansible, with groups by vendor, model, driver, health and label
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv export ansible --list --where 'not stale'\n  \
                        gpuinv export ansible --host gpu01")]
pub(super) struct Ansible {
    #[command(flatten)]
    selector: SelectorArgs,
    /// Print all groups and the variables of all hosts, which is the default
    #[arg(long, conflicts_with = "host")]
    list: bool,
    /// Print the variables of this host alone
    #[arg(long, value_name = "NODE")]
    host: Option<String>,
}

impl Ansible {
    pub(super) async fn execute(mut self, client: &Client) -> anyhow::Result<()> {
        if self.selector.targets.is_empty() {
            self.selector.targets.extend(self.host.clone());
        }
        let hosts = hosts::fetch(client, self.selector.selection()).await?;
        let answer = match &self.host {
            None => inventory(&hosts),
            Some(name) => {
                let names: NodeNames = hosts.iter().map(|host| host.node.name.as_str()).collect();
                let meant = names.resolve(name).map_err(anyhow::Error::msg)?;
                let host = hosts.iter().find(|host| Some(host.node.name.as_str()) == meant);
                variables(host.ok_or_else(|| NotFound(format!("the inventory has no '{name}'")))?)
            }
        };
        Ok(print(&format!("{answer:#}\n"))?)
    }
}

fn inventory(hosts: &[Host]) -> Value {
    // A play on a group that does not exist draws a warning, so these exist even when empty.
    let fixed = "nodes stale cordoned mig health_ok health_warning health_critical".split(' ');
    let mut members: BTreeMap<_, _> = fixed.map(|name| (group_name(name), Vec::new())).collect();
    let mut hostvars = Map::new();
    for host in hosts {
        for group in groups(host) {
            members.entry(group).or_default().push(host.node.name.as_str());
        }
        hostvars.insert(host.node.name.clone(), variables(host));
    }
    let groups = members.into_iter().map(|(group, hosts)| (group, json!({ "hosts": hosts })));
    groups.chain([("_meta".to_owned(), json!({ "hostvars": hostvars }))]).collect()
}

fn groups(Host { node, gpus, .. }: &Host) -> BTreeSet<String> {
    let mut groups = vec!["nodes".to_owned(), format!("health_{}", node.health().name())];
    groups.extend(node.stale.then(|| "stale".to_owned()));
    groups.extend(node.cordon.as_ref().map(|_| "cordoned".to_owned()));
    groups.extend(node.labels.iter().map(|(key, value)| format!("label_{key}_{value}")));
    for gpu in gpus {
        let kinds =
            [("vendor", &gpu.vendor), ("model", &gpu.model), ("driver", &gpu.driver_version)];
        groups
            .extend(kinds.iter().filter_map(|(kind, is)| Some(format!("{kind}_{}", is.as_ref()?))));
        groups.extend(gpu.mig_enabled().then(|| "mig".to_owned()));
    }
    groups.iter().map(|group| group_name(group)).collect()
}

/// The prefix keeps a node from putting itself into one of the site's own groups.
fn group_name(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("gpu_{}", words.collect::<Vec<_>>().join("_").to_ascii_lowercase())
}

fn variables(Host { node, gpus, .. }: &Host) -> Value {
    let mut variables = json!({
        "gpu_count": gpus.len(),
        "gpu_count_working": gpus.iter().filter(|gpu| works(gpu)).count(),
        "gpu_count_available": node.available_gpu_count,
        "gpu_count_expected": node.expected_gpu_count,
        "gpu_health": node.health().name(),
        "gpu_stale": node.stale,
        "gpu_cordon": node.cordon.as_ref().map(|cordon| &cordon.reason),
        "gpu_labels": BTreeMap::from_iter(&node.labels),
        "gpu_devices": Vec::from_iter(gpus.iter().map(device)),
    });
    keep_as_text(&mut variables);
    variables
}

fn device(gpu: &GpuFacts) -> Value {
    json!({
        "pci": gpu.pci,
        "uuid": gpu.uuid,
        "serial": gpu.serial,
        "vendor": gpu.vendor,
        "model": gpu.model,
        "memory": gpu.memory_bytes,
        "compute_capability": gpu.compute_capability,
        "driver": gpu.driver_version,
        "vbios": gpu.vbios,
        "numa": gpu.attachment.as_ref().and_then(|attachment| attachment.numa),
        "index": gpu.index,
        "minor": gpu.minor,
        "state": gpu.state().name(),
        "partition_profiles": Vec::from_iter(gpu.partitions.iter().map(|part| &part.profile)),
    })
}

/// Ansible runs the Jinja in an inventory's strings on the control machine, unless they are marked.
fn keep_as_text(value: &mut Value) {
    match value {
        Value::String(text) => {
            let text = escape(text).into_owned();
            let could_be_jinja = text.contains('{') || text.starts_with("#jinja2");
            *value = if could_be_jinja { json!({ "__ansible_unsafe": text }) } else { text.into() };
        }
        Value::Array(items) => items.iter_mut().for_each(keep_as_text),
        Value::Object(fields) => {
            // A label with such a key would be taken for one of Ansible's marks.
            fields.retain(|key, _| !key.starts_with("__ansible"));
            fields.values_mut().for_each(keep_as_text);
        }
        _ => {}
    }
}
