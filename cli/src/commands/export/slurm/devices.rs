//! A node's GPUs as Slurm sees them: gres.conf lists what works, and `Gres=` counts what should.

use std::collections::BTreeSet;

use gpuinv_model::{
    ranges,
    slurm::{files, parts},
    text::counted,
    topology::active_links,
};
use gpuinv_proto::v1::{Finding, GpuFacts, GpuState, LinkKind, Partition};

use super::types::{self, Types};
use crate::commands::export::hosts::{Host, commonest, works};

/// Slurm's limit on an entry of Links.
const MAX_LINKS: u32 = 1023;

/// One record of gres.conf: a whole GPU or one of its partitions.
pub(super) struct Device {
    /// Of its GPU.
    pub slot: String,
    pub kind: String,
    /// The type that AutoDetect would find.
    pub detected_kind: String,
    pub is_whole: bool,
    pub is_nvidia: bool,
    pub files: Vec<String>,
    pub cores: Option<BTreeSet<u32>>,
    /// In the order in which Slurm numbers the lines of gres.conf: by type.
    pub links: Option<Vec<i64>>,
    /// In PCI order, as AutoDetect has them, and a file without types.
    pub detected_links: Option<Vec<i64>>,
    pub flag: &'static str,
}

impl Device {
    pub(super) fn is_mig(&self) -> bool {
        self.is_nvidia && !self.is_whole
    }
}

#[derive(Default)]
pub(super) struct NodeGres<'a> {
    pub name: &'a str,
    pub devices: Vec<Device>,
    /// CUDA finds a MIG device only by its UUID, which Slurm learns only from `AutoDetect=nvml`.
    pub needs_nvml: bool,
    /// The slots of retired cards that still work, with their device files.
    pub retired: Vec<(&'a str, Vec<Vec<String>>)>,
    /// For `Gres=`, by type. There is no type if no GPU has been seen.
    pub counts: Vec<(Option<String>, usize)>,
    /// What the node should have and has not.
    pub gaps: Vec<String>,
    /// What else the reader should know.
    pub cautions: Vec<String>,
}

pub(super) fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

impl<'a> NodeGres<'a> {
    pub(super) fn new(host: &'a Host, types: &Types, shortfall: Option<&Finding>) -> Self {
        let mut node = Self { name: &host.node.name, ..Self::default() };
        if host.node.stale && !host.gpus.is_empty() {
            node.cautions.push("it is stale, so this is what was last seen".to_owned());
        }
        let is_split = |gpu: &GpuFacts| is_nvidia(gpu) && !gpu.partitions.is_empty();
        node.needs_nvml =
            host.gpus.iter().any(|gpu| is_split(gpu) && works(gpu) && !types.skips(gpu.model()));
        node.note_retired(host);
        let mut listed = Vec::new();
        for gpu in host.gpus.iter().filter(|gpu| !types.skips(model(host, gpu))) {
            if node.add(host, gpu, types) {
                listed.push(gpu);
            }
        }
        node.add_links(&listed);
        node.count_unseen(host, shortfall);
        node
    }

    /// Without AutoDetect, Slurm numbers GPUs type by type, and reads Links by those numbers.
    fn add_links(&mut self, in_pci_order: &[&GpuFacts]) {
        let mut by_type = in_pci_order.to_vec();
        if !self.needs_nvml {
            let Self { devices, counts, .. } = self;
            devices.sort_by_key(|it| {
                counts.iter().position(|(kind, _)| kind.as_ref() == Some(&it.kind))
            });
            by_type.sort_by_key(|gpu| devices.iter().position(|device| device.slot == gpu.slot));
        }
        if by_type != in_pci_order {
            let caution = "its types alternate on the bus, so Slurm's GPU numbers are not CUDA's; \
                           jobs get the right GPUs only with ConstrainDevices=yes in cgroup.conf";
            self.cautions.push(caution.to_owned());
        }
        for device in self.devices.iter_mut().filter(|device| device.is_whole) {
            let gpu = in_pci_order.iter().find(|gpu| gpu.slot == device.slot);
            let links_to = |peers: &[&GpuFacts]| {
                gpu.map(|gpu| peers.iter().map(|peer| links(gpu, peer)).collect())
            };
            (device.links, device.detected_links) = (links_to(&by_type), links_to(in_pci_order));
        }
    }

    fn note_retired(&mut self, host: &'a Host) {
        for gpu in &host.retired {
            let mut caution = format!("{} is left out: it is retired", gpu.slot);
            if works(gpu) {
                caution +=
                    "; unbind it from its driver, or jobs may get it in place of another GPU";
                let files = parts(gpu).into_iter().filter_map(|part| files(gpu, part));
                self.retired.push((&gpu.slot, files.collect()));
            }
            self.cautions.push(caution);
        }
    }

    /// Whether the GPU got any record.
    fn add(&mut self, host: &Host, gpu: &GpuFacts, types: &Types) -> bool {
        let (slot, model) = (&gpu.slot, model(host, gpu));
        if gpu.state() == GpuState::Passthrough {
            self.cautions
                .push(format!("{slot} is left out: it is set aside for a virtual machine"));
            return false;
        }
        if gpu.mig_enabled() && gpu.partitions.is_empty() {
            let mut gap = format!("{slot} is not counted: MIG is on, and it has no MIG devices");
            if self.needs_nvml {
                gap += ", which can keep slurmd from starting";
            }
            self.gaps.push(gap);
            return false;
        }
        let before = self.devices.len();
        for part in parts(gpu) {
            let profile = part.map(Partition::profile);
            let detected_kind = types::detected(model, profile);
            let mut kind = types.name(model, profile);
            if self.needs_nvml && is_nvidia(gpu) {
                kind = self.detectable_kind(host, kind, &detected_kind);
            }
            self.count(Some(kind.clone()), 1);
            match self.usable_files(gpu, part) {
                Ok(files) => self.devices.push(Device {
                    slot: slot.clone(),
                    kind,
                    detected_kind,
                    is_whole: part.is_none(),
                    is_nvidia: is_nvidia(gpu),
                    files,
                    cores: cores(host, gpu),
                    links: None,
                    detected_links: None,
                    flag: environment_flag(gpu),
                }),
                Err(cause) => self.gaps.push(format!(
                    "{slot} {cause}; Gres= counts it and gres.conf cannot, so Slurm drains the node"
                )),
            }
        }
        self.gaps.dedup();
        self.devices.len() > before
    }

    /// AutoDetect matches a line to a device only if the line's type is a part of the detected one.
    /// AutoDetect gives a shortened type to the first devices that fit, which may be a retired card's.
    fn detectable_kind(&mut self, host: &Host, kind: String, detected: &str) -> String {
        let fits = |name: &str| name.contains(&kind.to_ascii_lowercase());
        let fits_retired = host.retired.iter().filter(|gpu| works(gpu)).any(|gpu| {
            let profiles = parts(gpu).into_iter().map(|part| part.map(Partition::profile));
            profiles.map(|profile| types::detected(gpu.model(), profile)).any(|name| fits(&name))
        });
        let cause = match fits(detected) {
            true if kind == detected || !fits_retired => return kind,
            true => "would give that to the retired card",
            false => "takes only a part of the detected name",
        };
        let caution =
            format!("the type is {detected}, not {kind}: MIG needs AutoDetect, which {cause}");
        if !self.cautions.contains(&caution) {
            self.cautions.push(caution);
        }
        detected.to_owned()
    }

    fn usable_files(
        &self,
        gpu: &GpuFacts,
        part: Option<&Partition>,
    ) -> Result<Vec<String>, String> {
        if !works(gpu) {
            return Err(match gpu.state() {
                GpuState::NoDriver => "has no driver".to_owned(),
                state => format!("is {}", state.name()),
            });
        }
        let files = files(gpu, part).ok_or("has no known device file")?;
        match self.devices.iter().find(|other| other.files == files) {
            Some(other) => Err(format!("has the same device file as {}", other.slot)),
            None => Ok(files),
        }
    }

    fn count(&mut self, kind: Option<String>, more: usize) {
        match self.counts.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, count)) => *count += more,
            None => self.counts.push((kind, more)),
        }
    }

    /// A GPU that was dead before the agent first ran is in no slot.
    fn count_unseen(&mut self, host: &Host, shortfall: Option<&Finding>) {
        match (host.node.expected_gpu_count.map(|expected| expected as usize), shortfall) {
            (Some(expected), _) if expected > host.gpus.len() => {
                let kinds: Vec<_> = self.devices.iter().map(|device| device.kind.clone()).collect();
                let counted_kind = || self.counts.first()?.0.clone();
                let kind = commonest(&kinds).cloned().or_else(counted_kind);
                self.count(kind, expected - host.gpus.len());
                self.gaps.push(format!(
                    "it shows {} of the {} expected; Gres= counts them all, so Slurm drains the node",
                    host.gpus.len(),
                    counted(expected, "GPU")
                ));
            }
            (None, Some(Finding { summary, evidence, .. })) => self.gaps.push(format!(
                "it {summary} ({evidence}); Gres= counts only those seen until `gpuinv expect` \
                 says how many there are"
            )),
            _ => {}
        }
    }
}

/// A GPU that no driver has ever named gets the name of a working one with its PCI id.
fn model<'a>(host: &'a Host, gpu: &'a GpuFacts) -> &'a str {
    let is_twin = |other: &&GpuFacts| works(other) && other.pci_id == gpu.pci_id;
    let unnamed = !works(gpu) && gpu.uuid.is_none() && gpu.pci_id.is_some();
    host.gpus.iter().find(is_twin).filter(|_| unnamed).unwrap_or(gpu).model()
}

fn is_nvidia(gpu: &GpuFacts) -> bool {
    gpu.vendor() == "nvidia"
}

/// Slurm takes whole sockets only. Cores is optional, so it is left out if the sockets are unequal.
fn cores(host: &Host, gpu: &GpuFacts) -> Option<BTreeSet<u32>> {
    let (node, attachment) = (host.facts()?, gpu.attachment.as_ref()?);
    let (sockets, all_cores) =
        (node.socket_count?, u32::from(u16::try_from(node.core_count?).ok()?));
    let each = all_cores.checked_div(sockets).filter(|each| each * sockets == all_cores)?;
    let near = attachment.sockets.iter().filter(|&&socket| socket < sockets);
    let widened: BTreeSet<_> = near.flat_map(|socket| socket * each..(socket + 1) * each).collect();
    ranges::parse(attachment.cores())?.is_subset(&widened).then_some(widened)
}

/// Slurm counts direct links only, and none through an NVSwitch.
fn links(gpu: &GpuFacts, peer: &GpuFacts) -> i64 {
    if gpu.slot == peer.slot {
        return -1;
    }
    let direct =
        |kind| active_links(gpu, kind, |link| link.peer_pci.is_some() && link.peer_pci == peer.pci);
    direct(LinkKind::Nvlink).saturating_add(direct(LinkKind::Xgmi)).min(MAX_LINKS).into()
}

fn environment_flag(gpu: &GpuFacts) -> &'static str {
    match gpu.vendor() {
        "nvidia" => "nvidia_gpu_env",
        "amd" => "amd_gpu_env",
        "intel" => "intel_gpu_env",
        _ => "opencl_env",
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_proto::v1::{Attachment, Node, NodeFacts, PeerLink};

    use super::*;

    fn gpu(minor: u32) -> GpuFacts {
        GpuFacts {
            slot: format!("slot{minor}"),
            vendor: Some("nvidia".into()),
            model: Some("H100".into()),
            pci_id: Some("10de:2330".into()),
            minor: Some(minor),
            state: GpuState::Ok.into(),
            ..GpuFacts::default()
        }
    }

    fn host(sockets: u32, cores: u32, gpus: Vec<GpuFacts>) -> Host {
        let facts = NodeFacts {
            socket_count: Some(sockets),
            core_count: Some(cores),
            ..Default::default()
        };
        Host { node: Node { facts: Some(facts), ..Node::default() }, gpus, retired: Vec::new() }
    }

    #[test]
    fn cores_widen_to_whole_sockets_or_are_left_out() {
        let near = |sockets, all_cores, own: &str| {
            let attachment =
                Attachment { sockets: vec![1], cores: Some(own.into()), ..Default::default() };
            let gpu = GpuFacts { attachment: Some(attachment), ..gpu(0) };
            cores(&host(sockets, all_cores, Vec::new()), &gpu).as_ref().map(ranges::format)
        };
        assert_eq!(near(2, 64, "40-47").as_deref(), Some("32-63"));
        for (sockets, all_cores) in [(2, 63), (2, 96), (0, 64), (1, 64), (2, u32::MAX)] {
            assert_eq!(near(sockets, all_cores, "40-47"), None, "{sockets} {all_cores}");
        }
    }

    /// With Links in PCI order, Slurm 22.05 gives a job for two of these the pair that has no link.
    #[test]
    fn links_follow_slurms_numbers_where_types_alternate() {
        let mut gpus = [0, 1, 2, 3].map(|at| GpuFacts { pci: Some(at.to_string()), ..gpu(at) });
        gpus[1].model = Some("L4".into());
        for (from, to) in [(0, 3), (3, 0)] {
            let (kind, peer_pci) = (LinkKind::Nvlink.into(), Some(to.to_string()));
            gpus[from].links =
                vec![PeerLink { kind, peer_pci, active: true, count: 1, ..PeerLink::default() }];
        }
        let host = host(1, 8, gpus.into());
        let node = NodeGres::new(&host, &Types::default(), None);
        let line = |it: &Device| format!("{} {}", it.slot, joined(it.links.iter().flatten()));
        assert_eq!(
            Vec::from_iter(node.devices.iter().map(line)),
            ["slot0 -1,0,1,0", "slot2 0,-1,0,0", "slot3 1,0,-1,0", "slot1 0,0,0,-1"]
        );
        assert_eq!(node.devices[0].detected_links, Some(vec![-1, 0, 0, 1]));
        assert!(node.cautions[0].contains("ConstrainDevices"));
    }

    #[test]
    fn a_gpu_that_never_had_a_driver_is_counted_under_its_twins_type() {
        let state = GpuState::NoDriver.into();
        let bare = GpuFacts { model: Some("GH100".into()), minor: None, state, ..gpu(1) };
        let lent = GpuFacts { state: GpuState::Passthrough.into(), ..gpu(2) };
        let host = host(1, 8, vec![gpu(0), bare, lent]);
        let node = NodeGres::new(&host, &Types::default(), None);
        assert_eq!(node.counts, [(Some("h100".to_owned()), 2)]);
        assert_eq!((node.devices.len(), node.gaps.len(), node.cautions.len()), (1, 1, 1));
    }
}
