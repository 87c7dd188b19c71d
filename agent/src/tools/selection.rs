//! The ways in which a user names GPUs of this node.

use std::{collections::BTreeSet, str::FromStr};

use gpuinv_model::PciAddress;
use gpuinv_program::NotFound;
use gpuinv_proto::v1::GpuFacts;

use crate::correlate;

const REMEDY: &str = "name a GPU by index (0, 0-3, 0,2), PCI address, UUID, nvidia_gpu=0 or GN:0-3";
/// likwid's prefixes for nodes, sockets, dies, memory domains, cores and threads.
const LIKWID_CPU_PREFIXES: [&str; 6] = ["N:", "S:", "D:", "M:", "C:", "T:"];

/// A GPU, with everything that it can be named by.
#[derive(Debug, Default)]
pub(crate) struct Candidate {
    pub vendor: Option<String>,
    /// NVML's index.
    pub index: Option<u32>,
    pub pci: Option<PciAddress>,
    pub uuid: Option<String>,
    /// The platform and index of each OpenCL view.
    pub opencl: Vec<(String, u32)>,
}

impl From<&GpuFacts> for Candidate {
    fn from(gpu: &GpuFacts) -> Self {
        Self {
            vendor: gpu.vendor.clone(),
            index: gpu.index,
            pci: correlate::address(gpu),
            uuid: gpu.uuid.clone(),
            opencl: gpu.opencl.iter().map(|view| (view.platform.clone(), view.index)).collect(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Selection(Vec<Item>);

#[derive(Clone, Debug)]
struct Item {
    typed: String,
    vendor: Option<&'static str>,
    name: Name,
}

#[derive(Clone, Debug)]
enum Name {
    All,
    /// A range of indices, with both ends included.
    Indices(u32, u32),
    Pci(PciAddress),
    /// The start of a UUID, in lower case and without `GPU-`.
    Uuid(String),
    /// Part of a platform's name in lower case, and an index there.
    Opencl(String, u32),
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut items = Vec::new();
        for group in text.split('@').map(str::trim) {
            if LIKWID_CPU_PREFIXES.iter().any(|prefix| group.starts_with(prefix)) {
                return Err(format!("to likwid '{group}' means CPUs; {REMEDY}"));
            }
            let listed = |prefix, vendor| Some((Some(vendor), strip_prefix(group, prefix)?));
            let (vendor, list) =
                listed("GN:", "nvidia").or(listed("GA:", "amd")).unwrap_or((None, group));
            for typed in list.split(',').map(str::trim) {
                let item = Item::parse(typed, vendor);
                items.push(item.ok_or_else(|| format!("'{typed}' names no GPU; {REMEDY}"))?);
            }
        }
        Ok(Self(items))
    }
}

impl Item {
    fn parse(typed: &str, vendor: Option<&'static str>) -> Option<Self> {
        let typed_id = |prefix, vendor| Some((vendor, strip_prefix(typed, prefix)?.trim()));
        let (vendor, name) = match typed_id("nvidia_gpu=", "nvidia").or(typed_id("amd_gpu=", "amd"))
        {
            Some((vendor, id)) => {
                let index = c_integer(id).map(|index| Name::Indices(index, index));
                (Some(vendor), index.or_else(|| id.parse().ok().map(Name::Pci))?)
            }
            None => (vendor, Name::parse(typed)?),
        };
        Some(Self { typed: typed.to_owned(), vendor, name })
    }

    /// Returns the positions in `gpus` that this item selects. Every index of a range must exist.
    fn find(&self, gpus: &[Candidate]) -> anyhow::Result<Vec<usize>> {
        let of_vendor =
            |gpu: &Candidate| self.vendor.is_none_or(|it| gpu.vendor.as_deref() == Some(it));
        let pool: Vec<_> = (0..gpus.len()).filter(|&at| of_vendor(&gpus[at])).collect();
        let those = |fits: &dyn Fn(&Candidate) -> bool| -> Vec<usize> {
            pool.iter().copied().filter(|&at| fits(&gpus[at])).collect()
        };
        let found = match &self.name {
            Name::All => pool.clone(),
            Name::Indices(first, last) => {
                // NVIDIA GPUs are selected by NVML's index. Other GPUs have none, so their position
                // is used.
                let by_nvml = !those(&|gpu| gpu.vendor.as_deref() == Some("nvidia")).is_empty();
                let one = |index| match by_nvml {
                    true => those(&|gpu| gpu.index == Some(index)).pop(),
                    false => pool.get(index as usize).copied(),
                };
                (*first..=*last).map(one).collect::<Option<_>>().unwrap_or_default()
            }
            Name::Pci(pci) => Some(those(&|gpu| gpu.pci == Some(*pci)))
                .filter(|exact| !exact.is_empty())
                .unwrap_or_else(|| those(&|gpu| gpu.pci.is_some_and(|it| it.same_device(*pci)))),
            Name::Uuid(start) => {
                those(&|gpu| gpu.uuid.as_deref().is_some_and(|it| bare_uuid(it).starts_with(start)))
            }
            Name::Opencl(part, index) => those(&|gpu| {
                let mut views = gpu.opencl.iter();
                views.any(|(platform, at)| at == index && platform.to_lowercase().contains(part))
            }),
        };
        if found.is_empty() {
            let there = match gpus {
                [] => "`gpuinv-agent scan` shows why none was found".to_owned(),
                _ => format!("choose from: {}", describe(gpus.iter())),
            };
            let kind = self.vendor.map(|vendor| format!("{vendor} ")).unwrap_or_default();
            anyhow::bail!(NotFound(format!("no {kind}GPU is '{}'; {there}", self.typed)));
        }
        anyhow::ensure!(
            found.len() == 1 || matches!(self.name, Name::All | Name::Indices(..)),
            "'{}' fits several GPUs; name one of: {}",
            self.typed,
            describe(found.iter().map(|&at| &gpus[at]))
        );
        Ok(found)
    }
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let indices = || {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(Self::Indices(first, last))
        };
        let uuid = || {
            let bare = bare_uuid(text);
            let is_hex = bare.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
            // Without `GPU-`, a short UUID could be confused with other kinds of name.
            let long_enough = bare.len() >= if bare.len() < text.len() { 1 } else { 16 };
            (is_hex && long_enough).then_some(Self::Uuid(bare))
        };
        let opencl = || {
            let (platform, index) = text.rsplit_once(':')?;
            let is_name = platform.chars().any(|c| c.is_alphabetic() && !c.is_ascii_hexdigit());
            let index = index.trim().parse().ok().filter(|_| is_name)?;
            Some(Self::Opencl(platform.trim().to_lowercase(), index))
        };
        (text.eq_ignore_ascii_case("all").then_some(Self::All))
            .or_else(indices)
            .or_else(|| text.parse().ok().map(Self::Pci))
            .or_else(uuid)
            .or_else(opencl)
    }
}

impl Selection {
    /// Returns the positions in `gpus` of the selected GPUs.
    pub(crate) fn find(&self, gpus: &[Candidate]) -> anyhow::Result<BTreeSet<usize>> {
        let each: Vec<_> = self.0.iter().map(|item| item.find(gpus)).collect::<Result<_, _>>()?;
        Ok(each.into_iter().flatten().collect())
    }
}

fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn bare_uuid(uuid: &str) -> String {
    strip_prefix(uuid, "GPU-").unwrap_or(uuid).to_ascii_lowercase()
}

/// likwid reads an id as C does: `0x10` is 16 and `010` is 8.
fn c_integer(text: &str) -> Option<u32> {
    match strip_prefix(text, "0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => u32::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

fn describe<'a>(gpus: impl Iterator<Item = &'a Candidate>) -> String {
    let names = |gpu: &Candidate| {
        let views = gpu.opencl.iter().map(|(platform, index)| format!("{platform}:{index}"));
        let (index, pci) = (gpu.index.map(|it| it.to_string()), gpu.pci.map(String::from));
        index.into_iter().chain(pci).chain(views).collect::<Vec<_>>().join(" = ")
    };
    gpus.map(names).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten NVIDIA GPUs, whose OpenCL order is the reverse of NVML's, and then one of AMD.
    fn gpus() -> Vec<Candidate> {
        let nvidia = |index: u32| Candidate {
            vendor: Some("nvidia".to_owned()),
            index: Some(index),
            pci: PciAddress::new(0, 0x3a + index, 0, 0),
            uuid: Some(format!("GPU-abc{index}0000-1111-2222-3333-444455556666")),
            opencl: vec![("NVIDIA CUDA".to_owned(), 9 - index)],
        };
        let pci = PciAddress::new(0x10000, 1, 0, 0);
        let amd = Candidate { vendor: Some("amd".to_owned()), pci, ..Candidate::default() };
        (0..10).map(nvidia).chain([amd]).collect()
    }

    fn find(text: &str) -> anyhow::Result<Vec<usize>> {
        Ok(text.parse::<Selection>().unwrap().find(&gpus())?.into_iter().collect())
    }

    #[test]
    fn every_spelling_finds_its_gpus() {
        let cases: &[(&str, &[usize])] = &[
            ("1", &[1]),
            ("08", &[8]),
            ("3, 0-1,1", &[0, 1, 3]),
            ("3b:00.0", &[1]),
            ("00000000:3B:00.0,0:3c:0.0", &[1, 2]),
            ("10000:01:00.0", &[10]),
            ("GPU-abc20000-1111-2222-3333-444455556666", &[2]),
            ("ABC20000-1111-2222-3333-444455556666", &[2]),
            ("gpu-abc2", &[2]),
            ("nvidia_gpu=010", &[8]),
            ("nvidia_gpu=0x9,nvidia_gpu=0", &[0, 9]),
            ("nvidia_gpu=0:3b:0.1", &[1]),
            ("amd_gpu=0", &[10]),
            ("GN:0,2-3@GA:0", &[0, 2, 3, 10]),
            ("GN:00000000:3b:00.0,00000000:3d:00.0", &[1, 3]),
            ("NVIDIA CUDA:0", &[9]),
            ("cuda:2", &[7]),
            ("GA:all", &[10]),
        ];
        for (text, expected) in cases {
            assert_eq!(find(text).unwrap(), *expected, "{text}");
        }
    }

    #[test]
    fn a_gpu_that_is_not_there_is_not_found() {
        for text in
            ["10", "8-10", "0-4000000000", "GA:1", "amd_gpu=0:3b:00.0", "GPU-f", "rusticl:0"]
        {
            assert!(find(text).unwrap_err().is::<NotFound>(), "{text}");
        }
    }

    #[test]
    fn a_name_that_fits_several_is_refused() {
        assert!(find("GPU-abc").unwrap_err().to_string().contains("fits several GPUs"));
    }

    #[test]
    fn what_names_no_gpu_is_refused_with_the_spellings() {
        for text in ["", "1,", "3-1", "-1", "h100", "GPU-", "S:0", "GN:0@C:0", "nvidia_gpu=08", "é"]
        {
            assert!(text.parse::<Selection>().unwrap_err().ends_with(REMEDY), "{text}");
        }
    }
}
