//! A server that runs, and whose database half works.

use std::process::Command;

use gpuinv_drivers::{WallClock, wait_for, wait_until};
use gpuinv_model::time::{SECOND, now_ms};
use gpuinv_proto::v1::{ListRequest, scheduler_service_client::SchedulerServiceClient};
use gpuinv_test_postgres::{Cluster, Database};
use serde_json::Value;
use tonic::Code;

use super::{
    FULL_DISK, another_server,
    proxy::{Proxy, Wire},
};
use crate::support::{Running, Site, complaint};

fn with_node(database: &str, clock: &WallClock) -> (Site, Running) {
    let mut site = Site::new();
    site.start_faulty_server(database, clock);
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    let agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["gpus", "-w", "available"], |gpus| gpus.len() == 1);
    (site, agent)
}

async fn assert_unwritable(site: &Site, cause: &str) {
    wait_until("the cause in the log", || site.server_log().contains(cause));
    assert!(!site.is_ready());
    let check = site.run(&["health", "--check"]);
    let said = String::from_utf8(check.stdout).unwrap();
    assert_eq!(check.status.code(), Some(2));
    assert!(said.contains("the server: cannot write to its database"), "{said}");

    let gpus = site.rows_when(&["gpus"], |gpus| gpus[0]["stale"] == true);
    assert_eq!((&gpus[0]["available"], &gpus[0]["health"]), (&false.into(), &"warning".into()));
    assert!(complaint(site.run(&["place", "--gpus", "1"]), 2).contains("cannot tell what is free"));
    let mut scheduler = SchedulerServiceClient::new(site.access().connect().await.unwrap());
    assert_eq!(scheduler.list(ListRequest::default()).await.unwrap_err().code(), Code::Unavailable);
}

fn assert_recovers(site: &Site) {
    wait_until("the server to be ready", || site.is_ready());
    site.rows_when(&["nodes"], |nodes| nodes[0]["gpus_available"] == 1);
    assert_eq!(site.rows(&["nodes"])[0]["lost_messages"], 0);
}

#[tokio::test]
async fn a_server_whose_disk_is_full_says_so_and_offers_nothing() {
    let clock = WallClock::default();
    let (site, _agent) = with_node("", &clock);
    site.server.as_ref().unwrap().limit_file_size(FULL_DISK);
    assert_unwritable(&site, "disk I/O error").await;
    site.server.as_ref().unwrap().limit_file_size(None);
    assert_recovers(&site);
}

#[tokio::test]
async fn a_read_only_database_is_told_of_and_its_sessions_are_left_when_it_is_well() {
    let (Some(cluster), clock) = (Cluster::start(), WallClock::default()) else { return };
    let (site, _agent) = with_node(&cluster.url(), &clock);
    // Unlike the server's own setting, this one stays with each session that begins under it.
    cluster.execute("ALTER ROLE gpuinv SET default_transaction_read_only = on");
    cluster.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'gpuinv%'");
    assert_unwritable(&site, "read-only transaction").await;
    cluster.execute("SET TRANSACTION READ WRITE; ALTER ROLE gpuinv RESET ALL");
    assert_recovers(&site);
}

#[test]
fn writes_resume_when_the_open_connections_go_silent() {
    let (Some(cluster), clock) = (Cluster::start(), WallClock::default()) else { return };
    let proxy = Proxy::to(format!("127.0.0.1:{}", cluster.port));
    let (site, _agent) =
        with_node(&format!("postgres://gpuinv@{}/postgres", proxy.address), &clock);
    proxy.silence();
    wait_until("a write", || site.run(&["label", "gpu1", "a=b"]).status.success());
    assert_recovers(&site);
    wait_until("a read of the past", || site.run(&["events"]).status.success());
}

#[test]
fn after_a_failover_that_loses_commits_leases_still_fence_and_followers_are_told() {
    let (Some(cluster), clock) = (Cluster::start(), WallClock::default()) else { return };
    let (site, _agent) = with_node(&cluster.url(), &clock);
    let lease = || {
        let output = site.run(&["lease", "acquire", "gpu1/0", "-o", "json"]);
        let lease: Value = serde_json::from_slice(&output.stdout).ok()?;
        site.text(&["lease", "release", lease["id"].as_str()?]);
        lease["revision"].as_u64()
    };
    cluster.make_standby();
    let follower = Running::start(site.command("gpuinv").args(["events", "--follow"]));
    let before = (0..5).map(|_| lease().unwrap()).max().unwrap();
    wait_until("the follower to see the leases", || {
        follower.log().matches("released").count() == 5
    });
    cluster.fail_over();
    assert!(wait_for("a lease", lease) > before);
    assert!(site.server_log().contains("has lost commits"));
    wait_until("the follower to be told", || follower.log().contains("restored"));
    assert_recovers(&site);
}

#[test]
fn a_failover_that_loses_renewals_gives_the_holder_its_grace() {
    let (Some(cluster), clock) = (Cluster::start(), WallClock::default()) else { return };
    let (site, _agent) = with_node(&cluster.url(), &clock);
    let lease = site.json(&["lease", "acquire", "gpu1/0", "--ttl", "8s"]);
    let renew = || {
        site.run(&["lease", "renew", lease["id"].as_str().unwrap(), "--ttl", "1h"]).status.success()
    };
    cluster.make_standby();
    let lapsed_ms = now_ms() + 17 * SECOND;
    assert!(renew());
    wait_until("the copy's lease to be past its grace", || now_ms() > lapsed_ms);
    cluster.fail_over();
    wait_until("a renewal", renew);
    assert_eq!(site.text(&["events", "--kind", "lease_ended", "-o", "jsonl"]), "");
}

#[test]
fn clients_leave_a_server_that_has_lost_its_database() {
    let (Some(cluster), clock) = (Cluster::start(), WallClock::default()) else { return };
    let (mut site, _agent) = with_node(&cluster.url(), &clock);
    let proxy = Proxy::to(format!("127.0.0.1:{}", cluster.port));
    let (first, address) = another_server(
        &site,
        &format!("postgres://gpuinv@{}/postgres", proxy.address),
        "127.0.0.1:0",
    );
    site.address = Some(format!("{address},{}", site.address.unwrap()));
    let waiting = ["lease", "acquire", "gpu1/0", "--wait"];
    let held = site.json(&waiting);
    let waiter = Running::start(site.command("gpuinv").args(waiting));
    wait_until("the waiter", || waiter.log().contains("waiting"));
    proxy.set(Wire::Cut);
    wait_until("the outage", || first.log().contains("cannot write"));
    site.text(&["lease", "release", held["id"].as_str().unwrap()]);
    site.rows_when(&["lease", "list"], |leases| leases.len() == 1);
}

#[test]
fn a_failing_delete_leaves_the_server_ready_and_a_failing_retirement_changes_nothing() {
    let (Some(cluster), clock) = (Cluster::start(), WallClock::default()) else { return };
    let (mut site, agent) = with_node(&cluster.url(), &clock);
    drop(agent);
    cluster.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''refused''; END';
         CREATE TRIGGER a BEFORE DELETE ON blocks EXECUTE FUNCTION refuse();
         CREATE TRIGGER b BEFORE INSERT ON tokens EXECUTE FUNCTION refuse()",
    );
    site.start_faulty_server(&cluster.url(), &clock);
    wait_until("the failure", || site.server_log().contains("cannot delete old data"));
    wait_until("the server to be ready", || site.is_ready());

    site.rows_when(&["nodes"], |nodes| nodes[0]["stale"] == true);
    assert!(complaint(site.run(&["retire", "gpu1"]), 2).contains("refused"));
    assert_eq!(site.rows(&["nodes"]).len(), 1);
    cluster.execute("DROP TRIGGER b ON tokens");
    wait_until("the server to be ready", || site.is_ready());
    site.text(&["retire", "gpu1"]);
    let tokens = site.rows(&["token", "list", "--all"]);
    let credential = tokens.iter().find(|token| token["name"] == "gpu1").unwrap();
    assert!(credential.to_string().contains("revoked"), "{credential}");
}

#[test]
fn a_node_that_reboots_is_taken_while_its_old_connection_looks_open() {
    let site = Site::with_server(None);
    let proxy = Proxy::to(site.address.clone().unwrap());
    let boot = |boot_id: &str| {
        site.machine.write("proc/sys/kernel/random/boot_id", boot_id);
        let mut agent = site.command("gpuinv-agent");
        let agent = Running::start(agent.args([
            "run",
            "--name=gpu1",
            "--interval=1h",
            "--server",
            &proxy.address,
        ]));
        site.rows_when(&["nodes"], |nodes| nodes.iter().any(|node| node["boot_id"] == boot_id));
        agent
    };
    let before = boot("first");
    proxy.silence();
    drop(before);
    assert!(!boot("second").log().contains("another agent"));
}

#[test]
fn a_second_machine_with_a_nodes_name_is_a_finding() {
    let clock = WallClock::default();
    let (site, _agent) = with_node("", &clock);
    let machine = gpuinv_drivers::Machine::new();
    let _other = site.start_agent(&machine, "gpu1");
    let findings =
        site.rows_when(&["health", "--rule", "name_conflict"], |findings| findings.len() == 1);
    assert!(findings[0]["evidence"].as_str().unwrap().contains("127.0.0.1 is being refused"));
}

#[test]
fn no_store_is_upgraded_under_an_older_server() {
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/../compatibility/0.1.0/store");
    let site = Site::new();
    let folder = site.machine.path("home/gpuinv");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::copy(format!("{release}.sqlite"), folder.join("gpuinv.sqlite")).unwrap();
    let admin_token = |database: &str| {
        site.command("gpuinv-server")
            .env("GPUINV_DATABASE", database)
            .arg("admin-token")
            .output()
            .unwrap()
    };
    let lock = std::fs::File::create(folder.join("server.lock")).unwrap();
    lock.lock().unwrap();
    assert!(complaint(admin_token(""), 2).contains("an older gpuinv server is using"));
    lock.unlock().unwrap();
    assert!(admin_token("").status.success());

    let Some(database) = Database::create() else { return };
    let psql = |arguments: &[&str]| {
        let mut psql = Command::new("psql");
        psql.env("PGAPPNAME", "gpuinv").args(["--no-psqlrc", &database.url()]).args(arguments);
        psql
    };
    assert!(
        psql(&["--file", &format!("{release}.postgres.sql")]).output().unwrap().status.success()
    );
    let mut older = Running::start(&mut psql(&[
        "--command",
        "\\warn connected now",
        "--command",
        "SELECT pg_sleep(90)",
    ]));
    older.word_after("connected ");
    assert!(complaint(admin_token(&database.url()), 2).contains("an older gpuinv server is using"));
}
