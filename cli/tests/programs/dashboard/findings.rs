//! Findings that are about no one GPU.

use gpuinv_drivers::{Machine, WallClock};
use gpuinv_model::time::HOUR;

use super::{browser::Browser, pages::site_with_a_node};
use crate::support::{Running, Site};

/// Whether the map has the colour of a critical finding at this point.
fn is_critical_at(x: u32, y: u32) -> String {
    format!(
        "(() => {{
            const canvas = document.querySelector('canvas');
            const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
            copy.drawImage(canvas, 0, 0);
            const [red, green, , alpha] = copy.getImageData({x}, {y}, 1, 1).data;
            return alpha == 255 && red > 2 * green;
        }})()"
    )
}

#[test]
fn the_map_marks_a_node_that_lacks_a_gpu() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    site.text(&["expect", "a", "--gpus", "8"]);
    browser.open_as_reader(&site, "");
    assert!(browser.sees(".legend", "Node: critical 1").contains("Healthy 1"));
    browser.sees(".totals a", "Critical0GPUs, but 1 node");
    // The top of the frame, over the empty part of the row.
    browser.wait_until(&is_critical_at(100, 17));
    browser.tab_to("canvas");
    browser.sees(".tip", "Its node: has 1 GPU of 8");

    site.text(&["resolve", "a", "--rule", "few_gpus", "--accept"]);
    site.text(&["expect", "b", "--gpus", "8"]);
    browser.wait_until(&format!("{} === false", is_critical_at(100, 17)));
    // A node that has shown no GPU has a row too.
    browser.sees(".legend", "Node: warning 1");
    browser.assert_no_complaints();
}

#[test]
fn a_finding_about_the_server_stands_first_and_links_to_no_node() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::with_server(None);
    // All nodes agree on another time, so it is the server's clock that is wrong.
    let clock = WallClock::default();
    clock.set_offset_ms(-HOUR);
    let _nodes = ["a", "b", "c"].map(|name| {
        let machine = Machine::new();
        let mut agent = site.command_on(&machine, "gpuinv-agent");
        agent.args(["run", "--name", name, "--interval", "500ms"]);
        (Running::start(clock.give_to(&mut agent)), machine)
    });
    site.rows_when(&["nodes"], |nodes| nodes.len() == 3);
    for view in ["", "node=a"] {
        browser.open_as_reader(&site, view);
        browser.sees("h1", if view.is_empty() { "Fleet" } else { "a" });
        browser.sees(".notice[role=alert]", "The server: its clock is wrong. It is ");
        browser.sees(".findings summary", "Warning · the server");
        assert_eq!(browser.count("details[data-key*=server_clock] li"), 1);
        assert_eq!(browser.count("details[data-key*=server_clock] a"), 0);
    }
    browser.assert_no_complaints();
}
