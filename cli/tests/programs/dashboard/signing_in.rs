//! Who gets to see the fleet.

use serde_json::json;

use super::browser::Browser;
use crate::support::{Running, Site, complaint};

#[test]
fn the_link_of_up_can_only_read_and_ends_with_it() {
    let mut site = Site::new();
    let arguments = ["up", "--name", "here", "--listen", "127.0.0.1:0"];
    let mut up = Running::start(site.command("gpuinv").args(arguments));
    let address = up.word_after("listens on ");
    let token = up.word_after(&format!("http://{address}/#token="));
    let with_link = |site: &Site, arguments: &[&str]| {
        let mut command = site.command("gpuinv");
        command.env("GPUINV_SERVER", &address).env("GPUINV_TOKEN", &token);
        command.args(arguments).output().unwrap()
    };
    assert!(with_link(&site, &["nodes"]).status.success());
    let refusal = complaint(with_link(&site, &["label", "here", "a=b"]), 2);
    assert!(refusal.contains("that one's is reader"), "{refusal}");
    assert!(up.stop().success());

    site.address = Some(address.clone());
    site.start_server();
    assert!(complaint(with_link(&site, &["nodes"]), 2).contains("does not know the token"));
}

#[test]
fn without_a_token_it_asks_for_one_until_one_will_do() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::with_server(None);
    browser.open(&format!("http://{}/#page=events", site.address.as_ref().unwrap()));
    browser.sees("h1", "Sign in");
    browser.enter("nö token");
    browser.sees(".complaint", "The request has");
    browser.enter(&site.create_token(&["--role", "join"]));
    browser.sees(".complaint", "needs a token of role reader");
    browser.enter(&site.create_token(&["--role", "reader", "--name", "wall"]));
    browser.sees("main", "There are no such events");

    site.text(&["token", "revoke", "wall"]);
    browser.sees(".complaint", "was revoked");
    browser.enter(&site.create_token(&["--role", "reader"]));
    browser.sees("main", "There are no such events");
    browser.tab_to("#sign-out");
    browser.press("Enter");
    browser.sees("h1", "Sign in");
    assert_eq!(browser.evaluate("sessionStorage.length + localStorage.length"), 0);
    browser.assert_no_complaints();
}

#[test]
fn from_elsewhere_a_token_is_taken_only_over_tls() {
    let Some(mut browser) = Browser::start() else { return };
    let site = Site::with_server(None);
    let address = site.address.as_ref().unwrap().replace("127.0.0.1", "elsewhere.test");
    browser.open(&format!("http://{address}/#token={}", site.token.as_ref().unwrap()));
    assert_eq!(browser.sees(".sign-in a", "https:"), format!("https://{address}/"));
    assert_eq!(browser.count("input"), 0);
    assert_eq!(browser.evaluate("sessionStorage.length"), 0);

    // As a user does who clicks through the warning.
    browser.call("Security.setIgnoreCertificateErrors", json!({ "ignore": true }));
    browser.open(&format!("https://{address}/"));
    browser.sees("label", "Token");
    browser.enter(&site.create_token(&["--role", "reader"]));
    browser.sees("main", "No node has reported a GPU yet");
}

#[test]
fn a_server_without_tokens_asks_for_none() {
    let Some(mut browser) = Browser::start() else { return };
    let mut site = Site::new();
    site.start_server_with(&["--insecure"]);
    browser.open(&format!("http://{}/", site.address.as_ref().unwrap()));
    browser.sees("main", "No node has reported a GPU yet");
    browser.assert_no_complaints();
}
