//! Turns messages into records: the items of list fields, and the rows of findings and events.

use gpuinv_proto::v1::{
    Cordon, Event, Fault, Finding, LeasedGpu, LinkEnd, Muting, NetworkCard, NodeStatus, OpenclView,
    Partition, PeerLink, Process, SiteRule, SourceReport,
};

use crate::{DeviceClass, Metric, Readings, Value};

pub(super) fn opencl_view(view: &OpenclView) -> Value {
    Value::record([
        ("platform", (&view.platform).into()),
        ("index", view.index.into()),
        ("name", (&view.name).into()),
        ("memory", Value::bytes(view.memory_bytes)),
    ])
}

pub(super) fn other_opencl_device(view: &OpenclView) -> Value {
    Value::record([
        ("platform", (&view.platform).into()),
        ("index", view.index.into()),
        ("type", (&view.device_type).into()),
        ("name", (&view.name).into()),
        ("reason", (&view.unmatched_reason).into()),
    ])
}

pub(super) fn partition(partition: &Partition) -> Value {
    Value::record([
        ("index", partition.index.into()),
        ("profile", (&partition.profile).into()),
        ("gpu_instance", partition.gpu_instance.into()),
        ("compute_instance", partition.compute_instance.into()),
        ("memory", Value::bytes(partition.memory_bytes)),
        ("sm_count", partition.sm_count.into()),
        ("render_minor", partition.render_minor.into()),
        ("uuid", (&partition.uuid).into()),
    ])
}

pub(super) fn mig_sample((gpu_instance, readings): &(u32, Readings)) -> Value {
    let entry = |metric: Metric| match metric {
        Metric::MemoryUsed => {
            (metric.name(), Value::bytes(readings[metric].map(i64::unsigned_abs)))
        }
        _ => (metric.name(), metric.value(readings[metric])),
    };
    let metrics = DeviceClass::MigDevice.metrics().map(entry);
    Value::record([("gpu_instance", (*gpu_instance).into())].into_iter().chain(metrics))
}

pub(super) fn link(link: &PeerLink) -> Value {
    let end = Some(link.far_end()).filter(|&end| end != LinkEnd::Unspecified);
    Value::record([
        ("kind", link.kind().name().into()),
        ("count", link.count.into()),
        ("active", link.active.into()),
        ("end", end.map(LinkEnd::name).into()),
        ("peer", (&link.peer_pci).into()),
    ])
}

pub(super) fn process(process: &Process) -> Value {
    Value::record([
        ("pid", process.pid.into()),
        ("name", (&process.name).into()),
        ("user", (&process.user).into()),
        ("type", if process.compute { "compute" } else { "graphics" }.into()),
        ("memory", Value::bytes(process.memory_bytes)),
        ("slurm_job", (&process.slurm_job).into()),
        ("pod", (&process.pod).into()),
        ("gpu_instance", process.gpu_instance.into()),
    ])
}

pub(super) fn network_card(card: &NetworkCard) -> Value {
    let attachment = card.attachment.as_ref();
    let sockets = attachment.map(|it| &it.sockets).filter(|sockets| !sockets.is_empty());
    let path = attachment.map(|it| &it.path).filter(|path| !path.is_empty());
    Value::record([
        ("pci", (&card.pci).into()),
        ("name", (&card.name).into()),
        ("numa", attachment.and_then(|attachment| attachment.numa).into()),
        ("sockets", sockets.map(|sockets| Value::from_iter(sockets.iter().copied())).into()),
        ("pcie_path", path.map(Value::from_iter).into()),
    ])
}

pub fn source(report: &SourceReport, status: Option<&NodeStatus>) -> Value {
    let name = report.source().name();
    let duration_ms = status.and_then(|status| status.source_durations_ms.get(&name).copied());
    Value::record([
        ("name", name.into()),
        ("status", report.status().name().into()),
        ("duration_ms", duration_ms.into()),
        ("reason", (&report.reason).into()),
    ])
}

pub fn fault(fault: &Fault) -> Value {
    Value::record([
        ("kind", fault.kind().name().into()),
        ("code", Some(fault.code).filter(|&code| code != 0).into()),
        ("pci", (&fault.pci).into()),
        ("count", fault.count.into()),
        ("first", Value::Time(fault.first_time_ms)),
        ("last", Value::Time(fault.last_time_ms)),
        ("fatal", fatality(fault).into()),
        ("message", (&fault.message).into()),
    ])
}

/// Whether the driver's message calls the fault fatal. For most Xids it does not say, even for those
/// that make a GPU unusable.
fn fatality(fault: &Fault) -> Option<bool> {
    let denies =
        |word: &str| ["nonfatal", "non-fatal"].iter().any(|it| word.eq_ignore_ascii_case(it));
    (fault.fatal || fault.message().split([' ', ',']).any(denies)).then_some(fault.fatal)
}

pub(super) fn cordon(cordon: &Cordon) -> Value {
    Value::record([
        ("reason", (&cordon.reason).into()),
        ("author", (&cordon.author).into()),
        ("since", Value::Time(cordon.since_ms)),
        ("expires", Value::time(cordon.expires_ms)),
        ("until_verified", cordon.until_verified.into()),
    ])
}

pub fn finding(finding: &Finding) -> Value {
    let muting = Some(finding.muting()).filter(|&muting| muting != Muting::Unspecified);
    Value::record([
        ("node", (&finding.node).into()),
        ("pci", (&finding.pci).into()),
        ("rule", (&finding.rule).into()),
        ("severity", finding.severity().name().into()),
        ("since", Value::Time(finding.since_ms)),
        ("summary", (&finding.summary).into()),
        ("evidence", (&finding.evidence).into()),
        ("action", (&finding.action).into()),
        ("muted", muting.map(Muting::name).into()),
        ("model", (&finding.model).into()),
        ("serial", (&finding.serial).into()),
        ("uuid", (&finding.uuid).into()),
        ("port", (&finding.port).into()),
        ("card", finding.card_id.into()),
    ])
}

pub fn site_rule(rule: &SiteRule) -> Value {
    Value::record([
        ("name", (&rule.name).into()),
        ("where", (&rule.filter).into()),
        ("for", (rule.for_ms as f64 / 1000.0).into()),
        ("severity", rule.severity().name().into()),
        ("author", (&rule.author).into()),
        ("since", Value::Time(rule.since_ms)),
    ])
}

pub fn event(event: &Event) -> Value {
    let (finding, lease) = (event.finding.as_ref(), event.lease.as_deref());
    Value::record([
        ("revision", Some(event.revision).filter(|&revision| revision > 0).into()),
        ("time", Value::Time(event.time_ms)),
        ("kind", event.kind().name().into()),
        ("node", (&event.node).into()),
        ("pci", (&event.pci).into()),
        ("uuid", (&event.uuid).into()),
        ("serial", (&event.serial).into()),
        ("card", event.card_id.into()),
        ("rule", finding.map(|finding| &finding.rule).into()),
        ("severity", finding.map(|finding| finding.severity().name()).into()),
        ("field", (&event.field).into()),
        ("old", (&event.old_value).into()),
        ("new", (&event.new_value).into()),
        ("summary", (&event.summary).into()),
        ("author", (&event.author).into()),
        ("jobs", event.holders.iter().filter_map(|holder| holder.job.as_ref()).collect()),
        ("users", event.holders.iter().filter_map(|holder| holder.user.as_ref()).collect()),
        ("lease", lease.map(|lease| &lease.id).into()),
        ("owner", lease.map(|lease| &lease.owner).into()),
        ("gpus", lease.map(|lease| Value::from_iter(lease.gpus.iter().map(leased_gpu))).into()),
    ])
}

fn leased_gpu(gpu: &LeasedGpu) -> Value {
    Value::record([
        ("pci", (&gpu.pci).into()),
        ("uuid", (&gpu.uuid).into()),
        ("card", gpu.card_id.into()),
        ("mig_uuid", (&gpu.mig_uuid).into()),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_fatal_or_not_only_if_the_driver_said_so() {
        for (message, fatal, shown) in [
            (Some("GPU has fallen off the bus."), false, None),
            (None, false, None),
            (Some("RLW_RXPIPE Nonfatal XC0 i0 Link 00"), false, Some(false)),
            (Some("Non-fatal, Link 32 egress non-posted PRIV error"), false, Some(false)),
            (Some("Fatal, Link 3 is down"), true, Some(true)),
        ] {
            let record =
                fault(&Fault { message: message.map(Into::into), fatal, ..Fault::default() });
            let Value::Record(fields) = record else { panic!("{record:?}") };
            let field = fields.into_iter().find(|(name, _)| name == "fatal").unwrap();
            assert_eq!(field.1, shown.into(), "{message:?}");
        }
    }
}
