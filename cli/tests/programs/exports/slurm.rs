//! `gpuinv export slurm`, read by slurmd.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::symlink,
    process::Command,
};

use gpuinv_drivers::{has_program, wait_until};
use gpuinv_model::hostlist;
use tempfile::TempDir;

use super::fleets::{ODD_MODEL, demo, joined, lose_second_gpu, two_sockets};
use crate::support::{Site, complaint};

type Record = BTreeMap<String, String>;

/// The settings that both gres.conf and `slurmd -G` have.
fn record(line: &str) -> Record {
    let line = line.replace("MultipleFiles=", "File=");
    let settings = line.split(' ').filter_map(|setting| setting.split_once('='));
    let shared = settings.filter(|(key, _)| ["Type", "File", "Cores", "Links"].contains(key));
    shared.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// slurmd puts the records of one type together, and keeps their order.
fn by_type<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<Record> {
    let mut records: Vec<_> = lines.into_iter().map(record).collect();
    records.sort_by_key(|record| record["Type"].clone());
    records
}

/// The lines of a node's devices, without their `NodeName`.
fn lines_of<'a>(text: &'a str, node: &str) -> Vec<&'a str> {
    let lines = text.lines().filter_map(|line| line.strip_prefix("NodeName=")?.split_once(' '));
    let names = |list| hostlist::expand(list).unwrap().iter().any(|name| name == node);
    lines
        .filter(|(list, line)| names(list) && line.starts_with("Name="))
        .map(|(_, line)| line)
        .collect()
}

/// slurmd exits with 0 after most mistakes, so it must print these nodes' records and nothing else.
fn assert_slurmd_agrees(site: &Site, flags: &[&str], cores_per_socket: u32, nodes: &[&str]) {
    let export = |more: &[&str]| site.text(&[&["export", "slurm"], flags, more].concat());
    let folder = TempDir::new().unwrap();
    // The files must be devices. Links to one, in a /dev of the test's own, need no privilege.
    let gres_conf = export(&[]).replace("/dev/", &format!("{}/dev/", folder.path().display()));
    // Debian's Slurm has no NVML plugin.
    let gres_conf = gres_conf.replace("AutoDetect=nvml", "AutoDetect=off");
    let records = gres_conf.lines().filter(|line| line.contains(" Name=gpu ")).map(record);
    let files: Vec<_> = records.map(|record| record["File"].clone()).collect();
    for file in BTreeSet::from_iter(files.iter().flat_map(|files| files.split(','))) {
        fs::create_dir_all(file.rsplit_once('/').unwrap().0).unwrap();
        symlink("/dev/null", file).unwrap();
    }
    fs::write(folder.path().join("gres.conf"), &gres_conf).unwrap();
    let slurm_conf = format!(
        "ClusterName=test\nSlurmctldHost=localhost\nSlurmdParameters=config_overrides\n\
         NodeName=DEFAULT Sockets=2 CoresPerSocket={cores_per_socket} ThreadsPerCore=1\n{}",
        export(&["--slurm-conf"])
    );
    fs::write(folder.path().join("slurm.conf"), slurm_conf).unwrap();
    for node in nodes {
        let mut slurmd = Command::new("slurmd");
        slurmd.args(["-G", "-N", node]).env("SLURM_CONF", folder.path().join("slurm.conf"));
        let output = slurmd.output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.lines().all(|line| line.contains(": Gres Name=gpu ")), "{node}: {said}");
        let exported = by_type(lines_of(&gres_conf, node));
        assert!(output.status.success() && !exported.is_empty(), "{node}: {said}");
        assert_eq!(by_type(said.lines()), exported, "{node}");
    }
}

#[test]
fn slurmd_reads_every_kind_of_node_as_it_was_written() {
    if has_program("slurmd") {
        let site = demo();
        let nodes = ["sim-hgx-01", "sim-hgx-02", "sim-a100-01", "sim-amd-01", "sim-mig-01"];
        assert_slurmd_agrees(&site, &[], 32, &nodes);
        assert_slurmd_agrees(
            &site,
            &["--type", "a100,RTX 4090=ada"],
            32,
            &["sim-mig-01", "sim-lab-01"],
        );
    }
}

/// slurmd checks neither the order of Links, nor Flags, nor counts.
#[test]
fn links_flags_and_counts_follow_the_hardware() {
    let site = demo();
    let gres_conf = site.text(&["export", "slurm", "--type", "a100,h100,mi300x"]);
    assert_eq!(
        lines_of(&gres_conf, "sim-a100-01"),
        [
            "Name=gpu Type=a100 File=/dev/nvidia1 Cores=0-31 Links=-1,12,0,0 Flags=nvidia_gpu_env",
            "Name=gpu Type=a100 File=/dev/nvidia0 Cores=0-31 Links=12,-1,0,0 Flags=nvidia_gpu_env",
            "Name=gpu Type=a100 File=/dev/nvidia3 Cores=32-63 Links=0,0,-1,12 Flags=nvidia_gpu_env",
            "Name=gpu Type=a100 File=/dev/nvidia2 Cores=32-63 Links=0,0,12,-1 Flags=nvidia_gpu_env",
        ]
    );
    assert!(gres_conf.contains("\nNodeName=sim-a100-[01-02] "), "{gres_conf}");
    assert!(lines_of(&gres_conf, "sim-hgx-01")[1].contains(" Links=0,-1,0,0,0,0,0,0 "));
    assert_eq!(
        lines_of(&gres_conf, "sim-amd-01")[7],
        "Name=gpu Type=mi300x File=/dev/dri/renderD135 Cores=32-63 Links=1,1,1,1,1,1,1,-1 Flags=amd_gpu_env"
    );
    assert_eq!(
        lines_of(&gres_conf, "sim-mig-01")[3],
        "Name=gpu Type=nvidia_a100_80gb_pcie_3g.40gb MultipleFiles=/dev/nvidia1,\
         /dev/nvidia-caps/nvidia-cap147,/dev/nvidia-caps/nvidia-cap148 Flags=nvidia_gpu_env"
    );
    let flags = ["--slurm-conf", "--type=a100", "--skip=4090", "sim-mig-01", "sim-lab-01", "here"];
    assert_eq!(
        site.text(&[&["export", "slurm"], &flags[..]].concat()),
        "GresTypes=gpu\nNodeName=sim-mig-01 Gres=gpu:nvidia_a100_80gb_pcie_3g.40gb:2,\
         gpu:nvidia_a100_80gb_pcie_2g.20gb:2,gpu:nvidia_a100_80gb_pcie_1g.10gb:2\n"
    );
    // It has never shown its eighth GPU, and only its peers give that away.
    wait_until("the warning", || {
        site.text(&["export", "slurm", "sim-hgx-02"]).contains("# warning: sim-hgx-02: it has 7")
    });
}

#[test]
fn a_missing_gpu_is_still_counted_whatever_is_selected() {
    let machine = two_sockets();
    let (site, _agent) = joined(&machine);
    lose_second_gpu(&site, &machine);
    let gres = |selection: &[&str]| {
        let output =
            site.run(&[&["export", "slurm", "--slurm-conf", "--type=h100"], selection].concat());
        let warning = String::from_utf8(output.stderr).unwrap();
        assert!(warning.contains("warning: gpu1: 0000:af:00.0 is missing"), "{warning}");
        String::from_utf8(output.stdout).unwrap()
    };
    for selection in [&[][..], &["gpu1/0"], &["--where", "state = ok"]] {
        assert_eq!(gres(selection), "GresTypes=gpu\nNodeName=gpu1 Gres=gpu:h100:2\n");
    }
    assert_eq!(
        lines_of(&site.text(&["export", "slurm", "--type=h100"]), "gpu1"),
        ["Name=gpu Type=h100 File=/dev/nvidia1 Cores=0-3 Links=-1 Flags=nvidia_gpu_env"]
    );
    if has_program("slurmd") {
        assert_slurmd_agrees(&site, &[], 4, &["gpu1"]);
    }
    site.text(&["expect", "gpu[1-2]", "--gpus", "4"]);
    assert_eq!(
        gres(&[]),
        "GresTypes=gpu\nNodeName=gpu1 Gres=gpu:h100:4\nNodeName=gpu2 Gres=gpu:4\n"
    );
}

#[test]
fn an_odd_model_name_stays_one_type() {
    let machine = two_sockets();
    machine.set("/nvml/gpus/0/name", ODD_MODEL);
    let (site, _agent) = joined(&machine);
    let gres_conf = site.text(&["export", "slurm"]);
    let first = record(lines_of(&gres_conf, "gpu1")[0]);
    assert_eq!(first["Type"], "_x_____6___7_____a_b__file__x_y_2___");
    assert_eq!(first["File"], "/dev/nvidia1");
    assert!(complaint(site.run(&["export", "slurm", "--type", "h100=a:b"]), 2).contains("letters"));
    if has_program("slurmd") {
        assert_slurmd_agrees(&site, &[], 4, &["gpu1"]);
    }
}
