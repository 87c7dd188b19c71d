//! Kills agents, servers and PostgreSQL, and cuts and stalls the connections between them, at seeded
//! random. Then what the agents logged as sampled is held against what is stored.
//!
//! `FAULT_COUNT` and `FAULT_SEED` make a longer or another run.

use std::{collections::BTreeMap, env};

use fastrand::Rng;
use gpuinv_drivers::{Machine, wait_until};
use gpuinv_model::time::rfc3339;
use gpuinv_test_postgres::Cluster;
use serde_json::Value;

use super::{
    another_server,
    proxy::{Proxy, Wire},
};
use crate::support::{Running, Site};

const AGENTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillAgent,
    KillServer,
    StopServer,
    CutAgents,
    StallAgents,
    KillPostgres,
    CutPostgres,
    StallPostgres,
}

struct Node {
    name: String,
    machine: Machine,
    agent: Option<Running>,
    /// Of the runs that have ended.
    logs: String,
    kills: usize,
}

struct Rig {
    site: Site,
    postgres: Option<(Cluster, Proxy)>,
    /// Each server, its address, and the agents' way to it.
    servers: Vec<(Option<Running>, String, Proxy)>,
    nodes: Vec<Node>,
}

impl Node {
    /// The temperature at each time.
    fn sampled(&self) -> BTreeMap<String, Value> {
        let log = self.logs.clone() + &self.agent.as_ref().map(Running::log).unwrap_or_default();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let sample = |line: Value| {
            let readings: Value = serde_json::from_str(line["readings"].as_str()?).ok()?;
            Some((rfc3339(line["time_ms"].as_i64()?), readings[0]["temp"].clone()))
        };
        let mut sampled = BTreeMap::new();
        for (time, temp) in lines.filter_map(sample) {
            assert!(!sampled.contains_key(&time), "{} took two samples at {time}", self.name);
            sampled.insert(time, temp);
        }
        sampled
    }

    fn ticks_of_this_run(&self) -> Option<usize> {
        Some(self.agent.as_ref()?.log().matches("\"time_ms\"").count())
    }
}

impl Rig {
    fn new(cluster: Option<Cluster>) -> Self {
        let postgres = cluster.map(|cluster| {
            let way = Proxy::to(format!("127.0.0.1:{}", cluster.port));
            (cluster, way)
        });
        let mut rig = Self { site: Site::new(), postgres, servers: Vec::new(), nodes: Vec::new() };
        for _ in 0..if rig.postgres.is_some() { 2 } else { 1 } {
            let (server, address) = another_server(&rig.site, &rig.database(), "127.0.0.1:0");
            rig.servers.push((Some(server), address.clone(), Proxy::to(address)));
        }
        rig.site.address = Some(rig.servers[0].1.clone());
        rig.site.token = Some(
            std::fs::read_to_string(rig.site.machine.path("home/gpuinv/admin.token")).unwrap(),
        );
        for number in 0..AGENTS {
            let machine = Machine::new();
            machine
                .add_nvidia_card(gpuinv_drivers::PciDevice::nvidia("0000:3b:00.0"), number as u32);
            rig.nodes.push(Node {
                name: format!("gpu{number}"),
                machine,
                agent: None,
                logs: String::new(),
                kills: 0,
            });
        }
        rig.heal();
        rig.site.rows_when(&["gpus"], |gpus| gpus.len() == AGENTS);
        rig
    }

    /// Empty for SQLite.
    fn database(&self) -> String {
        self.postgres
            .as_ref()
            .map(|(_, proxy)| format!("postgres://gpuinv@{}/postgres", proxy.address))
            .unwrap_or_default()
    }

    fn strike(&mut self, fault: Fault, rng: &mut Rng) {
        let (server, node) =
            (rng.usize(..self.servers.len()), &mut self.nodes[rng.usize(..AGENTS)]);
        let (server, _, way) = &mut self.servers[server];
        match (fault, &self.postgres) {
            (Fault::KillAgent, _) => {
                node.logs.extend(node.agent.take().map(|agent| agent.kill() + "\n"));
                node.kills += 1;
            }
            (Fault::KillServer, _) => *server = None,
            (Fault::StopServer, _) => {
                assert!(server.take().is_none_or(|server| server.stop().success()))
            }
            (Fault::CutAgents, _) => way.set(Wire::Cut),
            (Fault::StallAgents, _) => way.set(Wire::Stalled),
            (Fault::KillPostgres, Some((cluster, _))) => cluster.crash(),
            (Fault::CutPostgres, Some((_, way))) => way.set(Wire::Cut),
            (Fault::StallPostgres, Some((_, way))) => way.set(Wire::Stalled),
            _ => unreachable!(),
        }
    }

    fn heal(&mut self) {
        if let Some((cluster, way)) = &self.postgres {
            way.set(Wire::Whole);
            cluster.restart();
        }
        let database = self.database();
        for (server, address, way) in &mut self.servers {
            way.set(Wire::Whole);
            server.get_or_insert_with(|| another_server(&self.site, &database, address).0);
        }
        let ways =
            self.servers.iter().map(|(.., way)| way.address.as_str()).collect::<Vec<_>>().join(",");
        for node in self.nodes.iter_mut().filter(|node| node.agent.is_none()) {
            let mut command = self.site.command_on(&node.machine, "gpuinv-agent");
            command.env("GPUINV_LOG", "trace").args([
                "run",
                "--interval=100ms",
                "--log-format=json",
                "--name",
                &node.name,
                "--server",
                &ways,
            ]);
            node.agent = Some(Running::start(&mut command));
        }
    }

    /// Lets each running agent take this many more samples, of a new temperature.
    fn let_sample(&self, count: usize, rng: &mut Rng) {
        self.nodes.iter().for_each(|node| node.machine.set("/nvml/gpus/0/temp", rng.u8(20..100)));
        let goals: Vec<_> = self
            .nodes
            .iter()
            .map(|node| node.ticks_of_this_run().map(|ticks| ticks + count))
            .collect();
        wait_until("more samples", || {
            self.nodes.iter().zip(&goals).all(|(node, goal)| node.ticks_of_this_run() >= *goal)
        });
    }

    /// Faults strike agents that are connected, and not only ones that wait to try again.
    fn let_catch_up(&self) {
        let newest: Vec<_> =
            self.nodes.iter().map(|node| node.sampled().pop_last().map(|(time, _)| time)).collect();
        wait_until("the backlog", || {
            let output = self.site.run(&["nodes", "-o", "json", "-c", "last_seen"]);
            let nodes: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap_or_default();
            nodes.len() == AGENTS
                && nodes
                    .iter()
                    .zip(&newest)
                    .all(|(node, newest)| node["last_seen"].as_str() >= newest.as_deref())
        });
    }

    /// Returns how many samples it compared.
    fn compare(&self) -> usize {
        let sampled: Vec<_> = self.nodes.iter().map(Node::sampled).collect();
        self.let_catch_up();
        for (node, sampled) in self.nodes.iter().zip(&sampled) {
            let rows = self.site.rows(&["samples", &node.name, "--since", "1d", "-c", "temp"]);
            let stored: BTreeMap<_, _> = rows
                .iter()
                .map(|row| (row["time"].as_str().unwrap().to_owned(), row["temp"].clone()))
                .collect();
            let twins: Vec<_> =
                rows.windows(2).filter(|pair| pair[0]["time"] == pair[1]["time"]).collect();
            assert_eq!(stored.len(), rows.len(), "{} has duplicates: {twins:?}", node.name);
            let lost: Vec<_> =
                sampled.iter().filter(|(time, temp)| stored.get(*time) != Some(temp)).collect();
            assert!(lost.is_empty(), "{} lost or changed {lost:?}", node.name);
            // A sample is logged after it is spooled, so a kill between the two leaves one unlogged.
            let unlogged = stored.range(..=sampled.last_key_value().unwrap().0.clone()).count()
                - sampled.len();
            assert!(
                unlogged <= node.kills,
                "{} has {unlogged} samples that were never taken",
                node.name
            );
        }
        assert!(self.site.rows(&["nodes"]).iter().all(|node| node["lost_messages"] == 0));
        assert_eq!(
            self.site.rows(&["events", "--kind", "gpu_added,gpu_missing,gpu_replaced"]).len(),
            AGENTS
        );
        sampled.iter().map(BTreeMap::len).sum()
    }
}

fn run(cluster: Option<Cluster>) {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, seed) = (setting("FAULT_COUNT", 16), setting("FAULT_SEED", 1));
    let mut kinds = vec![
        Fault::KillAgent,
        Fault::KillServer,
        Fault::StopServer,
        Fault::CutAgents,
        Fault::StallAgents,
    ];
    kinds.extend(
        cluster
            .iter()
            .flat_map(|_| [Fault::KillPostgres, Fault::CutPostgres, Fault::StallPostgres]),
    );
    let (mut rig, mut rng, mut tally) =
        (Rig::new(cluster), Rng::with_seed(seed), BTreeMap::<_, u64>::new());
    let mut deck = Vec::new();
    while tally.values().sum::<u64>() < count {
        // Each kind comes once in each round, and two may overlap.
        for _ in 0..rng.usize(1..=2) {
            if deck.is_empty() {
                deck.clone_from(&kinds);
                rng.shuffle(&mut deck);
            }
            let fault = deck.pop().unwrap();
            rig.strike(fault, &mut rng);
            *tally.entry(fault).or_default() += 1;
            rig.let_sample(rng.usize(0..6), &mut rng);
        }
        rig.heal();
        rig.let_sample(1, &mut rng);
        if rng.bool() {
            rig.let_catch_up();
        }
    }
    eprintln!(
        "seed {seed}: {} samples, none lost and none twice, through {tally:?}",
        rig.compare()
    );
}

#[test]
fn nothing_is_lost_or_doubled_on_sqlite() {
    run(None);
}

#[test]
fn nothing_is_lost_or_doubled_on_two_servers_and_postgres() {
    if let Some(cluster) = Cluster::start() {
        run(Some(cluster));
    }
}
