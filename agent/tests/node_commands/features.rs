use gpuinv_drivers::{Machine, nvidia_uuid};
use serde_json::{Value, json};

use crate::{nvidia_machine, run};

/// Two GPUs, of which the first has every setting.
fn tunable_machine() -> Machine {
    let machine = nvidia_machine(2);
    let settings = json!({
        "supported_clocks": {"2619": [1980, 1500, 345], "1593": [1410, 345]},
        "clock_0_1": 1980, "clock_0_2": 1980, "clock_2_1": 2619, "clock_2_2": 2619,
        "clock_summary": "perf=0, nvclock=345, nvclockmin=345, nvclockmax=405, memTransferRate=5238",
        "gpu_lock": [], "memory_lock": [], "gom": 0, "gom_next": 0, "ecc_default": true,
        "threshold_0": 92, "threshold_1": 89, "threshold_4": 65, "threshold_5": 83, "threshold_6": 88,
        "ecc_counts_0": {"0_2": 7, "1_0": 1}, "ecc_counts_1": {"0_2": 70},
        "bus_type": 2, "pcie_max_speed": 5, "encoder": [12, 200_000], "violation_1": [1234, 56],
    });
    for (key, value) in settings.as_object().unwrap() {
        machine.set(&format!("/nvml/gpus/0/{key}"), value.clone());
    }
    machine
}

fn column(rows: &Value, name: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn set(machine: &Machine, words: &str) -> Value {
    run(machine, &format!("features set {words} -d 0 -o json")).exits(0).json()[0].take()
}

#[test]
fn the_list_needs_no_driver_and_has_likwids_features() {
    let list = run(&Machine::new(), "features list -o json").exits(0).json();
    let rows = list.as_array().unwrap();
    let with = |key, value: &str| rows.iter().filter(|row| row[key] == value).count();
    // likwid has 105, and lacks `power_instant`.
    assert_eq!(rows.len(), 106);
    assert_eq!((with("access", "read-write"), with("access", "write-only")), (20, 2));
    assert_eq!(with("scope", "node"), 2);
    assert!(rows.iter().all(|row| with("feature", row["feature"].as_str().unwrap()) == 1));
}

#[test]
fn values_come_in_their_units_and_unknown_is_null() {
    let rows = run(&tunable_machine(), "features get -o json").exits(0).json();
    let first =
        |name: &str| rows.as_array().unwrap().iter().find(|row| row["feature"] == name).unwrap();
    let expected = json!({
        "device_count": 2, "devices_available": "0,1", "power_usage": 70.0, "energy": 1000.0,
        "power_limit_min": 200.0, "temp_gpu_cur": 35, "temp_thresh_slow": 89, "dram_clock_cur": 2619,
        "gfx_clock_app_target": 1980, "nvclockmax": 405, "memtransferrate": 5238, "perf_state": 0,
        "ecc_enabled_cur": true, "gom_cur": "all_on", "bus_type": "pcie", "pcie_link_rate_max": 32000,
        "ecc_dram_volatile_corr_err_count": 7, "ecc_l1_volatile_uncorr_err_count": 1,
        "ecc_dram_aggregate_corr_err_count": 70, "encoder_usage": 12, "gpu_perf_pol_therm": "1234:56",
        "fan_speed": null, "jpg_usage": null,
    });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(first(name)["value"], *value, "{name}");
    }
    assert_eq!(first("power_usage")["unit"], "W");
    assert_eq!(first("jpg_usage")["error"], "not supported");
}

#[test]
fn gpus_are_chosen_in_every_spelling() {
    let machine = nvidia_machine(4);
    let uuid = nvidia_uuid(3);
    for (spelling, expected) in [
        ("1-2,0", json!([0, 1, 2])),
        ("00000000:3B:00.0 -d 3c:00.0", json!([1, 2])),
        (&uuid, json!([3])),
        ("nvidia_gpu=0x2", json!([2])),
        ("GN:0,2-3", json!([0, 2, 3])),
    ] {
        let ran = run(&machine, &format!("features get nvml.GPU_usage -o json -d {spelling}"));
        assert_eq!(column(&ran.exits(0).json(), "index"), expected, "{spelling}");
    }
    run(&machine, "features get -d 4").exits(1).says("choose from: 0 = 0000:3a:00.0, 1 =");
    run(&machine, "features get -d first").exits(2).says("name a GPU by index");
}

#[test]
fn mistakes_get_one_line_with_the_remedy() {
    let machine = nvidia_machine(1);
    for (words, remedy) in [
        ("get power_usge", "did you mean 'power_usage'?"),
        ("get ecc_all_volatile_count_clear", "is write-only"),
        ("set power_usage 1 -d 0", "is read-only"),
        ("set power_limit_cur -d 0", "needs a value"),
        ("set power_limit_cur 0.3kW -d 0", "write a number of watts"),
        ("set power_limit_cur -5 -d 0", "it takes 200 to 700 W"),
        ("set power_limit_cur 300", "--device"),
        ("set gom_pend compute -d 0 --dry-run", "not supported"),
    ] {
        run(&machine, &format!("features {words}")).exits(2).says(remedy);
    }
    run(&Machine::new(), "features get").exits(1).says("install and load NVIDIA's driver");
    machine.set("/nvml/faults/*", 18);
    run(&machine, "features get").exits(2).says("version mismatch");
}

#[test]
fn a_gpu_that_crashes_the_driver_leaves_the_others() {
    let machine = nvidia_machine(2);
    machine.set("/nvml/gpus/0/faults/nvmlDeviceGetPowerUsage", "crash");
    let ran = run(&machine, "features get power_usage -o json").exits(2).says("crashed (SIGSEGV)");
    assert_eq!(column(&ran.json(), "value"), json!([null, 70.0]));
}

#[test]
fn set_shows_old_and_new_and_changes_only_the_gpu_named() {
    let machine = tunable_machine();
    let row = set(&machine, "power_limit_cur=312.5W");
    assert_eq!(
        [&row["old"], &row["new"], &row["result"]],
        [&json!(700.0), &json!(312.5), &json!("set")]
    );
    assert_eq!(column(&machine.get("/nvml/gpus"), "power_limit"), json!([312_500, 700_000]));
    let text = run(&machine, "features set power_limit_cur default -d 0").exits(0).out;
    assert!(text.contains("312.5  default    700"), "{text}");
}

#[test]
fn a_dry_run_changes_nothing() {
    let machine = tunable_machine();
    let before = machine.get("/nvml");
    for words in ["power_limit_cur 300", "ecc_all_volatile_count_clear 1", "nvclockmax default"] {
        let row = set(&machine, &format!("{words} --dry-run"));
        assert_eq!((&row["result"], &row["new"]), (&json!("dry_run"), &Value::Null));
    }
    assert_eq!(machine.get("/nvml"), before);
}

#[test]
fn a_value_out_of_range_for_one_gpu_changes_none() {
    let machine = tunable_machine();
    machine.set("/nvml/gpus/1/power_limit_min", 400_000);
    let before = machine.get("/nvml");
    for (words, reason) in [
        ("power_limit_cur 300 -d all", "GPU 1: it takes 400 to 700 W; nothing was changed"),
        ("gfx_clock_app_target 1600 -d 0", "the nearest that it takes is 1500 or 1980 MHz"),
        ("nvclockmin 1000-2000 -d 0", "it takes 345 to 1980 MHz"),
        ("temp_thresh_acou_cur 89 -d 0", "it takes 65 to 88 °C"),
        ("temp_thresh_slow 93 -d 0", "it takes 1 to 92 °C"),
    ] {
        run(&machine, &format!("features set {words}")).exits(2).says(reason);
    }
    assert_eq!(machine.get("/nvml"), before);
}

#[test]
fn each_kind_of_setting_reaches_the_driver() {
    let machine = tunable_machine();
    for (words, key, expected) in [
        ("sm_clock_app_target 1500", "clock_0_1", json!(1500)),
        ("dram_clock_app_target 1593MHz", "clock_0_1", json!(1410)),
        ("gfx_clock_app_target default", "clock_2_1", json!(2619)),
        ("nvclockmin 1200", "gpu_lock", json!([1200, 1980])),
        ("nvclockmax 1200", "gpu_lock", json!([345, 1200])),
        ("nvclockmax 900-1200", "gpu_lock", json!([900, 1200])),
        ("nvclockmin default", "gpu_lock", json!([])),
        ("memclockmax 1593", "memory_lock", json!([1593, 1593])),
        ("ecc_enabled_pend off", "ecc_next", json!(false)),
        ("ecc_enabled_cur default", "ecc_next", json!(true)),
        ("gom_pend compute", "gom_next", json!(1)),
        ("temp_thresh_acou_cur 80C", "threshold_5", json!(80)),
        ("ecc_all_volatile_count_clear 1", "ecc_counts_0", json!({"0_2": 0, "1_0": 0})),
    ] {
        set(&machine, words);
        assert_eq!(machine.get(&format!("/nvml/gpus/0/{key}")), expected, "{words}");
    }
    assert_eq!(machine.get("/nvml/gpus/0/ecc_counts_1/0_2"), 70);
}

#[test]
fn a_refused_change_says_why_and_shows_what_holds() {
    let machine = nvidia_machine(2);
    machine.set("/nvml/gpus/0/faults/nvmlDeviceSetPowerManagementLimit", 4);
    let ran = run(&machine, "features set power_limit_cur 300 -d all -o json");
    let rows = ran.exits(2).says("GPU 0: not permitted; run it as root").json();
    assert_eq!(column(&rows, "result"), json!(["failed", "set"]));
    assert_eq!(column(&rows, "new"), json!([700.0, 300.0]));
}
