//! Watching, placing and leasing.

mod commands;
mod large;
mod leases;
mod other_clients;
mod run;
mod waiting;
mod watch;

use std::time::Duration;

use gpuinv_drivers::Machine;
use gpuinv_proto::{
    Connection,
    v1::{scheduler_service_client::SchedulerServiceClient, *},
};
use gpuinv_test_postgres::Database;
use tonic::Streaming;

use crate::support::{Running, Site};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// A server, and a node `gpu1` with idle GPUs.
struct Lab {
    site: Site,
    machine: Machine,
    _agent: Running,
}

impl Lab {
    fn new(gpus: u8, database: Option<Database>) -> Self {
        let (site, machine) = (Site::with_server(database), Machine::new());
        (0..gpus).for_each(|bus| machine.add_nvidia_gpu(&format!("0000:{:02x}:00.0", bus + 1)));
        let lab = Self { _agent: site.start_agent(&machine, "gpu1"), site, machine };
        lab.wait_for_available(gpus.into());
        lab
    }

    fn wait_for_available(&self, count: usize) {
        self.site.rows_when(&["gpus", "--where", "available"], |gpus| gpus.len() == count);
    }

    fn kill_and_restart_server(&mut self) {
        self.site.server = None;
        self.site.start_server();
    }
}

type Scheduler = SchedulerServiceClient<Connection>;

/// On a connection of its own.
async fn connect(site: &Site) -> Scheduler {
    SchedulerServiceClient::new(site.access().connect().await.unwrap())
}

fn lease_of(gpus: u32) -> AcquireLeaseRequest {
    AcquireLeaseRequest {
        demand: Some(Demand { gpus_per_node: gpus, ..Demand::default() }),
        ttl_ms: 3_600_000,
        ..AcquireLeaseRequest::default()
    }
}

async fn next<T>(stream: &mut Streaming<T>) -> T {
    tokio::time::timeout(PATIENCE, stream.message()).await.unwrap().unwrap().unwrap()
}
