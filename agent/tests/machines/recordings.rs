//! `record`, with and without `--anonymize`, and `--replay`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use gpuinv_drivers::{Machine, PciDevice, nvidia_uuid};
use gpuinv_model::Metric;
use serde_json::{Value, json};

use crate::support::*;

const POD: &str = "0a1b2c3d-1111-2222-3333-444455556666";
const AMD_ID: u64 = 0x12ab_34cd_56ef_7890;

/// A machine with every kind of name and identifier.
fn named_machine() -> Machine {
    let machine = nvidia_machine(2);
    machine.write("etc/machine-id", "00112233445566778899aabbccddeeff");
    machine.write("etc/passwd", "lovelace:x:1000:1000::/:/bin/sh");
    fs::remove_file(machine.sysroot().join("dev/kmsg")).unwrap();
    machine.write("sys/class/dmi/id/product_serial", "7XK2Q93");
    machine.write_device_file("0000:10:00.0", "serial_number", "48-b0-2d-01-02-03-04-05");
    add_process(&machine, 40, "moonshot", 1000, "/slurm/uid_1000/job_47114711/step_0");
    add_process(&machine, 41, "moonshot", 1000, &format!("/kubepods/pod{POD}/skunkworks"));
    for index in 0..2 {
        let gpu = format!("/nvml/gpus/{index}");
        machine.push(&format!("{gpu}/processes"), json!({"pid": 40 + index}));
        machine.set(&format!("{gpu}/fabric"), json!({"cluster": vec![0xab; 16], "clique": 9}));
        machine.set(&format!("{gpu}/serial"), "1650000000001");
        // Only the UUID can match these devices to their GPUs.
        machine.unset(&format!("{NVIDIA_DEVICES}/{index}/khr_address"));
        machine.unset(&format!("{NVIDIA_DEVICES}/{index}/nvidia_slot"));
    }
    machine.set("/nvml/gpus/1/mig", true);
    machine.push(
        "/nvml/gpus/1/mig_devices",
        json!({"uuid": "MIG-0badcafe-1111-2222-3333-444455556666"}),
    );
    machine.plug(
        instinct("0000:20:00.0")
            .file("unique_id", format!("{AMD_ID:x}"))
            .file("serial_number", "692251001234"),
    );
    add_kfd_node(&machine, 1, 0x2000, AMD_ID, &[]);
    machine.plug(instinct("0000:21:00.0").file("unique_id", 0).file("serial_number", "N/A"));
    machine.plug(
        PciDevice::new("0000:30:00.0", "8086:1563", 0x0200).file("net/enx0c42a1b2c3d4/mtu", 1500),
    );
    machine.plug(
        infiniband_card("0000:31:00.0", "rocex0c42a10300fedcba")
            .file("net/enx0c42a1fedcba/mtu", 1500),
    );
    add_process(&machine, 42, "moonshot", 1000, "/slurmstepd.scope/s8D3TPW41NZC00/step_0");
    machine.write("proc/42/environ", "TOKEN=hunter2\0SLURM_JOB_ID=98769876\0");
    machine.write("sys/class/kfd/kfd/proc/42/vram_1001", "4096");
    machine
}

fn record(machine: &Machine, name: &str, flags: &[&str]) -> PathBuf {
    printed(agent(machine).arg("record").args(flags).arg(machine.path(name)));
    machine.path(name)
}

fn replay(recording: &Path) -> Scan {
    Scan::by(agent(&Machine::new()).args(["scan", "--replay"]).arg(recording))
}

/// Replaces the values of these fields, at any depth, with whether they are known.
fn blur(value: &mut Value, fields: &[&str]) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| blur(item, fields)),
        Value::Object(entries) => {
            for (name, value) in entries {
                match fields.contains(&name.as_str()) {
                    true => *value = value.is_null().into(),
                    false => blur(value, fields),
                }
            }
        }
        _ => {}
    }
}

#[test]
fn a_replay_elsewhere_gives_what_the_machine_gave() {
    let machine = named_machine();
    let [mut live, mut replayed] = [scan(&machine), replay(&record(&machine, "node.json", &[]))];
    blur(&mut live.0, &["duration_ms"]);
    blur(&mut replayed.0, &["duration_ms"]);
    assert_eq!(replayed.0, live.0);
}

#[test]
fn a_running_agent_reports_a_replay() {
    let (machine, server) = (Machine::new(), Server::start());
    let recorded = nvidia_machine(2);
    let recording = record(&recorded, "node.json", &[]);
    let _agent = RunningAgent::start(&machine, &server, &["--replay", recording.to_str().unwrap()]);
    server.wait_for_ticks(3);
    server.wait_for_samples(Metric::Temp, &[Some(35); 2]);
    assert_eq!(server.wait_for_inventory(|_| true).gpus[1].uuid(), nvidia_uuid(1));
}

#[test]
fn an_anonymized_recording_holds_no_name_or_identifier() {
    let machine = named_machine();
    let compact = |flags| {
        let text = printed(agent(&machine).arg("record").args(flags));
        serde_json::from_str::<Value>(&text).unwrap().to_string()
    };
    let (plain, anonymized) = (compact(&[][..]), compact(&["--anonymize"]));
    let hostname = format!("\"hostname\":{}", scan(&machine).0["node"]["name"]);
    let (sysroot, amd_id) = (machine.sysroot(), AMD_ID.to_string());
    let secrets = [
        &hostname,
        sysroot.to_str().unwrap(),
        &amd_id,
        POD,
        "5eed0000",
        "94,237,0,0",
        "1650000000001",
        "7XK2Q93",
        "48-b0-2d",
        "0badcafe",
        "171,171,171",
        "12ab34cd56ef7890",
        "692251001234",
        "00112233445566",
        "5d0c7a4e",
        "0c42a1b2c3d4",
        "lovelace",
        "moonshot",
        "skunkworks",
        "47114711",
        "uid_1000",
        "fedcba",
        "s8D3TPW41NZC00",
        "98769876",
    ];
    assert!(!plain.contains("hunter2"));
    for secret in secrets {
        assert_contains(&plain, secret);
        assert!(!anonymized.contains(secret), "{secret} is left");
    }
}

#[test]
fn an_anonymized_recording_correlates_as_the_machine_does() {
    let machine = named_machine();
    let recording = record(&machine, "node.json", &["--anonymize"]);
    let (mut live, mut replayed) = (scan(&machine), replay(&recording));
    assert_eq!(replayed.views("index"), json!([[0], [1], [], []]));
    for shared in ["serial", "clique"] {
        assert_eq!(replayed.each(shared)[0], replayed.each(shared)[1]);
    }
    let recorded: Value = serde_json::from_slice(&fs::read(recording).unwrap()).unwrap();
    let by_kfd = recorded["sysfs"]["found"]["kfd"][0]["properties"]["unique_id"].as_u64().unwrap();
    assert_eq!(replayed.each("uuid")[2], format!("GPU-{by_kfd:016x}"));

    let other = replay(&record(&machine, "other.json", &["--anonymize"]));
    assert_ne!(other.each("uuid")[0], replayed.each("uuid")[0], "two recordings claim one card");

    let names =
        ["node", "uuid", "serial", "pcie_serial", "clique", "name", "user", "slurm_job", "pod"];
    blur(&mut live.0["gpus"], &names);
    blur(&mut replayed.0["gpus"], &names);
    assert_eq!(replayed.0["gpus"], live.0["gpus"]);
}

#[test]
fn a_recording_replaces_a_file_whole_and_follows_its_link() {
    let machine = nvidia_machine(1);
    let (file, old) = (machine.path("node.json"), machine.path("old"));
    fs::write(&file, "earlier").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
    fs::hard_link(&file, &old).unwrap();
    symlink(&file, machine.path("link.json")).unwrap();
    assert!(record(&machine, "link.json", &[]).is_symlink());
    assert_eq!(replay(&file).each("uuid"), json!([nvidia_uuid(0)]));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_to_string(old).unwrap(), "earlier", "it was written in place");

    let nowhere = complaint(agent(&machine).arg("record").arg(machine.path("none/node.json")));
    assert_contains(&nowhere, "name another file");
}

#[test]
fn what_is_no_whole_recording_is_refused_with_the_remedy() {
    let machine = nvidia_machine(1);
    let file = record(&machine, "node.json", &[]);
    let whole = fs::read(&file).unwrap();
    let scanned = printed(agent(&machine).args(["scan", "-o", "json"]));
    for (content, remedy) in [
        (&whole[..whole.len() / 2], "make one with `gpuinv-agent record`"),
        (scanned.as_bytes(), "make one with `gpuinv-agent record`"),
        (b"", "make one with `gpuinv-agent record`"),
        (br#"{"gpuinv_recording": 99}"#, "upgrade this one"),
        (b"\xff\xfe{\0", "save it as UTF-8"),
    ] {
        fs::write(&file, content).unwrap();
        assert_contains(&complaint(agent(&machine).args(["scan", "--replay"]).arg(&file)), remedy);
    }
}

/// The expected values are what nvidia-smi and clinfo said on that machine.
#[test]
fn a_real_machines_recording_is_one_gpu_seen_by_three_sources() {
    let scan = replay(Path::new(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/recordings/h200-in-a-vm.json"
    )));
    let expected = json!({
        "pci": "0000:00:06.0", "model": "NVIDIA H200", "sources": ["sysfs", "nvml", "opencl"], "state": "ok",
        "memory": 143_771_u64 << 20, "driver": "580.178.04", "cuda": "13.0", "vbios": "96.00.A5.00.1A",
        "architecture": "Hopper", "compute_capability": "9.0", "sm_count": 132, "warp_size": 32,
        "power_limit": 700.0, "pcie_max_gen": 5, "numa": null, "fan": null,
    });
    assert_has(scan.only_gpu(), expected);
    assert_eq!(scan.other_opencl("type"), json!(["cpu"]));
}
