use std::fs;

use gpuinv_drivers::Machine;
use serde_json::{Value, json};

use crate::{nvidia_machine, run};

const TWO_KERNELS: &str = "\
#include \"tile.h\"
__kernel void tiled(__global float *data) {
    __local float tile[TILE * SCALE];
    tile[get_local_id(0)] = data[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    data[get_global_id(0)] = tile[0];
}
__kernel void clear(__global float *data) { data[get_global_id(0)] = 0; }
";

fn with_pocl() -> Option<Machine> {
    Some(Machine::new()).filter(Machine::install_pocl)
}

#[test]
fn the_built_in_kernel_runs_on_pocl() {
    let Some(machine) = with_pocl() else { return };
    let result = &run(&machine, "check -o json").exits(0).json()[0];
    assert_eq!((&result["passed"], &result["verified"]), (&json!(true), &json!(true)));
    assert_eq!(result["kernels"][0]["local_memory"], 64 * 4);
    assert!(result["kernels"][0]["work_group_size"].as_u64() >= Some(1));
    assert!(run(&machine, "check").exits(0).out.lines().next().unwrap().ends_with(": success"));
}

#[test]
fn a_users_file_is_built_with_its_headers_and_options_however_it_was_saved() {
    let Some(machine) = with_pocl() else { return };
    fs::create_dir(machine.path("kernels")).unwrap();
    fs::write(machine.path("kernels/tile.h"), "#define TILE 32\n").unwrap();
    let from_windows = format!("\u{feff}{}", TWO_KERNELS.replace('\n', "\r\n"));
    fs::write(machine.path("kernels/two.cl"), [from_windows.as_bytes(), b"// caf\xe9"].concat())
        .unwrap();
    let ran = run(&machine, "check --source kernels/two.cl --options -DSCALE=3 -o json").exits(0);
    let kernels = ran.json()[0]["kernels"].as_array().unwrap().clone();
    let local = |name| &kernels.iter().find(|it| it["name"] == name).unwrap()["local_memory"];
    assert_eq!((local("tiled"), local("clear")), (&json!(32 * 3 * 4), &json!(0)));
}

#[test]
fn a_file_that_does_not_build_fails_with_the_compilers_log() {
    let Some(machine) = with_pocl() else { return };
    fs::write(machine.path("bad.cl"), "__kernel void bad(void) { misspelt = 1; }").unwrap();
    let text = run(&machine, "check --source bad.cl").exits(2).says("1 of 1 check failed").out;
    assert!(text.contains("failure: building gave CL_BUILD_PROGRAM_FAILURE"), "{text}");
    assert!(text.contains("its results are right") && text.contains("'misspelt'"), "{text}");
}

#[test]
fn a_file_of_functions_alone_passes_and_is_said_to_have_no_kernel() {
    let Some(machine) = with_pocl() else { return };
    fs::write(machine.path("library.cl"), "int twice(int a) { return 2 * a; }").unwrap();
    assert!(run(&machine, "check --source library.cl").exits(0).out.contains("has no kernel"));
}

#[test]
fn a_file_that_is_no_source_is_refused() {
    let machine = nvidia_machine(1);
    fs::write(machine.path("empty.cl"), "\n").unwrap();
    fs::write(machine.path("wide.cl"), b"\xff\xfe/\0/\0").unwrap();
    run(&machine, "check --source absent.cl").exits(2).says("absent.cl cannot be read");
    run(&machine, "check --source empty.cl").exits(2).says("empty.cl is empty");
    run(&machine, "check --source wide.cl").exits(2).says("save it as UTF-8");
}

#[test]
fn each_device_and_driver_fails_on_its_own() {
    let machine = nvidia_machine(2);
    machine.set("/opencl/libnvidia-opencl.so.1/platforms/0/devices/0/faults/*", "crash");
    machine.install_opencl_driver("libbroken.so", "Broken", json!([]));
    machine.set("/opencl/libbroken.so/faults/*", "crash");
    let results = run(&machine, "check -o json").exits(2).says("3 of 3 checks failed").json();
    let errors: Vec<&Value> = results.as_array().unwrap().iter().map(|it| &it["error"]).collect();
    let expected = [
        "libnvidia-opencl.so.1 crashed (SIGSEGV)",
        "creating a context gave CL_DEVICE_NOT_AVAILABLE: error -2",
        "libbroken.so crashed (SIGSEGV)",
    ];
    assert_eq!(errors, expected);
    assert_eq!(results[0].get("build_log"), Some(&Value::Null));
}

#[test]
fn no_device_is_not_a_success() {
    run(&Machine::new(), "check").exits(1).says("there is no OpenCL device");
}
