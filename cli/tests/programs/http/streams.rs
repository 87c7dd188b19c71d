//! Answers that come bit by bit.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use reqwest::Response;
use rustix::process::Signal;
use serde_json::Value;

use super::{anonymous, get, request};
use crate::support::Site;

async fn next_line(response: &mut Response) -> String {
    let mut text = String::new();
    while !text.ends_with('\n') {
        text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    text
}

#[tokio::test]
async fn followed_events_come_at_once_and_never_end_as_if_whole() {
    let site = Site::with_server(None);
    let token = site.create_token(&["--role", "reader", "--name", "feed"]);
    let follow = "GET /v1/events?follow=true&kind=expected";
    let mut lines = request(&site, follow).header("accept-encoding", "gzip").send().await.unwrap();
    assert_eq!(lines.headers()["content-type"], "application/jsonl");
    let csv = anonymous(&site, &format!("{follow}&format=csv")).bearer_auth(token);
    let mut csv = csv.send().await.unwrap();
    assert!(next_line(&mut csv).await.starts_with("revision,time,kind,"));

    site.text(&["expect", "gpu1"]);
    let event: Value = serde_json::from_str(&next_line(&mut lines).await).unwrap();
    assert_eq!([event], *site.rows(&["events", "--kind", "expected"]));
    assert!(next_line(&mut csv).await.contains(",expected,gpu1,"));

    site.text(&["token", "revoke", "feed"]);
    csv.text().await.expect_err("the token has ended");
    site.server.as_ref().unwrap().signal(Signal::TERM);
    lines.text().await.expect_err("the server has stopped");
}

#[test]
fn a_header_says_that_older_events_are_left_out() {
    let site = Site::with_server(None);
    site.text(&["expect", "gpu[1-3]"]);
    let events = |limit| get(&site, &format!("/v1/events?kind=expected&limit={limit}")).headers;
    assert_eq!(events(2)["gpuinv-truncated"], "true");
    assert_eq!(events(3).get("gpuinv-truncated"), None);
}

#[test]
fn http_1_0_gets_only_the_format_that_shows_its_own_end() {
    let site = Site::with_server(None);
    for (format, status) in [("json", "200"), ("csv", "505"), ("jsonl", "505")] {
        let mut socket = TcpStream::connect(site.address.as_ref().unwrap()).unwrap();
        let (token, mut answer) = (site.token.as_ref().unwrap(), String::new());
        let head =
            format!("GET /v1/gpus?format={format} HTTP/1.0\r\nAuthorization: Bearer {token}");
        socket.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        assert_eq!(answer.split(' ').nth(1), Some(status), "{answer}");
    }
}
