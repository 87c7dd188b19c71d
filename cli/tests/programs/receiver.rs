//! The other end of a webhook.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
};

use gpuinv_drivers::wait_for;
use serde_json::Value;

pub(crate) struct Receiver(TcpListener);

impl Receiver {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/hook-key", self.0.local_addr().unwrap())
    }

    /// Takes the next post, and answers it with this status.
    pub(crate) fn answer(&self, status: &str) -> Value {
        let (stream, post) = self.take();
        let headers = "location: /elsewhere\r\ncontent-length: 0\r\nconnection: close";
        write!(&stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n").unwrap();
        post
    }

    /// The next post, even one that the server has given up waiting on.
    pub(crate) fn take(&self) -> (TcpStream, Value) {
        let (stream, _) = wait_for("a post", || self.0.accept().ok());
        let mut reader = BufReader::new(&stream);
        let lines = reader.by_ref().lines().map(|line| line.unwrap().to_lowercase());
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert_eq!(head[0], "post /hook-key http/1.1");
        assert!(head.contains(&"content-type: application/json".to_owned()), "{head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        (stream, serde_json::from_slice(&body).unwrap())
    }
}
