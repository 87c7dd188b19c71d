//! The search box.

use serde_json::json;

use super::{
    browser::Browser,
    pages::{HOSTILE, site_with_a_node},
};

#[test]
fn a_name_opens_its_page_from_any_other() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    let gpu = site.rows_when(&["gpus", "--where", "available"], |gpus| gpus.len() == 1).remove(0);
    let lease =
        site.json(&["lease", "acquire", "--gpus", "1", "--owner", "zoe", "--note", HOSTILE]);
    let job = lease["id"].as_str().unwrap();
    browser.open_as_reader(&site, "page=events");
    browser.sees(".events", "Lease acquired");

    browser.search("A");
    browser.sees(".topology", "GPU 0");
    assert_eq!(browser.fragment(), "#node=a");
    browser.sees(".jobs", "Running");
    browser.evaluate("history.back()");
    browser.wait_until("location.hash == '#page=events'");

    browser.search(gpu["serial"].as_str().unwrap());
    browser.sees("h1", "a / GPU 0");
    browser.sees("main", "It has never been tested.");
    browser.search(job);
    browser.sees("h1", &format!("Lease {job}"));
    browser.sees(".tag", HOSTILE);
    browser.search("zoe");
    browser.sees("h1", "User zoe");
    browser.sees(".totals a", "GPUs held now1");
    browser.sees(".jobs", "Running");
    assert_eq!(browser.count("main img, main i"), 0);
    browser.assert_no_complaints();
}

#[test]
fn a_word_with_two_meanings_is_a_choice_and_one_with_none_is_said_to_be_so() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    site.text(&["label", "a", "row=a", "rack=r7"]);
    browser.open_as_reader(&site, "where=a");
    browser.sees(".choices", "Node a");
    assert_eq!(browser.texts(".choices a"), ["Node a", "GPUs where label.row = a"]);
    browser.follow(".choices a", "label.row");
    browser.sees(".legend", "Healthy 1");
    assert_eq!(browser.count(".choices"), 0);

    browser.search("nobody");
    browser.sees(".complaint", "'nobody' is no known node, serial number, job, user or filter");
    assert_eq!(browser.evaluate("document.querySelector('canvas').checkVisibility()"), false);
    browser.search("R7");
    browser.wait_until("document.querySelector('input').value == 'label.rack = R7'");
    browser.sees(".legend", "Healthy 1");

    // On the page of jobs, a filter has the fields of jobs.
    browser.follow("nav a", "Jobs");
    browser.sees("main", "No job has held a GPU");
    browser.search("running");
    browser.sees("main", "No such job has held a GPU");
    browser.assert_no_complaints();
}

#[test]
fn a_part_of_a_name_narrows_the_view_and_a_failed_search_denies_nothing() {
    let Some(mut browser) = Browser::start() else { return };
    let (site, _agent) = site_with_a_node();
    browser.open_as_reader(&site, "where=onerror");
    browser.wait_until("document.querySelector('input').value == 'model ~ onerror'");
    browser.sees(".legend", "Healthy 1");

    browser.call("Network.enable", json!({}));
    browser.call("Network.setBlockedURLs", json!({ "urls": ["*/v1/cards*"] }));
    browser.search("nobody");
    browser.sees("#trouble", "Cannot load");
    assert_eq!(browser.texts("#search-complaint"), [""]);
}
