//! Which GPU a number in `SLURM_JOB_GPUS` means. It is a position, and no minor or index.

use std::path::Path;

use gpuinv_proto::v1::{GpuFacts, GpuState, Partition};
use serde::{Deserialize, Serialize};

use super::{conf_file, files, gres_conf, parts};
use crate::hostlist;

/// What Slurm's files say of one node's GPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbering {
    /// The files of each device that gres.conf lists, in Slurm's order.
    pub listed: Vec<Vec<String>>,
    /// As in `nvml`.
    pub auto_detect: Option<String>,
}

type Device<'a> = (&'a GpuFacts, Option<&'a Partition>);

impl Numbering {
    /// Slurm takes the types in the order of the node's `Gres=` in slurm.conf, and the devices of each
    /// in the order of gres.conf.
    pub fn read(slurm_conf: &Path, node: &str) -> anyhow::Result<Self> {
        let path = slurm_conf.with_file_name("gres.conf");
        let lines = if path.exists() { gres_conf::read(&path)? } else { Vec::new() };
        let is_own = |line: &&gres_conf::Line| {
            line.nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|name| name == node))
        };
        let mut own = Vec::from_iter(lines.iter().filter(is_own));
        let auto_detect = gres_conf::auto_detection(&own).map(str::to_owned);
        own.retain(|line| !line.devices.is_empty());
        if own.iter().any(|line| line.kind != own[0].kind) {
            let types = declared_types(slurm_conf, node)?;
            let position = |kind: &str| types.iter().position(|it| it.eq_ignore_ascii_case(kind));
            own.sort_by_key(|line| line.kind.as_deref().and_then(position).unwrap_or(usize::MAX));
        }
        Ok(Self {
            listed: own.into_iter().flat_map(|line| line.devices.clone()).collect(),
            auto_detect,
        })
    }

    /// The device at each position. `gpus` are in the order of their addresses.
    pub fn devices<'a>(&self, gpus: &'a [GpuFacts]) -> Vec<Option<Device<'a>>> {
        let has_driver =
            |gpu: &&GpuFacts| !matches!(gpu.state(), GpuState::Passthrough | GpuState::NoDriver);
        let all = gpus
            .iter()
            .filter(has_driver)
            .flat_map(|gpu| parts(gpu).into_iter().map(move |part| (gpu, part)));
        let has_files = |&(gpu, part): &Device, listed: &[String]| {
            let is_listed =
                |file: &String| listed.iter().any(|it| file_name(it) == file_name(file));
            files(gpu, part).is_some_and(|files| files.iter().all(is_listed))
        };
        if self.auto_detect.is_none() && !self.listed.is_empty() {
            let find = |listed: &Vec<String>| {
                // A GPU that is split can still be listed whole.
                let whole = gpus.iter().map(|gpu| (gpu, None));
                all.clone().chain(whole).find(|device| has_files(device, listed))
            };
            return self.listed.iter().map(find).collect();
        }
        let vendor = match self.auto_detect.as_deref() {
            Some("nvml" | "nvidia") => Some("nvidia"),
            Some("rsmi") => Some("amd"),
            Some("oneapi") => Some("intel"),
            _ => ["nvidia", "amd", "intel"]
                .into_iter()
                .find(|&it| all.clone().any(|(gpu, _)| gpu.vendor() == it)),
        };
        let is_used = |device: &Device| match &self.listed[..] {
            [] => Some(device.0.vendor()) == vendor,
            listed => listed.iter().any(|files| has_files(device, files)),
        };
        // NVML numbers GPUs by their addresses, and the other libraries as the kernel found them.
        let mut detected = Vec::from_iter(all.filter(is_used));
        detected.sort_by_key(|(gpu, _)| gpu.render_minor.filter(|_| gpu.vendor() != "nvidia"));
        detected.into_iter().map(Some).collect()
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The types in a node's `Gres=gpu:TYPE:COUNT,…`.
fn declared_types(slurm_conf: &Path, node: &str) -> anyhow::Result<Vec<String>> {
    let mut gres = String::new();
    for (_, line) in conf_file::lines(slurm_conf)? {
        let value = |key: &str| {
            let mut settings = line.split_whitespace().filter_map(|word| word.split_once('='));
            settings
                .find(|(name, _)| name.eq_ignore_ascii_case(key))
                .map(|(_, it)| it.trim_matches('"'))
        };
        let Some(names) = value("NodeName") else { continue };
        let is_own = hostlist::expand(names).is_ok_and(|names| names.iter().any(|it| it == node));
        if let Some(own) = value("Gres").filter(|_| is_own || names.eq_ignore_ascii_case("DEFAULT"))
        {
            own.clone_into(&mut gres);
        }
        if is_own {
            break;
        }
    }
    let kind = |entry: &str| Some(entry.strip_prefix("gpu:")?.split(':').next()?.to_owned());
    Ok(gres.split(',').filter_map(kind).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// In the order of their addresses. An integrated GPU comes first.
    fn gpus() -> Vec<GpuFacts> {
        let gpu = |(at, minor): (usize, Option<u32>)| GpuFacts {
            slot: at.to_string(),
            vendor: Some(if minor.is_some() { "nvidia" } else { "intel" }.into()),
            minor,
            render_minor: Some(140 - at as u32),
            state: GpuState::Ok.into(),
            ..GpuFacts::default()
        };
        [None, Some(2), Some(3), Some(0), Some(1)].into_iter().enumerate().map(gpu).collect()
    }

    fn slots(slurm_conf: &str, gres_conf: Option<&str>) -> String {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("slurm.conf"), slurm_conf).unwrap();
        if let Some(text) = gres_conf {
            fs::write(folder.path().join("gres.conf"), text).unwrap();
        }
        let numbering = Numbering::read(&folder.path().join("slurm.conf"), "n2").unwrap();
        let gpus = gpus();
        numbering.devices(&gpus).iter().map(|it| it.map_or("-", |(gpu, _)| &gpu.slot)).collect()
    }

    #[test]
    fn a_number_is_a_position_in_the_nodes_lines() {
        let lines = "NodeName=n1 Name=gpu File=/dev/nvidia3\n\
                     NodeName=n[2-3] Name=gpu File=/dev/nvidia[0-1,7]\nName=shard Count=8\n\
                     Name=gpu File=/dev/nvidia2";
        assert_eq!(slots("", Some(lines)), "34-1");
    }

    #[test]
    fn types_come_in_the_order_of_slurm_conf() {
        let lines = "Name=gpu Type=b File=/dev/nvidia2\nName=gpu Type=a File=/dev/nvidia3\n\
                     Name=gpu Type=b File=/dev/nvidia0\nName=gpu Type=a File=/dev/nvidia1";
        for (slurm_conf, order) in [
            ("NodeName=n[1-2] CPUs=8 Gres=gpu:a:2,gpu:b:2", "2413"),
            (
                "NodeName=DEFAULT Gres=gpu:b:2,gpu:a:2\nNodeName=n2\nNodeName=DEFAULT Gres=gpu:a:1",
                "1324",
            ),
            ("NodeName=n2 Gres=gpu:4", "1234"),
        ] {
            assert_eq!(slots(slurm_conf, Some(lines)), order, "{slurm_conf}");
        }
    }

    #[test]
    fn detected_gpus_are_in_the_order_of_their_addresses() {
        assert_eq!(slots("", Some("AutoDetect=nvml")), "1234");
        assert_eq!(slots("", None), "1234");
        assert_eq!(slots("", Some("AutoDetect=oneapi")), "0");
        assert_eq!(slots("", Some("AutoDetect=nvml\nName=gpu File=/dev/nvidia[0,3]")), "23");
    }
}
