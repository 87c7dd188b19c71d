//! Making, using and ending tokens.

use std::fs;

use gpuinv_drivers::wait_until;
use gpuinv_proto::v1::{WatchRequest, scheduler_service_client::SchedulerServiceClient};
use tonic::Code;

use super::{assert_secret, run_as};
use crate::support::{Site, complaint};

#[test]
fn no_token_is_stored_or_logged_and_secret_files_are_the_owners_alone() {
    let mut site = Site::new();
    site.start_server_with(&["--log-format", "json"]);
    let made = site.create_token(&["--role", "reader", "--name", "grafana"]);
    let folder = site.machine.path("home/gpuinv");
    let store = ["gpuinv.sqlite", "gpuinv.sqlite-wal"].map(|name| folder.join(name));
    let log = site.server.as_ref().unwrap().log();
    store.iter().chain([&folder.join("admin.token")]).for_each(assert_secret);
    assert!(log.lines().all(|line| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].is_string()
    }));
    assert!(log.contains("(grafana)") && !log.contains("gpuinv_"), "{log}");
    let stored: String = store
        .iter()
        .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned())
        .collect();
    assert!(stored.contains("grafana") && !stored.contains(&made[7..30]));
    let mistyped = complaint(run_as(&site, &made[..made.len() - 1], &["nodes"]), 2);
    assert!(mistyped.contains("copy all of it") && !mistyped.contains(&made[7..30]));
}

#[test]
fn a_token_is_not_shown_to_another_stores_server() {
    let (site, other) = (Site::with_server(None), Site::with_server(None));
    let said = complaint(run_as(&site, other.token.as_ref().unwrap(), &["nodes"]), 2);
    assert!(
        said.contains("made by another gpuinv store") && said.contains("belong together"),
        "{said}"
    );
}

#[tokio::test]
async fn revoking_and_expiring_end_open_streams() {
    let site = Site::with_server(None);
    for (flags, revoke) in [(&["--name", "slurm"], true), (&["--expires", "5s"], false)] {
        let token = site.create_token(&[&["--role", "scheduler"], &flags[..]].concat());
        let connection = site.access().with_token(token.parse().ok()).connect().await.unwrap();
        let mut client = SchedulerServiceClient::new(connection);
        let watch = async {
            let mut changes = client.watch(WatchRequest::default()).await?.into_inner();
            if revoke {
                changes.message().await?;
                site.text(&["token", "revoke", "slurm"]);
            }
            while changes.message().await?.is_some() {}
            Ok::<_, tonic::Status>(())
        };
        assert_eq!(watch.await.unwrap_err().code(), Code::PermissionDenied);
        let cause = if revoke { "was revoked" } else { "has expired" };
        assert!(complaint(run_as(&site, &token, &["nodes"]), 2).contains(cause));
    }
    assert_eq!(site.rows(&["token", "list"]).len(), 1);
}

#[test]
fn a_login_serves_later_commands_and_only_its_own_server() {
    let (site, other, laptop) = (Site::with_server(None), Site::with_server(None), Site::new());
    let file = laptop.machine.path("reader.token");
    fs::write(&file, site.create_token(&["--role", "reader"]) + "\r\n").unwrap();
    laptop.text(&["login", site.address.as_ref().unwrap(), "--token-file", file.to_str().unwrap()]);
    assert_secret(laptop.machine.path("home/gpuinv/login"));
    assert_eq!(laptop.text(&["nodes", "-o", "json"]), "[]\n");
    assert!(complaint(laptop.run(&["expect", "n1"]), 2).contains("role admin"));
    assert!(
        complaint(laptop.run(&["nodes", "--server", other.address.as_ref().unwrap()]), 2)
            .contains("needs a token")
    );
}

#[test]
fn history_and_leases_go_under_the_tokens_name() {
    let site = Site::with_server(None);
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    let _agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["gpus"], |gpus| !gpus.is_empty());
    let [first, second] =
        ["first", "second"].map(|name| site.create_token(&["--role", "scheduler", "--name", name]));
    assert!(
        run_as(&site, &first, &["lease", "acquire", "gpu1/0", "--owner", "job7"]).status.success()
    );
    let lease = site.rows(&["lease", "list"]).remove(0);
    assert_eq!(lease["owner"], "first/job7");
    let release =
        ["lease", "release", lease["id"].as_str().unwrap(), "--owner", "first/job7", "--force"];
    assert!(complaint(run_as(&site, &second, &release), 2).contains("first/job7's"));
    site.text(&release[..3]);

    site.command("gpuinv")
        .env_remove("SUDO_USER")
        .env("USER", "operator")
        .args(["label", "gpu1", "rack=1"])
        .output()
        .unwrap();
    assert_eq!(
        site.rows(&["events", "--kind", "changed"]).pop().unwrap()["author"],
        "operator as admin"
    );
}

#[test]
fn whoever_has_the_database_can_make_a_new_admin_token() {
    let site = Site::with_server(None);
    site.text(&["token", "revoke", "admin"]);
    let made = site.command("gpuinv-server").arg("admin-token").output().unwrap();
    assert!(
        run_as(&site, String::from_utf8(made.stdout).unwrap().trim(), &["token", "list"])
            .status
            .success()
    );
}

#[test]
fn an_insecure_server_says_so_and_takes_calls_without_a_token() {
    let mut site = Site::with_server(None);
    site.server = None;
    site.start_server_with(&["--insecure"]);
    let _agent = site.start_agent(&site.machine, "gpu1");
    wait_until("the node", || site.rows(&["nodes"]).len() == 1);
    assert!(site.server.as_ref().unwrap().log().contains("INSECURE"));
}

#[test]
fn an_operators_certificate_serves_new_tokens_and_earlier_ones_still_work() {
    let mut site = Site::with_server(None);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [certificate, key] =
        ["cert.pem", "key.pem"].map(|name| site.machine.path(name).display().to_string());
    fs::write(&certificate, made.cert.pem()).unwrap();
    fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    site.server = None;
    site.start_server_with(&["--tls-cert", &certificate, "--tls-key", &key]);
    let token = site.create_token(&["--role", "reader"]);
    assert!(!token.contains('.'));
    assert!(complaint(run_as(&site, &token, &["nodes"]), 2).contains("cannot reach"));
    let mut trusting = site.command("gpuinv");
    trusting.env("SSL_CERT_FILE", certificate).args(["nodes", "--token", &token]);
    assert!(trusting.output().unwrap().status.success());
}

#[test]
fn a_nodes_name_cannot_keep_a_token_from_being_revoked() {
    let site = Site::with_server(None);
    let id = site.json(&["token", "create", "--role", "join"])["id"].as_str().unwrap().to_owned();
    let _agent = site.start_agent(&site.machine, &id);
    site.rows_when(&["nodes"], |nodes| nodes.len() == 1);
    assert_eq!(site.json(&["token", "revoke", &id])["role"], "join");
}

#[test]
fn a_format_that_cannot_show_a_token_is_refused_before_anything_is_done() {
    let site = Site::with_server(None);
    site.create_token(&["--role", "join", "--name", "racks", "--nodes", "gpu[1-2]"]);
    let before = site.rows(&["token", "list"]);
    assert_eq!(before[1]["hosts"], "gpu[1-2]");
    for order in [&["create", "--role", "reader"][..], &["revoke", "racks"]] {
        let output = site.run(&[&["token", "-o", "hostlist"], order].concat());
        assert!(complaint(output, 2).contains("another format"));
    }
    assert_eq!(site.rows(&["token", "list"]), before);
}
