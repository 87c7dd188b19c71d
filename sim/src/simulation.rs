//! A fleet of simulated machines, each with its own connection to the server.

use std::{collections::BTreeMap, time::Duration};

use gpuinv_agent::SimulatedNode;
use gpuinv_model::{
    Readings,
    tick::Device,
    time::{millis, now_ms},
};
use gpuinv_proto::{
    Access,
    v1::{DiagLevel, GpuState},
};
use tokio::time::{Instant, sleep_until};

use crate::{
    Trouble, diag,
    life::Life,
    machine::{Machine, Seat},
    prolog, recording,
    sensors::read_mig_instance,
    shapes::{MIX, Shape},
};

pub const MAX_NODES: u32 = 50_000;
const NODES_PER_RACK: usize = 8;
/// Real nodes do not tick together, so the nodes are spread over up to this many phases of the
/// interval.
const MAX_PHASES: usize = 100;

pub struct Simulation {
    pub(crate) nodes: Vec<Node>,
    interval: Duration,
}

pub(crate) struct Node {
    pub life: Life,
    pub agent: SimulatedNode,
    /// Whether the machine has changed since the agent last observed it.
    changed: bool,
    /// The kernel's lines since the last tick, with their times.
    log: Vec<(i64, String)>,
    last_tick_ms: Option<i64>,
}

impl Simulation {
    /// Identical nodes with 8 GPUs each.
    pub fn uniform(server: &Access, prefix: &str, count: u32, interval: Duration) -> Self {
        Self::new(server, Life::uniform(prefix, count), interval)
    }

    /// Nodes of every shape, named for their shapes.
    pub fn mixed(server: &Access, count: u32, interval: Duration) -> Self {
        let (mut counts, digits) = (BTreeMap::new(), count.to_string().len().max(2));
        let machine = |&shape: &&'static Shape| {
            let number = counts.entry(shape.name).and_modify(|count| *count += 1).or_insert(1);
            Life::new(Machine::new(format!("sim-{}-{number:0digits$}", shape.name), shape))
        };
        Self::new(server, MIX.iter().cycle().take(count as usize).map(machine), interval)
    }

    fn new(server: &Access, lives: impl Iterator<Item = Life>, interval: Duration) -> Self {
        let node = |(number, life): (usize, Life)| {
            let labels = [("rack".to_owned(), format!("r{}", number / NODES_PER_RACK + 1))].into();
            let name = life.machine.name.clone();
            let agent = SimulatedNode::start(server.clone(), name, labels, interval);
            Node { life, agent, changed: true, log: Vec::new(), last_tick_ms: None }
        };
        Self { nodes: lives.enumerate().map(node).collect(), interval }
    }

    /// Each node's name, and the PCI addresses of its seats.
    pub fn seats(&self) -> impl Iterator<Item = (&str, Vec<String>)> {
        self.nodes.iter().map(Node::machine).map(|machine| {
            let addresses = machine.seats.iter().map(|seat| seat.address.to_string());
            (machine.name.as_str(), addresses.collect())
        })
    }

    /// Injects a trouble, which shows at the next tick. `node` and `seat` are positions in
    /// [`Simulation::seats`].
    pub fn plant(&mut self, node: usize, seat: usize, trouble: Trouble, time_ms: i64) {
        let Some(node) = self.nodes.get_mut(node) else { return };
        let Some(&Seat { address, .. }) = node.life.machine.seats.get(seat) else { return };
        match trouble {
            Trouble::Xid(code) => {
                let device = format!("PCI:0000:{:02x}:00", address.bus);
                node.log
                    .push((time_ms, format!("NVRM: Xid ({device}): {code}, a simulated fault")));
            }
            Trouble::ResetFailed => {
                node.log.push((time_ms, format!("amdgpu {address}: amdgpu: GPU reset(1) failed")));
            }
            Trouble::SkewedClock => node.agent.skew_clock(420),
            _ => {}
        }
        node.machine_mut().inject(trouble, seat);
        node.life.scheduler.reschedule_now();
    }

    /// Every node tests its cards, and reports the results at its next tick.
    pub fn test(&mut self, level: DiagLevel, time_ms: i64) {
        for node in &mut self.nodes {
            for run in diag::runs(node.machine(), level, time_ms) {
                node.agent.add_diag_run(run);
            }
        }
    }

    /// Every node reports once, as of this time.
    pub fn tick(&mut self, time_ms: i64) -> anyhow::Result<()> {
        self.nodes.iter_mut().try_for_each(|node| node.tick(time_ms).map(drop))
    }

    /// Resolves once the server has committed every tick so far.
    pub async fn delivered(&self) {
        // All ask before any waits.
        for delivered in Vec::from_iter(self.nodes.iter().map(Node::delivered)) {
            delivered.await;
        }
    }

    /// Ticks in real time until `stop` resolves.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let phases = self.nodes.len().clamp(1, MAX_PHASES);
        let step = self.interval / phases as u32;
        let (start, start_ms) = (Instant::now(), now_ms());
        let tick_forever = async {
            let mut elapsed = Duration::ZERO;
            for phase in (0..phases).cycle() {
                elapsed += step;
                sleep_until(start + elapsed).await;
                let mut due = self.nodes.iter_mut().skip(phase).step_by(phases);
                due.try_for_each(|node| node.tick(start_ms + millis(elapsed)).map(drop))?;
            }
            Ok(())
        };
        tokio::select! {
            ticked = tick_forever => ticked,
            () = stop => Ok(()),
        }
    }
}

impl Node {
    pub(crate) fn delivered(&self) -> impl Future<Output = ()> + use<> {
        self.agent.delivered()
    }

    pub(crate) fn machine(&self) -> &Machine {
        &self.life.machine
    }

    pub(crate) fn machine_mut(&mut self) -> &mut Machine {
        self.changed = true;
        &mut self.life.machine
    }

    fn obey_diag_order(&mut self, time_ms: i64) {
        let Some(order) = self.agent.next_diag_order() else { return };
        for mut run in diag::runs(self.machine(), order.level(), time_ms) {
            if order.slots.contains(&run.slot) {
                run.lease_id = Some(order.lease_id.clone());
                self.agent.add_diag_run(run);
            }
        }
    }

    /// Returns what the GPUs' sensors read.
    pub(crate) fn tick(&mut self, time_ms: i64) -> anyhow::Result<Vec<Readings>> {
        if self.machine().troubles.contains(&Trouble::Silent) {
            return Ok(Vec::new());
        }
        let (jobs_changed, readings) = self.life.tick(time_ms);
        if jobs_changed | std::mem::take(&mut self.changed) {
            self.agent.observe(&recording::render(&self.life.machine))?;
            let period = self.last_tick_ms.unwrap_or(time_ms)..time_ms;
            let allocations = self.agent.allocations();
            *allocations = prolog::allocations(&self.life.machine, allocations, period);
        }
        self.last_tick_ms = Some(time_ms);
        for (time_ms, line) in self.log.drain(..) {
            self.agent.log(time_ms, &line);
        }
        self.obey_diag_order(time_ms);
        // The agent lists GPUs in the order of their addresses too.
        let mut cards = readings.iter().copied();
        let machine = &self.life.machine;
        let mut read = |device: Device| match device {
            Device::Gpu(gpu) => cards.next().filter(|_| gpu.state() == GpuState::Ok),
            Device::Mig(gpu, id) => Some(read_mig_instance(id, machine.seat_at(gpu.pci())?.job)),
            Device::Port(port) => {
                let seat = machine.seat_at(&port.pci).filter(|_| port.port == 1)?;
                Some(seat.sensors.read_port(seat.card.as_ref()?))
            }
        };
        self.agent.tick(time_ms, |device| read(device).unwrap_or_default());
        Ok(readings)
    }
}
