//! A retired card that is still fitted.

use gpuinv_drivers::nvidia_uuid;
use serde_json::Value;

use super::{
    fleets::{joined, two_sockets},
    slurm_check::{assert_says, check},
};

#[test]
fn every_export_leaves_it_out() {
    let machine = two_sockets();
    let (site, _agent) = joined(&machine);
    site.text(&["expect", "gpu1", "--gpus", "2"]);
    let before = site.text(&["export", "slurm"]);
    site.text(&["retire", "gpu1/0"]);

    let gres_conf = site.text(&["export", "slurm", "--type=h100"]);
    assert_eq!(
        Vec::from_iter(gres_conf.lines().filter(|line| line.starts_with("NodeName="))),
        [
            "NodeName=gpu1 Name=gpu Type=h100 File=/dev/nvidia0 Cores=4-7 Links=-1 Flags=nvidia_gpu_env"
        ]
    );
    assert!(gres_conf.contains("NodeName=gpu1 Gres=gpu:h100:1\n"), "{gres_conf}");
    assert!(gres_conf.contains("# warning: gpu1: 0000:3b:00.0 is left out: it is retired"));
    assert_says(check(&site, gres_conf, &[]), 0, "matches 1 device");
    assert_says(check(&site, before, &[]), 1, "/dev/nvidia1 is of the retired card 0000:3b:00.0");
    assert_says(check(&site, "AutoDetect=nvml", &[]), 1, "may pick the retired card");

    let variables = site.text(&["export", "ansible", "--host", "gpu1"]);
    let variables: Value = serde_json::from_str(&variables).unwrap();
    assert_eq!([&variables["gpu_count"], &variables["gpu_count_working"]], [1, 1]);
    assert_eq!(variables["gpu_devices"][0]["uuid"], nvidia_uuid(1));

    assert!(site.text(&["export", "nfd", "gpu1"]).contains("nvidia.com/gpu.count=1\n"));
}
