//! A node's labels, under the names that NVIDIA's GPU feature discovery gives them.

use std::collections::BTreeMap;

use anyhow::ensure;
use clap::ValueEnum;
use gpuinv_model::text::truncate;
use gpuinv_proto::v1::{GpuFacts, Partition};

use crate::commands::export::hosts::{Host, commonest, works};

/// Kubernetes' limit on a label's value, and on its name without the namespace.
const LONGEST: usize = 63;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum MigStrategy {
    /// Describe whole GPUs only
    None,
    /// Describe the MIG devices, which are all alike, as if they were the GPUs
    Single,
    /// Describe whole GPUs, and each MIG profile beside them
    Mixed,
}

#[derive(Default)]
struct Labels(BTreeMap<String, String>);

/// The labels by name, and warnings of what they leave out.
pub(super) fn build(
    host: &Host,
    strategy: Option<MigStrategy>,
) -> anyhow::Result<(BTreeMap<String, String>, Vec<String>)> {
    let (gpus, warnings) = described_gpus(host);
    let mut labels = Labels::default();
    if let Some(first) = gpus.first() {
        labels.set("gfd.timestamp", host.node.last_seen_ms.map(|seen_ms| seen_ms / 1000));
        labels.set("gpu.machine", host.facts().and_then(|facts| facts.product.as_ref()));
        labels.set("gpu.count", Some(gpus.len()));
        labels.describe_model(first);
        labels.describe_driver(first);
        labels.describe_mig(&gpus, strategy)?;
    }
    Ok((labels.0, warnings))
}

/// The labels have room for one model, so they describe the working GPUs of the commonest.
fn described_gpus(host: &Host) -> (Vec<&GpuFacts>, Vec<String>) {
    let nvidia = host.gpus.iter().filter(|gpu| gpu.vendor() == "nvidia");
    let models: Vec<_> = nvidia.clone().filter(|gpu| works(gpu)).map(GpuFacts::model).collect();
    let model = commonest(&models).copied();
    let (described, others): (Vec<_>, Vec<_>) =
        nvidia.partition(|gpu| works(gpu) && Some(gpu.model()) == model);
    let left_out = |gpu: &GpuFacts| {
        let cause = match works(gpu) {
            true => format!("it is another model, {}", gpu.model()),
            false => format!("its state is {}", gpu.state().name()),
        };
        format!("{} is not counted: {cause}", gpu.slot)
    };
    let mut warnings: Vec<_> = others.into_iter().map(left_out).collect();
    warnings.extend(
        host.retired.iter().map(|gpu| format!("{} is not counted: it is retired", gpu.slot)),
    );
    if described.is_empty() {
        warnings.push("it has no working NVIDIA GPU, so there are no labels".to_owned());
    } else if host.node.stale {
        warnings.push("it is stale, so the labels say what was last seen".to_owned());
    }
    (described, warnings)
}

impl Labels {
    /// What is unknown gets no label.
    fn set(&mut self, name: &str, value: Option<impl ToString>) {
        let value = value.map(|value| valid(&value.to_string(), LONGEST));
        self.0.extend(value.filter(|value| !value.is_empty()).map(|value| (name.into(), value)));
    }

    fn describe_model(&mut self, gpu: &GpuFacts) {
        self.set("gpu.product", gpu.model.as_ref());
        self.set("gpu.memory", gpu.memory_bytes.map(|bytes| bytes >> 20));
        self.set("gpu.clique", gpu.clique.as_ref());
        if let Some((major, minor)) = gpu.compute_capability().split_once('.')
            && let (Ok(major), Ok(minor)) = (major.parse(), minor.parse())
        {
            self.set("gpu.compute.major", Some(major));
            self.set("gpu.compute.minor", Some(minor));
            self.set("gpu.family", Some(family(major, minor)));
        }
    }

    fn describe_driver(&mut self, gpu: &GpuFacts) {
        for (kind, version) in [("driver", &gpu.driver_version), ("runtime", &gpu.cuda_version)] {
            self.set(&format!("cuda.{kind}-version.full"), version.as_ref());
            let names = [("major", "major"), ("minor", "minor"), ("revision", "rev")];
            let parts = version.iter().flat_map(|version| version.split('.'));
            for ((name, older_name), part) in names.into_iter().zip(parts) {
                self.set(&format!("cuda.{kind}-version.{name}"), Some(part));
                self.set(&format!("cuda.{kind}.{older_name}"), Some(part));
            }
        }
    }

    fn describe_mig(
        &mut self,
        gpus: &[&GpuFacts],
        strategy: Option<MigStrategy>,
    ) -> anyhow::Result<()> {
        let mut profiles = BTreeMap::<_, Vec<_>>::new();
        for device in gpus.iter().flat_map(|gpu| &gpu.partitions) {
            // A label's name cannot hold the plus of "1g.10gb+me".
            let profile = valid(&device.profile().replace('+', "."), LONGEST / 2);
            profiles.entry(profile).or_default().push(device);
        }
        profiles.remove("");
        let usual = if profiles.is_empty() { MigStrategy::None } else { MigStrategy::Mixed };
        let strategy = strategy.unwrap_or(usual);
        self.set("mig.capable", Some(gpus.iter().any(|gpu| gpu.mig_enabled.is_some())));
        self.set("mig.strategy", strategy.to_possible_value().as_ref().map(|it| it.get_name()));
        for (profile, devices) in &profiles {
            match strategy {
                MigStrategy::None => {}
                MigStrategy::Mixed => self.describe_devices(&format!("mig-{profile}"), devices),
                MigStrategy::Single => {
                    ensure!(
                        profiles.len() == 1 && gpus.iter().all(|gpu| gpu.mig_enabled()),
                        "the MIG strategy 'single' needs every GPU split into devices of one \
                         profile; use 'mixed'"
                    );
                    let suffix = format!("-MIG-{profile}");
                    let model = valid(gpus[0].model(), LONGEST - suffix.len());
                    self.set("gpu.product", Some(model + &suffix));
                    self.describe_devices("gpu", devices);
                }
            }
        }
        Ok(())
    }

    fn describe_devices(&mut self, prefix: &str, devices: &[&Partition]) {
        let Some(device) = devices.first() else { return };
        let slices = |unit| {
            device.profile().split('.').find_map(|part| part.strip_suffix(unit)?.parse().ok())
        };
        for (name, value) in [
            ("count", Some(devices.len() as u64)),
            ("memory", device.memory_bytes.map(|bytes| bytes >> 20)),
            ("multiprocessors", device.sm_count.map(u64::from)),
            ("slices.gi", slices('g')),
            ("slices.ci", slices('c').or(slices('g'))),
        ] {
            self.set(&format!("{prefix}.{name}"), value);
        }
    }
}

fn family(major: u32, minor: u32) -> &'static str {
    match (major, minor) {
        (1, _) => "tesla",
        (2, _) => "fermi",
        (3, _) => "kepler",
        (5, _) => "maxwell",
        (6, _) => "pascal",
        (7, 0..5) => "volta",
        (7, _) => "turing",
        (8, 0..9) => "ampere",
        (8, _) => "ada-lovelace",
        (9, _) => "hopper",
        (10 | 12, _) => "blackwell",
        (13, _) => "rubin",
        _ => "undefined",
    }
}

/// Makes text valid in a label: drops illegal characters, joins words with hyphens, and truncates.
fn valid(text: &str, longest: usize) -> String {
    let mut text = text.to_owned();
    text.retain(|c| c.is_ascii_alphanumeric() || "-_. ".contains(c));
    let joined = text.split_whitespace().collect::<Vec<_>>().join("-");
    let is_mark = |c: char| !c.is_ascii_alphanumeric();
    truncate(joined.trim_start_matches(is_mark), longest).trim_end_matches(is_mark).to_owned()
}
