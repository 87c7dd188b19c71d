//! `gpuinv export nfd`, held to Kubernetes' rules for labels.

use std::{collections::BTreeMap, fs};

use gpuinv_model::time::{HOUR, parse_time};
use serde_json::json;

use super::fleets::{ODD_MODEL, demo, joined, lose_second_gpu, two_sockets};
use crate::support::complaint;

/// By name without the namespace. Each name and value must be valid.
fn labels(file: &str) -> BTreeMap<&str, &str> {
    let is_valid = |text: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric();
        let marks_are_inside = text.starts_with(plain) && text.ends_with(plain);
        text.len() <= 63 && marks_are_inside && text.chars().all(|c| plain(c) || "-_.".contains(c))
    };
    let lines = file.lines().filter(|line| !line.starts_with('#'));
    let labels =
        lines.map(|line| line.strip_prefix("nvidia.com/").unwrap().split_once('=').unwrap());
    labels.inspect(|(name, value)| assert!(is_valid(name) && is_valid(value), "{file}")).collect()
}

#[track_caller]
fn assert_has(file: &str, expected: &str) {
    let labels = labels(file);
    for (name, value) in expected.split_whitespace().map(|label| label.split_once('=').unwrap()) {
        assert_eq!(labels.get(name), Some(&value), "{name} in {file}");
    }
}

#[test]
fn labels_have_the_names_and_values_of_gpu_feature_discovery() {
    let site = demo();
    let export = |node| site.text(&["export", "nfd", node]);
    assert_has(
        &export("sim-hgx-01"),
        "gpu.product=NVIDIA-H100-80GB-HBM3 gpu.count=8 gpu.memory=81559 gpu.family=hopper \
         gpu.compute.major=9 gpu.compute.minor=0 gpu.machine=Simulated-HGX-H100-server \
         cuda.driver-version.full=570.124.06 cuda.driver-version.revision=06 cuda.driver.major=570 \
         cuda.runtime-version.minor=4 mig.capable=true mig.strategy=none",
    );
    assert_has(&export("sim-lab-01"), "gpu.family=ada-lovelace mig.capable=false");
    assert_has(
        &export("sim-mig-01"),
        "gpu.family=ampere mig.strategy=mixed mig-3g.40gb.count=2 mig-3g.40gb.memory=40192 \
         mig-3g.40gb.slices.gi=3 mig-1g.10gb.multiprocessors=14",
    );
    assert!(labels(&export("sim-amd-01")).is_empty());
    let refusal =
        |arguments: &[&str]| complaint(site.run(&[&["export", "nfd"], arguments].concat()), 2);
    assert!(refusal(&["sim-hgx-[01-02]"]).contains("one node"));
    assert!(refusal(&["sim-mig-01", "--mig-strategy=single"]).contains("one profile"));
}

#[test]
fn odd_and_long_names_become_valid_labels() {
    let machine = two_sockets();
    let device = json!({"name": "X MIG 1g.10gb+me", "sm_count": 16, "memory": 1 << 30});
    for gpu in ["/nvml/gpus/0", "/nvml/gpus/1"] {
        machine.set(&format!("{gpu}/name"), format!("-{ODD_MODEL} {}", "A".repeat(50)));
        machine.set(&format!("{gpu}/mig"), true);
        machine.set(&format!("{gpu}/mig_devices"), vec![device.clone(); 3]);
    }
    let (site, _agent) = joined(&machine);
    assert_has(&site.text(&["export", "nfd", "gpu1"]), "gpu.count=2 mig-1g.10gb.me.count=6");
    let single = site.text(&["export", "nfd", "gpu1", "--mig-strategy=single"]);
    assert_has(&single, "gpu.count=6 gpu.memory=1024 gpu.slices.ci=1");
    let product = labels(&single)["gpu.product"];
    assert!(product.starts_with("X-6-7-ab-") && product.ends_with("-MIG-1g.10gb.me"), "{product}");
}

#[test]
fn the_file_expires_and_counts_working_gpus_with_a_warning() {
    let machine = two_sockets();
    let (site, _agent) = joined(&machine);
    lose_second_gpu(&site, &machine);
    let folder = site.machine.path("features.d");
    fs::create_dir(&folder).unwrap();
    let path = folder.join("gpuinv");
    let output =
        site.run(&["export", "nfd", "gpu1", "--expires=1h", "--file", path.to_str().unwrap()]);
    assert!(complaint(output, 0).contains("0000:af:00.0 is not counted: its state is missing"));
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
    let file = fs::read_to_string(path).unwrap();
    assert_has(&file, "gpu.count=1");
    let expiry = file.lines().nth(1).unwrap().strip_prefix("# +expiry-time=").unwrap();
    let seen_s = (parse_time(expiry).unwrap() - HOUR) / 1000;
    assert_eq!(labels(&file)["gfd.timestamp"], seen_s.to_string());
}
