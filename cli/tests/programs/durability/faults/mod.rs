//! Strikes agents, servers, their clocks, the database and the connections between them, at seeded random.
//! Then what the agents logged as sampled is held against what is stored.
//!
//! `FAULT_COUNT` and `FAULT_SEED` make a longer or another run.

mod node;

use std::{collections::BTreeMap, env, fs};

use fastrand::Rng;
use gpuinv_drivers::{WallClock, wait_for, wait_until};
use gpuinv_model::time::{DAY, MINUTE, now_ms, parse_time};
use gpuinv_test_postgres::Cluster;
use node::{MAX_TIME_ERROR, Node};
use serde_json::Value;

use super::{
    FULL_DISK, faulty_server,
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
    SilenceAgents,
    AgentClockLeaps,
    AgentStartsOnWrongClock,
    ServerClockLeaps,
    ServerStartsOnWrongClock,
    /// The database is replaced by a copy that lacks its last commits.
    FailOver,
    FullDisk,
    KillPostgres,
    CutPostgres,
    StallPostgres,
    SilencePostgres,
    ReadOnlyPostgres,
}

use Fault::*;

const ON_BOTH: &[Fault] = &[
    KillAgent,
    KillServer,
    StopServer,
    CutAgents,
    StallAgents,
    SilenceAgents,
    AgentClockLeaps,
    AgentStartsOnWrongClock,
    ServerClockLeaps,
    ServerStartsOnWrongClock,
    FailOver,
];
const ON_SQLITE: &[Fault] = &[FullDisk];
const ON_POSTGRES: &[Fault] =
    &[KillPostgres, CutPostgres, StallPostgres, SilencePostgres, ReadOnlyPostgres];

struct Server {
    running: Option<Running>,
    address: String,
    clock: WallClock,
}

struct Rig {
    site: Site,
    postgres: Option<(Cluster, Proxy)>,
    is_read_only: bool,
    servers: Vec<Server>,
    /// The agents' two ways, which lead to one server on SQLite.
    ways: Vec<Proxy>,
    nodes: Vec<Node>,
    rng: Rng,
}

impl Rig {
    fn new(cluster: Option<Cluster>, seed: u64, interval: &'static str) -> Self {
        let postgres = cluster.map(|cluster| {
            let way = Proxy::to(format!("127.0.0.1:{}", cluster.port));
            (cluster, way)
        });
        let mut rig = Self {
            site: Site::new(),
            postgres,
            is_read_only: false,
            servers: Vec::new(),
            ways: Vec::new(),
            nodes: (0..AGENTS).map(|number| Node::new(number, interval)).collect(),
            rng: Rng::with_seed(seed),
        };
        for _ in 0..if rig.postgres.is_some() { 2 } else { 1 } {
            let clock = WallClock::default();
            let (running, address) =
                faulty_server(&rig.site, &rig.database(), "127.0.0.1:0", &clock);
            rig.servers.push(Server { running: Some(running), address, clock });
        }
        rig.ways = rig
            .servers
            .iter()
            .cycle()
            .take(2)
            .map(|server| Proxy::to(server.address.clone()))
            .collect();
        rig.site.address = Some(rig.servers[0].address.clone());
        rig.site.token =
            Some(fs::read_to_string(rig.site.machine.path("home/gpuinv/admin.token")).unwrap());
        rig.heal();
        rig.site.rows_when(&["gpus"], |gpus| gpus.len() == AGENTS);
        rig.site.text(&["lease", "acquire", "gpu0/0", "--ttl", "30d"]);
        rig.site.text(&["cordon", "gpu1", "--reason", "test", "--for", "7d"]);
        rig
    }

    /// Empty for SQLite.
    fn database(&self) -> String {
        let url = |(_, proxy): &(_, Proxy)| format!("postgres://gpuinv@{}/postgres", proxy.address);
        self.postgres.as_ref().map(url).unwrap_or_default()
    }

    fn strike(&mut self, fault: Fault) {
        let (way, node) = (self.rng.usize(..2), self.rng.usize(..AGENTS));
        let server = way % self.servers.len();
        // No two clocks are wrong alike, which would outvote the right ones.
        let leap_ms = self.rng.choice([-400 * DAY, -30 * DAY, MINUTE, 400 * DAY]).unwrap();
        let (server_leap_ms, node_leap_ms) =
            (leap_ms * (1 + server as i64), leap_ms * (3 + node as i64));
        match (fault, &self.postgres) {
            (KillAgent, _) => self.nodes[node].kill(),
            (KillServer, _) => self.servers[server].running = None,
            (StopServer, _) => {
                assert!(self.servers[server].running.take().is_none_or(|it| it.stop().success()))
            }
            (CutAgents, _) => self.ways_to(server).for_each(|way| way.set(Wire::Cut)),
            (StallAgents, _) => self.ways_to(server).for_each(|way| way.set(Wire::Stalled)),
            (SilenceAgents, _) => self.ways_to(server).for_each(Proxy::silence),
            (AgentClockLeaps, _) => self.nodes[node].clock.set_offset_ms(node_leap_ms),
            (AgentStartsOnWrongClock, _) => {
                self.nodes[node].kill();
                self.start_agent(node, node_leap_ms);
            }
            (ServerClockLeaps, _) => self.servers[server].clock.set_offset_ms(server_leap_ms),
            (ServerStartsOnWrongClock, _) => {
                self.heal_database();
                self.servers[server].running = None;
                self.start_server(server, server_leap_ms);
            }
            (FailOver, _) => self.fail_over(),
            (FullDisk, _) => {
                self.servers[server].running.iter().for_each(|it| it.limit_file_size(FULL_DISK))
            }
            (KillPostgres, Some((cluster, _))) => cluster.crash(),
            (CutPostgres, Some((_, way))) => way.set(Wire::Cut),
            (StallPostgres, Some((_, way))) => way.set(Wire::Stalled),
            (SilencePostgres, Some((_, way))) => way.silence(),
            (ReadOnlyPostgres, Some((cluster, _))) => {
                cluster.restart();
                cluster.set_read_only(true);
                self.is_read_only = true;
            }
            _ => unreachable!(),
        }
    }

    fn ways_to(&self, server: usize) -> impl Iterator<Item = &Proxy> {
        self.ways.iter().skip(server).step_by(self.servers.len())
    }

    fn fail_over(&mut self) {
        self.heal_database();
        let copy = self.site.machine.path("copy");
        let errand = |site: &Site, arguments: &[&str]| {
            let output = site.command("gpuinv-server").args(arguments).arg(&copy).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        };
        match &self.postgres {
            Some((cluster, _)) => cluster.make_standby(),
            None => errand(&self.site, &["backup"]),
        }
        self.let_sample(6);
        if let Some((cluster, _)) = &self.postgres {
            return cluster.fail_over();
        }
        self.servers[0].running = None;
        errand(&self.site, &["restore", "--replace"]);
        fs::remove_file(&copy).unwrap();
    }

    fn start_server(&mut self, at: usize, clock_error_ms: i64) {
        let database = self.database();
        let Server { running, address, clock } = &mut self.servers[at];
        clock.set_offset_ms(clock_error_ms);
        running
            .get_or_insert_with(|| faulty_server(&self.site, &database, address, clock).0)
            .limit_file_size(None);
    }

    fn start_agent(&mut self, at: usize, clock_error_ms: i64) {
        let ways: Vec<_> = self.ways.iter().map(|way| way.address.as_str()).collect();
        self.nodes[at].start(&self.site, &ways.join(","), clock_error_ms);
    }

    fn heal_database(&mut self) {
        if let Some((cluster, way)) = &self.postgres {
            way.set(Wire::Whole);
            cluster.restart();
            if std::mem::take(&mut self.is_read_only) {
                cluster.set_read_only(false);
            }
        }
    }

    fn heal(&mut self) {
        self.heal_database();
        self.ways.iter().for_each(|way| way.set(Wire::Whole));
        (0..self.servers.len()).for_each(|at| self.start_server(at, 0));
        (0..AGENTS).for_each(|at| self.start_agent(at, 0));
    }

    /// Lets each running agent take this many more samples, of a new temperature.
    fn let_sample(&mut self, count: usize) {
        self.nodes
            .iter()
            .for_each(|node| node.machine.set("/nvml/gpus/0/temp", self.rng.u8(20..100)));
        let goals: Vec<_> = self
            .nodes
            .iter()
            .map(|node| node.ticks_of_this_run().map(|ticks| ticks + count))
            .collect();
        wait_until("more samples", || {
            self.nodes.iter().zip(&goals).all(|(node, goal)| node.ticks_of_this_run() >= *goal)
        });
    }

    /// Waits until each node's samples up to now are stored.
    fn let_catch_up(&self) {
        let goal_ms = now_ms();
        let has_caught_up = |node: &Value| {
            node["last_seen"].as_str().is_some_and(|time| parse_time(time).unwrap() > goal_ms)
        };
        wait_for("the backlog", || {
            let output = self.site.run(&["nodes", "-o", "json", "-c", "last_seen"]);
            serde_json::from_slice::<Vec<Value>>(&output.stdout)
                .ok()
                .filter(|nodes| nodes.iter().all(has_caught_up))
        });
    }

    /// Returns how many samples it compared.
    fn compare(&mut self) -> usize {
        let checked_ms = now_ms() + MAX_TIME_ERROR;
        wait_until("all samples so far to be old enough for the check", || now_ms() > checked_ms);
        let sampled: Vec<_> = self.nodes.iter().map(Node::sampled).collect();
        self.let_catch_up();
        self.nodes
            .iter()
            .zip(&sampled)
            .for_each(|(node, sampled)| node.compare(&self.site, sampled));
        assert!(self.site.rows(&["nodes"]).iter().all(|node| node["lost_messages"] == 0));
        let kinds = "gpu_added,gpu_missing,gpu_replaced,lease_ended,uncordoned";
        assert_eq!(self.site.rows(&["events", "--kind", kinds]).len(), AGENTS);
        assert_eq!(self.site.rows(&["gpus", "-w", "leased or cordoned"]).len(), 2);
        sampled.iter().map(BTreeMap::len).sum()
    }
}

fn run(cluster: Option<Cluster>) {
    let kinds = [ON_BOTH, if cluster.is_some() { ON_POSTGRES } else { ON_SQLITE }].concat();
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (count, seed) = (setting("FAULT_COUNT", kinds.len() as u64), setting("FAULT_SEED", 1));
    let (mut rig, mut tally, mut deck) =
        (Rig::new(cluster, seed, "100ms"), BTreeMap::<_, u64>::new(), Vec::new());
    while tally.values().sum::<u64>() < count {
        // Each kind comes once in each round, and two may overlap.
        for _ in 0..rig.rng.usize(1..=2) {
            if deck.is_empty() {
                deck.clone_from(&kinds);
                rig.rng.shuffle(&mut deck);
            }
            let fault = deck.pop().unwrap();
            eprintln!("{} {fault:?}", now_ms());
            rig.strike(fault);
            *tally.entry(fault).or_default() += 1;
            let samples = rig.rng.usize(0..12);
            rig.let_sample(samples);
        }
        rig.heal();
        rig.let_sample(1);
        // Faults must also strike agents that are connected, and not only ones that wait to try again.
        if rig.rng.bool() {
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

/// At this interval a routine tick awaits no `Ack`, and on SQLite its commit is held back.
#[test]
fn nothing_is_lost_or_doubled_of_ticks_that_were_sent_and_not_acknowledged() {
    let mut rig = Rig::new(None, 1, "2s");
    for fault in [KillServer, StopServer, CutAgents, FullDisk, KillAgent] {
        rig.let_catch_up();
        rig.let_sample(2);
        rig.strike(fault);
        rig.let_sample(1);
        rig.heal();
    }
    assert!(rig.compare() >= 15 * AGENTS);
}
