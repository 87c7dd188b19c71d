//! Metrics of what the fleet has, what is wrong with it, and what is available.

use std::collections::BTreeMap;

use gpuinv_model::{Obstacles, diag::exit_status};
use gpuinv_proto::v1::{DiagOutcome, Finding, Health, Muting, Obstacle};

use super::exposition::{
    Kind::{self, Counter, Gauge},
    Labels, Page,
};
use crate::state::{Fleet, view::NodeView};

struct Node<'a> {
    labels: Labels,
    view: NodeView<'a>,
    gpus: Vec<Gpu>,
}

struct Gpu {
    labels: Labels,
    description: Labels,
    health: Health,
    obstacles: Obstacles,
    /// What its tests add up to, and when the last ended.
    diag: Option<(DiagOutcome, i64)>,
}

type NodeMetric = (&'static str, Kind, &'static str, fn(&Node) -> Option<f64>);

#[rustfmt::skip]
const NODE_METRICS: &[NodeMetric] = &[
    ("gpuinv_node_stale", Gauge, "Whether the node has stopped reporting", |node| Some(node.view.stale.into())),
    ("gpuinv_node_last_seen_timestamp_seconds", Gauge, "Time of its newest tick", |node| Some(node.view.last_seen_ms()? as f64 / 1e3)),
    ("gpuinv_node_health", Gauge, "Its worst finding: 0 none, 1 warning, 2 critical", |node| level(node.view.health())),
    ("gpuinv_node_cordoned", Gauge, "Whether the whole node is cordoned", |node| Some(node.view.cordon(None).is_some().into())),
    ("gpuinv_node_gpus", Gauge, "Its GPUs, missing ones too", |node| Some(node.gpus.len() as f64)),
    ("gpuinv_node_gpus_expected", Gauge, "GPUs that it was declared to have", |node| node.view.state.expected_gpus().map(f64::from)),
    ("gpuinv_node_gpus_available", Gauge, "Its GPUs that a job could have", |node| Some(node.gpus.iter().filter(|gpu| gpu.obstacles.is_empty()).count() as f64)),
    ("gpuinv_node_lost_messages_total", Counter, "Messages of its agent that never arrived", |node| Some(node.view.live?.lost_messages as f64)),
];

pub(super) fn page(fleet: &Fleet, own_findings: &[Finding], now_ms: i64) -> String {
    let nodes: Vec<_> = fleet.views(now_ms).map(Node::new).collect();
    let mut page = Page::default();
    for &(name, kind, help, value) in NODE_METRICS {
        let samples = nodes.iter().filter_map(|node| Some((&node.labels, value(node)?)));
        page.family(name, kind, help, samples);
    }
    write_gpus(&mut page, nodes.iter().flat_map(|node| &node.gpus));
    write_findings(&mut page, &nodes, own_findings);
    let leases = fleet.ledger.leases().count() as f64;
    page.single("gpuinv_leases", Gauge, "Leases that are held", leases);
    page.0
}

impl<'a> Node<'a> {
    fn new(view: NodeView<'a>) -> Self {
        let labels = Labels::new([("node", view.name)]);
        let gpus = view.slots().map(|slot| {
            let facts = &slot.facts;
            let labels = labels.clone().and("pci", &facts.slot);
            let description = (labels.clone().and("uuid", facts.uuid()))
                .and("vendor", facts.vendor())
                .and("model", facts.model())
                .and("state", &facts.state().name());
            let (health, obstacles) = (view.gpu_health(slot), view.obstacles(slot));
            let diag = view.ledger().card_diag(slot.card);
            let diag = diag.map(|diag| (view.diag_outcome(diag), diag.last_ms));
            Gpu { labels, description, health, obstacles, diag }
        });
        Self { gpus: gpus.collect(), labels, view }
    }
}

fn level(health: Health) -> Option<f64> {
    match health {
        Health::Unspecified => None,
        Health::Ok => Some(0.0),
        Health::Warning => Some(1.0),
        Health::Critical => Some(2.0),
    }
}

fn write_gpus<'a>(page: &mut Page, gpus: impl Iterator<Item = &'a Gpu> + Clone) {
    let described = gpus.clone().map(|gpu| (&gpu.description, 1.0));
    page.family("gpuinv_gpu_info", Gauge, "What the GPU is, and its last known state", described);
    let health = gpus.clone().filter_map(|gpu| Some((&gpu.labels, level(gpu.health)?)));
    let help = "Its worst finding: 0 none, 1 warning, 2 critical";
    page.family("gpuinv_gpu_health", Gauge, help, health);
    let available = gpus.clone().map(|gpu| (&gpu.labels, gpu.obstacles.is_empty().into()));
    page.family("gpuinv_gpu_available", Gauge, "Whether a job could have it", available);
    let tested = gpus.clone().filter_map(|gpu| Some((&gpu.labels, gpu.diag?)));
    let outcomes =
        tested.clone().map(|(labels, (outcome, _))| (labels, exit_status(outcome).into()));
    page.family("gpuinv_gpu_diag", Gauge, "Its tests: 0 passed, 1 slow, 2 failed", outcomes);
    let times = tested.map(|(labels, (_, time_ms))| (labels, time_ms as f64 / 1e3));
    page.family("gpuinv_gpu_last_diag_timestamp_seconds", Gauge, "When it was last tested", times);

    let hindered = |obstacle: Obstacle| {
        let count = gpus.clone().filter(|gpu| gpu.obstacles.contains(obstacle)).count();
        (Labels::new([("reason", &obstacle.name())]), count as f64)
    };
    let counts = (1..).map_while(|number| Obstacle::try_from(number).ok()).map(hindered).collect();
    let help = "GPUs that are not available, by reason; one GPU can have several";
    write_counts(page, "gpuinv_gpus_unavailable", help, &counts);
}

fn write_findings(page: &mut Page, nodes: &[Node], own: &[Finding]) {
    let of_severity = |severity: Health| Labels::new([("severity", &severity.name())]);
    let mut totals =
        BTreeMap::from([Health::Warning, Health::Critical].map(|of| (of_severity(of), 0.0)));
    // Findings with equal labels share a series, because Prometheus refuses duplicates.
    let mut each = BTreeMap::new();
    let mut count = |place: Labels, finding: &Finding| {
        let labels = (place.and("rule", &finding.rule))
            .and("severity", &finding.severity().name())
            .and("summary", &finding.summary);
        *each.entry(labels).or_default() += 1.0;
        *totals.entry(of_severity(finding.severity())).or_default() += 1.0;
    };
    own.iter().for_each(|finding| count(Labels::default(), finding));
    for Node { labels, view, .. } in nodes {
        let open = view.state.findings.iter().filter(|record| record.counts());
        let findings = open.map(|record| view.finding(record));
        for finding in findings.filter(|finding| finding.muting() == Muting::Unspecified) {
            let place = labels.clone().and("pci", finding.pci());
            let names = [("serial", &finding.serial), ("port", &finding.port)];
            let known = names.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
            count(known.fold(place, |labels, (name, value)| labels.and(name, value)), &finding);
        }
    }
    write_counts(page, "gpuinv_finding", "An open finding that is not muted", &each);
    write_counts(page, "gpuinv_findings", "Open findings that are not muted", &totals);
}

fn write_counts(page: &mut Page, name: &str, help: &str, counts: &BTreeMap<Labels, f64>) {
    page.family(name, Gauge, help, counts.iter().map(|(labels, &count)| (labels, count)));
}
