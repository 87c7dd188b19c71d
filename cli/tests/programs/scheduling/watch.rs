//! A watcher over the network.

use gpuinv_drivers::nvidia_uuid;
use gpuinv_proto::v1::*;
use tokio::time::timeout;
use tonic::{Code, Streaming};

use super::{Lab, PATIENCE, connect, lease_of, next};

/// Lists, and gives the request that watches from there.
async fn list(lab: &Lab, filter: &str) -> (Vec<Gpu>, WatchRequest) {
    let filter = filter.to_owned();
    let answer = connect(&lab.site).await.list(ListRequest { filter: filter.clone() }).await;
    let ListResponse { revision, gpus, epoch } = next(&mut answer.unwrap().into_inner()).await;
    (gpus, WatchRequest { filter, after_revision: revision, epoch })
}

async fn watch(lab: &Lab, request: &WatchRequest) -> Streaming<WatchResponse> {
    connect(&lab.site).await.watch(request.clone()).await.unwrap().into_inner()
}

async fn next_where(
    stream: &mut Streaming<WatchResponse>,
    wanted: impl Fn(&WatchResponse) -> bool,
) -> WatchResponse {
    let found = async {
        loop {
            if let Some(response) = Some(next(stream).await).filter(&wanted) {
                return response;
            }
        }
    };
    timeout(PATIENCE, found).await.unwrap()
}

/// The next change, as "+0" or "-1" by the GPUs' indexes. It moves `position` on.
async fn next_change(stream: &mut Streaming<WatchResponse>, position: &mut WatchRequest) -> String {
    let change = next_where(stream, |it| it.updated.len() + it.removed.len() > 0).await;
    assert!(change.revision > position.after_revision);
    position.after_revision = change.revision;
    let signed =
        |sign: char| move |gpu: &Gpu| format!("{sign}{}", gpu.facts.as_ref().unwrap().index());
    change.updated.iter().map(signed('+')).chain(change.removed.iter().map(signed('-'))).collect()
}

#[tokio::test]
async fn a_watch_resumes_after_a_disconnect_and_after_a_restart() {
    let mut lab = Lab::new(2, None);
    let cordon = |lab: &Lab, target| lab.site.text(&["cordon", target, "--reason", "test"]);
    let (gpus, mut position) = list(&lab, "cordoned").await;
    assert_eq!(gpus, []);
    let mut stream = watch(&lab, &position).await;
    cordon(&lab, "gpu1/0");
    assert_eq!(next_change(&mut stream, &mut position).await, "+0");

    drop(stream);
    lab.site.text(&["uncordon", "gpu1/0"]);
    cordon(&lab, "gpu1/1");
    let mut stream = watch(&lab, &position).await;
    assert_eq!(next_change(&mut stream, &mut position).await, "-0");
    assert_eq!(next_change(&mut stream, &mut position).await, "+1");

    assert!(lab.site.server.take().unwrap().stop().success());
    let end = loop {
        if let Err(status) = stream.message().await.transpose().unwrap() {
            break status;
        }
    };
    assert_ne!(end.code(), Code::OutOfRange, "{end}");
    lab.site.start_server();
    lab.site.text(&["uncordon", "gpu1"]);
    lab.kill_and_restart_server();
    let mut stream = watch(&lab, &position).await;
    // After a slow restart, the node may first have gone stale and come back.
    let mut change = next_change(&mut stream, &mut position).await;
    while change == "+1" {
        change = next_change(&mut stream, &mut position).await;
    }
    assert_eq!(change, "-1");
}

#[tokio::test]
async fn an_idle_watch_marks_the_revisions_that_pass_it_by() {
    let lab = Lab::new(1, None);
    let (_, position) = list(&lab, "vendor = amd").await;
    let mut stream = watch(&lab, &position).await;
    assert!(next(&mut stream).await.revision >= position.after_revision);
    let lease = connect(&lab.site).await.acquire_lease(lease_of(1)).await.unwrap().into_inner();
    let granted = lease.lease.unwrap().revision;
    let mark = next_where(&mut stream, |response| response.revision >= granted).await;
    assert_eq!((mark.updated, mark.removed), (vec![], vec![]));
}

#[tokio::test]
async fn a_holder_learns_that_its_gpu_has_failed() {
    let lab = Lab::new(2, None);
    let lease = connect(&lab.site).await.acquire_lease(lease_of(1)).await.unwrap().into_inner();
    let id = lease.lease.unwrap().id;
    let (held, position) = list(&lab, &format!("leases = '{id}'")).await;
    assert_eq!(
        Vec::from_iter(held.iter().map(|gpu| gpu.facts.as_ref().unwrap().uuid())),
        [nvidia_uuid(0)]
    );
    let mut stream = watch(&lab, &position).await;
    lab.machine.push("/nvml/gpus/0/xids", 79);
    let is_unhealthy = |gpu: &Gpu| gpu.obstacles().any(|obstacle| obstacle == Obstacle::Unhealthy);
    let change = next_where(&mut stream, |change| change.updated.iter().any(is_unhealthy)).await;
    assert_eq!((&change.updated[0].lease_ids, change.updated[0].faults[0].code), (&vec![id], 79));
}
