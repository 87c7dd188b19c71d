//! `gpuinv sync netbox`, against a mock.

use std::{fs, io::ErrorKind, net::TcpListener, process::Command};

use gpuinv_drivers::{Machine, PciDevice};
use serde_json::{Value, json};

use super::{
    fleets::demo,
    mock_netbox::{MockNetbox, TOKEN},
};
use crate::support::{Running, Site, complaint};

const SLOTS: [&str; 2] = ["0000:3b:00.0", "0000:af:00.0"];

fn command(site: &Site, url: &str) -> Command {
    let mut command = site.command("gpuinv");
    command.args(["sync", "netbox", "--url", url, "-o", "json"]);
    command.env("NETBOX_TOKEN", TOKEN).env_remove("NETBOX_TOKEN_FILE").env("NO_PROXY", "*");
    command
}

/// Returns each row's action and detail.
#[track_caller]
fn sync(site: &Site, netbox: &MockNetbox, flags: &[&str]) -> Vec<String> {
    let output = command(site, &netbox.url).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    rows.iter().map(|row| format!("{}: {}", text(&row["action"]), text(&row["detail"]))).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn with_devices<'a>(names: impl IntoIterator<Item = &'a str>) -> MockNetbox {
    let netbox = MockNetbox::start();
    for name in names {
        netbox.database().save("devices", &json!({"name": name})).unwrap();
    }
    netbox
}

/// Each module's device, bay, last digit of its serial, and status, in the order of their making.
fn modules(netbox: &MockNetbox) -> Vec<String> {
    let database = netbox.database();
    let describe = |module: &Value| {
        let device = database.get("devices", &module["device"]);
        let bay = database.get("module-bays", &module["module_bay"]);
        let bay = text(&bay["name"]);
        let bay = if bay.starts_with("Removed") { "removed" } else { &bay[9..11] };
        let (card, status) = (&text(&module["serial"])[12..], text(&module["status"]["value"]));
        format!("{} {bay} {card} {status}", text(&device["name"]))
    };
    database.rows("modules").iter().map(describe).collect()
}

struct Node {
    name: &'static str,
    machine: Machine,
    agent: Option<Running>,
}

impl Node {
    fn new(site: &Site, name: &'static str, cards: [u32; 2]) -> Self {
        let mut node = Self { name, machine: Machine::new(), agent: None };
        node.fit(site, cards);
        node
    }

    /// Starts the agent anew, with these cards.
    fn fit(&mut self, site: &Site, cards: [u32; 2]) {
        if let Some(agent) = self.agent.take() {
            agent.stop();
            SLOTS.iter().for_each(|slot| self.machine.unplug(slot));
            self.machine.set("/nvml/gpus", json!([]));
            self.machine.set("/opencl/libnvidia-opencl.so.1/platforms/0/devices", json!([]));
        }
        for (slot, card) in SLOTS.into_iter().zip(cards) {
            self.machine.add_nvidia_card(PciDevice::nvidia(slot), card);
        }
        self.agent = Some(site.start_agent(&self.machine, self.name));
        let serials = cards.map(|card| format!("165000{card:07}"));
        let filter = format!("node = {} and temp > 0", self.name);
        site.rows_when(&["gpus", "-w", &filter], |gpus| {
            gpus.iter().map(|gpu| text(&gpu["serial"])).eq(&serials)
        });
    }
}

#[test]
fn modules_follow_their_cards_through_pages_rate_limits_and_failures() {
    let site = Site::with_server(None);
    let (mut first, mut second) =
        (Node::new(&site, "a", [1, 2]), Node::new(&site, "b.hpc", [3, 4]));
    let netbox = with_devices(["switch", "storage", "A.example", "b"]);
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    netbox.database().public_url = format!("http://{}", elsewhere.local_addr().unwrap());
    netbox.database().is_throttled = true;

    let planned = sync(&site, &netbox, &["--dry-run"]);
    assert_eq!((planned.len(), netbox.database().writes.len()), (4, 0));
    assert_eq!(sync(&site, &netbox, &[]), planned);
    assert_eq!(
        modules(&netbox),
        ["A.example 3b 1 active", "A.example af 2 active", "b 3b 3 active", "b af 4 active"]
    );
    assert!(sync(&site, &netbox, &[]).is_empty());
    let tables = ["tags", "manufacturers", "module-types", "module-bays", "modules"];
    assert_eq!(netbox.database().writes, tables.map(|table| format!("POST {table}")));

    // Cards 1 and 3 are swapped, and 2 is replaced. Each run then fails after one write.
    let ids = Vec::from_iter(netbox.database().rows("modules").iter().map(|it| it["id"].clone()));
    for id in &ids {
        netbox.database().save("modules", &json!({"id": id, "asset_tag": id})).unwrap();
    }
    first.fit(&site, [3, 5]);
    second.fit(&site, [1, 4]);
    let mut runs = (0..10).map(|_| {
        let writes = netbox.database().writes.len();
        netbox.database().max_writes = Some(writes + 1);
        command(&site, &netbox.url).output().unwrap()
    });
    assert!(complaint(runs.next().unwrap(), 2).contains("500 Internal Server Error: The database"));
    assert!(runs.any(|run| run.status.success()));
    assert_eq!(
        modules(&netbox),
        [
            "b 3b 1 active",
            "A.example removed 2 decommissioning",
            "A.example 3b 3 active",
            "b af 4 active",
            "A.example af 5 active"
        ]
    );
    let rows = netbox.database().rows("modules");
    assert!(rows.iter().zip(&ids).all(|(module, id)| module["asset_tag"] == *id));
    assert_eq!(netbox.database().rows("module-bays").len(), 5);
    assert!(sync(&site, &netbox, &[]).is_empty());

    drop(second);
    site.rows_when(&["nodes", "-w", "stale"], |nodes| nodes.len() == 1);
    assert_eq!(sync(&site, &netbox, &[]), ["skip: it is stale"]);
    assert!(sync(&site, &netbox, &["a"]).is_empty());
    elsewhere.set_nonblocking(true).unwrap();
    assert_eq!(elsewhere.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_refused_module_holds_up_no_other_and_two_syncs_do_not_run_at_once() {
    let (site, netbox) = (Site::with_server(None), with_devices(["a"]));
    let _node = Node::new(&site, "a", [1, 2]);
    netbox.database().bad_serial = Some("1650000000001");
    let error = complaint(command(&site, &netbox.url).output().unwrap(), 2);
    assert!(error.contains("'1650000000001'") && error.contains("a validator objects"), "{error}");
    assert_eq!(modules(&netbox), ["a af 2 active"]);

    let lock = fs::File::open(site.machine.path("home/gpuinv/sync.lock")).unwrap();
    lock.lock().unwrap();
    assert!(complaint(command(&site, &netbox.url).output().unwrap(), 2).contains("another sync"));
}

#[test]
fn simulated_nodes_are_synced_only_on_request() {
    let site = demo();
    let nodes = site.rows(&["nodes", "-w", "simulated"]);
    let netbox = with_devices(nodes.iter().map(|node| text(&node["name"])));
    assert_eq!(sync(&site, &netbox, &[]), vec!["skip: it is simulated"; nodes.len()]);
    assert!(netbox.database().writes.is_empty());

    let rows = sync(&site, &netbox, &["--include-simulated"]);
    let added = rows.iter().filter(|row| row.starts_with("add")).count();
    assert!(added > 0 && added == netbox.database().rows("modules").len(), "{rows:?}");
}

#[test]
fn the_token_comes_from_a_file_and_errors_name_their_cause_without_it() {
    let (site, netbox) = (Site::with_server(None), MockNetbox::start());
    let file = site.machine.path("netbox.token");
    fs::write(&file, format!("{TOKEN}\r\n")).unwrap();
    let usual = || command(&site, &netbox.url);
    let from_file =
        usual().env("NETBOX_TOKEN", "old").arg("--netbox-token-file").arg(file).output();
    assert!(from_file.unwrap().status.success());
    for (command, cause) in [
        (usual().env_remove("NETBOX_TOKEN"), "set NETBOX_TOKEN"),
        (usual().env("NETBOX_TOKEN", "nbt_old.secret"), "403 Forbidden: Invalid token"),
        (usual().args(["--netbox-token-file", TOKEN]), "cannot read the file"),
        (&mut command(&site, &format!("{}/dcim", netbox.url)), "404 Not Found"),
        (&mut command(&site, "netbox.example"), "starts with https://"),
    ] {
        let said = complaint(command.output().unwrap(), 2);
        assert!(said.contains(cause) && !said.contains("secret"), "{said}");
    }
}
