//! Checks a message against the limits. A message that breaks them can never be accepted.

use std::collections::BTreeSet;

use gpuinv_model::{
    PciAddress, Value,
    diag::{self, Test},
    fields::{Field, Gpu, GpuRow, Node, NodeRow, Port, PortRow, Subject},
    limits::*,
    tick,
};
use gpuinv_proto::v1::{
    AgentMessage, Allocation, DiagLevel, DiagRun, GpuFacts, GpuState, Inventory, JobKind,
    NetworkPort, NodeStatus, PortState,
};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use crate::series::Layout;

const MAX_OMISSIONS: usize = 16;

pub(crate) fn check(message: &AgentMessage) -> Result<(), String> {
    if message.inventory.is_some() || message.status.is_some() || !message.diag_runs.is_empty() {
        check_limit(message.encoded_len(), MESSAGE_BYTES, "bytes")?;
    }
    check_limit(message.faults.len(), FAULTS_PER_MESSAGE, "faults")?;
    for fault in &message.faults {
        fault.pci.parse::<PciAddress>().map_err(|_| "a fault has no PCI address")?;
        check_lengths([&fault.pci].into_iter().chain(&fault.message))?;
    }
    check_limit(message.diag_runs.len(), GPUS_PER_NODE, "runs of tests")?;
    message.diag_runs.iter().try_for_each(check_diag_run)?;
    message.status.as_deref().into_iter().try_for_each(check_status)?;
    message.inventory.as_deref().into_iter().try_for_each(check_inventory)
}

fn check_limit(count: usize, limit: usize, what: &str) -> Result<(), String> {
    if count > limit {
        return Err(format!("it has {count} {what}, and the limit is {limit}"));
    }
    Ok(())
}

fn check_lengths<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    texts.into_iter().try_for_each(|text| check_limit(text.len(), TEXT_BYTES, "bytes in one text"))
}

fn check_diag_run(run: &DiagRun) -> Result<(), String> {
    check_lengths([&run.slot].into_iter().chain(&run.uuid).chain(&run.lease_id))?;
    if !is_address(&run.slot) && check_node_name(&run.slot).is_err() {
        return Err("a run of tests names no slot".to_owned());
    }
    if run.level() == DiagLevel::Unspecified {
        return Err("a run of tests has no known level".to_owned());
    }
    let mut tests = BTreeSet::new();
    for result in &run.results {
        if Test::from_name(&result.test).is_none_or(|test| !tests.insert(test)) {
            return Err("a run has a test that is unknown, or has one twice".to_owned());
        }
        check_limit(result.detail().len(), DIAG_DETAIL_BYTES, "bytes in a test's detail")?;
        let is_finite = result.temp_peak().is_finite() && result.power_mean().is_finite();
        if !is_finite || !diag::is_plausible(result.value()) {
            return Err("a test has a value that cannot have been measured".to_owned());
        }
    }
    Ok(())
}

fn check_status(status: &NodeStatus) -> Result<(), String> {
    check_limit(status.processes.len(), PROCESSES_PER_NODE, "processes")?;
    for process in &status.processes {
        check_lengths(
            [&process.name, &process.user, &process.slurm_job, &process.pod].into_iter().flatten(),
        )?;
    }
    check_limit(status.allocations.len(), JOBS_PER_NODE, "jobs")?;
    status.allocations.iter().try_for_each(check_allocation)?;
    check_limit(status.omissions.len(), MAX_OMISSIONS, "omissions")?;
    check_lengths(status.source_durations_ms.keys().chain(&status.omissions))
}

fn check_allocation(allocation: &Allocation) -> Result<(), String> {
    let holder = allocation.holder.as_ref();
    let holder = holder.filter(|it| it.kind() == JobKind::Slurm && it.job.is_some());
    let holder = holder.filter(|_| allocation.id != 0).ok_or("an allocation names no Slurm job")?;
    check_limit(allocation.devices.len(), GPUS_PER_NODE, "GPUs in one job")?;
    let mut texts =
        [&holder.job, &holder.user, &holder.account, &holder.name].into_iter().flatten();
    texts.try_for_each(|text| check_limit(text.len(), JOB_TEXT_BYTES, "bytes in a job's text"))
}

fn check_inventory(inventory: &Inventory) -> Result<(), String> {
    let node = inventory.node.as_ref().ok_or("its inventory says nothing of the node")?;
    check_limit(inventory.gpus.len(), GPUS_PER_NODE, "GPUs")?;
    for metrics in [&inventory.metrics, &inventory.mig_metrics, &inventory.port_metrics] {
        check_limit(metrics.len(), METRICS_PER_GPU, "metrics")?;
    }
    check_ports(&node.ports)?;
    check_limit(node.labels.len(), LABELS_PER_NODE, "labels")?;
    node.labels.iter().try_for_each(|(key, value)| check_label(key, value))?;
    check_texts(Node::fields(), &NodeRow::new("", node))?;
    check_limit(inventory.opencl_profiles.len(), GPUS_PER_NODE, "OpenCL profiles")?;
    // Profiles are shared by key, so a wrong key would change what other nodes' GPUs show.
    if inventory
        .opencl_profiles
        .iter()
        .any(|(&hash, profile)| hash != xxh3_64(&profile.encode_to_vec()))
    {
        return Err("an OpenCL profile's key is not the XXH3 hash of its encoding".to_owned());
    }
    let mut slots = BTreeSet::new();
    for gpu in &inventory.gpus {
        check_slot(gpu)?;
        check_limit(tick::gpu_instances(gpu).len(), MIG_INSTANCES_PER_GPU, "MIG instances")?;
        check_texts(Gpu::fields(), &GpuRow::new("", gpu))?;
        if !slots.insert(&gpu.slot) {
            return Err(format!("it has two GPUs at {}", gpu.slot));
        }
    }
    check_limit(Layout::new(inventory, &[]).cells(), CELLS_PER_TICK, "values in a tick")
}

fn check_ports(ports: &[NetworkPort]) -> Result<(), String> {
    check_limit(ports.len(), PORTS_PER_NODE, "network ports")?;
    let mut names = BTreeSet::new();
    for port in ports {
        check_texts(Port::fields(), &PortRow::new("", port))?;
        if !is_address(&port.pci) {
            return Err("a port has no PCI address, as sysfs spells it".to_owned());
        }
        if port.state() == PortState::Missing {
            return Err("only a server can say that a port is missing".to_owned());
        }
        if !names.insert(port.name()) {
            return Err("two of its ports have one name".to_owned());
        }
    }
    Ok(())
}

fn is_address(text: &str) -> bool {
    text.parse::<PciAddress>().is_ok_and(|address| address.to_string() == text)
}

fn check_slot(gpu: &GpuFacts) -> Result<(), String> {
    let well_named = match &gpu.pci {
        Some(pci) => *pci == gpu.slot && is_address(pci),
        None => gpu.slot.len() <= 64 && check_node_name(&gpu.slot).is_ok(),
    };
    if !well_named {
        return Err(
            "a GPU's slot is neither its PCI address, as sysfs spells it, nor a plain name"
                .to_owned(),
        );
    }
    if gpu.state() == GpuState::Missing {
        return Err("only a server can say that a GPU is missing".to_owned());
    }
    Ok(())
}

fn check_texts<S: Subject>(fields: &[Field<S>], row: &S::Row<'_>) -> Result<(), String> {
    fn check(value: &Value) -> Result<(), String> {
        match value {
            Value::Text(text) => check_lengths([text]),
            Value::List(items) => items.iter().try_for_each(check),
            Value::Record(entries) => entries.iter().try_for_each(|(_, value)| check(value)),
            _ => Ok(()),
        }
    }
    fields.iter().try_for_each(|field| {
        check(&field.value(row)).map_err(|why| format!("{}: {why}", field.name()))
    })
}
