//! A server whose wall clock is wrong for a while.

use gpuinv_drivers::{Machine, WallClock, wait_until};
use gpuinv_model::time::{DAY, MINUTE, SECOND, now_ms, parse_time};
use gpuinv_test_postgres::Database;
use serde_json::Value;

use super::faulty_server;
use crate::support::Site;

const YEAR: i64 = 365 * DAY;

fn time_of(value: &Value) -> i64 {
    parse_time(value.as_str().unwrap()).unwrap()
}

fn start(error_ms: i64) -> (Site, WallClock) {
    let (mut site, clock) = (Site::new(), WallClock::default());
    clock.set_offset_ms(error_ms);
    site.start_faulty_server("", &clock);
    (site, clock)
}

/// Returns once the server has looked for what is due.
fn let_expire(site: &Site, node: &str) {
    site.text(&["cordon", node, "--reason", "brief", "--for", "2s"]);
    site.rows_when(&["nodes", node], |nodes| nodes[0]["cordoned"] == false);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_starts_years_ahead_deletes_and_ends_nothing() {
    let (mut site, clock) = start(0);
    gpuinv_sim::demo(&site.access(), 4).await.unwrap();
    site.text(&["lease", "acquire", "sim-hgx-01/0", "--ttl", "30d"]);
    site.text(&["cordon", "sim-a100-01", "--reason", "fan", "--for", "7d"]);
    let kept = |site: &Site| {
        [
            &["samples", "sim-hgx-01/5", "--since", "2d"][..],
            &["samples", "sim-amd-01", "--since", "3d", "--step", "1h"],
            &["gpus", "-w", "leased or cordoned", "-c", "node,pci,leases,cordon"],
        ]
        .map(|arguments| site.rows(arguments))
    };
    let before = kept(&site);
    assert!(before.iter().all(|rows| !rows.is_empty()));
    for error_ms in [2 * YEAR, 0] {
        clock.set_offset_ms(error_ms);
        site.start_faulty_server("", &clock);
        let_expire(&site, "sim-amd-01");
        assert_eq!(kept(&site), before);
    }
}

#[test]
fn a_step_of_the_servers_clock_leaves_nodes_fresh_and_tokens_valid_and_is_the_servers_finding() {
    let (site, clock) = start(0);
    let _agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["nodes"], |nodes| nodes.len() == 1);
    let token = site.create_token(&["--role", "reader", "--ttl", "1d"]);
    for step_ms in [MINUTE, YEAR, -YEAR] {
        clock.set_offset_ms(step_ms);
        let findings = site.rows_when(&["health"], |findings| findings.len() == 1);
        assert_eq!(findings[0]["rule"], "server_clock");
        assert!(site.text(&["health"]).contains("the server: its clock is wrong"));
        let stepped_ms = now_ms();
        site.rows_when(&["nodes", "--token", &token], |nodes| {
            (stepped_ms..=now_ms() + SECOND).contains(&time_of(&nodes[0]["last_seen"]))
        });
        clock.set_offset_ms(0);
        site.rows_when(&["health"], <[_]>::is_empty);
    }
}

#[test]
fn a_token_lasts_its_length_whatever_the_clock_says_at_its_making_or_later() {
    let (mut site, clock) = start(-YEAR);
    let [long, brief] =
        ["1d", "3s"].map(|ttl| site.create_token(&["--role", "reader", "--ttl", ttl]));
    clock.set_offset_ms(YEAR);
    site.rows_when(&["token", "list"], |tokens| {
        tokens.iter().any(|token| {
            !token["expires"].is_null() && time_of(&token["expires"]) > now_ms() + YEAR
        })
    });
    clock.set_offset_ms(0);
    site.start_faulty_server("", &clock);
    site.text(&["nodes", "--token", &long]);
    wait_until("the brief token to end", || {
        !site.run(&["nodes", "--token", &brief]).status.success()
    });
}

#[test]
fn a_server_without_agents_keeps_the_others_time() {
    let Some(database) = Database::create() else { return };
    let (site, clock) = (Site::with_server(Some(database)), WallClock::default());
    let _agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["nodes"], |nodes| nodes.len() == 1);
    clock.set_offset_ms(2 * MINUTE);
    let (_second, second) =
        faulty_server(&site, &site.database.as_ref().unwrap().url(), "127.0.0.1:0", &clock);
    site.rows_when(&["health", "--server", &second], |findings| {
        findings.len() == 1 && findings[0]["rule"] == "server_clock"
    });
    site.rows_when(&["nodes", "--server", &second], |nodes| nodes[0]["stale"] == false);
}

#[test]
fn samples_keep_their_time_while_a_server_that_started_a_year_behind_is_put_right_or_outvoted() {
    for is_put_right in [true, false] {
        let ((site, clock), started_ms) = (start(-YEAR), now_ms());
        site.machine.add_nvidia_gpu("0000:3b:00.0");
        let first = site.start_agent(&site.machine, "gpu1");
        wait_until("the server's doubt", || first.log().contains("its clock is 365d behind"));
        let machine = Machine::new();
        let _second = (!is_put_right).then(|| site.start_agent(&machine, "gpu2"));
        clock.set_offset_ms(if is_put_right { 0 } else { -YEAR });
        site.rows_when(&["gpus"], |gpus| gpus.len() == 1 && gpus[0]["stale"] == false);
        let events = site.rows(&["events", "--since", "400d"]);
        assert!(
            events.iter().all(|event| time_of(&event["time"]) > started_ms - SECOND),
            "{events:?}"
        );
        let rules: Vec<_> = site
            .rows(&["health", "--rule", "server_clock,clock_skew"])
            .iter()
            .map(|finding| finding["rule"].clone())
            .collect();
        assert_eq!(rules, if is_put_right { &[][..] } else { &["server_clock"] });
    }
}
