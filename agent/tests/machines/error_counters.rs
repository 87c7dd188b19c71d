//! Error counters of the bus, of links and of AMD's memory.

use gpuinv_drivers::{Machine, PciDevice};
use gpuinv_model::Metric;
use serde_json::{Value, json};

use crate::support::*;

fn with_aer(device: PciDevice, corrected: u32) -> PciDevice {
    device
        .file(
            "aer_dev_correctable",
            format!("RxErr {corrected}\nBadTLP 0\nTOTAL_ERR_COR {corrected}"),
        )
        .file("aer_dev_nonfatal", "Undefined 0\nTOTAL_ERR_NONFATAL 0")
        .file("aer_dev_fatal", "Undefined 0\nTOTAL_ERR_FATAL 0")
}

/// Plugs in bridges, each below the one before, with these ids and counts. Returns their path.
fn plug_bridges(machine: &Machine, bridges: &[(&str, &str, u32)]) -> String {
    bridges.iter().fold("pci0000:00".to_owned(), |above, &(address, ids, corrected)| {
        let path = format!("{above}/{address}");
        machine.plug(with_aer(PciDevice::new(&path, ids, 0x0604), corrected));
        path
    })
}

#[test]
fn aer_counts_the_gpu_and_the_bridges_of_its_own_link_only() {
    let (machine, server) = (Machine::new(), Server::start());
    let shared = plug_bridges(
        &machine,
        &[
            ("0000:00:01.0", "8086:352a", 9000),
            ("0000:01:00.0", "1000:c030", 9000),
            ("0000:02:00.0", "1000:c030", 20),
        ],
    );
    machine.add_nvidia_card(with_aer(PciDevice::nvidia(&format!("{shared}/0000:03:00.0")), 1), 0);
    let on_card = plug_bridges(
        &machine,
        &[
            ("0000:00:02.0", "8086:352a", 4000),
            ("0000:11:00.0", "1002:1478", 300),
            ("0000:12:00.0", "1002:1479", 20),
        ],
    );
    machine.plug(with_aer(radeon(&format!("{on_card}/0000:13:00.0")), 1));
    machine.plug(radeon("0000:20:00.0"));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::AerCorrected, &[Some(21), Some(4321), None]);

    machine.write_device_file("0000:02:00.0", "aer_dev_correctable", "garbage");
    machine.write_device_file("0000:02:00.0", "aer_dev_fatal", "TOTAL_ERR_FATAL 1");
    machine.write_device_file("0000:13:00.0", "aer_dev_nonfatal", "TOTAL_ERR_NONFATAL 2");
    server.wait_for_samples(Metric::AerFatal, &[Some(1), Some(0), None]);
    server.wait_for_samples(Metric::AerNonfatal, &[Some(0), Some(2), None]);
    for _ in 0..8 {
        server.wait_for_ticks(1);
        let count = server.inspect(|got| got.latest(Metric::AerCorrected).unwrap()[0]);
        assert_eq!(count, Some(21), "each tick has the sum, and a failed read does not lower it");
    }
}

#[test]
fn amds_blocks_add_up_and_its_links_count_apart() {
    let machine = Machine::new();
    machine.plug(
        instinct("0000:05:00.0")
            .file("ras/umc_err_count", "ue: 3\nce: 12\nde: 50")
            .file("ras/gfx_err_count", "ue: 1\nce: 0")
            .file("ras/sdma_err_count", "Query currently inaccessible")
            .file("ras/xgmi_wafl_err_count", "ue: 2\nce: 700")
            .file("pcie_replay_count", 6),
    );
    machine
        .plug(instinct("0000:06:00.0").file("ras/umc_err_count", "Query currently inaccessible"));
    let _never_opened = BlockedFile::new(&machine, "0000:05:00.0", "xgmi_error");
    let found = scan(&machine);
    let counts = json!({"ecc_uncorrected": 4, "ecc_corrected": 12, "link_failures": 2, "link_errors": 700, "pcie_replays": 6, "state": "ok"});
    assert_has(&found.0["gpus"][0], counts);
    assert_has(&found.0["gpus"][1], json!({"ecc_uncorrected": null, "retired_pages": null}));
}

#[test]
fn a_new_bad_page_is_seen_while_the_agent_runs() {
    let (machine, server) = (Machine::new(), Server::start());
    let (gpu, file) = ("0000:05:00.0", "ras/gpu_vram_bad_pages");
    machine.plug(instinct(gpu).file(file, ""));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    for (flags, pending, failed) in [("", false, false), ("RP", true, false), ("RF", false, true)] {
        let lines: String =
            flags.chars().map(|flag| format!("0x00001234 : 0x00001000 : {flag}\n")).collect();
        machine.write_device_file(gpu, file, lines);
        server.wait_for_inventory(|all| {
            let repair = all.gpus[0].memory_repair.unwrap_or_default();
            (repair.retired_pages, repair.retirement_pending, repair.remap_failed)
                == (Some(flags.len() as u32), Some(pending), Some(failed))
        });
    }
}

#[test]
fn each_generation_of_nvlink_gives_its_errors() {
    let machine = nvidia_machine(4);
    let no_errors = 15 << 8 | 255;
    let fields = [
        json!({"38": 1, "45": 2, "52": 4, "59": 3, "94": 9}),
        json!({"161": [1, 2], "162": [0, 5], "163": [10, 20]}),
        json!({"213": [1, 1], "214": [0, 1], "220": [no_errors, 2 << 8 | 9]}),
        json!({"213": 0, "214": 0, "220": no_errors}),
    ];
    for (gpu, fields) in fields.into_iter().enumerate() {
        machine.set(&format!("/nvml/gpus/{gpu}/fields"), fields);
        machine.set(
            &format!("/nvml/gpus/{gpu}/nvlinks"),
            Value::from(vec![json!({"active": true}); 2]),
        );
    }
    let found = scan(&machine);
    assert_eq!(found.each("link_errors"), json!([7, 33, null, null]));
    assert_eq!(found.each("link_recoveries"), json!([3, 5, 2, 0]));
    assert_eq!(found.each("link_failures"), json!([null, null, 1, 0]));
    assert_eq!(found.each("link_ber"), json!([null, null, 2e-9, 0.0]));
    assert_eq!(found.each("pcie_replays"), json!([9, null, null, null]));
}

#[test]
fn nvmls_counters_are_read_again_and_repeated_in_between() {
    let (machine, server) = (nvidia_machine(1), Server::start());
    machine.set("/nvml/gpus/0/fields/94", 1);
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_ticks(4);
    server.wait_for_samples(Metric::PcieReplays, &[Some(1)]);
    machine.set("/nvml/gpus/0/fields/94", 500);
    server.wait_for_samples(Metric::PcieReplays, &[Some(500)]);
}
