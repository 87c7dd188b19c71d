//! The server's posts to a webhook.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use gpuinv_drivers::{wait_for, wait_until};
use serde_json::Value;

use crate::support::Site;

struct Receiver(TcpListener);

impl Receiver {
    /// Takes the next post, and answers it with this status.
    fn answer(&self, status: &str) -> Value {
        let (stream, _) = wait_for("a post", || self.0.accept().ok());
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map(|line| line.unwrap().to_lowercase());
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_eq!(head[0], "post /hook-key http/1.1");
        assert!(head.contains(&"content-type: application/json".to_owned()), "{head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        let headers = "location: /elsewhere\r\ncontent-length: 0\r\nconnection: close";
        write!(&stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n").unwrap();
        serde_json::from_slice(&body).unwrap()
    }
}

/// Each server gets a receiver of its own, where no post of the last one waits.
fn start_server(site: &mut Site) -> Receiver {
    let receiver = Receiver(TcpListener::bind("127.0.0.1:0").unwrap());
    receiver.0.set_nonblocking(true).unwrap();
    let url = format!("http://{}/hook-key", receiver.0.local_addr().unwrap());
    site.start_server_with(&["--webhook", &url]);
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
