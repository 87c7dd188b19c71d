//! gres.conf for nodes with MIG devices.

use std::{fs, os::unix::fs::symlink};

use gpuinv_drivers::Machine;
use serde_json::json;

use super::{
    fleets::{joined, two_sockets},
    slurm_check::{assert_says, check},
    slurm_cluster::Setup,
};
use crate::support::Site;

/// What Slurm's NVML plugin finds on [`split_machine`], in the form of its `fake_gpus.conf`:
/// type, CPU count, cores, links, files, UUID and flags. Debian's Slurm has no NVML plugin.
const DETECTED: &str = "\
nvidia_a100_3g.40gb|8|0-3|-1|/dev/nvidia1,/dev/nvidia-caps/nvidia-cap147,/dev/nvidia-caps/nvidia-cap148|MIG-first|nvidia_gpu_env
nvidia_a100_3g.40gb|8|4-5|-1|/dev/nvidia0,/dev/nvidia-caps/nvidia-cap12,/dev/nvidia-caps/nvidia-cap13|MIG-second|nvidia_gpu_env
";

/// Two A100s with one MIG device each.
fn split_machine() -> Machine {
    let machine = two_sockets();
    let device = json!({"name": "X MIG 3g.40gb", "gpu_instance": 1, "compute_instance": 0});
    for gpu in ["/nvml/gpus/0", "/nvml/gpus/1"] {
        machine.set(&format!("{gpu}/name"), "NVIDIA A100-SXM4-80GB");
        machine.set(&format!("{gpu}/mig"), true);
        machine.set(&format!("{gpu}/mig_devices"), vec![device.clone()]);
    }
    machine
}

/// The sorted `CUDA_VISIBLE_DEVICES` of a real job that asks for `gres`.
fn visible_devices(site: &Site, types: &str, gres: &str) -> Option<Vec<String>> {
    let setup = Setup::new()?;
    // The files must be devices, so they are links to one.
    let moved = |text: &str| text.replace("/dev/", &format!("{}/", setup.path("dev").display()));
    let detected = moved(DETECTED);
    fs::create_dir_all(setup.path("dev/nvidia-caps")).unwrap();
    for file in detected.split(['|', ',']).filter(|field| field.starts_with('/')) {
        symlink("/dev/null", file).unwrap();
    }
    let gres_conf = site.text(&["export", "slurm", types]);
    assert!(gres_conf.contains("\nNodeName=gpu1 AutoDetect=nvml\n"), "{gres_conf}");
    fs::write(setup.path("gres.conf"), moved(&gres_conf)).unwrap();
    fs::write(setup.path("fake_gpus.conf"), detected).unwrap();
    let mut cluster = setup.start(&site.text(&["export", "slurm", types, "--slurm-conf"]));
    let visible = cluster.run(&format!(
        "timeout 60 srun --quiet --cpus-per-task=8 --gres={gres} printenv CUDA_VISIBLE_DEVICES"
    ));
    let mut devices: Vec<_> = visible.split(',').map(str::to_owned).collect();
    devices.sort();
    Some(devices)
}

#[test]
fn a_job_gets_the_uuid_of_its_mig_device() {
    let machine = split_machine();
    let (site, _agent) = joined(&machine);
    for (types, gres) in
        [("--type=a100", "gpu:a100_3g.40gb:2"), ("--type=a100=big", "gpu:nvidia_a100_3g.40gb:2")]
    {
        let Some(devices) = visible_devices(&site, types, gres) else { return };
        assert_eq!(devices, ["MIG-first", "MIG-second"], "{types}");
    }
    site.text(&["retire", "gpu1/0"]);
    assert_eq!(visible_devices(&site, "--type=a100", "gpu:1").unwrap(), ["MIG-second"]);
}

#[test]
fn a_file_that_gives_no_uuid_fails_the_check() {
    let machine = split_machine();
    let (site, _agent) = joined(&machine);
    let right = site.text(&["export", "slurm", "--type=a100=big"]);
    assert!(right.contains("# warning: gpu1: the type is nvidia_a100_3g.40gb, not big_3g.40gb"));
    assert_says(check(&site, &right, &[]), 0, "matches 2 devices");
    for (part, wrong, words) in [
        ("NodeName=gpu1 AutoDetect=nvml", "", "gpu1: without AutoDetect=nvml, jobs get an index"),
        ("=nvml", "=nvidia", "gpu1: without AutoDetect=nvml"),
        ("Type=nvidia_a100", "Type=big", "AutoDetect needs a part of nvidia_a100_3g.40gb"),
        (
            "cap12,/dev/nvidia-caps/nvidia-cap13",
            "cap13,/dev/nvidia-caps/nvidia-cap12",
            "only under",
        ),
    ] {
        assert_says(check(&site, right.replace(part, wrong), &[]), 1, words);
    }
}
