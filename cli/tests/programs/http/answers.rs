//! Each route gives what its command gives.

use std::collections::BTreeSet;

use gpuinv_drivers::wait_for;
use gpuinv_model::time::{HOUR, now_ms, rfc3339};
use serde_json::{Value, json};

use super::{demo, get, post, request, routes_in, send, site_with_a_node};
use crate::support::{Running, Site};

/// A path, and the command that gives the same. FROM and TO stand for times that have passed, and JOB for a job that has ended.
const READS: &[(&str, &str)] = &[
    ("gpus?target=sim-hgx-01", "gpus sim-hgx-01"),
    ("gpus?at=TO&target=sim-hgx-01&target=sim-a100-01/0", "gpus --at TO sim-hgx-01 sim-a100-01/0"),
    (
        "gpus?where=simulated&where=index<2&columns=node,pci&columns=serial&sort=-serial&limit=5",
        "gpus -w simulated -w index<2 -c node,pci,serial --sort -serial -n 5",
    ),
    ("gpus?by=model&columns=count,sum(memory)", "gpus -g model -c count,sum(memory)"),
    ("nodes?target=sim-hgx-01", "nodes sim-hgx-01"),
    ("ports?target=sim-hgx-01", "ports sim-hgx-01"),
    ("fields", "fields"),
    ("findings?all=true&rule=few_gpus,every", "health --all --rule few_gpus,every"),
    ("rules", "rule list"),
    ("show?target=sim-hgx-01/5&target=sim-a100-01", "show sim-hgx-01/5 sim-a100-01"),
    ("events?until=TO", "events --until TO"),
    (
        "events?kind=gpu_added,changed&limit=3&where=simulated",
        "events --kind gpu_added,changed -n 3 -w simulated",
    ),
    ("diff?since=FROM&until=TO", "diff FROM TO"),
    ("samples?target=sim-hgx-01&since=FROM&until=TO", "samples sim-hgx-01 --since FROM --until TO"),
    (
        "samples?where=simulated&since=FROM&until=TO&step=1h&columns=util",
        "samples -w simulated --since FROM --until TO --step 1h -c util",
    ),
    ("samples?target=sim-hgx-01&ports=true&until=TO", "samples sim-hgx-01 --ports --until TO"),
    ("reports/summary?by=node&at=TO", "report summary --by node --at TO"),
    ("reports/versions", "report versions"),
    ("reports/energy?since=FROM&until=TO", "report energy --since FROM --until TO"),
    ("reports/utilization?until=TO&by=node", "report utilization --until TO --by node"),
    ("reports/idle?for=0s&target=sim-amd-01", "report idle --for 0s sim-amd-01"),
    (
        "reports/usage?since=FROM&until=TO&by=day,user",
        "report usage --since FROM --until TO --by day,user",
    ),
    (
        "jobs?until=TO&where=not running&sort=-gpu_hours&limit=5",
        "jobs --until TO -w running=false --sort -gpu_hours -n 5",
    ),
    ("reports/failures?since=FROM&until=TO", "report failures --since FROM --until TO"),
    (
        "reports/energy?until=TO&by=node&columns=node,since&sort=-energy_kwh&limit=2",
        "report energy --until TO --by node -c node,since --sort -energy_kwh -n 2",
    ),
    ("reports/availability?until=TO", "report availability --until TO"),
    ("jobs/JOB", "job JOB"),
    ("placement?gpus=1&where=vendor=amd", "place --gpus 1 -w vendor=amd"),
    ("leases", "lease list"),
    ("queue", "lease queue"),
];

/// The routes that the other checks of this file compare.
const OTHERS: [&str; 7] = [
    "GET /v1/cards",
    "POST /v1/leases",
    "POST /v1/leases/{id}/renew",
    "DELETE /v1/leases/{id}",
    "POST /v1/cordons",
    "DELETE /v1/cordons",
    "POST /v1/labels",
];

/// The fleet goes on changing, so a difference counts only if the command's answer holds still.
#[track_caller]
fn assert_same(site: &Site, path: &str, command: &str, format: &str) -> String {
    let words = Vec::from_iter(command.split(' ').chain(["-o", format]));
    // Printing JSON again keeps the order of its fields, and drops the white space.
    let plain = |text: String| match format {
        "json" => serde_json::from_str::<Value>(&text).unwrap().to_string(),
        _ => text,
    };
    wait_for(&format!("`{command}` to hold still"), || {
        let (printed, answer) = (plain(site.text(&words)), get(site, path));
        assert_eq!(answer.status, 200, "{path}: {}", answer.text);
        let answer = plain(answer.text);
        if answer != printed && plain(site.text(&words)) != printed {
            return None;
        }
        assert_eq!(answer, printed, "{path}");
        Some(answer)
    })
}

#[test]
fn each_read_gives_what_its_command_prints() {
    let (site, _up) = demo("4");
    site.text(&["expect", "sim-hgx-02", "--gpus", "8"]);
    site.text(&["rule", "add", "every", "--where", "node = sim-a100-01"]);
    site.rows_when(&["health", "--rule", "every"], |findings| !findings.is_empty());
    site.text(&["lease", "acquire", "--gpus", "2", "-w", "vendor=amd", "--note", "=1+1"]);
    let wait = ["lease", "acquire", "--gpus", "8", "-w", "model~h100", "--wait"];
    let _waiter = Running::start(site.command("gpuinv").args(wait));
    site.rows_when(&["lease", "queue"], |queue| !queue.is_empty());

    let [from, to] = [18, 14].map(|hours| rfc3339(now_ms() - hours * HOUR));
    let ended = site.rows(&["jobs", "-w", "kind = slurm and not running", "-n", "1"]);
    let job = ended[0]["job"].as_str().unwrap();
    for (path, command) in READS {
        let [path, command] = [path, command]
            .map(|it| it.replace("FROM", &from).replace("TO", &to).replace("JOB", job));
        let text = assert_same(&site, &format!("/v1/{path}"), &command, "json");
        assert!(text.contains('{'), "{path} has no rows, and so proves nothing");
        for format in ["jsonl", "csv"].into_iter().filter(|_| text.starts_with('[')) {
            let joint = if path.contains('?') { '&' } else { '?' };
            assert_same(&site, &format!("/v1/{path}{joint}format={format}"), &command, format);
        }
    }

    let day = &from[..10];
    let in_tokyo =
        format!("/v1/reports/energy?since={day}&by=day&time_zone=Asia/Tokyo&target=sim-hgx-01");
    let mut command = site.command("gpuinv");
    command.env("TZ", "Asia/Tokyo").args(["report", "energy", "sim-hgx-01", "-o", "json"]);
    let printed = command.args(["--since", day, "--by", "day"]).output().unwrap().stdout;
    let printed: Value = serde_json::from_slice(&printed).unwrap();
    let since = &get(&site, &in_tokyo).ok()[0]["since"];
    assert!(*since == printed[0]["since"] && since.as_str().unwrap().ends_with("T15:00:00.000Z"));

    let card = &get(&site, "/v1/cards?target=sim-hgx-01/5").ok()[0];
    let shown = &site.json(&["show", "sim-hgx-01/5"])["cards"][0];
    assert_eq!(card["stays"][0]["node"], "sim-hgx-01");
    card.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(*value, shown[name]));

    let route = |(path, _): &(&str, &str)| match path.split(['?', '/']).next().unwrap() {
        "reports" => "GET /v1/reports/{kind}".to_owned(),
        "jobs" if path.starts_with("jobs/") => "GET /v1/jobs/{id}".to_owned(),
        name => format!("GET /v1/{name}"),
    };
    let compared = BTreeSet::from_iter(READS.iter().map(route).chain(OTHERS.map(str::to_owned)));
    assert_eq!(compared, routes_in(&get(&site, "/v1/openapi.json").ok()));
}

#[test]
fn an_empty_list_is_an_array_or_a_header_line() {
    let site = Site::with_server(None);
    for (path, command) in [("gpus", "gpus"), ("events", "events"), ("leases", "lease list")] {
        assert_eq!(get(&site, &format!("/v1/{path}")).text, "[]\n");
        let csv = send(request(&site, &format!("GET /v1/{path}")).header("accept", "text/csv"));
        assert_eq!(csv.headers["content-type"], "text/csv; charset=utf-8");
        assert_eq!(csv.text.lines().count(), 1);
        assert_eq!(csv.text, site.text(&Vec::from_iter(command.split(' ').chain(["-o", "csv"]))));
    }
}

/// Without what differs between two requests that do the same.
fn without(mut record: Value, name: &str) -> Value {
    assert!(record.as_object_mut().unwrap().remove(name).is_some(), "{record} has no {name}");
    record
}

#[test]
fn leases_are_acquired_renewed_and_released_as_by_the_commands() {
    let (site, _agent) = site_with_a_node();
    let ask = json!({ "gpus": 2, "ttl": "1h", "key": "k", "owner": "ann", "note": "job 7" });
    let answer = post(&site, "/v1/leases", ask);
    let lease = answer.json();
    assert_eq!((answer.status, lease["gpus"].as_array().unwrap().len()), (201, 2));
    let flags = ["--gpus", "2", "--ttl", "1h", "--key", "k", "--owner", "ann", "--note", "job 7"];
    assert_eq!(site.json(&[&["lease", "acquire"], &flags[..]].concat()), lease);
    post(&site, "/v1/leases", json!({ "gpus": 1 })).refuses(409, "leased");

    let id = lease["id"].as_str().unwrap();
    let renew = format!("/v1/leases/{id}/renew");
    post(&site, &renew, json!({})).refuses(403, "is ann's");
    let renewed = post(&site, &renew, json!({ "ttl": "2h", "owner": "ann" })).ok();
    assert!(renewed["expires"].as_str() > lease["expires"].as_str());
    let by_command = site.json(&["lease", "renew", id, "--owner", "ann"]);
    assert_eq!(without(renewed, "expires"), without(by_command, "expires"));

    let released = send(request(&site, &format!("DELETE /v1/leases/{id}"))).ok();
    post(&site, &renew, json!({})).refuses(404, "there is no lease");
    let events = site.rows(&["events", "--kind", "lease_acquired,lease_ended"]);
    assert_eq!(released, json!({ "id": id, "revision": events[1]["revision"] }));
    let held = |at: usize| {
        let gpu = &lease["gpus"][at];
        json!({ "pci": gpu["pci"], "uuid": gpu["uuid"], "card": gpu["card"], "mig_uuid": null })
    };
    for event in events {
        let fields = [&event["lease"], &event["owner"], &event["gpus"]];
        assert_eq!(fields, [&json!(id), &json!("ann"), &json!([held(0), held(1)])]);
    }

    let named = post(&site, "/v1/leases", json!({ "target": "gpu1/1" })).ok();
    assert_eq!([&named["owner"], &named["gpus"][0]["pci"]], ["admin", "0000:02:00.0"]);
    let by_command = site.json(&["lease", "release", named["id"].as_str().unwrap()]);
    assert_eq!(without(by_command, "revision"), json!({ "id": named["id"] }));
}

#[test]
fn cordons_and_labels_change_as_by_the_commands() {
    let (site, _agent) = site_with_a_node();
    let same = |over_http: Value, by_command: Value| {
        assert_eq!(without(over_http, "revision"), without(by_command, "revision"));
    };
    let cordon = json!({ "target": ["gpu1/0"], "reason": "fan", "for": "1h", "author": "ann" });
    let cordoned = post(&site, "/v1/cordons", cordon).ok();
    assert_eq!(cordoned["gpus"], json!(["gpu1/0000:01:00.0"]));
    let cordon = &site.rows(&["gpus", "gpu1/0"])[0]["cordon"];
    assert_eq!([&cordon["reason"], &cordon["author"]], ["fan", "ann as admin"]);
    assert!(cordon["expires"].is_string());
    assert_eq!(get(&site, "/v1/gpus?where=cordoned").ok().as_array().unwrap().len(), 1);
    let lifted = send(request(&site, "DELETE /v1/cordons?target=gpu1/0")).ok();
    same(cordoned, site.json(&["cordon", "gpu1/0", "--reason", "fan"]));
    same(lifted, site.json(&["uncordon", "gpu1/0"]));

    let labelled =
        post(&site, "/v1/labels", json!({ "target": "gpu1", "set": { "a": "1", "b": "é" } }));
    same(labelled.ok(), site.json(&["label", "gpu1", "c=3"]));
    post(&site, "/v1/labels", json!({ "where": "label.b = é", "remove": ["a", "c"] })).ok();
    assert_eq!(site.rows(&["nodes"])[0]["labels"], json!({ "b": "é" }));
}
