//! Who may speak for a node.

use gpuinv_drivers::{Machine, wait_until};
use gpuinv_proto::{
    Token,
    v1::{
        GetStandingRequest, Hello, ReportRequest, agent_service_client::AgentServiceClient,
        report_request::Body,
    },
};
use tonic::Code;

use super::assert_secret;
use crate::support::{Running, Site};

const CREDENTIAL: &str = "home/gpuinv/agent/credential";

/// `mark` is a label that tells which installation reports.
fn agent(site: &Site, machine: &Machine, token: &str, mark: &str) -> Running {
    let mut command = site.command_on(machine, "gpuinv-agent");
    command.env("GPUINV_TOKEN", token).args([
        "run",
        "--name=gpu1",
        "--interval=100ms",
        &format!("--label=mark={mark}"),
    ]);
    Running::start(&mut command)
}

fn wait_for_report(site: &Site, mark: &str) {
    site.rows_when(&["nodes"], |nodes| {
        nodes.iter().any(|node| node["labels"]["mark"] == mark && node["stale"] == false)
    });
}

fn joined() -> (Site, Machine, String, Running) {
    let (site, machine) = (Site::with_server(None), Machine::new());
    let token = site.create_token(&["--role", "join"]);
    let first = agent(&site, &machine, &token, "first");
    wait_for_report(&site, "first");
    (site, machine, token, first)
}

#[test]
fn a_node_needs_its_join_token_once() {
    let (site, machine, token, first) = joined();
    assert_secret(machine.path(CREDENTIAL));
    drop(first);
    site.text(&["token", "revoke", &token]);
    let again = agent(&site, &machine, "", "again");
    wait_for_report(&site, "again");
    drop(again);

    let mut command = site.command_on(&machine, "gpuinv-agent");
    command.args(["run", "--name=gpu1", "--label=mark=last", "--token-file=deleted.token"]);
    let _last = Running::start(&mut command);
    wait_for_report(&site, "last");
}

#[tokio::test]
async fn a_nodes_credential_speaks_for_that_node_and_reads_that_node_only() {
    let (site, machine, _, _first) = joined();
    let access = site.access().with_token(Token::read(&machine.path(CREDENTIAL)).ok());
    let mut nodes = AgentServiceClient::new(access.connect().await.unwrap());
    assert!(nodes.get_standing(GetStandingRequest { node: "gpu1".into() }).await.is_ok());
    assert_eq!(
        nodes.get_standing(GetStandingRequest { node: "gpu2".into() }).await.unwrap_err().code(),
        Code::PermissionDenied
    );
    let hello = ReportRequest {
        body: Some(Body::Hello(Hello {
            node: "gpu2".into(),
            run: 1,
            instance: 1,
            ..Hello::default()
        })),
    };
    let report = AgentServiceClient::new(access.connect().await.unwrap())
        .report(tokio_stream::once(hello))
        .await;
    assert_eq!(report.unwrap_err().code(), Code::PermissionDenied);
}

#[test]
fn a_name_is_taken_over_only_with_a_token_for_that_and_never_while_it_is_connected() {
    for flags in [&["--node", "gpu[1-2]"][..], &["--rejoin"]] {
        let (site, _machine, token, first) = joined();
        let reinstalled = Machine::new();
        let refused = agent(&site, &reinstalled, &token, "second");
        wait_until("the refusal", || refused.log().contains("a node named gpu1 has joined before"));
        drop(refused);

        let second = agent(
            &site,
            &reinstalled,
            &site.create_token(&[&["--role", "join"], flags].concat()),
            "second",
        );
        wait_until("the refusal", || second.log().contains("another agent is connected as gpu1"));
        assert_eq!(site.rows(&["nodes"])[0]["labels"]["mark"], "first");
        drop(first);
        wait_for_report(&site, "second");
    }
}

#[test]
fn a_revoked_node_is_cut_off_keeps_its_data_and_returns_only_with_a_token_for_it() {
    let (site, machine, _, first) = joined();
    site.text(&["token", "revoke", "gpu1"]);
    wait_until("the refusal", || first.log().contains("has joined before"));
    site.rows_when(&["nodes"], |nodes| nodes[0]["stale"] == true);
    drop(first);
    let _again =
        agent(&site, &machine, &site.create_token(&["--role", "join", "--node", "gpu1"]), "again");
    wait_for_report(&site, "again");
    assert_eq!(site.rows(&["nodes"])[0]["lost_messages"], 0);
}

#[test]
fn a_token_for_a_node_does_not_undo_its_later_revocation() {
    let (site, machine) = (Site::with_server(None), Machine::new());
    let first =
        agent(&site, &machine, &site.create_token(&["--role", "join", "--node", "gpu1"]), "first");
    wait_for_report(&site, "first");
    site.text(&["token", "revoke", "gpu1"]);
    wait_until("the refusal", || first.log().contains("was revoked after this token was made"));
}

#[test]
fn a_start_under_a_wrong_name_locks_nobody_out() {
    let (site, machine, token, first) = joined();
    drop(first);
    let wrong = site.start_agent(&machine, "wrong");
    site.rows_when(&["nodes"], |nodes| nodes.len() == 2);
    drop(wrong);
    let _again = agent(&site, &machine, &token, "again");
    wait_for_report(&site, "again");
}

#[test]
fn a_retired_nodes_name_is_free() {
    let (site, _machine, token, first) = joined();
    drop(first);
    site.rows_when(&["nodes"], |nodes| nodes[0]["stale"] == true);
    site.text(&["retire", "gpu1"]);
    let successor = Machine::new();
    let _agent = agent(&site, &successor, &token, "successor");
    wait_for_report(&site, "successor");
}

#[test]
fn the_agent_tells_its_nodes_verdict() {
    let (mut site, machine, _, _first) = joined();
    let wait_for_verdict = |site: &Site, status, line: &str| {
        wait_until(line, || {
            let output = site.command_on(&machine, "gpuinv-agent").arg("health").output().unwrap();
            output.status.code() == Some(status) && output.stdout.starts_with(line.as_bytes())
        });
    };
    wait_for_verdict(&site, 0, "ok\n");
    site.text(&["cordon", "gpu1", "--reason", "new fans"]);
    wait_for_verdict(&site, 2, "cordoned: new fans");
    site.text(&["uncordon", "gpu1"]);
    site.text(&["expect", "gpu1", "--gpus", "1"]);
    wait_for_verdict(&site, 2, "critical: has 0 GPUs of 1\n");
    site.server = None;
    wait_for_verdict(&site, 3, "unknown: cannot reach the server");
}
