//! Two servers on one PostgreSQL.

use gpuinv_drivers::{Machine, wait_until};
use gpuinv_proto::{
    Access,
    v1::{WatchRequest, scheduler_service_client::SchedulerServiceClient},
};
use gpuinv_test_postgres::Database;

use super::another_server;
use crate::support::{Running, Site, complaint};

fn two_servers() -> Option<(Site, Running, String)> {
    let site = Site::with_server(Some(Database::create()?));
    let (second, address) = another_server(&site, &site.database.as_ref()?.url(), "127.0.0.1:0");
    Some((site, second, address))
}

#[tokio::test]
async fn agents_watches_and_leases_carry_on_when_one_is_killed() {
    let Some((mut site, _second, address)) = two_servers() else { return };
    let both = format!("{},{address}", site.address.as_ref().unwrap());
    let access = Access::new(
        both.split(',').map(|address| address.parse().unwrap()).collect(),
        site.access().token,
    );
    site.address = Some(both);
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    let _agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| !gpus.is_empty());
    let lease = site.json(&["lease", "acquire", "gpu1/0"]);
    let id = lease["id"].as_str().unwrap();
    let request = WatchRequest {
        filter: "leased".into(),
        after_revision: lease["revision"].as_u64().unwrap(),
        epoch: 0,
    };
    let mut scheduler = SchedulerServiceClient::new(access.connect().await.unwrap());
    let mut changes = scheduler.watch(request.clone()).await.unwrap().into_inner();

    site.server = None;
    while changes.message().await.is_ok_and(|change| change.is_some()) {}
    site.text(&["lease", "renew", id]);
    site.text(&["lease", "release", id]);
    let mut changes = scheduler.watch(request).await.unwrap().into_inner();
    while changes.message().await.unwrap().unwrap().removed.is_empty() {}
    site.machine.set("/nvml/gpus/0/temp", 77);
    site.rows_when(&["gpus"], |gpus| gpus[0]["temp"] == 77);
    assert_eq!(site.rows(&["nodes"])[0]["lost_messages"], 0);
}

#[test]
fn what_is_written_on_one_is_read_on_the_other_and_so_are_tokens() {
    let Some((site, _second, second)) = two_servers() else { return };
    let token = site.create_token(&["--role", "reader"]);
    let read = || site.run(&["nodes", "-o", "hostlist", "--server", &second, "--token", &token]);
    site.text(&["expect", "gpu[1-4]"]);
    assert_eq!(read().stdout, b"gpu[1-4]\n");
    site.text(&["token", "revoke", &token]);
    wait_until("the other server to refuse it", || !read().status.success());
    assert!(complaint(read(), 2).contains("revoked"));
}

#[test]
fn one_name_cannot_be_two_machines_on_two_servers() {
    let Some((mut site, _second, second)) = two_servers() else { return };
    let _first = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["nodes"], |nodes| nodes.len() == 1);
    site.address = Some(second);
    let machine = Machine::new();
    let other = site.start_agent(&machine, "gpu1");
    wait_until("the refusal", || other.log().contains("another agent is connected as gpu1"));
}

#[test]
fn readiness_follows_the_database() {
    let Some(database) = Database::create() else { return };
    let site = Site::with_server(Some(database));
    let ready = || {
        site.command("gpuinv-server")
            .args(["ready", "--listen", site.address.as_ref().unwrap()])
            .output()
            .unwrap()
    };
    assert!(ready().status.success());
    site.database.as_ref().unwrap().set_reachable(false);
    wait_until("the server not to be ready", || !ready().status.success());
    assert!(complaint(ready(), 2).contains("the database is down"));
    site.database.as_ref().unwrap().set_reachable(true);
    wait_until("the server to be ready", || ready().status.success());
}
