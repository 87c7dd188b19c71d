//! JSON over HTTP.

mod answers;
mod errors;
mod other_clients;
mod streams;

use std::collections::BTreeSet;

use reqwest::{Client, RequestBuilder, header::HeaderMap};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::support::{Running, Site};

struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Answer {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.headers["content-type"], "application/json", "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        self.json()
    }

    #[track_caller]
    fn refuses(&self, status: u16, cause: &str) {
        let says_it = self.json()["error"].as_str().is_some_and(|error| error.contains(cause));
        assert!(self.status == status && says_it, "{}: {}", self.status, self.text);
    }
}

/// `line` is as in `GET /v1/gpus`.
pub(crate) fn anonymous(site: &Site, line: &str) -> RequestBuilder {
    let (method, path) = line.split_once(' ').unwrap();
    let client = Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
    let url = format!("http://{}{path}", site.address.as_ref().unwrap());
    client.request(method.parse().unwrap(), url)
}

fn request(site: &Site, line: &str) -> RequestBuilder {
    anonymous(site, line).bearer_auth(site.token.as_ref().unwrap())
}

fn with_json(request: RequestBuilder, body: impl ToString) -> RequestBuilder {
    request.header("content-type", "application/json").body(body.to_string())
}

fn send(request: RequestBuilder) -> Answer {
    Runtime::new().unwrap().block_on(async {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Answer { status, headers, text: response.text().await.unwrap() }
    })
}

fn get(site: &Site, path: &str) -> Answer {
    send(request(site, &format!("GET {path}")))
}

fn post(site: &Site, path: &str, body: Value) -> Answer {
    send(with_json(request(site, &format!("POST {path}")), body))
}

/// Each route of an OpenAPI document, as in `GET /v1/gpus`.
pub(crate) fn routes_in(description: &Value) -> BTreeSet<String> {
    let mut routes = BTreeSet::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().keys();
        routes.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    routes
}

/// A demo of this many simulated nodes.
fn demo(nodes: &str) -> (Site, Running) {
    let mut site = Site::new();
    let arguments = ["up", "--demo", nodes, "--name", "here", "--listen", "127.0.0.1:0"];
    let mut up = Running::start(site.command("gpuinv").args(arguments));
    let address = up.word_after("listens on ");
    site.token = Some(site.create_token(&["--role", "admin", "--name", "boss"]));
    site.address = Some(address);
    (site, up)
}

/// A server, and a node `gpu1` with two available GPUs.
fn site_with_a_node() -> (Site, Running) {
    let site = Site::with_server(None);
    site.machine.add_nvidia_gpu("0000:01:00.0");
    site.machine.add_nvidia_gpu("0000:02:00.0");
    let agent = site.start_agent(&site.machine, "gpu1");
    site.rows_when(&["gpus", "--where", "available"], |gpus| gpus.len() == 2);
    (site, agent)
}
