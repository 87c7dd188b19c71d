//! What the pages show.

use serde_json::json;

use super::browser::Browser;
use crate::support::{Running, Site};

pub(super) const HOSTILE: &str = "<img src=x onerror=alert(1)><i>&amp;";

/// A site with four simulated nodes, and the link to its dashboard.
pub(super) fn demo() -> (Site, Running, String) {
    let site = Site::new();
    let arguments = ["up", "--demo", "4", "--name", "here", "--listen", "127.0.0.1:0"];
    let mut up = Running::start(site.command("gpuinv").args(arguments));
    let link = format!("http://{}", up.word_after("  http://"));
    (site, up, link)
}

#[test]
fn the_demo_can_be_explored() {
    let (site, _up, link) = demo();
    site.text(&["expect", "sim-hgx-02", "--gpus", "8"]);
    let gpus = site.rows(&["gpus"]).len();
    // Only now, because its start would starve the demo's on a small machine.
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&link);
    the_link_shows_the_fleet(&mut browser, gpus);
    a_filter_narrows_and_a_wrong_one_is_explained(&mut browser);
    the_map_follows_the_chosen_colours(&mut browser);
    the_map_leads_to_a_card_and_its_node(&mut browser);
    the_log_has_kinds_and_a_filter(&mut browser);
    a_click_opens_what_is_under_it(&mut browser);
    browser.assert_no_complaints();
}

fn the_link_shows_the_fleet(browser: &mut Browser, gpus: usize) {
    assert_eq!(browser.sees(".totals div b", ""), gpus.to_string());
    browser.sees(".totals div", "5 nodes, 4 simulated");
    browser.sees(".findings summary", "Has 7 GPUs of 8");
    assert_eq!(browser.fragment(), "", "the token has left the address");
}

fn a_filter_narrows_and_a_wrong_one_is_explained(browser: &mut Browser) {
    browser.press("/");
    browser.enter("modle ~ h100");
    let explanation = browser.sees(".complaint", "modle ~ h100\n");
    assert!(explanation.contains("model") && explanation.contains('^'), "{explanation}");
    assert_eq!(browser.evaluate("document.querySelector('canvas').checkVisibility()"), false);

    browser.enter("model ~ a100");
    browser.sees(".legend", "Healthy 4");
    assert_eq!(browser.count(".findings summary"), 0);
    browser.evaluate("window.isOld = true");
    browser.call("Page.reload", json!({}));
    browser.wait_until("!window.isOld && document.querySelector('input').value == 'model ~ a100'");
    browser.sees(".legend", "Healthy 4");

    browser.press("/");
    browser.press("Escape");
    browser.sees(".totals div", "5 nodes");
}

fn the_map_follows_the_chosen_colours(browser: &mut Browser) {
    let first_cell_is = |colour: &str| {
        let canvas = "document.querySelector('canvas')";
        let copy = "new OffscreenCanvas(40, 40).getContext('2d')";
        format!(
            "(copy => (copy.drawImage({canvas}, 0, 0), copy.getImageData(10, 30, 1, 1).data.join()))({copy})
                == '{colour},255'"
        )
    };
    for (scheme, healthy) in [("light", "165,217,191"), ("dark", "42,98,76")] {
        let features = json!([{ "name": "prefers-color-scheme", "value": scheme }]);
        browser.call("Emulation.setEmulatedMedia", json!({ "features": features }));
        browser.wait_until(&first_cell_is(healthy));
    }
    browser.tab_to("[type=radio]");
    browser.press("ArrowLeft");
    browser.sees(".legend", "AMD Instinct MI300X 8");
    assert_eq!(browser.fragment(), "#colour=model");
}

fn the_map_leads_to_a_card_and_its_node(browser: &mut Browser) {
    browser.tab_to("canvas");
    browser.sees(".tip", "sim-a100-01 · GPU 0");
    for _ in 0..4 + 8 + 5 {
        browser.press("ArrowRight");
    }
    browser.sees(".tip", "sim-hgx-01 · GPU 5");
    browser.press("Enter");
    browser.sees("h1", "sim-hgx-01 / GPU 5");
    browser.sees(".stays", "for 15 h");
    browser.sees(".events", "GPU replaced");
    assert_eq!(browser.count("figure .line[d^=M]"), 6);
    browser.tab_to(".charts");
    browser.press("ArrowLeft");
    assert_eq!(browser.count("figure .cursor"), 6);

    browser.tab_to("h1 a");
    browser.press("Enter");
    browser.sees(".topology", "4 NVSwitches");
    let parts = [".socket", ".switch", ".gpu", ".network-card", ".link", ".source:not(.blind)"];
    assert_eq!(parts.map(|part| browser.count(part)), [2, 8, 8, 8, 8, 24]);
}

fn the_log_has_kinds_and_a_filter(browser: &mut Browser) {
    browser.evaluate("location.hash = 'page=events&kind=gpu_added&where=vendor+%3D+amd'");
    browser.sees(".events", "MI300X");
    assert_eq!(browser.count(".events tbody tr"), 8);
}

fn a_click_opens_what_is_under_it(browser: &mut Browser) {
    // The first caption, and the second cell under it.
    for (x, y, fragment) in
        [(10, 8, "#node=sim-a100-01"), (35, 30, "#card=sim-a100-01/0000:2f:00.0")]
    {
        browser.evaluate("location.hash = ''");
        browser.click_map(x, y);
        browser.sees("h1", "sim-a100-01");
        assert_eq!(browser.fragment(), fragment);
    }
}

pub(super) fn site_with_a_node() -> (Site, Running) {
    let site = Site::with_server(None);
    site.machine.add_nvidia_gpu("0000:3b:00.0");
    site.machine.set("/nvml/gpus/0/name", HOSTILE);
    let agent = site.start_agent(&site.machine, "a");
    site.rows_when(&["gpus"], |gpus| gpus.len() == 1);
    (site, agent)
}

#[test]
fn text_from_nodes_and_people_stays_text() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    site.text(&["label", "a", &format!("rack={HOSTILE}")]);
    site.text(&["cordon", "a", "--reason", HOSTILE]);
    let card = format!("card={}", site.rows(&["gpus"])[0]["uuid"].as_str().unwrap());
    for (view, places) in [
        ("colour=model", &[".legend", ".figures"][..]),
        ("node=a", &[".tag", ".notice", ".events"]),
        ("page=events", &[".events"]),
        ("page=gpus", &[".gpus"]),
        ("page=reports&by=label.rack", &[".groups"]),
        (&card, &[".heading .quiet"]),
    ] {
        browser.open_as_reader(&site, view);
        places.iter().for_each(|place| drop(browser.sees(place, HOSTILE)));
        assert_eq!(browser.count("main img, main i"), 0);
    }
    site.text(&["cordon", "a/0", "--reason", "fan\u{202e}\u{1b}"]);
    browser.sees(".events", r"fan\u{202e}\u{1b} · ");
    browser.open_as_reader(&site, "node=<i>");
    browser.sees("main", "<i>");
    browser.assert_no_complaints();

    browser.evaluate("document.body.innerHTML = '<i></i>'");
    assert_eq!(browser.count("i"), 0, "the policy forbids markup from text");
    assert_ne!(browser.complaints().len(), 0, "a violation is noticed");
}

#[test]
fn a_node_is_drawn_whole_and_with_its_cordons() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    site.text(&["cordon", "a/0", "--reason", "fan"]);
    browser.open_as_reader(&site, "node=a");
    browser.sees(".gpu", "cordoned");
    browser.open_as_reader(&site, "node=a/0");
    browser.sees("main", "'a/0' is not the name of a node");
}

#[test]
fn a_narrow_window_shows_what_happened() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    let phone = json!({ "width": 360, "height": 640, "deviceScaleFactor": 1, "mobile": false });
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    browser.open_as_reader(&site, "page=events");
    browser.sees(".events", HOSTILE);
    let right = "document.querySelector('.events td:last-child').getBoundingClientRect().right";
    assert!(browser.evaluate(right).as_f64().unwrap() <= 360.0);
}

#[test]
fn the_focus_and_what_is_unfolded_keep_to_their_subject_as_lists_change() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    site.text(&["expect", "a", "--gpus", "2"]);
    browser.open_as_reader(&site, "");
    browser.sees(".findings", "of 2");
    browser.tab_to(".findings summary");
    browser.press("Enter");
    assert_eq!(browser.count("details[open]"), 1);
    site.text(&["expect", "a", "--gpus", "3"]);
    browser.sees(".findings", "of 3");
    assert_eq!(browser.count("details[open]"), 0, "that is another finding");

    browser.open_as_reader(&site, "page=events");
    browser.tab_to(".events a");
    let focused = "document.activeElement.closest('tr').textContent";
    let row = browser.evaluate(focused);
    site.text(&["cordon", "a", "--reason", "fan"]);
    browser.sees(".events", "cordoned: fan");
    assert_eq!(browser.evaluate(focused).as_str(), Some(row.as_str().unwrap()));
}

#[test]
fn it_refreshes_and_says_when_its_data_is_old() {
    let Some(mut browser) = Browser::start() else { return };
    let (mut site, agent) = site_with_a_node();
    browser.open_as_reader(&site, "node=a");
    browser.sees(".gpu", "35 °C");
    browser.tab_to(".gpu");
    agent.kill();
    browser.sees(".notice", "The node has been silent");
    assert!(!browser.sees(".gpu", "Stale").contains("°C"));
    assert_eq!(browser.count(".source"), 0);
    browser.sees(".panel header", "what runs now is unknown");
    assert_eq!(browser.evaluate("document.activeElement.matches('.gpu')"), true);
    browser.assert_no_complaints();

    site.server.take().unwrap().kill();
    assert!(browser.sees("#trouble", "This is old data").contains("the server does not answer"));
    browser.sees(".gpu", "GPU 0");
    site.start_server();
    browser.wait_until("document.querySelector('#trouble').textContent == ''");
}
