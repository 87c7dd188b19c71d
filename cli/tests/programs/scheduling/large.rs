//! Leases of a whole fleet, for clients that take messages of 4 MiB, as gRPC's do by default.

use std::{process::Command, time::Duration};

use gpuinv_model::time::now_ms;
use gpuinv_program::raise_open_file_limit;
use gpuinv_proto::v1::{list_allotments_request::Subject, *};
use gpuinv_sim::Simulation;

use super::{connect, lease_of, next, other_clients};
use crate::{http, support::Site};

const NODES: u32 = 1024;

const PYTHON: &str = "
import os, grpc
from gpuinv.v1 import scheduler_pb2 as api, scheduler_pb2_grpc as rpc
stub = rpc.SchedulerServiceStub(grpc.insecure_channel(os.environ['GPUINV_SERVER']))
lease = stub.AcquireLease(api.AcquireLeaseRequest(targets=['n[00001-01024]'], ttl_ms=600000)).lease
listed = [lease for part in stub.ListLeases(api.ListLeasesRequest()) for lease in part.leases]
print(sum(len(allotment.uuids) for allotment in lease.allotments), listed[0].id == lease.id)
";

fn uuids(allotments: &[Allotment]) -> Vec<String> {
    allotments.iter().flat_map(|allotment| allotment.uuids.clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_default_client_leases_renews_and_lists_a_whole_fleet() {
    raise_open_file_limit();
    let mut site = Site::new();
    site.start_server_with(&["--insecure"]);
    let mut fleet = Simulation::uniform(&site.access(), "n", NODES, Duration::from_secs(3600));
    fleet.tick(now_ms()).unwrap();
    fleet.delivered().await;
    let mut scheduler = connect(&site).await;

    let targets = vec![format!("n[00001-{NODES:05}]")];
    let request = AcquireLeaseRequest { demand: None, targets, ..lease_of(0) };
    let lease = scheduler.acquire_lease(request).await.unwrap().into_inner().lease.unwrap();
    assert!(lease.abridged);
    assert_eq!(uuids(&lease.allotments).len(), NODES as usize * 8);
    assert!(lease.allotments.iter().all(|it| it.gpus.len() == 8 && !it.environment.is_empty()));
    let renewal = RenewLeaseRequest { id: lease.id.clone(), ..RenewLeaseRequest::default() };
    let renewed = scheduler.renew_lease(renewal).await.unwrap().into_inner().lease.unwrap();
    let mut listed =
        scheduler.list_leases(ListLeasesRequest::default()).await.unwrap().into_inner();
    for again in [renewed, next(&mut listed).await.leases.remove(0)] {
        assert!(again.id == lease.id && uuids(&again.allotments) == uuids(&lease.allotments));
    }

    let request = ListAllotmentsRequest { subject: Some(Subject::LeaseId(lease.id.clone())) };
    let (mut parts, mut whole) = (scheduler.list_allotments(request).await.unwrap(), Vec::new());
    while let Some(part) = parts.get_mut().message().await.unwrap() {
        whole.extend(part.allotments);
    }
    assert!(uuids(&whole) == uuids(&lease.allotments));
    assert!(whole.iter().flat_map(|it| &it.gpus).all(|gpu| gpu.lease_ids == [lease.id.as_str()]));
    let over_http = http::anonymous(&site, "GET /v1/leases?format=csv").send().await.unwrap();
    assert!(over_http.text().await.unwrap().ends_with(",n[00001-01024],8192\n"));
    let renew = http::anonymous(&site, &format!("POST /v1/leases/{}/renew", lease.id));
    let renewed = renew.send().await.unwrap().text().await.unwrap();
    let with_details = format!("\"leases\":[\"{}\"]", lease.id);
    assert_eq!(renewed.matches(&with_details).count(), 8192, "over HTTP, nothing is abridged");
    let release = ReleaseLeaseRequest { id: lease.id, ..ReleaseLeaseRequest::default() };
    scheduler.release_lease(release).await.unwrap();

    if other_clients::generate_stubs(&site.machine) {
        let mut python = Command::new("python3");
        python
            .current_dir(site.machine.path(""))
            .env("GPUINV_SERVER", site.address.as_ref().unwrap());
        let output = python.args(["-c", PYTHON]).output().unwrap();
        assert_eq!(output.stdout, b"8192 True\n", "{}", String::from_utf8_lossy(&output.stderr));
    }
}
