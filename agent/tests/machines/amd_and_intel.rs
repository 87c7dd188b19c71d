//! Facts and samples that come from the kernel alone.

use gpuinv_drivers::{Machine, PciDevice, wait_until};
use gpuinv_model::Metric;
use gpuinv_proto::v1::GpuState;
use serde_json::json;

use crate::support::*;

fn with_files(device: PciDevice, folder: &str, files: &[(&str, &str)]) -> PciDevice {
    files.iter().fold(device, |device, (name, text)| device.file(&format!("{folder}/{name}"), text))
}

#[test]
fn amdgpu_gives_facts_and_samples() {
    let machine = Machine::new();
    let own = [
        ("unique_id", "12ab34cd56ef7890"),
        ("serial_number", "692251001234"),
        ("product_name", "AMD Instinct MI300X OAM"),
        ("vbios_version", "113-M3000100-102"),
        ("mem_info_vram_total", "206141652992"),
        ("mem_info_vram_used", "1048576"),
        ("gpu_busy_percent", "87"),
        ("mem_busy_percent", "0"),
        ("drm/renderD129/dev", "226:129"),
        ("pp_dpm_pcie", "0: 2.5GT/s, x16 250Mhz\n1: 16.0GT/s, x8 900Mhz *"),
    ];
    let hwmon = [
        ("name", "amdgpu"),
        ("temp2_label", "junction"),
        ("temp2_input", "61000"),
        ("temp3_label", "mem"),
        ("temp3_input", "54000"),
        ("power1_input", "412500000"),
        ("power1_cap", "750000000"),
        ("freq1_label", "sclk"),
        ("freq1_input", "2100000000"),
        ("freq2_label", "mclk"),
        ("freq2_input", "1300000000"),
        ("pwm1", "51"),
        ("fan1_input", "1200"),
    ];
    let gpu = with_files(instinct("0000:05:00.0").pcie_link("32.0 GT/s PCIe", 16), ".", &own);
    machine.plug(with_files(gpu, "hwmon/hwmon4", &hwmon));
    machine.write("sys/module/amdgpu/version", "6.10.5\n");
    add_kfd_node(&machine, 2, 0x0500, 0x12ab_34cd_56ef_7890, &[]);
    assert_has(
        scan(&machine).only_gpu(),
        json!({
            "uuid": "GPU-12ab34cd56ef7890", "serial": "692251001234", "driver": "6.10.5",
            "model": "AMD Instinct MI300X OAM", "vbios": "113-M3000100-102", "architecture": "gfx942",
            "memory": 206_141_652_992_u64, "render_minor": 129, "sm_count": 38, "power_limit": 750.0,
            "util": 87, "memory_util": 0, "memory_used": 1_048_576, "temp": 61, "memory_temp": 54,
            "power": 412.5, "sm_clock": 2100, "memory_clock": 1300, "fan": 20, "fan_rpm": 1200,
            "pcie_gen": 4, "pcie_width": 8, "pcie_max_gen": 5, "processes": [],
        }),
    );
}

#[test]
fn both_of_intels_drivers_give_facts_and_samples() {
    let machine = Machine::new();
    let i915 = [
        ("drm/card0/lmem_total_bytes", "6442450944"),
        ("drm/card0/gt_act_freq_mhz", "2450"),
        ("hwmon/hwmon1/temp1_input", "47000"),
    ];
    let xe = [
        ("tile0/physical_vram_size_bytes", "0x300000000"),
        ("tile0/gt0/freq0/act_freq", "1200"),
        ("hwmon/hwmon2/temp2_label", "pkg"),
        ("hwmon/hwmon2/temp2_input", "39000"),
        ("hwmon/hwmon2/pwm1", "0"),
    ];
    machine.plug(with_files(arc("0000:03:00.0", "i915"), ".", &i915));
    machine.plug(with_files(arc("0000:09:00.0", "xe"), ".", &xe));
    let found = scan(&machine);
    assert_eq!(found.each("memory"), json!([6_u64 << 30, 12_u64 << 30]));
    assert_eq!(found.each("sm_clock"), json!([2450, 1200]));
    assert_eq!(found.each("temp"), json!([47, 39]));
    assert_eq!([found.each("util"), found.each("fan")], [json!([0, 0]), json!([null, null])]);
}

#[test]
fn intels_power_comes_from_its_energy_counter() {
    let (machine, server) = (Machine::new(), Server::start());
    let counter = "hwmon/hwmon2/energy1_input";
    machine.plug(PciDevice::new("0000:09:00.0", "8086:e20b", 0x0300).driver("xe").file(counter, 0));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::Power, &[Some(0)]);
    let mut microjoules = 0_u64;
    wait_until("some power", || {
        microjoules += 1_000_000;
        machine.write_device_file("0000:09:00.0", counter, microjoules);
        server.inspect(|got| got.latest(Metric::Power).unwrap()[0] > Some(0))
    });
}

#[test]
fn intels_power_limit_is_the_sustained_one_and_energy_may_be_on_channel_2() {
    let machine = Machine::new();
    let card = [
        ("power1_max", "190000000"),
        ("power1_rated_max", "200000000"),
        ("power1_cap", "380000000"),
    ];
    let gpu_alone =
        [("power1_cap", "380000000"), ("power2_max", "150000000"), ("energy2_input", "7000000")];
    machine.plug(with_files(arc("0000:03:00.0", "xe"), "hwmon/hwmon1", &card));
    machine.plug(with_files(arc("0000:09:00.0", "xe"), "hwmon/hwmon2", &gpu_alone));
    let found = scan(&machine);
    assert_eq!(found.each("power_limit"), json!([190.0, 150.0]));
    assert_eq!(found.each("power_limit_default"), json!([200.0, null]));
    assert_eq!(found.each("energy"), json!([null, 7.0]));
}

#[test]
fn a_discrete_intel_card_has_the_memory_that_opencl_gives() {
    let machine = Machine::new();
    machine.plug(arc("0000:00:02.0", "i915"));
    machine.plug(arc("0000:03:00.0", "xe"));
    let device = |address: [u32; 4], shared: u32| {
        opencl_gpu(
            0x8086,
            json!({"khr_address": address, "memory": 12_u64 << 30, "shares_host_memory": shared}),
        )
    };
    machine.install_opencl_driver(
        "libigdrcl.so",
        "Intel",
        json!([device([0, 0, 2, 0], 1), device([0, 3, 0, 0], 0)]),
    );
    assert_eq!(scan(&machine).each("memory"), json!([null, 12_u64 << 30]));
}

#[test]
fn a_card_in_survivability_mode_is_unresponsive() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.plug(arc("0000:03:00.0", "xe"));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_states(&[GpuState::Ok]);
    machine.write_device_file("0000:03:00.0", "survivability_mode", "Runtime");
    let inventory = server.wait_for_states(&[GpuState::Unresponsive]);
    assert_contains(inventory.gpus[0].state_reason(), "survivability mode");
}

#[test]
fn a_sensor_file_that_fails_is_named_and_one_that_is_absent_or_implausible_is_not() {
    let (machine, server) = (Machine::new(), Server::start());
    let (gpu, temp) = ("0000:05:00.0", "hwmon/hwmon1/temp1_input");
    machine.plug(instinct(gpu).file("gpu_busy_percent", 3).file(temp, 511_000));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::FailingSensors, &[Some(0)]);
    server.wait_for_samples(Metric::Temp, &[None]);

    machine.write_device_file(gpu, "gpu_busy_percent", "garbage");
    // Reading a folder gives an error.
    std::fs::remove_file(machine.device_folder(gpu).join(temp)).unwrap();
    std::fs::create_dir(machine.device_folder(gpu).join(temp)).unwrap();
    let both = Metric::Util.sensor_bit() | Metric::Temp.sensor_bit();
    server.wait_for_samples(Metric::FailingSensors, &[Some(both)]);
}

#[test]
fn sensors_are_found_again_in_another_hwmon_folder() {
    let (machine, server) = (Machine::new(), Server::start());
    machine.plug(arc("0000:09:00.0", "xe").file("hwmon/hwmon3/temp1_input", 41_000));
    let _agent = RunningAgent::start(&machine, &server, &[]);
    server.wait_for_samples(Metric::Temp, &[Some(41)]);
    machine.write_device_file("0000:09:00.0", "hwmon/hwmon7/temp1_input", 42_000);
    std::fs::remove_dir_all(machine.device_folder("0000:09:00.0").join("hwmon/hwmon3")).unwrap();
    server.wait_for_samples(Metric::Temp, &[Some(42)]);
}
