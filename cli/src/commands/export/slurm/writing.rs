//! The text of gres.conf, and of the lines for slurm.conf.

use gpuinv_model::ranges;

use super::{
    devices::{Device, NodeGres, joined},
    remarks::Remarks,
};

pub(super) fn gres_conf(nodes: &[NodeGres], warnings: &Remarks) -> String {
    let mut text = "# From `gpuinv export slurm`. slurm.conf needs:\n".to_owned();
    text.extend(slurm_conf(nodes).lines().map(|line| format!("#   {line}\n")));
    text.extend(warnings.lines().map(|line| format!("# warning: {line}\n")));
    // Nodes share lines only if all their lines are equal, which keeps each node's lines in order.
    let mut blocks = Remarks::default();
    for node in nodes.iter().filter(|node| !node.devices.is_empty()) {
        let mut block = String::new();
        if node.needs_nvml {
            block += "AutoDetect=nvml\n";
        }
        block.extend(node.devices.iter().map(|it| record(it, node.needs_nvml && it.is_nvidia)));
        blocks.add(node.name, &block);
    }
    for (nodes, records) in blocks.grouped() {
        text.push('\n');
        text.extend(records.lines().map(|record| format!("NodeName={nodes} {record}\n")));
    }
    text
}

pub(super) fn slurm_conf(nodes: &[NodeGres]) -> String {
    let entry = |(kind, count): &(Option<String>, usize)| match kind {
        Some(kind) => format!("gpu:{kind}:{count}"),
        None => format!("gpu:{count}"),
    };
    let mut alike = Remarks::default();
    for node in nodes.iter().filter(|node| !node.counts.is_empty()) {
        alike.add(node.name, &joined(node.counts.iter().map(entry)));
    }
    let lines = alike.grouped().map(|(nodes, gres)| format!("NodeName={nodes} Gres={gres}\n"));
    format!("GresTypes=gpu\n{}", lines.collect::<String>())
}

fn record(device: &Device, is_detected: bool) -> String {
    let key = if device.files.len() > 1 { "MultipleFiles" } else { "File" };
    let mut record = format!("Name=gpu Type={} {key}={}", device.kind, joined(&device.files));
    // AutoDetect finds these itself, and drops a device whose line gives others.
    if !is_detected {
        record.extend(device.cores.iter().map(|cores| format!(" Cores={}", ranges::format(cores))));
        record.extend(device.links.iter().map(|links| format!(" Links={}", joined(links))));
    }
    format!("{record} Flags={}\n", device.flag)
}
