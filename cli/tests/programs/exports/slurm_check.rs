//! `gpuinv export slurm --check`

use std::{fs, process::Output};

use super::fleets::{demo, joined, lose_second_gpu, two_sockets};
use crate::support::{Site, complaint};

const RIGHT: &str = "\
NodeName=gpu1 Name=gpu Type=h100 File=/dev/nvidia1 Cores=0-3 Links=-1,0
NodeName=gpu1 Name=gpu Type=h100_hbm3 File=/dev/nvidia0 Cores=4-7 Links=0,-1 Flags=nvidia_gpu_env
";

pub(super) fn check(site: &Site, gres_conf: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    fs::write(site.machine.path("gres.conf"), gres_conf).unwrap();
    let mut command = site.command("gpuinv");
    command.args(["export", "slurm", "--check", "gres.conf"]).args(flags);
    command.current_dir(site.machine.path("")).output().unwrap()
}

#[track_caller]
pub(super) fn assert_says(output: Output, status: i32, words: &str) {
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.code() == Some(status) && said.contains(words), "{words}: {said}");
}

#[test]
fn an_export_passes_its_own_check() {
    let site = demo();
    let flags =
        ["--type=4090=ada", "sim-hgx-01", "sim-a100-01", "sim-amd-01", "sim-mig-01", "sim-lab-01"];
    let gres_conf = site.text(&["export", "slurm", flags[0]]);
    assert_says(check(&site, &gres_conf, &flags), 0, "matches 28 devices on 5 nodes");
    assert_says(check(&site, &gres_conf, &flags[1..]), 1, "Type=ada, but it is nvidia_geforce");
    let unflagged = gres_conf.replace(" Flags=amd_gpu_env", "");
    assert_says(check(&site, unflagged, &flags), 1, "trips ROCm");
}

#[test]
fn each_difference_is_named_with_its_line() {
    let machine = two_sockets();
    let (site, _agent) = joined(&machine);
    for (right, wrong, words) in [
        ("Type=h100 ", "Type=h10 ", "gpu1: gres.conf:1: Type=h10, but it is nvidia_h100_80gb_hbm3"),
        (
            "Cores=4-7",
            "Cores=1,3,5,7",
            ":2: Cores=1,3,5,7, but the socket of /dev/nvidia0 has the cores 4-7",
        ),
        ("Links=-1,0", "Links=0,-1", ":1: Links=0,-1, but /dev/nvidia1 has -1,0"),
        ("Links=-1,0", "Link=0,-1", ":1: Links=0,-1, but /dev/nvidia1 has -1,0"),
        ("nvidia0", "nvidia2", ":2: /dev/nvidia2 is no working GPU"),
        ("nvidia0", "nvidia1", ":2: /dev/nvidia1 is listed twice"),
        ("nvidia0", "nvidia1", "gpu1: the file lacks /dev/nvidia0"),
        ("nvidia1", "nvidia[0-1]", ":1: a line with Links may name only one file"),
        ("Cores=0-3", "Count=2", ":1: Count=2, but the line names 1 device"),
        ("nvidia_gpu_env", "amd_gpu_env", "needs nvidia_gpu_env"),
        ("nvidia_gpu_env", "nvidia", "Slurm has no flag 'nvidia'"),
        ("gpu1", "gpu[1-3]", "gpu[2-3]: the file gives it GPUs, but gpuinv knows no such node"),
    ] {
        assert_says(check(&site, RIGHT.replace(right, wrong), &[]), 1, words);
    }
    assert_says(check(&site, "AutoDetect=nvml\nName=gpu Type=a100 Count=2", &[]), 1, "and 0 fit");
    assert_says(check(&site, "AutoDetect=nvml\nNodeName=gpu1 AutoDetect=off", &[]), 1, "lacks");
    lose_second_gpu(&site, &machine);
    assert_says(check(&site, "AutoDetect=nvml", &[]), 1, "gpu1: 0000:af:00.0 is missing");
}

#[test]
fn a_file_is_read_as_slurm_would_read_it() {
    let machine = two_sockets();
    let (site, _agent) = joined(&machine);
    fs::write(site.machine.path("more.conf"), RIGHT).unwrap();
    for gres_conf in [
        RIGHT.replace('\n', "\r\n").as_bytes(),
        RIGHT.replace("Links=", "Link=").as_bytes(),
        b"# caf\xe9\nName=gpu File=/dev/nvidia[0-1]\nName=shard Count=8",
        b"AutoDetect=nvml\nName=gpu Type=h100 Count=2",
        b"Include more.conf",
    ] {
        assert_says(check(&site, gres_conf, &[]), 0, "matches 2 devices on 1 node");
    }
    for (gres_conf, cause) in [
        (&b"\nName=gpu Fiel=/dev/nvidia0"[..], "gres.conf:2: gres.conf has no key 'Fiel'"),
        (b"Include gres.conf", "include each other"),
        (b"Include absent.conf", "cannot read absent.conf"),
        (b"\xff\xfeN\0a\0", "UTF-16"),
        (b"\xef\xbb\xbfName=gpu", "byte order mark"),
    ] {
        let said = complaint(check(&site, gres_conf, &[]), 2);
        assert!(said.contains(cause), "{said}");
    }
}
