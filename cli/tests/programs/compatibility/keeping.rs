//! Writes this version's folder. The store gets every kind of record, block and rollup.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use gpuinv_drivers::{Machine, PciDevice, wait_until};
use gpuinv_model::time::{DAY, now_ms, rfc3339};
use gpuinv_proto::v1::{
    DeclarePodsRequest, DeclaredPod, NodePods, job_service_client::JobServiceClient,
};
use gpuinv_test_postgres::Database;
use serde_json::{Value, json};

use super::{
    answers, names,
    release::{NODE, Release, copy, files, output_of},
};
use crate::{
    receiver::Receiver,
    support::{Site, program},
};

/// The fewest that have each shape of server but one.
const DEMO_NODES: u32 = 6;
/// The others are deleted after 30 days.
const LASTING_EVENTS: &str = "node_added,gpu_added,gpu_missing,gpu_returned,gpu_moved,gpu_replaced,\
    changed,fault,finding_opened,finding_closed,expected,retired,cordoned,uncordoned,\
    rule_changed,diag";
/// The others depend on when a job that has not ended is asked for.
const JOB_COLUMNS: &str = "--columns job,kind,name,user,account,nodes,gpus,start,gpu_hours,util,\
    sm_active,memory_peak,energy_kwh,faults";
const COMMANDS: [&str; 13] = [
    "label gpu1 rack=a3",
    "label gpu1/1 owner=ann",
    "rule add old_driver --where driver<550 --severity warning",
    "cordon sim-hgx-01/2 --reason replaced --until-verified",
    "expect gpu[1-2] --gpus 2",
    "cordon gpu1/0 --reason fan",
    "cordon sim-amd-01 --reason firmware",
    "cordon sim-hgx-02 --reason firmware --for 3650d",
    "uncordon sim-amd-01",
    "retire sim-hgx-03/4 --reason returned",
    "token create --role scheduler --name slurm --expires 36500d",
    "token create --role join --name old --node gpu[1-2] --rejoin",
    "token revoke old",
];

#[test]
#[ignore = "run once for each release; see docs/compatibility.md"]
fn keep_this_version() {
    let release = Release::begin(env!("CARGO_PKG_VERSION"));
    fs::write(release.path("api.binpb"), gpuinv_proto::DESCRIPTOR).unwrap();
    keep_stored_descriptor(&release);
    let names = names::of_this_version().into_iter().map(|name| name + "\n");
    fs::write(release.path("names.txt"), names.collect::<String>()).unwrap();

    let (machine, mut site) = (machine(), Site::new());
    // Its posts are never taken, so the store keeps a place among the events.
    let receiver = Receiver::new();
    site.start_server_with(&["--webhook", &receiver.url()]);
    let agent = site.start_agent(&machine, NODE);
    let stored_ms = fill_store(&site, &machine);
    assert!(site.server.take().unwrap().stop().success());
    fill_spool(&machine);
    assert!(agent.stop().success());
    let spooled_ms = now_ms();

    output_of(site.command("gpuinv-server").arg("backup").arg(release.path("store.sqlite")));
    copy(&site.machine.path("home/gpuinv/admin.token"), &release.path("admin.token"));
    copy(&machine.path("home/gpuinv/agent"), &release.path("agent-state"));
    move_to_another_boot(&release.path("agent-state"));
    keep_postgres_dump(&release);
    keep_recording(&release, &site, &machine);
    keep_answers(&release, stored_ms, spooled_ms);
}

/// In its own boot a run is dated by a new measurement of the clock, so its times would vary.
fn move_to_another_boot(state: &Path) {
    // The spool's module gives the format of a manifest.
    const BOOT: Range<usize> = 40..48;
    for file in files(&state.join("runs")) {
        let mut manifest = fs::read(&file).unwrap();
        manifest[BOOT].fill(0);
        let (body, checksum) = manifest.split_last_chunk_mut().unwrap();
        *checksum = crc32fast::hash(body).to_le_bytes();
        fs::write(file, manifest).unwrap();
    }
    let is_job = |file: &PathBuf| file.file_name().unwrap().as_encoded_bytes().starts_with(b"job-");
    for file in files(state).into_iter().filter(is_job) {
        let mut job: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        job["boot"] = 0.into();
        fs::write(file, job.to_string()).unwrap();
    }
}

/// `.ci/scheduler-tools` checks later versions of the stored messages against this. It needs `buf`.
fn keep_stored_descriptor(release: &Release) {
    let mut buf = Command::new("buf");
    buf.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    buf.args(["build", "--config", "server/stored/buf.yaml", "--exclude-source-info", "--output"]);
    output_of(buf.arg(release.path("stored.binpb")));
}

fn machine() -> Machine {
    let machine = Machine::new();
    machine.add_nvidia_gpu("0000:3b:00.0");
    machine.add_nvidia_gpu("0000:5e:00.0");
    machine.push("/nvml/gpus/0/processes", json!({"pid": 40}));
    machine
}

/// Returns a time up to which the store has all that happened.
fn fill_store(site: &Site, machine: &Machine) -> i64 {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    drop(runtime.block_on(gpuinv_sim::demo(&site.access(), DEMO_NODES)).unwrap());
    site.rows_when(&["gpus", "--where", "node = gpu1 and busy"], |gpus| gpus.len() == 1);
    machine.push("/nvml/gpus/1/xids", 119);
    site.rows_when(&["health", NODE], |findings| findings.len() == 1);
    site.text(&["resolve", NODE, "--accept"]);
    let lease = site.json(&["lease", "acquire", "sim-hgx-01/0", "sim-mig-01/0", "--key", "job"]);
    site.text(&["lease", "renew", lease["id"].as_str().unwrap(), "--ttl", "30d"]);
    for command in COMMANDS {
        site.text(&Vec::from_iter(command.split(' ')));
    }
    let list = site.machine.path("delivery.csv");
    fs::write(&list, "serial,warranty end\n1650009999999,2030-01-31\n").unwrap();
    site.text(&["import", list.to_str().unwrap()]);
    runtime.block_on(declare_pod(site));
    run_prolog(machine, "4711");
    site.rows_when(&["jobs", NODE, "--where", "gpu_hours > 0 and account is known"], |jobs| {
        jobs.iter().any(|job| job["job"] == "4711")
    });
    let silent = ["health", "--all", "--rule", "node_stale"];
    site.rows_when(&silent, |findings| findings.len() == DEMO_NODES as usize);
    site.text(&["rename", "sim-amd-01", "sim-instinct-01"]);
    site.rows_when(&["health", "--all", "--rule", "node_absent"], |findings| findings.len() == 2);
    let stored_ms = now_ms();
    site.rows_when(&["samples", NODE, "--since", &rfc3339(stored_ms)], |rows| !rows.is_empty());
    stored_ms
}

async fn declare_pod(site: &Site) {
    let pod = DeclaredPod {
        uid: "7e57".to_owned(),
        name: Some("trainer".to_owned()),
        namespace: Some("team".to_owned()),
        gpus: vec![site.rows(&["gpus", "gpu1/0"])[0]["uuid"].as_str().unwrap().to_owned()],
        since_ms: None,
    };
    let nodes = vec![NodePods { node: NODE.to_owned(), pods: vec![pod] }];
    let mut jobs = JobServiceClient::new(site.access().connect().await.unwrap());
    jobs.declare_pods(DeclarePodsRequest { nodes }).await.unwrap();
}

fn run_prolog(machine: &Machine, job: &str) {
    let mut prolog = machine.command(program("gpuinv-agent"));
    prolog.args(["job", "start", "--state-dir"]).arg(machine.path("home/gpuinv/agent"));
    prolog.envs([("SLURM_JOB_ID", job), ("SLURM_JOB_GPUS", "1"), ("SLURM_JOB_USER", "alice")]);
    prolog.env("SLURM_JOB_ACCOUNT", "physics").env("SLURM_CONF", machine.path("slurm.conf"));
    output_of(&mut prolog);
}

fn fill_spool(machine: &Machine) {
    run_prolog(machine, "4712");
    machine.set("/nvml/gpus/0/temp", 50);
    machine.push("/nvml/gpus/1/xids", 13);
    let spool = machine.path("home/gpuinv/agent/spool");
    let bytes = || files(&spool).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    let before = bytes();
    wait_until("some ticks in the spool", || bytes() > before + 2000);
}

fn keep_postgres_dump(release: &Release) {
    let database = Database::create().expect("a release needs TEST_POSTGRES_URL");
    let (url, site) = (database.url(), Site { database: Some(database), ..Site::new() });
    release.restore(&site);
    let dump = output_of(Command::new("pg_dump").args(["--no-owner", "--no-privileges", &url]));
    // Only the newest psql knows these.
    let is_portable =
        |line: &&str| !["\\restrict", "\\unrestrict"].iter().any(|it| line.starts_with(it));
    let dump: String = dump.split_inclusive('\n').filter(is_portable).collect();
    fs::write(release.path("store.postgres.sql"), dump).unwrap();
}

/// It has each kind of observation.
fn keep_recording(release: &Release, site: &Site, machine: &Machine) {
    let link = json!({"active": true, "bus_id": "00000000:5E:00.0", "remote_type": 0});
    machine.set("/nvml/gpus/0/nvlinks", json!([link]));
    machine.set("/nvml/gpus/1/mig", true);
    let mig_device = json!({
        "name": "NVIDIA H100 MIG 1g.10gb", "uuid": "MIG-5eed0000-1111-2222-3333-444455556666",
        "sm_count": 16, "memory": 9984_u64 << 20, "gpu_instance": 7, "compute_instance": 0,
    });
    machine.push("/nvml/gpus/1/mig_devices", mig_device);
    machine.write("proc/40/comm", "python\n");
    machine.plug(
        PciDevice::new("0000:05:00.0", "1002:74a1", 0x1200)
            .driver("amdgpu")
            .file("gpu_busy_percent", 87),
    );
    machine.plug(
        PciDevice::new("0000:20:00.0", "15b3:1021", 0x0207)
            .driver("mlx5_core")
            .file("infiniband/mlx5_0/ports/1/state", "4: ACTIVE")
            .file("infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)")
            .file("infiniband/mlx5_0/ports/1/counters/link_downed", 1),
    );
    let properties = "simd_count 152\nsimd_per_cu 4\nvendor_id 4098\nlocation_id 1280\ndomain 0\n";
    machine.write("sys/class/kfd/kfd/topology/nodes/2/properties", properties);
    let mut record = site.command_on(machine, "gpuinv-agent");
    output_of(record.args(["record", "--anonymize"]).arg(release.path("recording.json")));
    let mut scanned = release.scan(&Machine::new());
    // The rest tells of the program that replays it.
    scanned[0].as_object_mut().unwrap().retain(|name, _| ["gpus", "sources"].contains(&&**name));
    answers::keep(&release.path("answers/recording.jsonl"), "scan", &scanned);
}

/// No answer may depend on when it is asked for.
fn keep_answers(release: &Release, stored_ms: i64, spooled_ms: i64) {
    let site = release.on_sqlite(Site::new());
    let keep = |name: &str, question: &str, rows: &[Value]| {
        answers::keep(&release.path(&format!("answers/{name}.jsonl")), question, rows);
    };
    let [start, stored, spooled] = [stored_ms - 2 * DAY, stored_ms, spooled_ms].map(rfc3339);
    let period = format!("--since {start} --until {stored}");
    let replaced = &site.rows(&["events", "--kind", "gpu_replaced"])[0]["old"];
    let month = format!("--since {} --until {stored}", rfc3339(stored_ms - 30 * DAY));
    let everywhere = "--where node~sim --columns util,memory_used,temp,power,energy,throttle";
    // The lease comes first, since it ends a minute after the start.
    let questions = [
        "lease list".to_owned(),
        format!("nodes --at {stored}"),
        format!("gpus --at {stored}"),
        format!("health --all --at {stored}"),
        format!("events --kind {LASTING_EVENTS} {period}"),
        format!("diff {} {stored}", rfc3339(stored_ms - DAY * 7 / 8)),
        format!("show {}", replaced.as_str().unwrap()),
        format!("samples {NODE}/0 {period}"),
        format!("samples {everywhere} --step 719m {period}"),
        format!("samples {everywhere} --step 12h {period}"),
        format!("samples sim-hgx-01 --step 1d {period}"),
        format!("report summary --at {stored}"),
        format!("report versions --at {stored}"),
        format!("report utilization --by node {period}"),
        format!("report energy --by node {period}"),
        "token list --all".to_owned(),
        "rule list".to_owned(),
        "import --waiting".to_owned(),
        format!("ports --at {stored}"),
        format!("samples sim-hgx-01 --ports --step 719m {period}"),
        format!("samples sim-mig-01 --mig --step 12h {period}"),
        format!("jobs --where kind!=lease --sort start,job,user {JOB_COLUMNS} {period}"),
        format!("report usage --by kind,account,user {month}"),
        format!("report failures {month}"),
        format!("report availability --by node {month}"),
    ];
    for (number, question) in (1..).zip(questions) {
        let name = format!("store/{number:02}-{}", question.split(' ').next().unwrap());
        let rows = answers::ask(&site, &question);
        // Other wording is stored, and so must stay.
        let rows = if question.starts_with("diff") { without("summary", rows) } else { rows };
        keep(&name, &question, &rows);
    }

    release.deliver_spool(&site);
    let period = format!("--since {stored} --until {spooled}");
    let question = format!("samples {NODE} {period}");
    let samples = answers::ask(&site, &question);
    assert!(samples.iter().any(|sample| sample["temp"] == 50));
    keep("spool/samples", &question, &samples);
    let question = format!("jobs {NODE} --where job=4712 --columns job,user,account,gpus");
    keep("spool/jobs", &question, &answers::ask(&site, &question));
    let question = format!("events {NODE} --kind fault {period}");
    // It depends on what else the server has noticed by then.
    keep("spool/events", &question, &without("revision", answers::ask(&site, &question)));
}

fn without(field: &str, mut rows: Vec<Value>) -> Vec<Value> {
    rows.iter_mut().for_each(|row| drop(row.as_object_mut().unwrap().shift_remove(field)));
    rows
}
