//! The map and the table of a fleet that is too large to show at once.

use super::browser::Browser;
use crate::support::{Running, Site};

const NODES: usize = 168;

/// Makes the page note each text that it paints on the map.
const NOTE_TEXTS: &str = "window.painted = new Set();
    const paint = CanvasRenderingContext2D.prototype.fillText;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
        painted.add(text);
        paint.call(this, text, ...place);
    };";

#[test]
fn a_large_fleet_is_named_grouped_and_sorted() {
    let site = Site::with_server(None);
    let mut simulator = site.command("gpuinv-sim");
    simulator.args(["fleet", "--nodes", &NODES.to_string(), "--interval", "1m"]);
    let _fleet = Running::start(&mut simulator);
    let measured = ["nodes", "--where", "temp is known", "--columns", "name"];
    let nodes = site.rows_when(&measured, |nodes| nodes.len() == NODES);
    let names = Vec::from_iter(nodes.iter().map(|node| node["name"].as_str().unwrap()));
    site.text(&["cordon", names[1], &format!("{}/3", names[2]), "--reason", "fan"]);
    let Some(mut browser) = Browser::start() else { return };
    browser.open_as_reader(&site, "");
    browser.sees(".totals a", "Cordoned9on 2 nodes");
    browser.sees(".legend", "Healthy, cordoned 9");

    every_node_is_named(&mut browser, &names);
    a_group_narrows_the_map(&mut browser);
    the_table_sorts_all_gpus(&mut browser, names[NODES - 1]);
    browser.assert_no_complaints();
}

fn every_node_is_named(browser: &mut Browser, names: &[&str]) {
    browser.evaluate(NOTE_TEXTS);
    let numbers = Vec::from_iter(names.iter().map(|name| name.trim_start_matches("sim")));
    browser.wait_until(&format!("['sim…', ...{numbers:?}].every(text => painted.has(text))"));
    // The number before the second row.
    browser.click_map(5, 31);
    browser.sees(".notice", "fan");
    assert_eq!(browser.fragment(), format!("#node={}", names[1]));
}

fn a_group_narrows_the_map(browser: &mut Browser) {
    browser.follow("nav a", "Fleet");
    browser.sees("select", "rack");
    browser.tab_to("select");
    browser.press("r");
    browser.wait_until("location.hash == '#group=label.rack' && painted.has('r21')");
    browser.click_map(4, 6);
    browser.sees(".totals div", "GPUs648 nodes");
    assert_eq!(browser.fragment(), "#where=label.rack+%3D+r1&group=label.rack");
}

fn the_table_sorts_all_gpus(browser: &mut Browser, last_node: &str) {
    browser.evaluate("location.hash = 'page=gpus'");
    browser.sees(".panel header", "1,344 GPUs, 9 cordoned");
    browser.sees(".remark", "These are the first 100.");
    browser.follow("th a", "Node");
    browser.follow("th[aria-sort=ascending] a", "Node");
    browser.sees("th[aria-sort=descending]", "Node");
    assert_eq!(browser.texts("tbody td:first-child")[0], last_node);

    browser.follow("th a", "Temp.");
    browser.sees("th[aria-sort=descending]", "Temp.");
    browser.follow(".remark a", "Show more");
    browser.sees(".remark", "These are the first 300.");
    let cells = browser.texts("tbody td:nth-child(8)");
    let degrees = cells.iter().map(|cell| cell.trim_end_matches(" °C").parse::<u32>().unwrap());
    let degrees = Vec::from_iter(degrees.rev());
    assert!(degrees.len() == 300 && degrees.is_sorted() && degrees[0] < degrees[299], "{cells:?}");
}
