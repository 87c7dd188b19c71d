//! The Grafana board's queries, given to a Prometheus that scrapes the demo.

use std::{collections::BTreeSet, fs};

use gpuinv_drivers::has_program;
use serde_json::Value;

use super::prometheus::Prometheus;
use crate::support::{Running, Site};

fn board() -> Value {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/grafana/fleet.json");
    serde_json::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[test]
fn each_variable_and_panel_has_data() {
    if !has_program("prometheus") || !has_program("promtool") {
        return;
    }
    let mut site = Site::new();
    let arguments = ["up", "--demo", "--name", "here", "--listen", "127.0.0.1:0"];
    let mut up = Running::start(site.command("gpuinv").args(arguments));
    site.address = Some(up.word_after("listens on "));
    let (board, prometheus) = (board(), Prometheus::scraping(&site, 2));
    prometheus.series("gpuinv_build_info", 2);

    let variables = items(&board["templating"]["list"]).iter().filter(|it| it["type"] == "query");
    let with_all = |query: &Value| {
        variables.clone().fold(query.as_str().unwrap().to_owned(), |query, variable| {
            let name = format!("${}", variable["name"].as_str().unwrap());
            query.replace(&name, variable["allValue"].as_str().unwrap())
        })
    };
    for variable in variables.clone() {
        let query = with_all(&variable["query"]);
        let arguments = query.strip_prefix("label_values(").unwrap().strip_suffix(')').unwrap();
        let (selector, label) = arguments.rsplit_once(", ").unwrap();
        let series = prometheus.some_series(selector);
        assert!(series.iter().any(|series| series["metric"][label].is_string()), "{query}");
    }
    for panel in items(&board["panels"]) {
        for target in items(&panel["targets"]) {
            let series = prometheus.some_series(&with_all(&target["expr"]));
            let legend = target["legendFormat"].as_str().unwrap_or_default();
            for label in legend.split("{{").skip(1).map(|it| it.split_once("}}").unwrap().0) {
                assert!(series.iter().any(|it| it["metric"][label].is_string()), "{target}");
            }
        }
    }

    // Two servers count no GPU twice, and a variable narrows the board.
    let count = &board["panels"][0]["targets"][0]["expr"];
    let in_rack = count.as_str().unwrap().replace("$rack", "r1").into();
    for (query, filter) in [(count, "simulated"), (&in_rack, "label.rack = r1")] {
        let gpus = site.rows(&["gpus", "-w", filter]).len();
        assert_eq!(prometheus.series(&with_all(query), 1)[0]["value"][1], gpus.to_string());
    }
}

#[test]
fn panels_have_their_own_ids_and_places_and_the_chosen_data_source() {
    let (board, mut ids, mut cells) = (board(), BTreeSet::new(), BTreeSet::new());
    for panel in items(&board["panels"]) {
        assert!(ids.insert(panel["id"].as_u64().unwrap()), "{panel}");
        assert_eq!(panel["datasource"]["uid"], "${datasource}");
        let [x, y, w, h] = ["x", "y", "w", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        let mut own = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
        assert!(x + w <= 24 && own.all(|cell| cells.insert(cell)), "{panel}");
    }
}
