//! What is past a limit of the connection is refused by name.

use gpuinv_proto::v1::{
    AgentMessage, Batch, ClockQuery, Hello, ListRequest, ReportRequest, WatchRequest,
    agent_service_client::AgentServiceClient, report_request::Body,
    scheduler_service_client::SchedulerServiceClient,
};
use tonic::{Code, Status};

use crate::support::Site;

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
