//! Rules that judge InfiniBand and RoCE ports. A port that was never cabled is no fault.

use gpuinv_model::Metric::*;
use gpuinv_proto::v1::{Health::Warning, NetworkPort, PortState};

use super::{
    Context, PortSubject, Problem,
    counter_rules::{self, Check},
    peers::shortfall,
};
use crate::state::record::PortHistory;

type Found<'a> = Vec<(PortSubject<'a>, Problem)>;

fn each_port<'a, P: IntoIterator<Item = Problem>>(
    Context { node, .. }: Context<'a>,
    check: impl Fn(&'a NetworkPort, &PortHistory) -> P,
) -> Found<'a> {
    let mut found = Vec::new();
    for (port, history) in node.state.ports() {
        for problem in check(port, history) {
            let nearest = node.state.nearest_gpus(history.attachment.as_ref());
            found.push((PortSubject { port, nearest }, problem));
        }
    }
    found
}

pub(super) fn down(context: Context) -> Found {
    let Context { node, peers, .. } = context;
    let peers = peers.ports(node);
    let problem = |since_ms, evidence| {
        Problem::new(since_ms, "a network port is down", evidence).after_startup(node)
    };
    let mut found = each_port(context, |port, history| {
        let state = match port.state() {
            PortState::Active => return None,
            PortState::Unspecified => "cannot be read",
            PortState::Down => "has no link",
            PortState::Init | PortState::Armed => "waits for a subnet manager",
            PortState::Missing => "is gone with its card",
        };
        let norm = match history.was_active {
            true => "it has been active",
            false => {
                peers?.is_usually_active(port).then_some("it is active on the node's peers")?
            }
        };
        Some(problem(history.changed_ms, format!("{} {state}; {norm}", port.name())))
    });
    for (port, attachment) in peers.iter().flat_map(|peers| peers.lacking(&node.state.facts.ports))
    {
        let evidence =
            format!("it has no card at {}; its peers have {} there", port.pci, port.name());
        let subject = PortSubject { port, nearest: node.state.nearest_gpus(attachment) };
        found.push((subject, problem(node.state.changed_ms, evidence)));
    }
    found
}

pub(super) fn slow(context: Context) -> Found {
    let Context { node, peers, .. } = context;
    let peers = peers.ports(node);
    each_port(context, |port, history| {
        let rate = port.rate_mbps.filter(|_| port.state() == PortState::Active)?;
        let norm = peers.and_then(|peers| peers.usual_rate(port, rate));
        let (better, whose) = shortfall(rate, history.best_rate_mbps?, norm)?;
        let [rate, better] = [rate, better].map(|mbps| f64::from(mbps) / 1000.0);
        let summary = format!("a network port runs at {rate} Gb/s");
        Some(Problem::new(
            history.changed_ms,
            summary,
            format!("{}: {whose} {better} Gb/s", port.name()),
        ))
    })
}

pub(super) fn flapping(context: Context) -> Found {
    on_counters(context, &[(Flaps, Warning, "a network port keeps going down")])
}

pub(super) fn errors(context: Context) -> Found {
    let checks = [SymbolErrors, ErrorRecoveries, ReceiveErrors, IntegrityErrors, BufferOverruns];
    on_counters(context, &checks.map(|metric| (metric, Warning, "a network port has errors")))
}

fn on_counters<'a>(context: Context<'a>, checks: &[Check]) -> Found<'a> {
    let live = context.node.live;
    // Nearly every node has none, and naming its ports takes time.
    let live = live.filter(|live| live.ports.iter().any(|port| !port.counters.counters.is_empty()));
    each_port(context, |port, _| {
        let counters = live.and_then(|live| live.port_counters(port));
        let problems = counters.map(|it| counter_rules::problems(it, checks, context.now_ms));
        problems.into_iter().flatten().map(|problem| Problem {
            evidence: format!("{}: {}", port.name(), problem.evidence),
            ..problem
        })
    })
}
