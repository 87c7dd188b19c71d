//! Compares a gres.conf with the hardware.

use std::collections::{BTreeSet, HashMap};

use gpuinv_model::slurm::gres_conf::{Line, auto_detection};
use gpuinv_model::{ranges, text::counted};

use super::{
    devices::{Device, NodeGres, joined},
    remarks::Remarks,
    types::has_words,
};

const MAKERS_FLAGS: [&str; 3] = ["nvidia_gpu_env", "amd_gpu_env", "intel_gpu_env"];
const NEUTRAL_FLAGS: [&str; 2] = ["opencl_env", "no_gpu_env"];
const OTHER_FLAGS: [&str; 5] = ["CountOnly", "explicit", "one_sharing", "all_sharing", "env_uuid"];

/// With the `whole_fleet` at hand, a node that only the file knows is a difference too.
pub(super) fn differences(lines: &[Line], nodes: &[NodeGres], whole_fleet: bool) -> Remarks {
    let mut differences = Remarks::default();
    let mut lines_of: HashMap<_, _> = nodes.iter().map(|node| (node.name, Vec::new())).collect();
    let mut strangers = BTreeSet::new();
    for line in lines {
        let Some(names) = &line.nodes else {
            lines_of.values_mut().for_each(|lines| lines.push(line));
            continue;
        };
        for name in names {
            match lines_of.get_mut(name.as_str()) {
                Some(lines) => lines.push(line),
                None if whole_fleet && line.is_gpu => {
                    strangers.insert(name);
                }
                None => {}
            }
        }
    }
    for node in nodes {
        let found = of_node(node, &lines_of[node.name]);
        node.gaps.iter().chain(&found).for_each(|text| differences.add(node.name, text));
    }
    for name in strangers {
        differences.add(name, "the file gives it GPUs, but gpuinv knows no such node");
    }
    differences
}

fn of_node(node: &NodeGres, lines: &[&Line]) -> Vec<String> {
    let mechanism = auto_detection(lines);
    let detects = mechanism.is_some();
    let mut differences = Vec::new();
    if node.needs_nvml && mechanism != Some("nvml") {
        differences.push(
            "without AutoDetect=nvml, jobs get an index in place of their MIG device's UUID"
                .to_owned(),
        );
    }
    let mut listed = vec![false; node.devices.len()];
    for line in lines.iter().filter(|line| line.is_gpu) {
        let mut found = of_line(line, detects);
        if line.devices.is_empty() && detects {
            found.extend(of_detected(line, node));
        }
        for files in &line.devices {
            let named = BTreeSet::from_iter(files);
            let is_named = |files: &Vec<String>| BTreeSet::from_iter(files) == named;
            match node.devices.iter().position(|device| is_named(&device.files)) {
                None => found.push(
                    match node.retired.iter().find(|(_, own)| own.iter().any(is_named)) {
                        Some((slot, _)) => {
                            format!("{} is of the retired card {slot}", joined(files))
                        }
                        None => format!("{} is no working GPU or partition", joined(files)),
                    },
                ),
                Some(at) if listed[at] => found.push(format!("{} is listed twice", joined(files))),
                Some(at) => {
                    listed[at] = true;
                    found.extend(of_device(line, &node.devices[at], detects));
                }
            }
        }
        for text in found.into_iter().map(|text| format!("{}: {text}", line.place)) {
            if !differences.contains(&text) {
                differences.push(text);
            }
        }
    }
    let unlisted = node.devices.iter().zip(listed).filter(|&(_, listed)| !listed);
    let unlisted: Vec<_> = unlisted.map(|(device, _)| joined(&device.files)).collect();
    if unlisted.is_empty() {
        return differences;
    }
    if !detects {
        differences.push(format!("the file lacks {}", unlisted.join(" ")));
    } else if let Some((slot, _)) = node.retired.first() {
        differences
            .push(format!("AutoDetect may pick the retired card {slot}; name each device's file"));
    }
    differences
}

/// What is wrong on any hardware.
fn of_line(line: &Line, detects: bool) -> Vec<String> {
    let (mut found, devices) = (Vec::new(), line.devices.len());
    match line.count {
        _ if devices == 0 && !detects => {
            found.push("without File or AutoDetect, Slurm cannot give a job its GPU".to_owned());
        }
        Some(count) if devices > 0 && count != devices => {
            found.push(format!("Count={count}, but the line names {}", counted(devices, "device")));
        }
        _ => {}
    }
    if line.links.is_some() && devices > 1 {
        found.push("a line with Links may name only one file".to_owned());
    }
    let is_known = |flag: &str| {
        let mut known = MAKERS_FLAGS.iter().chain(&NEUTRAL_FLAGS).chain(&OTHER_FLAGS);
        known.any(|known| known.eq_ignore_ascii_case(flag))
    };
    let unknown = line.flags.iter().filter(|flag| !is_known(flag));
    found.extend(unknown.map(|flag| format!("Slurm has no flag '{flag}'")));
    found
}

/// A line that leaves it to AutoDetect which devices it means.
fn of_detected(line: &Line, node: &NodeGres) -> Option<String> {
    let fits =
        |device: &&Device| line.kind.as_ref().is_none_or(|kind| is_detected_as(device, kind));
    let (count, wanted) = (node.devices.iter().filter(fits).count(), line.count.unwrap_or(1));
    (count < wanted).then(|| format!("it asks for {}, and {count} fit", counted(wanted, "GPU")))
}

fn is_detected_as(device: &Device, kind: &str) -> bool {
    device.detected_kind.contains(&kind.to_ascii_lowercase())
}

fn of_device(line: &Line, device: &Device, detects: bool) -> Vec<String> {
    let (mut found, file) = (Vec::new(), joined(&device.files));
    let detected = &device.detected_kind;
    match &line.kind {
        Some(kind) if detects && !is_detected_as(device, kind) => {
            found.push(format!("Type={kind}, but AutoDetect needs a part of {detected}"));
        }
        Some(kind) if *kind != device.kind && !names_model(kind, device) => found.push(format!(
            "Type={kind}, but it is {detected}; if that is your name for it, give --type"
        )),
        _ => {}
    }
    if let (Some(given), Some(real)) = (&line.cores, &device.cores)
        && given != real
    {
        let (given, real) = (ranges::format(given), ranges::format(real));
        found.push(format!("Cores={given}, but the socket of {file} has the cores {real}"));
    }
    if detects && device.is_mig() && !line.devices.contains(&device.files) {
        found.push(format!("AutoDetect finds this device's UUID only under MultipleFiles={file}"));
    }
    let real = if detects || line.kind.is_none() { &device.detected_links } else { &device.links };
    match (line.links.as_ref().filter(|_| line.devices.len() == 1), real) {
        (Some(given), Some(real)) if given != real => {
            found.push(format!("Links={}, but {file} has {}", joined(given), joined(real)));
        }
        (Some(_), None) => found.push("a partition has no Links".to_owned()),
        _ => {}
    }
    found.extend(of_flags(line, device, detects));
    found
}

/// The flags choose the variables that show a job its GPUs.
fn of_flags(line: &Line, device: &Device, detects: bool) -> Option<String> {
    let has = |flag: &str| line.flags.iter().any(|given| given.eq_ignore_ascii_case(flag));
    if MAKERS_FLAGS.into_iter().any(has) {
        let (given, model) = (joined(&line.flags), &device.detected_kind);
        return (!has(device.flag))
            .then(|| format!("Flags={given}, but {model} needs {}", device.flag));
    }
    let sets_all = !detects && !NEUTRAL_FLAGS.into_iter().any(has);
    let trips_rocm =
        "without Flags=amd_gpu_env Slurm also sets CUDA_VISIBLE_DEVICES, which trips ROCm";
    (sets_all && device.flag == "amd_gpu_env").then(|| trips_rocm.to_owned())
}

/// Sites shorten types by leaving words out, as in `a100_40gb` for `nvidia_a100-sxm4-40gb`.
fn names_model(kind: &str, device: &Device) -> bool {
    let mut words = kind.split(['_', '-']).filter(|word| !word.is_empty());
    words.all(|word| has_words(&device.detected_kind, word))
}
