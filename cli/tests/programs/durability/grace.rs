//! A silence that is the server's own is not held against a node.

use std::{io::Write, net::TcpStream};

use gpuinv_drivers::{wait_for, wait_until};
use gpuinv_model::time::{SECOND, now_ms, parse_time};
use rustix::process::Signal;

use crate::support::Site;

/// When a node that ticks as often as the tests' agents would go stale.
const SILENCE: i64 = 3 * SECOND;

/// A server whose only node has just fallen silent, and the time of its last tick.
fn with_silent_node() -> (Site, i64) {
    let site = Site::with_server(None);
    let agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["nodes"], |nodes| nodes.len() == 1);
    drop(agent);
    let last_seen = site.rows(&["nodes"])[0]["last_seen"].take();
    (site, parse_time(last_seen.as_str().unwrap()).unwrap())
}

/// Runs the scene again if the machine was so slow that the node went stale before the outage.
fn after_outage(outage: impl Fn(&mut Site, i64) -> i64) -> Site {
    wait_for("an outage that begins in time", || {
        let (mut site, last_tick_ms) = with_silent_node();
        let began_ms = outage(&mut site, last_tick_ms);
        (began_ms < last_tick_ms + SILENCE - SECOND).then_some(site)
    })
}

#[track_caller]
fn assert_no_node_went_stale(site: &Site) {
    // The chore that ends a cordon follows the one that notices silences.
    site.text(&["cordon", "gpu1", "--reason", "test", "--for", "1s"]);
    site.rows_when(&["events", "--kind", "uncordoned"], |events| !events.is_empty());
    assert_eq!(site.text(&["events", "--kind", "node_stale", "-o", "jsonl"]), "");
}

#[test]
fn a_stopping_server_judges_nobody() {
    let site = after_outage(|site, last_tick_ms| {
        // The server waits for the rest of this request, until well after the node is overdue.
        let mut slow_client = TcpStream::connect(site.address.as_ref().unwrap()).unwrap();
        slow_client.write_all(b"GET /readyz HTTP/1.1\r\n").unwrap();
        wait_until("half of the silence", || now_ms() > last_tick_ms + SILENCE / 2);
        let began_ms = now_ms();
        assert!(site.server.take().unwrap().stop().success());
        site.start_server();
        began_ms
    });
    assert_no_node_went_stale(&site);
}

#[test]
fn a_server_that_stood_still_waits_for_its_nodes() {
    let site = after_outage(|site, _| {
        let server = site.server.as_ref().unwrap();
        server.signal(Signal::STOP);
        let began_ms = now_ms();
        wait_until("the node to be overdue", || now_ms() > began_ms + SILENCE + SECOND);
        server.signal(Signal::CONT);
        began_ms
    });
    assert_no_node_went_stale(&site);
}
