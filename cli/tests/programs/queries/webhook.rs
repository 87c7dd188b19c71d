//! The server's posts to a webhook.

use gpuinv_drivers::wait_until;

use crate::{receiver::Receiver, support::Site};

/// Each server gets a receiver of its own, where no post of the last one waits.
fn start_server(site: &mut Site) -> Receiver {
    let receiver = Receiver::new();
    site.start_server_with(&["--webhook", &receiver.url()]);
    receiver
}

#[test]
fn a_post_is_repeated_until_it_is_taken_and_outlasts_a_restart() {
    let mut site = Site::new();
    let receiver = start_server(&mut site);
    site.text(&["expect", "gpu[1-3]"]);
    let post = receiver.answer("503 Service Unavailable");
    assert_eq!(post["text"], "gpuinv warning: gpu[1-3]: has never joined");
    assert_eq!(post["content"], post["text"]);
    let first = &post["findings"][0];
    assert_eq!(
        [&first["node"], &first["rule"], &first["state"]],
        ["gpu1", "node_absent", "opened"]
    );

    let server = site.server.take().unwrap();
    wait_until("a warning", || server.log().contains("it answered 503"));
    assert!(!server.log().contains("hook-key"), "{}", server.log());
    assert!(server.stop().success());
    let receiver = start_server(&mut site);
    assert_eq!(receiver.answer("302 Found"), post);
    assert_eq!(receiver.answer("200 OK"), post);

    site.text(&["cordon", "gpu2", "--reason", "not yet delivered"]);
    site.text(&["retire", "gpu2"]);
    let post = receiver.answer("204 No Content");
    assert_eq!(post["text"], "gpuinv over: gpu2: has never joined");
    assert_eq!(post["findings"][0]["state"], "closed");
}
