//! What both the exports and the agent must know of Slurm: its files, and how it names and numbers GPUs.

mod conf_file;
pub mod gres_conf;
mod numbering;

use gpuinv_proto::v1::{GpuFacts, Partition};
pub use numbering::Numbering;

/// The GPU's partitions, or one `None` for the whole GPU.
pub fn parts(gpu: &GpuFacts) -> Vec<Option<&Partition>> {
    match gpu.partitions.is_empty() {
        true => vec![None],
        false => gpu.partitions.iter().map(Some).collect(),
    }
}

/// The device files of a GPU or a partition, as gres.conf names them.
pub fn files(gpu: &GpuFacts, part: Option<&Partition>) -> Option<Vec<String>> {
    if gpu.vendor() != "nvidia" {
        let minor = part.map_or(gpu.render_minor, |part| part.render_minor)?;
        return Some(vec![format!("/dev/dri/renderD{minor}")]);
    }
    let minor = gpu.minor?;
    let mut files = vec![format!("/dev/nvidia{minor}")];
    if let Some(part) = part {
        let minors = capability_minors(minor, part.gpu_instance?, part.compute_instance?)?;
        files.extend(minors.map(|minor| format!("/dev/nvidia-caps/nvidia-cap{minor}")));
    }
    Some(files)
}

/// The driver's table in /proc/driver/nvidia-caps/mig-minors is the same on every machine: from
/// minor 3 on, 32 GPUs of 15 GPU instances, each followed by its 8 compute instances.
fn capability_minors(gpu: u32, gpu_instance: u32, compute_instance: u32) -> Option<[u32; 2]> {
    (gpu < 32 && gpu_instance < 15 && compute_instance < 8).then(|| {
        let first = 3 + (gpu * 15 + gpu_instance) * 9;
        [first, first + 1 + compute_instance]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capability_minors_are_those_of_the_drivers_table() {
        assert_eq!(capability_minors(0, 0, 0), Some([3, 4]));
        assert_eq!(capability_minors(0, 2, 0), Some([21, 22]));
        assert_eq!(capability_minors(31, 14, 7), Some([4314, 4322]));
        assert_eq!(capability_minors(u32::MAX, 0, 0), None);
    }
}
