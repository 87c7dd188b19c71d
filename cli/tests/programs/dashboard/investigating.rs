//! From a finding to its cause and its victims, in the demonstration fleet.

use gpuinv_model::time::DAY;
use serde_json::json;

use super::{browser::Browser, pages::demo};
use crate::support::Site;

/// The card that has failed three times in the last day.
const CARD: &str = "sim-hgx-02/2";

#[test]
fn a_finding_leads_to_its_card_its_jobs_and_the_reports() {
    let (site, _up, link) = demo();
    site.rows_when(&["health", "--rule", "repeated_faults"], |findings| !findings.is_empty());
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&link);
    browser.follow(".findings summary", "faults keep returning");
    browser.follow(".findings li a", "sim-hgx-02/");
    browser.sees("h1", "sim-hgx-02 / GPU 2");
    browser.sees(".findings .holders", "On it when this began");
    the_charts_mark_faults_jobs_and_tests(&mut browser);
    its_speeds_stand_beside_its_peers(&mut browser, &site);
    a_job_that_met_a_fault_has_a_page(&mut browser, &site);
    its_node_has_jobs_and_ports(&mut browser);
    the_reports_show_what_the_server_counts(&mut browser, &site);
    browser.assert_no_complaints();
    a_report_that_fails_says_so(&mut browser);
}

#[test]
fn a_browser_with_a_wrong_clock_shows_the_same_day() {
    let (site, _up, link) = demo();
    site.rows_when(&["health", "--rule", "repeated_faults"], |findings| !findings.is_empty());
    let card = site.rows(&["gpus", CARD]).remove(0);
    for error_ms in [-3 * DAY, 3 * DAY] {
        let Some(mut browser) = Browser::start() else { return };
        let source = format!("{{ const now = Date.now; Date.now = () => now() + {error_ms}; }}");
        browser.call("Page.enable", json!({}));
        browser.call("Page.addScriptToEvaluateOnNewDocument", json!({ "source": source }));
        browser.open(&format!("{link}&card={}", card["uuid"].as_str().unwrap()));
        the_charts_mark_faults_jobs_and_tests(&mut browser);
        browser.assert_no_complaints();
    }
}

fn the_charts_mark_faults_jobs_and_tests(browser: &mut Browser) {
    let key = browser.sees(".chart-key", "Fault 3");
    assert!(key.contains("Test: passed 4"), "{key}");
    let marks =
        [".fault", ".test"].map(|kind| browser.count(&format!("figure:first-child {kind}")));
    assert_eq!(marks, [3, 4]);
    assert_eq!(browser.count("figure:first-child .job"), browser.count(".jobs tbody tr"));
    assert!(browser.texts(".fault title")[1].contains("Xid 120"));
}

fn its_speeds_stand_beside_its_peers(browser: &mut Browser, site: &Site) {
    let speeds = site.json(&["show", CARD])["cards"][0]["speeds"].take();
    let speeds = speeds.as_array().unwrap();
    let with_peers = speeds.iter().filter(|speed| speed["peers"].is_number()).count();
    assert_ne!(with_peers, 0);
    assert_eq!(browser.count(".speed"), speeds.len() as u64);
    assert_eq!(browser.count(".speed .peers"), with_peers as u64);
}

fn a_job_that_met_a_fault_has_a_page(browser: &mut Browser, site: &Site) {
    let victim = site.rows(&["jobs", CARD, "--since", "1d", "--where", "faults > 0"]).remove(0);
    let job = victim["job"].as_str().unwrap();
    browser.follow(".events a", job);
    browser.sees("h1", &format!("Slurm job {job}"));
    browser.sees(".heading", victim["user"].as_str().unwrap());
    browser.sees(".events", "Xid 1");
    assert_eq!(browser.count(".cards tbody tr"), victim["gpus"]);
    assert_eq!(browser.count("figure:first-child .line"), victim["gpus"]);
    assert_ne!(browser.count("figure:first-child .fault"), 0);
}

fn its_node_has_jobs_and_ports(browser: &mut Browser) {
    browser.follow(".heading a", "sim-hgx-02");
    browser.sees(".ports", "400 Gb/s");
    assert_eq!(browser.count(".ports tbody tr"), 9);
    browser.sees(".more summary", "which met no fault");
}

fn the_reports_show_what_the_server_counts(browser: &mut Browser, site: &Site) {
    browser.evaluate("location.hash = 'page=reports&period=365d'");
    let failures = site.rows(&["report", "failures", "--since", "1y"]);
    let faults: u64 = failures.iter().map(|row| row["faults"].as_u64().unwrap()).sum();
    assert_eq!(browser.sees(".totals div:nth-child(4) b", ""), faults.to_string());
    // The fleet is 31 days old, so it has been there in three months at most.
    browser.wait_until("document.querySelectorAll('.column').length == 3 * 12");
    assert!((3 * 9..=3 * 11).contains(&browser.count(".column.gap")));
    browser.sees(".groups", "NVIDIA H100");

    browser.search("account = training");
    browser.sees(".complaint", "'account' is a job's field");
    let users = browser.texts(".groups td:first-child");
    assert!(!users.is_empty() && users.iter().all(|it| it.starts_with("training")), "{users:?}");
}

fn a_report_that_fails_says_so(browser: &mut Browser) {
    browser.call("Network.enable", json!({}));
    browser.call("Network.setBlockedURLs", json!({ "urls": ["*/reports/availability*"] }));
    browser.evaluate("location.hash = 'page=reports&period=7d'");
    browser.sees("#trouble", "Cannot load");
    // It still shows the year, and so it stays dimmed.
    assert_eq!(browser.count("main[aria-busy=true]"), 1);
}
