//! A simulated node that uses the real correlation, spool and uplink.

use std::{collections::BTreeMap, time::Duration};

use gpuinv_model::{Readings, tick::Device};
use gpuinv_proto::{
    Access,
    v1::{Allocation, DiagOrder, DiagRun},
};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    correlate,
    observations::Observations,
    recording,
    report::{NodeConfig, Reporter, credential::Credential, fault_dedup::FaultDedup},
    sources::kmsg,
};

/// A node that reports as an agent does, and is always marked as simulated.
pub struct SimulatedNode {
    reporter: Reporter,
    seen: Observations,
    dedup: FaultDedup,
    log_lines: u64,
    /// The lease of the last order for tests.
    last_order: String,
}

impl SimulatedNode {
    pub fn start(
        access: Access,
        name: String,
        labels: BTreeMap<String, String>,
        interval: Duration,
    ) -> Self {
        let credential = Credential::derived(access, &name);
        let config = NodeConfig {
            instance: xxh3_64(name.as_bytes()),
            installation: xxh3_64(name.as_bytes()),
            former_names: Vec::new(),
            name,
            labels,
            interval,
            simulated: true,
            allows_diag: true,
        };
        Self {
            reporter: Reporter::start(credential, config, None, u64::MAX),
            seen: Observations::default(),
            dedup: FaultDedup::default(),
            log_lines: 0,
            last_order: String::new(),
        }
    }

    /// Replaces the node's observations with those of a recording, given as JSON.
    pub fn observe(&mut self, recording: &str) -> anyhow::Result<()> {
        self.seen = recording::from_json(recording)?;
        let boot_id = &self.seen.sysfs.found.host.boot_id;
        self.dedup = std::mem::take(&mut self.dedup).reset_if_rebooted(boot_id);
        self.reporter.observe(&self.seen, false);
        Ok(())
    }

    /// Adds a line to the node's kernel log.
    pub fn log(&mut self, time_ms: i64, line: &str) {
        self.log_lines += 1;
        let event = kmsg::parse_record(line, self.log_lines, self.reporter.clock);
        let resolve =
            |event| correlate::resolve_fault(self.reporter.gpus(), &self.seen.sysfs.found, event);
        if let Some(mut event) = event.and_then(resolve) {
            event.time_ms = time_ms;
            self.dedup.add(event);
        }
    }

    /// The tests that the server asks for, once.
    pub fn next_diag_order(&mut self) -> Option<DiagOrder> {
        let order = self.reporter.diag_orders().borrow().clone();
        let order = order.filter(|order| order.lease_id != self.last_order)?;
        self.last_order.clone_from(&order.lease_id);
        Some(order)
    }

    /// The next tick reports this run of the tests.
    pub fn add_diag_run(&mut self, run: DiagRun) {
        self.reporter.diag_runs.push(run);
    }

    /// The Slurm jobs that the next ticks list.
    pub fn allocations(&mut self) -> &mut Vec<Allocation> {
        &mut self.reporter.allocations
    }

    /// Makes the node report that its clock is `seconds` ahead.
    pub fn skew_clock(&mut self, seconds: i64) {
        self.reporter.simulated_skew_s = Some(seconds);
    }

    /// While this is set, ticks are not sent before one without it is made.
    pub fn hold_back(&mut self, holds_back: bool) {
        self.reporter.holds_back = holds_back;
    }

    pub fn tick(&mut self, time_ms: i64, readings: impl FnMut(Device) -> Readings) {
        self.reporter.tick(time_ms, &self.seen, readings, self.dedup.drain_due(time_ms));
    }

    /// Resolves once the server has committed every tick so far.
    pub fn delivered(&self) -> impl Future<Output = ()> + use<> {
        self.reporter.delivered()
    }
}
