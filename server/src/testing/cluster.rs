//! Identical nodes that tick together, and are assessed after each tick.

use gpuinv_model::time::MINUTE;
use gpuinv_proto::v1::{CordonRequest, Finding, Resolution, ResolveRequest, ResolveResponse};

use super::{Agent, Fixture, INTERVAL, gpu, targets};
use crate::{
    health,
    ops::{cordons, resolutions},
    policy::Policy,
};

pub(crate) struct Cluster {
    pub fixture: Fixture,
    pub agents: Vec<Agent>,
    pub policy: Policy,
    pub timers: health::Timers,
}

impl Cluster {
    /// Nodes `n0`, `n1`, … with GPUs on buses 0, 1, …, whose cards are `0.0`, `0.1`, …. None has ticked.
    pub(crate) fn new(nodes: usize, gpus: u8) -> Self {
        let agent = |node: usize| {
            let gpus = (0..gpus).map(|bus| gpu(bus, &format!("{node}.{bus}")));
            Agent::new(&format!("n{node}"), Vec::from_iter(gpus))
        };
        let agents = (0..nodes).map(agent).collect();
        Self {
            fixture: Fixture::new(),
            agents,
            policy: Policy::default(),
            timers: Default::default(),
        }
    }

    pub(crate) fn joined(nodes: usize, gpus: u8) -> Self {
        let mut cluster = Self::new(nodes, gpus);
        cluster.tick();
        cluster.fixture.events.clear();
        cluster
    }

    /// Gives the node and rule of each finding that counts afterwards.
    pub(crate) fn tick(&mut self) -> Vec<String> {
        let Self { fixture, agents, policy, timers } = self;
        fixture.now_ms += INTERVAL;
        for agent in agents {
            let batch = agent.batch([fixture.now_ms]);
            assert_eq!(fixture.deliver(&agent.name, batch), [""; 0]);
        }
        fixture.wait(0);
        fixture.change(|draft| health::assess(draft, policy, timers));
        self.findings().iter().map(|finding| format!("{} {}", finding.node, finding.rule)).collect()
    }

    pub(crate) fn run(&mut self, length_ms: i64) -> Vec<String> {
        (0..length_ms / INTERVAL).map(|_| self.tick()).last().unwrap()
    }

    /// Runs long enough for any condition to count as sustained, or as over.
    pub(crate) fn settle(&mut self) -> Vec<String> {
        self.run(2 * MINUTE)
    }

    pub(crate) fn findings(&self) -> Vec<&Finding> {
        let records = self.fixture.fleet.ledger.nodes().flat_map(|(_, node)| &node.findings);
        records.filter(|record| record.counts()).map(|record| &record.finding).collect()
    }

    /// The obstacles of each of a node's GPUs, by name.
    pub(crate) fn obstacles(&self, node: usize) -> Vec<String> {
        let node = self.fixture.fleet.view(&self.agents[node].name, self.fixture.now_ms).unwrap();
        let names =
            |slot| Vec::from_iter(node.obstacles(slot).iter().map(|it| it.name())).join(" ");
        node.slots().map(names).collect()
    }

    pub(crate) fn reboot(&mut self, node: usize) {
        self.agents[node].node.boot_id = Some(self.fixture.now_ms.to_string());
    }

    pub(crate) fn log_xid(&mut self, node: usize, bus: u8, code: u32) {
        self.agents[node].log_xid(bus, code, self.fixture.now_ms);
    }

    pub(crate) fn resolve(&mut self, target: &str, resolution: Resolution) -> ResolveResponse {
        let (selection, resolution) = (targets(&[target]), resolution.into());
        let request = ResolveRequest { selection, resolution, ..ResolveRequest::default() };
        self.fixture.change(|draft| resolutions::resolve(draft, request)).unwrap()
    }

    pub(crate) fn cordon(&mut self, target: &str, ttl_ms: Option<i64>) {
        let (selection, reason) = (targets(&[target]), "repair".to_owned());
        let request = CordonRequest { selection, reason, ttl_ms, ..CordonRequest::default() };
        self.fixture.change(|draft| cordons::cordon(draft, request)).unwrap();
    }
}
