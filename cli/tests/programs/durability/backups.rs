//! Backing up, restoring, and losing state on either side.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
};

use gpuinv_drivers::Machine;
use gpuinv_proto::v1::{
    ListEventsRequest, ListRequest, WatchRequest, history_service_client::HistoryServiceClient,
    scheduler_service_client::SchedulerServiceClient,
};
use gpuinv_test_postgres::Database;
use serde_json::Value;
use tonic::Code;

use crate::support::{Running, Site, complaint};

fn errand(site: &Site, arguments: &[&str]) -> std::process::Output {
    let mut command = site.command("gpuinv-server");
    command.envs(site.database.iter().map(|database| ("GPUINV_DATABASE", database.url())));
    command.current_dir(site.machine.path("")).args(arguments).output().unwrap()
}

/// A month of a small fleet, with a lease and a cordon, told to the site's server.
async fn populate(site: &Site) {
    gpuinv_sim::demo(&site.access(), 4).await.unwrap();
    site.text(&["lease", "acquire", "sim-hgx-01/0", "--ttl", "1d"]);
    site.text(&["cordon", "sim-a100-01", "--reason", "'; \u{1b} ü"]);
}

fn everything(site: &Site) -> Vec<Value> {
    [
        &["gpus", "-c", "node,pci,uuid,driver,state,cordon,leases"][..],
        &["gpus", "--at", "22h", "-c", "node,pci,uuid,driver"],
        &["events", "--kind", "gpu_added,gpu_replaced,changed,fault,cordoned,lease_acquired"],
        &["samples", "sim-hgx-01/5", "--since", "2d"],
        &["samples", "sim-amd-01", "--since", "3d", "--step", "1h"],
        &["report", "energy", "--since", "40d"],
        &["report", "usage", "--since", "40d"],
        &["token", "list", "--all"],
    ]
    .map(|arguments| {
        let mut rows = site.rows(arguments);
        // A period that ends now differs from one call to the next.
        for row in
            rows.iter_mut().filter(|_| arguments[0] == "report").filter_map(Value::as_object_mut)
        {
            row.retain(|name, _| name != "since" && name != "until");
        }
        rows.into()
    })
    .into()
}

async fn a_live_store_comes_back_whole(database: Option<Database>) {
    let site = Site::with_server(None);
    populate(&site).await;
    assert!(errand(&site, &["backup", "monday"]).status.success());
    let mut other = Site { database, ..Site::new() };
    assert!(
        errand(&other, &["restore", site.machine.path("monday").to_str().unwrap()])
            .status
            .success()
    );
    assert_eq!(other.machine.path("home/gpuinv").metadata().unwrap().mode() & 0o777, 0o700);
    other.start_server();
    other.token.clone_from(&site.token);
    assert_eq!(everything(&other), everything(&site));

    let mut scheduler = SchedulerServiceClient::new(site.access().connect().await.unwrap());
    let epoch = scheduler
        .list(ListRequest::default())
        .await
        .unwrap()
        .into_inner()
        .message()
        .await
        .unwrap()
        .unwrap()
        .epoch;
    let mut scheduler = SchedulerServiceClient::new(other.access().connect().await.unwrap());
    let watch =
        scheduler.watch(WatchRequest { after_revision: 1, epoch, ..WatchRequest::default() }).await;
    assert_eq!(
        watch.unwrap_err().code(),
        Code::OutOfRange,
        "a cursor from before a restore must list again"
    );
    let mut history = HistoryServiceClient::new(other.access().connect().await.unwrap());
    let request = ListEventsRequest { after_revision: 1, epoch, ..ListEventsRequest::default() };
    assert_eq!(history.list_events(request).await.unwrap_err().code(), Code::OutOfRange);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_store_comes_back_whole_in_sqlite() {
    a_live_store_comes_back_whole(None).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_live_store_comes_back_whole_in_postgres() {
    if let Some(database) = Database::create() {
        a_live_store_comes_back_whole(Some(database)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_that_is_ahead_of_its_server_is_not_set_back() {
    let site = Site::with_server(None);
    let mut history = HistoryServiceClient::new(site.access().connect().await.unwrap());
    let request = ListEventsRequest { after_revision: 99, follow: true, ..Default::default() };
    let mut parts = history.list_events(request).await.unwrap().into_inner();
    site.text(&["expect", "gpu1"]);
    for _ in 0..2 {
        let part = parts.message().await.unwrap().unwrap();
        assert_eq!((part.revision, part.events.len()), (99, 0));
    }
}

fn lease_revision(site: &Site) -> u64 {
    let lease = site.json(&["lease", "acquire", "gpu1/0"]);
    site.text(&["lease", "release", lease["id"].as_str().unwrap()]);
    lease["revision"].as_u64().unwrap()
}

#[test]
fn a_lease_after_a_restore_outranks_those_that_were_lost() {
    let mut site = Site::with_server(None);
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    let agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| !gpus.is_empty());
    drop(agent);
    assert!(errand(&site, &["backup", "monday"]).status.success());
    let by_hand = |site: &Site| {
        let folder = site.machine.path("home/gpuinv");
        // A log that outlives its database would be replayed into the copy.
        let _ = fs::remove_file(folder.join("gpuinv.sqlite-wal"));
        fs::copy(site.machine.path("monday"), folder.join("gpuinv.sqlite")).unwrap();
        errand(site, &["mark-restored"])
    };
    let by_restore = |site: &Site| errand(site, &["restore", "monday", "--replace"]);
    for put_back in [by_restore, by_hand] {
        let lost = (0..3).map(|_| lease_revision(&site)).max().unwrap();
        assert!(site.server.take().unwrap().stop().success());
        assert!(put_back(&site).status.success());
        site.start_server();
        assert!(lease_revision(&site) > lost);
    }
}

/// Changes one bit of `text` in an index, and leaves its table as it is.
fn with_a_wrong_index(file: &[u8], text: &[u8]) -> Vec<u8> {
    const INDEX_LEAF: u8 = 10;
    let (mut file, page_size) = (file.to_vec(), u16::from_be_bytes([file[16], file[17]]));
    let leaves = file.chunks_mut(page_size.into()).filter(|page| page[0] == INDEX_LEAF);
    for page in leaves {
        if let Some(at) = page.windows(text.len()).position(|found| found == text) {
            page[at] ^= 1;
            return file;
        }
    }
    panic!("no index has it")
}

#[test]
fn neither_backup_nor_restore_destroys_anything_unasked() {
    let mut site = Site::with_server(None);
    site.text(&["expect", "kept"]);
    assert!(errand(&site, &["backup", "monday"]).status.success());
    assert!(complaint(errand(&site, &["backup", "monday"]), 2).contains("exists"));
    assert!(
        complaint(errand(&site, &["restore", "monday", "--replace"]), 2)
            .contains("another server is using")
    );
    site.server = None;
    assert!(complaint(errand(&site, &["restore", "monday"]), 2).contains("add --replace"));
    let whole = fs::read(site.machine.path("monday")).unwrap();
    for damaged in [&whole[..whole.len() / 2], &with_a_wrong_index(&whole, b"kept"), b"", b"text"] {
        fs::write(site.machine.path("damaged"), damaged).unwrap();
        assert!(
            complaint(errand(&site, &["restore", "damaged", "--replace"]), 2)
                .contains("no whole backup")
        );
    }
    site.start_server();
    assert_eq!(site.rows(&["nodes"])[0]["name"], "kept");
}

#[test]
fn a_store_that_does_not_open_is_replaced_when_asked() {
    let mut site = Site::with_server(None);
    site.text(&["expect", "kept"]);
    assert!(errand(&site, &["backup", "monday"]).status.success());
    let file = site.machine.path("home/gpuinv/gpuinv.sqlite");
    let whole = fs::read(site.machine.path("monday")).unwrap();
    for damaged in [&whole[..whole.len() / 2], &[1; 8192]] {
        site.text(&["expect", "lost"]);
        assert!(site.server.take().unwrap().stop().success());
        fs::write(&file, damaged).unwrap();
        complaint(errand(&site, &["restore", "monday"]), 2);
        fs::write(file.with_extension("sqlite-wal"), [1; 8192]).unwrap();
        assert!(errand(&site, &["restore", "monday", "--replace"]).status.success());
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        site.start_server();
        assert_eq!(site.text(&["nodes", "-o", "hostlist"]), "kept\n");
    }
}

#[test]
fn a_store_that_is_a_link_is_restored_where_it_lies() {
    let mut site = Site::with_server(None);
    assert!(errand(&site, &["backup", "monday"]).status.success());
    site.text(&["expect", "lost"]);
    assert!(site.server.take().unwrap().stop().success());
    let (link, file) = (site.machine.path("home/gpuinv/gpuinv.sqlite"), site.machine.path("far"));
    fs::rename(&link, &file).unwrap();
    fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    assert!(errand(&site, &["restore", "monday", "--replace"]).status.success());
    assert_eq!((link.is_symlink(), file.metadata().unwrap().mode() & 0o777), (true, 0o640));
    site.start_server();
    assert!(site.rows(&["nodes"]).is_empty());
}

fn reporting(site: &Site) -> (Machine, Running) {
    let machine = Machine::new();
    machine.add_nvidia_gpu("0000:3b:00.0");
    let agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| !gpus.is_empty());
    (machine, agent)
}

#[test]
fn a_store_that_is_put_back_gets_again_what_the_spool_has() {
    let mut site = Site::with_server(None);
    assert!(errand(&site, &["backup", "before-the-node"]).status.success());
    let (machine, _agent) = reporting(&site);
    let before = site.rows_when(&["samples", "gpu1"], |samples| samples.len() > 3);
    site.server = None;
    assert!(errand(&site, &["restore", "before-the-node", "--replace"]).status.success());
    site.start_server();
    machine.set("/nvml/gpus/0/temp", 77);
    site.rows_when(&["gpus"], |gpus| gpus.first().is_some_and(|gpu| gpu["temp"] == 77));
    assert_eq!(site.rows(&["samples", "gpu1"])[..before.len()], before);
}

#[test]
fn an_agent_whose_state_was_wiped_is_heard_from_its_first_sample() {
    let site = Site::with_server(None);
    let (machine, agent) = reporting(&site);
    drop(agent);
    fs::remove_dir_all(machine.path("home/gpuinv/agent")).unwrap();
    machine.set("/nvml/gpus/0/temp", 77);
    let _agent = site.start_agent(&machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| gpus[0]["temp"] == 77);
    assert_eq!(site.rows(&["nodes"])[0]["lost_messages"], 0);
}

#[test]
fn a_cloned_state_folder_brings_nothing_of_the_other_node() {
    let mut site = Site::with_server(None);
    let (machine, agent) = reporting(&site);
    site.server = None;
    drop(agent);
    machine.unplug("0000:3b:00.0");
    machine.set("/nvml/gpus", Value::Array(Vec::new()));
    machine.unset("/opencl");
    machine.write("proc/sys/kernel/random/boot_id", "of another machine");
    site.start_server();
    let clone = site.start_agent(&machine, "clone");
    site.rows_when(&["nodes"], |nodes| nodes.len() == 2);
    assert_eq!(site.text(&["gpus", "clone", "-o", "json"]), "[]\n");
    assert!(clone.log().contains("this state folder was gpu1's"));
}
