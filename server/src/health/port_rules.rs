//! Rules that judge InfiniBand and RoCE ports. A port that was never cabled is no fault.

use gpuinv_model::Metric::{self, *};
use gpuinv_proto::v1::{Health::Warning, NetworkPort, PortState};

use super::{
    Context, PortSubject, Problem,
    counter_rules::{self, Check},
    peers::shortfall,
};
use crate::state::{journal::NodeLive, record::PortHistory};

/// InfiniBand's counters stop at these values.
const FULL_COUNTS: [(Metric, i64); 3] =
    [(SymbolErrors, 0xffff), (ReceiveErrors, 0xffff), (ErrorRecoveries, 0xff)];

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
        let problem = problem(history.changed_ms, format!("{} {state}; {norm}", port.name()));
        // A port that was accepted as unused counts again once it has been used.
        Some(if history.was_active { problem.per_occurrence() } else { problem })
    });
    for (port, attachment) in peers.iter().flat_map(|peers| peers.lacking(&node.state.facts.ports))
    {
        let evidence =
            format!("it has no port at {}; its peers have {} there", port.pci, port.name());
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
    let mut found =
        on_counters(context, &checks.map(|metric| (metric, Warning, "a network port has errors")));
    found.extend(full_counters(context));
    found
}

/// A counter that is full cannot rise, so it would hide every further error.
fn full_counters(context: Context) -> Found {
    let live = live_with_errors(context);
    each_port(context, |port, _| {
        let readings = live.map(|live| live.latest_of_port(port));
        let full = FULL_COUNTS.into_iter().filter(move |&(metric, max)| {
            readings.is_some_and(|readings| readings[metric] == Some(max))
        });
        full.map(move |(metric, max)| {
            let evidence = format!("{}: {} has stopped at {max}", port.name(), metric.name());
            let problem =
                Problem::new(context.now_ms, "a network port's error counter is full", evidence);
            Problem { detail: format!("full {}", metric.name()), ..problem }
        })
    })
}

/// Nearly every node has none, and naming its ports takes time.
fn live_with_errors(context: Context<'_>) -> Option<&NodeLive> {
    context
        .node
        .live
        .filter(|live| live.ports.iter().any(|port| !port.counters.counters.is_empty()))
}

fn on_counters<'a>(context: Context<'a>, checks: &[Check]) -> Found<'a> {
    let live = live_with_errors(context);
    each_port(context, |port, _| {
        let counters = live.and_then(|live| live.port_counters(port));
        let problems = counters.map(|it| counter_rules::problems(it, checks, context.now_ms));
        problems.into_iter().flatten().map(|problem| Problem {
            evidence: format!("{}: {}", port.name(), problem.evidence),
            ..problem
        })
    })
}
