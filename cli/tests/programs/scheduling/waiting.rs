//! The queue of requests that wait for GPUs.

use std::fs;

use gpuinv_drivers::wait_until;
use gpuinv_proto::v1::*;
use gpuinv_test_postgres::Database;
use rustix::process::Signal;
use serde_json::{Value, json};
use tonic::{Code, Streaming};

use super::{Lab, Scheduler, connect, lease_of, next};
use crate::support::{Running, complaint};

/// It adds its name to the file `order`. This returns once it is in the queue.
fn enqueue(lab: &Lab, name: &str, gpus: &str) -> Running {
    let mut command = lab.site.command("gpuinv");
    command.args(["run", "--wait", "--owner", name, "--gpus", gpus, "--", "sh", "-c"]);
    command.arg(format!("echo {name} >> order")).current_dir(lab.machine.path(""));
    let job = Running::start(&mut command);
    wait_until("it to wait", || job.log().contains("; waiting"));
    job
}

fn owners(queue: &[Value]) -> Vec<&str> {
    queue.iter().map(|waiter| waiter["owner"].as_str().unwrap()).collect()
}

fn order(lab: &Lab, jobs: usize) -> Vec<String> {
    let read = || fs::read_to_string(lab.machine.path("order")).unwrap_or_default();
    wait_until("all jobs to run", || read().lines().count() == jobs);
    read().lines().map(str::to_owned).collect()
}

fn hold(lab: &Lab, target: &str) -> String {
    lab.site.json(&["lease", "acquire", target, "--ttl", "1h"])["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_large_job_is_served_before_the_small_ones_that_came_later() {
    let lab = Lab::new(4, None);
    let id = hold(&lab, "gpu1/0");
    let names = ["large", "a", "b", "c", "d", "e"];
    let _jobs = names.map(|name| enqueue(&lab, name, if name == "large" { "4" } else { "1" }));
    let queue = lab.site.rows(&["lease", "queue"]);
    assert_eq!(owners(&queue), names);
    assert_eq!((&queue[0]["gpus"], &queue[0]["node"]), (&json!(4), &json!("gpu1")));
    assert_eq!(lab.site.rows(&["lease", "queue", "--owner", "b"])[0]["position"], 3);
    assert!(lab.site.text(&["lease", "queue"]).contains("large"));
    for impatient in [&["lease", "acquire", "--gpus", "1"][..], &["place", "--gpus", "1"]] {
        assert!(complaint(lab.site.run(impatient), 1).contains("3 reserved for earlier requests"));
    }
    lab.site.text(&["lease", "release", &id]);
    assert_eq!(order(&lab, 6)[0], "large");
    assert_eq!(lab.site.json(&["lease", "queue"]), json!([]));
}

#[test]
fn what_can_never_fit_is_refused_and_a_wait_can_have_a_limit() {
    let lab = Lab::new(4, None);
    let never = lab.site.run(&["run", "--gpus", "8", "--wait", "--", "true"]);
    assert!(complaint(never, 1).contains("can never fit: 4 match; the best node has 4 of the 8"));
    hold(&lab, "gpu1");
    let late = lab.site.run(&["run", "--max-wait", "1s", "--", "echo", "ran"]);
    assert_eq!((late.status.code(), &late.stdout[..]), (Some(1), &b""[..]));
    assert!(String::from_utf8(late.stderr).unwrap().contains("the time to wait is over"));
    lab.site.rows_when(&["lease", "queue"], <[_]>::is_empty);
}

#[test]
fn a_waiter_that_is_killed_or_frozen_gets_no_lease_and_holds_nobody_up() {
    let lab = Lab::new(1, None);
    let id = hold(&lab, "gpu1");
    let [killed, frozen, _last] = ["killed", "frozen", "last"].map(|name| enqueue(&lab, name, "1"));
    killed.kill();
    frozen.signal(Signal::STOP);
    lab.site.text(&["lease", "release", &id]);
    assert_eq!(order(&lab, 1), ["last"]);
    let events = lab.site.text(&["events", "--kind", "lease_acquired"]);
    assert!(events.contains("last") && !events.contains("killed") && !events.contains("frozen"));
    frozen.signal(Signal::CONT);
    assert_eq!(order(&lab, 2), ["last", "frozen"]);
}

#[test]
fn waiters_keep_their_places_across_a_restart() {
    let mut lab = Lab::new(1, None);
    hold(&lab, "gpu1");
    let jobs = ["first", "second"].map(|name| enqueue(&lab, name, "1"));
    jobs[0].signal(Signal::STOP);
    lab.kill_and_restart_server();
    lab.site.rows_when(&["lease", "queue"], |queue| owners(queue) == ["second"]);
    jobs[0].signal(Signal::CONT);
    lab.site.rows_when(&["lease", "queue"], |queue| owners(queue) == ["first", "second"]);
}

#[test]
fn the_servers_of_one_postgres_share_one_queue() {
    let Some(database) = Database::create() else { return };
    let mut lab = Lab::new(2, Some(database));
    let id = hold(&lab, "gpu1/0");
    let _large = enqueue(&lab, "large", "2");
    let _first_server = (lab.site.server.take(), lab.site.address.take());
    lab.site.start_server();
    let _small = enqueue(&lab, "small", "1");
    assert_eq!(owners(&lab.site.rows(&["lease", "queue"])), ["large", "small"]);
    lab.site.text(&["lease", "release", &id]);
    assert_eq!(order(&lab, 2), ["large", "small"]);
}

async fn wait(scheduler: &mut Scheduler, key: usize) -> Streaming<WaitForLeaseResponse> {
    let request = AcquireLeaseRequest { idempotency_key: key.to_string(), ..lease_of(1) };
    let request = WaitForLeaseRequest { request: Some(request), since_ms: None };
    scheduler.wait_for_lease(request).await.unwrap().into_inner()
}

#[tokio::test]
async fn fifty_waiters_are_served_in_order_and_each_call_ends_with_its_lease() {
    let lab = Lab::new(1, None);
    let (mut scheduler, mut calls) = (connect(&lab.site).await, Vec::new());
    let mut id = scheduler.acquire_lease(lease_of(1)).await.unwrap().into_inner().lease.unwrap().id;
    let keyless = WaitForLeaseRequest { request: Some(lease_of(1)), since_ms: None };
    assert_eq!(scheduler.wait_for_lease(keyless).await.unwrap_err().code(), Code::InvalidArgument);
    for key in 0..50 {
        calls.push(wait(&mut scheduler, key).await);
    }
    let keyed =
        |key: usize| AcquireLeaseRequest { idempotency_key: key.to_string(), ..lease_of(1) };
    for (key, call) in calls.iter_mut().enumerate() {
        scheduler.release_lease(ReleaseLeaseRequest { id, ..Default::default() }).await.unwrap();
        while !next(call).await.ready {}
        let overtaking = scheduler.acquire_lease(keyed(key + 1)).await;
        assert_eq!(overtaking.unwrap_err().code(), Code::ResourceExhausted);
        id = scheduler.acquire_lease(keyed(key)).await.unwrap().into_inner().lease.unwrap().id;
        while call.message().await.unwrap().is_some() {}
    }
}
