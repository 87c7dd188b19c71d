//! Each mistake gets its status, and names its cause in JSON.

use serde_json::{Value, json};

use super::{anonymous, get, post, request, send, site_with_a_node, with_json};
use crate::support::{Site, complaint};

#[test]
fn a_mistake_in_a_query_is_named() {
    let (site, _agent) = site_with_a_node();
    for (path, status, cause) in [
        ("/v1/gpus?wher=stale", 400, "no parameter 'wher'; did you mean 'where'?"),
        ("/v1/fields?zzz=1", 400, "this route takes format"),
        ("/v1/gpus?where=modle=1", 400, "did you mean 'model'?"),
        ("/v1/gpus?limit=ten", 400, "limit: write a whole number"),
        ("/v1/gpus?limit=-1", 400, "limit: invalid value"),
        ("/v1/gpus?limit=1&limit=2", 400, "limit: give it only once"),
        ("/v1/gpus?at=soon", 400, "at: write an age"),
        ("/v1/gpus?at=2026-03-01T14:30:00+02:00", 400, "write it as %2B"),
        ("/v1/gpus?format=xml", 400, "write json, jsonl or csv"),
        ("/v1/gpus?target=gpu2", 404, "gpu2"),
        ("/v1/findings?all=yes", 400, "all: write true or false"),
        ("/v1/events?kind=fault,oops", 400, "there is no kind 'oops'; the kinds are node_added"),
        ("/v1/events?follow=true&until=now", 400, "leave out until"),
        ("/v1/samples", 400, "name a target"),
        ("/v1/samples?target=gpu1&columns=tmep", 400, "did you mean 'temp'?"),
        ("/v1/show", 400, "missing field `target`"),
        ("/v1/reports/weather", 404, "the kinds are summary, versions"),
        ("/v1/reports/summary?kind=idle", 400, "no parameter 'kind'"),
        ("/v1/reports/summary?since=1d", 400, "covers no period"),
        ("/v1/reports/usage?month=December", 400, "2026-12"),
        ("/v1/reports/usage?month=2026-01&since=1d", 400, "month"),
        ("/v1/reports/usage?time_zone=Berlin", 400, "no time zone 'Berlin'"),
        ("/v1/jobs/4711", 404, "no job '4711'"),
        ("/v1/placement?gpus=3", 409, "3"),
        ("/v1/placement?gpus=1&format=csv", 400, "no parameter 'format'"),
        ("/v1/gpu", 404, "no such route"),
        ("/v1/reports/", 404, "no such route"),
        ("/v1/leases/1/2/3", 404, "no such route"),
        ("/v1/cordons", 405, "takes no GET"),
    ] {
        get(&site, path).refuses(status, cause);
    }
    assert_eq!(send(request(&site, "PUT /v1/gpus")).headers["allow"], "GET,HEAD");
}

#[test]
fn a_mistake_in_a_write_changes_nothing() {
    let (site, _agent) = site_with_a_node();
    for (path, body, cause) in [
        ("/v1/cordons", json!({ "reason": "fan" }), "name a target"),
        ("/v1/cordons", json!({ "target": "gpu1" }), "missing field `reason`"),
        ("/v1/cordons", json!({ "targets": ["gpu1"], "reason": "fan" }), "did you mean 'target'?"),
        ("/v1/cordons", json!({ "target": 1, "reason": "fan" }), "target: write a text"),
        ("/v1/cordons?target=gpu1", json!({ "reason": "fan" }), "as a JSON body"),
        ("/v1/labels", json!({ "target": "gpu1" }), "give labels to set"),
        ("/v1/labels", json!({ "target": "gpu1", "set": { "rack": 3 } }), "set.rack: invalid type"),
        ("/v1/leases", json!([1]), "no JSON object"),
        ("/v1/leases", json!({ "gpus": 1, "ttl": "300" }), "ttl: write a number with a unit"),
        ("/v1/leases", json!({ "gpus": 1, "target": "gpu1/0" }), "and not both"),
        ("/v1/leases", json!({}), "or name some"),
        ("/v1/cordons", json!({ "target": [], "where": "not stale", "reason": "x" }), "is empty"),
        ("/v1/labels", json!({ "target": "gpu1", "set": { "a": "1" }, "remove": "A" }), "both set"),
        ("/v1/leases", json!({ "target": "gpu1/0", "where": "temp < 50" }), "go with gpus"),
    ] {
        post(&site, path, body).refuses(400, cause);
    }
    let acquire = || request(&site, "POST /v1/leases");
    send(acquire().body(r#"{"gpus": 1}"#)).refuses(415, "Content-Type: application/json");
    send(with_json(acquire(), r#"{"gpus": 1"#)).refuses(400, "EOF");
    send(with_json(acquire(), " ".repeat((4 << 20) + 1))).refuses(413, "at most 4 MiB");
    let with_body = with_json(request(&site, "DELETE /v1/cordons"), json!({ "target": "gpu1" }));
    send(with_body).refuses(400, "has no body");
    assert_eq!(site.rows(&["nodes"])[0]["labels"], json!({}));
    assert_eq!(site.rows(&["events", "--kind", "cordoned,lease_acquired"]), [] as [Value; 0]);

    let saved_on_windows = "\u{feff}{\r\n  \"gpus\": 1\r\n}\r\n";
    assert_eq!(send(with_json(acquire(), saved_on_windows)).status, 201);
}

#[test]
fn what_is_not_grpc_gets_no_answer_in_grpc() {
    let site = Site::with_server(None);
    for content_type in ["application/json", "application/grpc-web+proto"] {
        for path in ["gpuinv.v1.FleetService/ListGpus", "grpc.health.v1.Health/Check"] {
            let call =
                request(&site, &format!("POST /{path}")).header("content-type", content_type);
            send(call.body("{}")).refuses(415, "JSON is under /v1/");
        }
    }
    post(&site, "/gpuinv.v2.Other/Call", json!({})).refuses(404, "no such route");
    let answer = send(anonymous(&site, "GET /v1/gpus"));
    answer.refuses(401, "Authorization: Bearer TOKEN");
    assert_eq!(answer.headers["www-authenticate"], "Bearer");
}

#[test]
fn a_command_that_is_asked_for_json_has_its_errors_in_json() {
    let site = Site::with_server(None);
    let error = |command: &str, status| -> Value {
        let output = site.run(&Vec::from_iter(command.split(' ')));
        assert_eq!(output.stdout, b"");
        serde_json::from_str(&complaint(output, status)).unwrap()
    };
    assert_eq!(error("gpus gpu2 -o json", 1), get(&site, "/v1/gpus?target=gpu2").json());
    assert_eq!(error("gpus -w modle=1 -ojsonl", 2), get(&site, "/v1/gpus?where=modle=1").json());
    let unknown = send(request(&site, "DELETE /v1/leases/7")).json();
    assert_eq!(error("lease -o JSON release 7", 1), unknown);
    for command in ["gpus --wher x -o json", "gpus --output=json --wher x"] {
        let error = error(command, 2);
        assert!(error["error"].as_str().unwrap().starts_with("unexpected argument '--wher'"));
    }
    assert!(complaint(site.run(&["gpus", "gpu2", "-o", "csv"]), 1).starts_with("error: "));
}
