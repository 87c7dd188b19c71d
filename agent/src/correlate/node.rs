//! The facts of the node itself.

use std::collections::BTreeMap;

use gpuinv_proto::v1::{NetworkCard, NodeFacts, Source, SourceReport, SourceStatus};

use super::{
    attachment::{self, CpuNumbers},
    clean, ports,
};
use crate::observations::{Observations, Role, Status, Sysfs};

pub(super) fn facts(seen: &Observations) -> NodeFacts {
    let sysfs = &seen.sysfs.found;
    let host = &sysfs.host;
    let cpus = CpuNumbers::new(host);
    let count = |count: usize| u32::try_from(count).ok().filter(|&count| count > 0);
    let mut unreadable =
        [&sysfs.unreadable[..], &seen.nvml.found.unreadable, &seen.samples.unreadable].concat();
    if seen.kmsg_denied {
        unreadable.push("kernel log".to_owned());
    }
    NodeFacts {
        kernel: clean::text(host.kernel.as_ref()),
        os: clean::text(host.os.as_ref()),
        product: clean::text(host.product.as_ref()),
        cpu: clean::text(host.cpu_model.as_ref()),
        socket_count: count(cpus.sockets),
        core_count: count(cpus.cores),
        thread_count: count(cpus.by_cpu.len()),
        memory_bytes: host.memory_bytes,
        boot_id: clean::text(host.boot_id.as_ref()),
        machine_id: clean::identifier(host.machine_id.as_ref()),
        chassis_serial: host.chassis_serial.as_ref().and_then(|it| clean::chassis_serial(it)),
        agent_version: env!("CARGO_PKG_VERSION").to_owned(),
        sources: outcomes(seen).map(|(report, _)| report).into(),
        network_cards: network_cards(sysfs),
        nvswitches: sysfs
            .with_role(Role::NvSwitch)
            .map(|(address, _)| address.to_string())
            .collect(),
        unreadable,
        ports: ports::list(sysfs),
        ..NodeFacts::default()
    }
}

pub(crate) fn source_durations(seen: &Observations) -> BTreeMap<String, u32> {
    outcomes(seen).map(|(report, duration_ms)| (report.source().name(), duration_ms)).into()
}

fn outcomes(seen: &Observations) -> [(SourceReport, u32); 4] {
    let report = |source: Source, status, reason: &Option<String>| {
        let status = match status {
            Status::Ok => SourceStatus::Ok,
            Status::Absent => SourceStatus::Absent,
            Status::Failed => SourceStatus::Failed,
            Status::TimedOut => SourceStatus::TimedOut,
        };
        SourceReport {
            source: source.into(),
            status: status.into(),
            reason: clean::text(reason.as_ref()),
        }
    };
    let Observations { sysfs, nvml, opencl, kmsg, .. } = seen;
    [
        (report(Source::Sysfs, sysfs.status, &sysfs.reason), sysfs.duration_ms),
        (report(Source::Nvml, nvml.status, &nvml.reason), nvml.duration_ms),
        (report(Source::Opencl, opencl.status, &opencl.reason), opencl.duration_ms),
        (report(Source::Kmsg, kmsg.status, &kmsg.reason), kmsg.duration_ms),
    ]
}

fn network_cards(sysfs: &Sysfs) -> Vec<NetworkCard> {
    let cards = sysfs.with_role(Role::NetworkCard).map(|(&address, card)| {
        let first = |folder| card.entries(folder).next();
        NetworkCard {
            pci: address.to_string(),
            name: clean::text(first("infiniband").or_else(|| first("net"))),
            attachment: Some(attachment::build(sysfs, address, card)),
        }
    });
    cards.collect()
}
