//! Clients that share no code with the server.

use std::{fs, path::Path, process::Command};

use gpuinv_drivers::{Machine, has_program, nvidia_uuid, skip, wait_until};
use serde_json::Value;

use super::Lab;
use crate::support::Running;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A program that has the server's address, its CA as a file, and a scheduler's token.
fn outsider(lab: &Lab, program: &str) -> Command {
    fs::write(lab.machine.path("ca.pem"), lab.site.text(&["ca"])).unwrap();
    let mut command = Command::new(program);
    command
        .current_dir(lab.machine.path(""))
        .env("GPUINV_SERVER", lab.site.address.as_ref().unwrap())
        .env("GPUINV_TOKEN", lab.site.create_token(&["--role", "scheduler"]))
        .env("GPUINV_CA", "ca.pem");
    command
}

/// Puts Python's stubs into the machine's folder. False if the test is to be skipped.
pub(super) fn generate_stubs(machine: &Machine) -> bool {
    let import = Command::new("python3").args(["-c", "import grpc, grpc_tools"]).output();
    if !import.is_ok_and(|import| import.status.success()) {
        skip("Python's grpcio and grpcio-tools");
        return false;
    }
    let generate = "python3 -m grpc_tools.protoc -I \"$0\" --python_out=. --grpc_python_out=. \"$0\"/gpuinv/v1/*.proto";
    let mut shell = Command::new("sh");
    shell.current_dir(machine.path("")).args(["-c", generate]).arg(repository().join("proto"));
    assert!(shell.status().unwrap().success());
    true
}

#[test]
fn the_python_example_survives_a_restart_and_moves_a_job_off_a_failed_gpu() {
    let mut lab = Lab::new(2, None);
    if !generate_stubs(&lab.machine) {
        return;
    }
    fs::write(lab.machine.path("busy"), "").unwrap();
    let scheduler = Running::start(
        outsider(&lab, "python3")
            .env("PYTHONPATH", ".")
            .arg(repository().join("examples/scheduler.py"))
            .args([
                "1:echo \"sees $CUDA_VISIBLE_DEVICES\"; while [ -e busy ]; do sleep 0.05; done",
                "1:exit 3",
            ]),
    );
    let wait_to_read = |text: &str| wait_until(text, || scheduler.log().contains(text));
    wait_to_read("listed 2 GPUs");
    wait_to_read(&format!("sees {}", nvidia_uuid(0)));
    wait_to_read("job 2 ended with status 3");

    lab.site.server = None;
    wait_to_read("watch broke off");
    lab.site.start_server();
    lab.machine.push("/nvml/gpus/0/xids", 79);
    wait_to_read(&format!("sees {}", nvidia_uuid(1)));
    fs::remove_file(lab.machine.path("busy")).unwrap();
    wait_to_read("job 1 ended with status 0");
    lab.site.rows_when(&["lease", "list"], |leases| leases.is_empty());
    assert_eq!(scheduler.log().matches("listed").count(), 1, "{}", scheduler.log());
}

#[test]
fn grpcurl_needs_no_proto_files() {
    if !has_program("grpcurl") {
        return;
    }
    let lab = Lab::new(1, None);
    let grpcurl = |options: &[&str], last: &str| {
        let mut command = outsider(&lab, "grpcurl");
        command.args(["-cacert", "ca.pem", "-authority", "gpuinv", "-expand-headers"]);
        command.args(["-H", "authorization: Bearer ${GPUINV_TOKEN}"]);
        command.args(options).args([lab.site.address.as_ref().unwrap(), last]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(grpcurl(&[], "list").contains("gpuinv.v1.SchedulerService\n"));
    let placed =
        grpcurl(&["-d", r#"{"demand": {"gpus_per_node": 1}}"#], "gpuinv.v1.SchedulerService/Place");
    let placed: Value = serde_json::from_str(&placed).unwrap();
    assert_eq!(placed["allotments"][0]["uuids"][0], nvidia_uuid(0));
}
