//! What is past a limit of the connection is refused by name.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
    time::Duration,
};

use gpuinv_drivers::wait_until;
use gpuinv_model::time::now_ms;
use gpuinv_program::raise_open_file_limit;
use gpuinv_proto::v1::{
    AgentMessage, Batch, ClockQuery, Hello, ListRequest, ReportRequest, WatchRequest,
    agent_service_client::AgentServiceClient, report_request::Body,
    scheduler_service_client::SchedulerServiceClient,
};
use gpuinv_sim::Simulation;
use tonic::{Code, Status};

use crate::support::{Running, Site};

const PROBE: &[u8] = b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n";

fn insecure() -> Site {
    let mut site = Site::new();
    site.start_server_with(&["--insecure"]);
    site
}

async fn refusal(
    site: &Site,
    node: &str,
    requests: impl Iterator<Item = Body> + Send + 'static,
) -> Status {
    let hello = Body::Hello(Hello { node: node.into(), run: 1, instance: 1, ..Hello::default() });
    let requests = tokio_stream::iter(
        [hello].into_iter().chain(requests).map(|body| ReportRequest { body: Some(body) }),
    );
    let mut replies = AgentServiceClient::new(site.access().connect().await.unwrap())
        .report(requests)
        .await
        .unwrap()
        .into_inner();
    loop {
        match replies.message().await {
            Ok(reply) => assert!(reply.is_some(), "all was taken"),
            Err(status) => return status,
        }
    }
}

#[tokio::test]
async fn an_agent_that_sends_too_much_or_too_fast_is_told_the_limit() {
    let site = insecure();
    let flood = std::iter::repeat(Body::ClockQuery(ClockQuery::default()));
    assert!(refusal(&site, "fast", flood).await.message().contains("200 requests a second"));
    let batch = Batch { messages: vec![AgentMessage::default(); 50_001], ..Batch::default() };
    assert!(
        refusal(&site, "much", [Body::Batch(batch)].into_iter())
            .await
            .message()
            .contains("at most 50000 messages")
    );
    let mut scheduler = SchedulerServiceClient::new(site.access().connect().await.unwrap());
    assert_eq!(
        scheduler.list(ListRequest { filter: "x".repeat(5 << 20) }).await.unwrap_err().code(),
        Code::OutOfRange
    );
}

#[tokio::test]
async fn watchers_past_the_limit_are_refused_and_others_are_still_served() {
    let (site, mut open) = (insecure(), Vec::new());
    for _ in 0..8 {
        let mut scheduler = SchedulerServiceClient::new(site.access().connect().await.unwrap());
        for _ in 0..128 {
            open.push(scheduler.watch(WatchRequest::default()).await.unwrap());
        }
    }
    let mut scheduler = SchedulerServiceClient::new(site.access().connect().await.unwrap());
    assert!(
        scheduler
            .watch(WatchRequest::default())
            .await
            .unwrap_err()
            .message()
            .contains("1024 open watches")
    );
    assert!(scheduler.list(ListRequest::default()).await.is_ok());
    open.pop();
    while scheduler.watch(WatchRequest::default()).await.is_err() {}
}

fn dial(site: &Site) -> TcpStream {
    let stream = TcpStream::connect(site.address.as_ref().unwrap()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    stream
}

/// Empty if the server has closed the connection.
fn ask(stream: &mut TcpStream, request: &[u8]) -> String {
    let mut answer = [0; 1024];
    let length = stream.write_all(request).and_then(|()| stream.read(&mut answer));
    String::from_utf8_lossy(&answer[..length.unwrap_or(0)]).into_owned()
}

/// Starts the site's server again, with an open-file limit that it cannot raise.
fn restart_with_1024_files(site: &mut Site, flags: &[&str]) {
    site.server = None;
    let (server, mut shell) = (site.command("gpuinv-server"), Command::new("sh"));
    shell.env_clear().envs(server.get_envs().filter_map(|(key, value)| Some((key, value?))));
    shell.args(["-c", "ulimit -n 1024 && exec \"$0\" \"$@\""]).arg(server.get_program());
    shell.args(["--listen", site.address.as_ref().unwrap()]).args(flags);
    site.server.insert(Running::start(&mut shell)).word_after("listening on ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_gets_in_at_once_while_connections_without_a_token_fill_the_file_limit() {
    raise_open_file_limit();
    for flags in [&[][..], &["--insecure"]] {
        let mut site = Site::new();
        site.start_server_with(flags);
        restart_with_1024_files(&mut site, flags);
        let mut probes = Vec::from_iter((0..1100).map(|_| dial(&site)));
        probes.iter_mut().for_each(|probe| drop(ask(probe, PROBE)));
        // One more is answered, because the first has made room.
        assert!(ask(&mut dial(&site), PROBE).contains("200 OK"));
        assert_eq!(ask(&mut probes[0], PROBE), "");

        let mut fleet = Simulation::uniform(&site.access(), "n", 300, Duration::from_secs(3600));
        fleet.tick(now_ms()).unwrap();
        tokio::time::timeout(Duration::from_secs(300), fleet.delivered()).await.unwrap();
        assert_eq!(site.rows(&["nodes", "--columns", "name"]).len(), 300);
    }
}

#[test]
fn a_connection_without_a_token_ends_even_if_it_keeps_asking() {
    let site = Site::with_server(None);
    let (mut client, mut probe, mut silent) = (dial(&site), dial(&site), dial(&site));
    let token = site.token.as_ref().unwrap();
    let with_token = format!("HEAD /metrics HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n");
    let probe_head = [b"HEAD", &PROBE[3..]].concat();
    assert!(ask(&mut client, with_token.as_bytes()).contains("200 OK"));
    wait_until("the probe's end", || {
        assert!(ask(&mut client, &probe_head).contains("200 OK"));
        ask(&mut probe, &probe_head).is_empty()
    });
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert!(ask(&mut client, &probe_head).contains("200 OK"));
}

#[test]
fn a_header_past_the_limit_is_refused_before_it_ends() {
    let site = Site::with_server(None);
    let header = |bytes| format!("GET /healthz HTTP/1.1\r\nCookie: {}", "x".repeat(bytes));
    assert!(ask(&mut dial(&site), (header(15 << 10) + "\r\n\r\n").as_bytes()).contains("200 OK"));
    let unfinished = &header(16 << 10)[..16 << 10];
    assert!(ask(&mut dial(&site), unfinished.as_bytes()).contains(" 431 "));
}
