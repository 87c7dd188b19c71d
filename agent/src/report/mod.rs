//! Turns observations into numbered messages, and delivers them to the server.
//!
//! The [`Reporter`] appends one message for each tick to the `spool`. The `uplink` task sends from
//! the spool, so a tick never waits for the network.

pub(crate) mod credential;
pub(crate) mod fault_dedup;
pub(crate) mod spool;
mod uplink;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use credential::Credential;
use gpuinv_model::{
    Readings, limits,
    tick::{self, Device},
};
use gpuinv_proto::{
    Access,
    v1::{
        AgentMessage, Allocation, DiagOrder, DiagRun, Fault, GpuFacts, Hello, Inventory, NodeStatus,
    },
};
use prost::Message;
use spool::Spool;
use tokio::{sync::watch, task::JoinHandle};
use tracing::{Level, trace};
use uplink::Outbox;
use xxhash_rust::xxh3::xxh3_64;

use crate::{clock::RunClock, correlate, observations::Observations};

/// The node's identity and settings, which are fixed for a run.
pub(crate) struct NodeConfig {
    pub name: String,
    /// Identifies this installation in this boot, among others that use the same name.
    pub instance: u64,
    /// Like `instance`, but the same in every boot.
    pub installation: u64,
    pub former_names: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub interval: Duration,
    pub simulated: bool,
    pub allows_diag: bool,
}

pub(crate) struct Reporter {
    pub clock: RunClock,
    config: NodeConfig,
    outbox: Arc<Outbox>,
    uplink: JoinHandle<()>,
    /// Replaces the measured clock skew on a simulated node.
    pub simulated_skew_s: Option<i64>,
    /// A simulated node sets this to make a backlog.
    pub holds_back: bool,
    sequence: u64,
    inventory: Inventory,
    inventory_is_new: bool,
    /// What was left out of the inventory because of a limit.
    omissions: Vec<String>,
    status: Option<NodeStatus>,
    /// The next tick's message carries these.
    pub diag_runs: Vec<DiagRun>,
    /// Each tick's status lists these.
    pub allocations: Vec<Allocation>,
}

impl Reporter {
    pub(crate) fn start(
        mut credential: Credential,
        config: NodeConfig,
        state: Option<&Path>,
        limit_bytes: u64,
    ) -> Self {
        credential.own = credential.own.moving_within(limits::max_silence(config.interval));
        let (run, clock) = (fastrand::u64(1..), RunClock::start());
        let outbox = Arc::new(Outbox::new(
            Spool::open(state, limit_bytes, run, clock),
            credential.own.clone(),
        ));
        let uplink = tokio::spawn(uplink::run(
            credential,
            Hello {
                node: config.name.clone(),
                run,
                instance: config.instance,
                installation: config.installation,
                former_nodes: config.former_names.clone(),
            },
            clock,
            config.interval,
            Arc::clone(&outbox),
        ));
        Self {
            clock,
            config,
            outbox,
            uplink,
            simulated_skew_s: None,
            holds_back: false,
            sequence: 0,
            inventory: Inventory::default(),
            inventory_is_new: false,
            omissions: Vec::new(),
            status: None,
            diag_runs: Vec::new(),
            allocations: Vec::new(),
        }
    }

    /// The access to the server, with the node's current credential.
    pub(crate) fn access(&self) -> Access {
        self.outbox.access()
    }

    /// The tests that the server asks for. Each acknowledgement that has an order counts as a change.
    pub(crate) fn diag_orders(&self) -> watch::Receiver<Option<DiagOrder>> {
        self.outbox.diag_orders()
    }

    pub(crate) fn has_new_inventory(&self) -> bool {
        self.inventory_is_new
    }

    /// Retries the spool's failed disk operations.
    pub(crate) fn save(&self) {
        self.outbox.spool().retry_disk();
    }

    pub(crate) fn gpus(&self) -> &[GpuFacts] {
        &self.inventory.gpus
    }

    /// Rebuilds the inventory. If it has changed, the next tick's message carries it.
    pub(crate) fn observe(&mut self, seen: &Observations, paused: bool) {
        let (mut inventory, omissions) = correlate::inventory_and_omissions(seen);
        self.omissions = omissions;
        let node = inventory.node.get_or_insert_default();
        node.labels = self.config.labels.clone();
        node.interval_ms = self.config.interval.as_millis().try_into().unwrap_or(u32::MAX);
        node.simulated = self.config.simulated;
        node.paused = paused;
        node.allows_diag = self.config.allows_diag;
        inventory.layout = layout_id(&inventory);
        inventory.hash = xxh3_64(&inventory.encode_to_vec());
        self.inventory_is_new |= inventory.hash != self.inventory.hash;
        self.inventory = inventory;
    }

    pub(crate) fn tick(
        &mut self,
        time_ms: i64,
        seen: &Observations,
        mut readings: impl FnMut(Device) -> Readings,
        faults: Vec<Fault>,
    ) {
        let paused = self.inventory.node.as_ref().is_some_and(|node| node.paused);
        let omitted_processes = correlate::omitted_processes(seen).filter(|_| !paused);
        let status = NodeStatus {
            processes: match paused {
                true => Vec::new(),
                false => correlate::processes(self.gpus(), &seen.samples),
            },
            source_durations_ms: correlate::source_durations(seen),
            clock_skew_s: self.simulated_skew_s.or(self.outbox.clock_skew_s()),
            spool_problem: self.outbox.spool().disk_problem(),
            omissions: self.omissions.iter().cloned().chain(omitted_processes).collect(),
            allocations: self.allocations.clone(),
        };
        let status_is_new = self.status.as_ref() != Some(&status);
        let mut traced = Vec::new();
        let tick = tick::pack(&self.inventory, |device| {
            let readings = readings(device).plausible();
            if tracing::enabled!(Level::TRACE) && matches!(device, Device::Gpu(_)) {
                traced.push(readings);
            }
            readings
        });
        self.sequence += 1;
        self.outbox.spool().append(AgentMessage {
            sequence: self.sequence,
            time_ms,
            inventory: std::mem::take(&mut self.inventory_is_new)
                .then(|| self.inventory.clone().into()),
            status: status_is_new.then(|| status.clone().into()),
            faults,
            tick: Some(tick),
            diag_runs: std::mem::take(&mut self.diag_runs),
        });
        if !self.holds_back {
            self.outbox.wake_uplink();
        }
        trace!(time_ms, readings = serde_json::to_string(&traced).ok(), "sampled");
        self.status = Some(status);
    }

    /// Resolves once the server has committed every tick so far.
    pub(crate) fn delivered(&self) -> impl Future<Output = ()> + use<> {
        self.outbox.committed_up_to(self.sequence)
    }
}

/// Changes whenever a cell of a tick gets another meaning.
fn layout_id(inventory: &Inventory) -> u32 {
    let name = |device| match device {
        Device::Gpu(gpu) => gpu.slot.clone(),
        Device::Mig(gpu, id) => format!("{}/{id}", gpu.slot),
        Device::Port(port) => format!("{} {}", port.pci, port.name()),
    };
    let devices: Vec<_> = tick::devices(inventory).map(name).collect();
    let metrics = [&inventory.metrics, &inventory.mig_metrics, &inventory.port_metrics];
    xxh3_64(format!("{devices:?} {metrics:?}").as_bytes()) as u32
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.uplink.abort();
    }
}
