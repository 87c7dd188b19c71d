//! Faults, from the kernel log and from NVML's events.

use std::{collections::BTreeMap, fs};

use gpuinv_drivers::{Machine, wait_until};
use gpuinv_proto::v1::{Fault, FaultKind};

use crate::support::*;

/// Waits until the newest report of each fault has these addresses, codes and counts.
#[track_caller]
fn wait_for_faults(server: &Server, expected: &[(&str, u32, u32)]) -> Vec<Fault> {
    let faults = || {
        let by_id = server.inspect(Received::faults).into_iter().map(|fault| (fault.id, fault));
        let mut faults: Vec<_> = BTreeMap::from_iter(by_id).into_values().collect();
        faults.sort_by_key(|fault| (fault.pci.clone(), fault.code));
        faults
    };
    wait_until(&format!("the faults {expected:?}"), || {
        faults().iter().map(|fault| (&fault.pci[..], fault.code, fault.count)).eq(expected.to_vec())
    });
    faults()
}

#[test]
fn a_logged_fault_finds_its_card_though_it_names_no_function() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.add_nvidia_gpu("0000:9b:00.0");
    machine.add_nvidia_gpu("0001:9b:00.4");
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(1);
    machine.log(
        "NVRM: Xid (PCI:0000:9b:00): 119, pid=7, name=train, the firmware is silent\n\
         NVRM: Xid (PCI:0001:9b:00): 31, pid=8, name=serve, a page fault\n\
         usb 1-1: a new device\n\
         nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 3 is down",
    );
    let expected = [("0000:05:00.0", 20034, 1), ("0000:9b:00.0", 119, 1), ("0001:9b:00.4", 31, 1)];
    let faults = wait_for_faults(&server, &expected);
    assert_eq!((faults[0].kind(), faults[0].fatal), (FaultKind::Sxid, true));
    assert_eq!((faults[1].kind(), faults[1].fatal), (FaultKind::Xid, false));
    assert_contains(faults[1].message(), "the firmware is silent");
}

#[test]
fn nvmls_events_tell_of_faults_when_the_log_is_closed_and_bring_new_facts() {
    let (machine, server) = (nvidia_machine(3), Server::start());
    fs::remove_file(machine.sysroot().join("dev/kmsg")).unwrap();
    machine.set("/nvml/gpus/1/faults/nvmlDeviceRegisterEvents", NO_PERMISSION);
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(1);
    machine.set("/nvml/gpus/2/fields/230", 1);
    machine.set("/nvml/gpus/0/xids", vec![13; 5]);
    machine.push("/nvml/gpus/2/xids", 95);
    wait_for_faults(&server, &[("0000:10:00.0", 13, 5), ("0000:12:00.0", 95, 1)]);
    server.wait_for_inventory(|all| all.gpus[2].recovery_action() == "reset");
}

#[test]
fn what_nvml_and_the_log_both_tell_is_one_fault() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(1);
    machine.log("NVRM: Xid (PCI:0000:10:00): 63, a row is remapped");
    machine.set("/nvml/gpus/0/xids", vec![63, 43]);
    wait_for_faults(&server, &[("0000:10:00.0", 43, 1), ("0000:10:00.0", 63, 1)]);
    server.wait_for_ticks(15);
    assert_eq!(server.inspect(Received::faults).len(), 2);
}

#[test]
fn a_burst_is_one_fault_with_a_count_and_a_restart_does_not_repeat_it() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let xid = "NVRM: Xid (PCI:0000:10:00): 13, an address is out of range\n";
    machine.log(&xid.repeat(629));
    let first = RunningAgent::start(&machine, &server, &[]);
    wait_for_faults(&server, &[("0000:10:00.0", 13, 629)]);
    first.stop();

    let _second = RunningAgent::start(&machine, &server, &[]);
    wait_until("the second run", || server.inspect(Received::sequences).len() == 2);
    server.wait_for_ticks(3);
    assert_eq!(server.inspect(Received::faults).len(), 1);
    machine.log(xid);
    wait_for_faults(&server, &[("0000:10:00.0", 13, 630)]);
}

#[test]
fn a_saved_log_is_read_to_its_end_even_without_a_last_newline() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    let line = "[ 12.5] NVRM: Xid (PCI:0000:10:00): 43, a channel was stopped";
    machine.write("dev/kmsg", [line; 3].join("\n"));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    wait_for_faults(&server, &[("0000:10:00.0", 43, 3)]);
}

#[test]
fn resets_hangs_and_wedged_gpus_are_faults_and_two_wordings_count_once() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.log(
        "amdgpu 0000:01:00.0: amdgpu: GPU reset(1) succeeded!\n\
         amdgpu 0000:01:00.0: [drm] device wedged, but recovered through reset\n\
         amdgpu 0000:02:00.0: amdgpu: GPU reset(2) failed\n\
         xe 0000:03:00.0: [drm] *ERROR* CRITICAL: Xe has declared device 0000:03:00.0 as wedged.\n\
         xe 0000:03:00.0: [drm] device wedged, needs recovery\n\
         i915 0000:04:00.0: [drm] GPU HANG: ecode 12:1:85dffffb, in game [7]\n\
         NVRM: The NVIDIA GPU 0000:05:00.0\\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\\x0aNVRM: fallen off the bus.",
    );
    let _agent = RunningAgent::start(&machine, &server, &[]);
    let expected = [
        ("0000:01:00.0", 0, 1),
        ("0000:02:00.0", 0, 1),
        ("0000:03:00.0", 0, 1),
        ("0000:04:00.0", 0, 1),
        ("0000:05:00.0", 79, 1),
    ];
    let faults = wait_for_faults(&server, &expected);
    let kinds = [
        FaultKind::Reset,
        FaultKind::ResetFailed,
        FaultKind::Wedged,
        FaultKind::Hang,
        FaultKind::Xid,
    ];
    assert_eq!(Vec::from_iter(faults.iter().map(Fault::kind)), kinds);
    assert_contains(
        faults[4].message(),
        "(PCI ID: 10de:2330) installed in this system has fallen off the bus",
    );
}

#[test]
fn a_pcie_error_counts_only_if_it_is_about_one_gpu() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.plug(radeon("pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0"));
    machine.plug(radeon("pci0000:00/0000:00:01.0/0000:01:01.0/0000:03:00.0"));
    machine.plug(radeon("0000:09:00.0"));
    machine.log(
        "nvme 0000:07:00.0: AER: can't recover (no error_detected callback)\n\
         pcieport 0000:00:01.0: AER: device recovery failed\n\
         pcieport 0000:01:00.0: AER: device recovery successful\n\
         pcieport 0000:01:01.0: AER: device recovery failed\n\
         snd_hda_intel 0000:09:00.1: AER: can't recover (no error_detected callback)",
    );
    let _agent = RunningAgent::start(&machine, &server, &[]);
    let faults = wait_for_faults(&server, &[("0000:03:00.0", 0, 1), ("0000:09:00.0", 0, 1)]);
    assert!(faults.iter().all(|fault| fault.kind() == FaultKind::PcieUnrecovered));
}

#[test]
fn a_logged_fault_brings_new_facts() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.plug(instinct("0000:20:00.0").file("vbios_version", "old"));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(2);
    let ticks = || server.inspect(|got| got.messages.len());
    let before = ticks();
    machine.set("/nvml/gpus/0/fields/230", 1);
    machine.write_device_file("0000:20:00.0", "vbios_version", "new");
    machine.log("NVRM: Xid (PCI:0000:10:00): 154, x\namdgpu 0000:20:00.0: GPU reset(1) succeeded!");
    server.wait_for_inventory(|all| {
        all.gpus[0].recovery_action() == "reset" && all.gpus[1].vbios() == "new"
    });
    assert!(ticks() - before < 50, "it waited for the slow reads");
}
