//! Runs of the tests, as a fake agent reports them.

use gpuinv_model::{
    diag::{Test, all_skipped},
    time::SECOND,
};
use gpuinv_proto::v1::{DiagLevel, DiagOutcome, DiagRun};

use super::{Cluster, address};

/// A run that the agent has not reported yet.
pub(crate) struct PendingRun<'a>(pub &'a mut DiagRun);

impl PendingRun<'_> {
    pub(crate) fn outcome(self, test: Test, outcome: DiagOutcome) -> Self {
        self.0.results[test as usize - 1].set_outcome(outcome);
        self
    }

    pub(crate) fn speed(self, test: Test, value: f64) -> Self {
        self.0.results[test as usize - 1].value = Some(value);
        self
    }
}

impl Cluster {
    /// A pass in which every value is 100. It takes place before the next tick, which reports it.
    pub(crate) fn test(&mut self, node: usize, bus: u8, level: DiagLevel) -> PendingRun<'_> {
        let (agent, now_ms) = (&mut self.agents[node], self.fixture.now_ms);
        let gpu = agent.gpus.iter().find(|gpu| gpu.slot == address(bus));
        let mut results = all_skipped("");
        for result in &mut results {
            result.set_outcome(DiagOutcome::Passed);
            (result.value, result.detail) = (Some(100.0), None);
        }
        agent.diag_runs.push(DiagRun {
            slot: address(bus),
            uuid: gpu.and_then(|gpu| gpu.uuid.clone()),
            level: level.into(),
            start_ms: now_ms + SECOND,
            end_ms: now_ms + 2 * SECOND,
            burn_ms: if level == DiagLevel::Burn { 600_000 } else { 0 },
            results,
            ..DiagRun::default()
        });
        PendingRun(agent.diag_runs.last_mut().unwrap())
    }

    /// The field `diag` of each of a node's GPUs.
    pub(crate) fn diag(&self, node: usize) -> Vec<String> {
        let node = self.fixture.fleet.view(&self.agents[node].name, self.fixture.now_ms).unwrap();
        node.slots().map(|slot| node.gpu_row(slot).diag.name()).collect()
    }
}
