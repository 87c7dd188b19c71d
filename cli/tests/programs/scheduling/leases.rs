//! Leases under races and restarts.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gpuinv_proto::v1::*;
use gpuinv_test_postgres::Database;
use tokio::{sync::Barrier, task::JoinSet, time::timeout};
use tonic::Code;

use super::{Lab, PATIENCE, Scheduler, connect, lease_of, next};
use crate::support::Running;

const CLIENTS: usize = 64;
const LEASES_EACH: usize = 3;

/// The GPU's UUID, and the revisions that began and ended a lease on it.
type Tenure = (String, u64, u64);

async fn race(mut scheduler: Scheduler, number: usize, start: Arc<Barrier>) -> Vec<Tenure> {
    let request = match number % 4 {
        0 => AcquireLeaseRequest {
            demand: None,
            targets: vec![format!("gpu1/{}", number / 8)],
            ..lease_of(0)
        },
        count => lease_of(count as u32),
    };
    start.wait().await;
    let mut tenures = Vec::new();
    for _ in 0..LEASES_EACH {
        let mut lease = loop {
            match scheduler.acquire_lease(request.clone()).await {
                Ok(answer) => break answer.into_inner().lease.unwrap(),
                Err(status) => assert_eq!(status.code(), Code::ResourceExhausted, "{status}"),
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..20))).await;
        };
        let release = ReleaseLeaseRequest { id: lease.id, ..ReleaseLeaseRequest::default() };
        let ended = scheduler.release_lease(release).await.unwrap().into_inner().revision;
        let uuids = lease.allotments.remove(0).uuids;
        assert_eq!(uuids.len(), (number % 4).max(1));
        tenures.extend(uuids.into_iter().map(|uuid| (uuid, lease.revision, ended)));
    }
    tenures
}

/// On PostgreSQL, half of the clients ask a second server.
async fn racing_clients_never_share_a_gpu(database: Option<Database>) {
    let mut lab = Lab::new(8, database);
    let (mut clients, mut _first_server) = (Vec::new(), None::<Running>);
    for number in 0..CLIENTS {
        if number == CLIENTS / 2 && lab.site.database.is_some() {
            (_first_server, lab.site.address) = (lab.site.server.take(), None);
            lab.site.start_server();
        }
        clients.push(connect(&lab.site).await);
    }
    let start = Arc::new(Barrier::new(CLIENTS));
    let races = clients
        .into_iter()
        .enumerate()
        .map(|(number, client)| race(client, number, Arc::clone(&start)));
    let mut by_gpu = BTreeMap::<_, Vec<_>>::new();
    for (uuid, from, to) in
        timeout(PATIENCE, JoinSet::from_iter(races).join_all()).await.unwrap().concat()
    {
        by_gpu.entry(uuid).or_default().push((from, to));
    }
    assert_eq!(by_gpu.len(), 8);
    for (uuid, mut tenures) in by_gpu {
        tenures.sort();
        assert!(tenures.windows(2).all(|pair| pair[0].1 < pair[1].0), "{uuid}: {tenures:?}");
    }
    lab.wait_for_available(8);
}

#[tokio::test]
async fn racing_clients_never_share_a_gpu_on_sqlite() {
    racing_clients_never_share_a_gpu(None).await;
}

#[tokio::test]
async fn racing_clients_never_share_a_gpu_on_postgres() {
    if let Some(database) = Database::create() {
        racing_clients_never_share_a_gpu(Some(database)).await;
    }
}

#[tokio::test]
async fn a_lease_its_key_and_its_renewal_survive_a_killed_server() {
    for database in [None].into_iter().chain(Database::create().map(Some)) {
        let mut lab = Lab::new(1, database);
        let mut scheduler = connect(&lab.site).await;
        let request = AcquireLeaseRequest { idempotency_key: "job".into(), ..lease_of(1) };
        let first =
            scheduler.acquire_lease(request.clone()).await.unwrap().into_inner().lease.unwrap();
        let renewal = RenewLeaseRequest {
            id: first.id.clone(),
            ttl_ms: Some(2 * request.ttl_ms),
            ..RenewLeaseRequest::default()
        };
        let renewed = scheduler.renew_lease(renewal).await.unwrap().into_inner().lease.unwrap();
        assert!(renewed.expires_ms > first.expires_ms);

        lab.kill_and_restart_server();
        let mut scheduler = connect(&lab.site).await;
        let mut listed =
            scheduler.list_leases(ListLeasesRequest::default()).await.unwrap().into_inner();
        let again = scheduler.acquire_lease(request).await.unwrap().into_inner().lease.unwrap();
        for lease in [&next(&mut listed).await.leases[0], &again] {
            assert_eq!(
                (&lease.id, lease.revision, lease.expires_ms),
                (&first.id, first.revision, renewed.expires_ms)
            );
        }
        assert_eq!(
            scheduler.acquire_lease(lease_of(1)).await.unwrap_err().code(),
            Code::ResourceExhausted
        );
    }
}
