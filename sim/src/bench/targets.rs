//! The targets, and whether the figures meet them.

use gpuinv_model::{Table, Value};

use self::Target::*;
use super::{Figures, LARGE_FLEET_FACTOR};

#[derive(Clone, Copy)]
enum Target {
    AtMost(f64),
    /// At most this share of the better peer's figure.
    ShareOfPeers(f64),
    /// At least this many times the better peer's figure.
    TimesPeers(f64),
    AtMostVictoria,
    /// No more for each node than the smaller fleet takes.
    InProportion,
    /// Below another figure.
    Below(&'static str),
    /// At most twice another of the fleet's figures.
    AtMostTwice(&'static str),
}

type Targets = &'static [Target];

/// Name, unit, the targets for the fleet, and those for the large one.
#[rustfmt::skip]
const OF_A_SITE: &[(&str, &str, Targets, Targets)] = &[
    ("cpu", "% of a core", &[ShareOfPeers(0.2)], &[AtMost(50.0), InProportion]),
    ("cpu_by_push", "% of a core", &[], &[]),
    ("cpu_by_scrape", "% of a core", &[], &[]),
    ("flat_out", "M values/CPU-s", &[TimesPeers(8.0)], &[]),
    ("in_bulk", "M values/CPU-s", &[TimesPeers(5.0)], &[]),
    ("lag", "s", &[AtMost(1.0)], &[AtMost(1.0)]),
    ("memory", "MiB", &[AtMost(180.0), ShareOfPeers(0.7)], &[AtMost(1000.0)]),
    ("sample_bytes", "B/value", &[AtMostVictoria], &[]),
    ("rollup_bytes", "B/value", &[], &[]),
    ("index_bytes", "B/value", &[], &[]),
    ("query_latest", "ms", &[ShareOfPeers(0.2)], &[InProportion]),
    ("query_count", "ms", &[ShareOfPeers(0.2)], &[InProportion]),
    ("query_idle", "ms", &[ShareOfPeers(0.2)], &[InProportion]),
    ("place", "ms, p99", &[AtMost(2.0)], &[]),
    ("watch", "ms, p99", &[AtMost(500.0)], &[]),
    ("cli_list", "ms", &[AtMost(500.0)], &[]),
    ("cli_list_memory", "MiB", &[AtMost(64.0)], &[]),
    ("cli_call", "ms", &[AtMostTwice("cli_call_plain")], &[]),
    ("cli_call_plain", "ms", &[], &[]),
    ("catch_up", "s", &[AtMost(30.0)], &[AtMost(30.0)]),
    ("catch_up_memory", "MiB", &[], &[]),
    ("restart", "s", &[AtMost(5.0)], &[AtMost(5.0)]),
    ("unequal_nodes", "nodes", &[AtMost(0.0)], &[AtMost(0.0)]),
];

#[rustfmt::skip]
const OTHERS: &[(&str, &str, Targets)] = &[
    ("month_report", "ms", &[AtMost(2000.0)]),
    ("month_failures", "ms", &[]),
    ("month_availability", "ms", &[]),
    ("past_inventory", "ms", &[AtMost(1000.0)]),
    ("ledger_entries", "M", &[]),
    ("import", "s", &[AtMost(10.0)]),
    ("jobs", "M", &[]),
    ("month_usage", "ms", &[AtMost(2000.0)]),
    ("job_details", "ms", &[AtMost(100.0)]),
    ("newest_jobs", "ms", &[]),
    ("job_bytes", "B/job and GPU", &[AtMost(300.0)]),
    ("retention_disk_growth", "%", &[AtMost(10.0)]),
    ("retention_memory_growth", "%", &[AtMost(10.0)]),
    ("daily_writes", "GB", &[AtMost(1.5)]),
    ("kube_memory", "MiB, peak", &[AtMost(64.0)]),
    ("kube_cpu", "% of a core", &[]),
    ("kube_start", "s", &[]),
    ("kube_idle_writes", "writes", &[AtMost(0.0)]),
    ("kube_finding", "s", &[AtMost(5.0)]),
    ("agent_memory", "MiB PSS", &[AtMost(35.0)]),
    ("nvidia_smi_memory", "MiB PSS", &[]),
    ("agent_cpu", "ms/tick", &[AtMost(2.0)]),
    ("nvidia_smi_cpu", "ms/tick", &[]),
    ("agent_scan", "ms", &[Below("nvidia_smi_and_clinfo")]),
    ("nvidia_smi_and_clinfo", "ms", &[]),
];

const UNDER_PRESSURE: &[(&str, &str, Targets)] = &[
    ("length", "s", &[]),
    ("memory", "MiB", &[AtMost(512.0)]),
    ("cpu", "% of a core", &[]),
    ("write_median", "ms", &[]),
    ("write_p99", "ms", &[]),
    ("write_max", "ms", &[AtMost(100.0)]),
    ("answered", "clients", &[]),
    ("cut_off", "clients", &[]),
];

/// What was not measured is empty.
#[derive(Default)]
pub(super) struct Results {
    /// The fleet is not the one that the targets are set for.
    pub other_size: bool,
    pub fleet: Figures,
    pub prometheus: Figures,
    pub victoria_metrics: Figures,
    pub large: Figures,
    /// With one server, and with two.
    pub postgres: [Figures; 2],
    /// Each case, with the prefix of its rows.
    pub pressure: Vec<(&'static str, Figures)>,
    pub others: Figures,
}

impl Results {
    pub(super) fn table(&self) -> Table {
        let mut rows = Vec::new();
        for &(name, unit, targets, _) in OF_A_SITE {
            let peers =
                [&self.prometheus, &self.victoria_metrics].map(|peer| peer.get(name).copied());
            rows.extend(self.row("", name, unit, targets, &self.fleet, peers));
        }
        for &(name, unit, _, targets) in OF_A_SITE {
            rows.extend(self.row("large_", name, unit, targets, &self.large, [None; 2]));
        }
        for (prefix, figures) in ["postgres_", "postgres_two_"].into_iter().zip(&self.postgres) {
            for &(name, unit, targets, _) in OF_A_SITE {
                let targets = if name == "unequal_nodes" { targets } else { &[] };
                rows.extend(self.row(prefix, name, unit, targets, figures, [None; 2]));
            }
        }
        for (prefix, figures) in &self.pressure {
            for &(name, unit, targets) in UNDER_PRESSURE {
                rows.extend(self.row(prefix, name, unit, targets, figures, [None; 2]));
            }
        }
        for &(name, unit, targets) in OTHERS {
            rows.extend(self.row("", name, unit, targets, &self.others, [None; 2]));
        }
        Table::from_records(rows)
    }

    fn row(
        &self,
        prefix: &str,
        name: &str,
        unit: &str,
        targets: Targets,
        figures: &Figures,
        peers: [Option<f64>; 2],
    ) -> Option<Value> {
        let own = figures.get(name).copied().filter(|figure| figure.is_finite());
        own.or(peers[0]).or(peers[1])?;
        let verdicts: Vec<_> =
            targets.iter().map(|&target| self.meets(target, name, own?)).collect();
        let met = match verdicts.contains(&Some(false)) {
            true => Some(false),
            false => (!verdicts.is_empty() && !verdicts.contains(&None)).then_some(true),
        };
        let met = met
            .filter(|_| !self.other_size || name == "unequal_nodes" || name.starts_with("agent"));
        let words: Vec<_> = targets.iter().map(|target| target.words()).collect();
        Some(Value::record([
            ("name", format!("{prefix}{name}").into()),
            ("unit", unit.into()),
            ("gpuinv", own.map(rounded).into()),
            ("prometheus", peers[0].map(rounded).into()),
            ("victoria_metrics", peers[1].map(rounded).into()),
            ("target", (!words.is_empty()).then(|| words.join(", and ")).into()),
            ("met", met.into()),
        ]))
    }

    /// Unknown if what it is held against was not measured.
    fn meets(&self, target: Target, name: &str, own: f64) -> Option<bool> {
        let peers = || self.prometheus.get(name).zip(self.victoria_metrics.get(name));
        Some(match target {
            AtMost(limit) => own <= limit,
            ShareOfPeers(share) => own <= share * peers().map(|(a, b)| a.min(*b))?,
            TimesPeers(times) => own >= times * peers().map(|(a, b)| a.max(*b))?,
            AtMostVictoria => own <= *self.victoria_metrics.get(name)?,
            InProportion => own <= LARGE_FLEET_FACTOR * self.fleet.get(name)?,
            Below(other) => own < *self.others.get(other)?,
            AtMostTwice(other) => own <= 2.0 * self.fleet.get(other)?,
        })
    }
}

impl Target {
    fn words(self) -> String {
        match self {
            AtMost(limit) => format!("at most {limit}"),
            ShareOfPeers(share) => format!("at most {share} of the better peer's"),
            TimesPeers(times) => format!("at least {times} times the better peer's"),
            AtMostVictoria => "at most VictoriaMetrics'".to_owned(),
            InProportion => format!("at most {LARGE_FLEET_FACTOR} times the smaller fleet's"),
            Below(other) => format!("below {other}"),
            AtMostTwice(other) => format!("at most twice {other}"),
        }
    }
}

/// To three significant digits.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.2e}").parse().unwrap_or(figure)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met(results: &Results, name: &str) -> Value {
        let table = results.table();
        let row = table.rows.iter().find(|row| row[0] == name.into()).unwrap();
        row[table.position("met").unwrap()].clone()
    }

    #[test]
    fn a_target_is_held_against_the_better_peer_and_is_unknown_without_both() {
        let mut results = Results {
            fleet: [("cpu", 3.0), ("flat_out", 3.3), ("memory", 250.0)].into(),
            prometheus: [("cpu", 14.0), ("flat_out", 0.1)].into(),
            ..Results::default()
        };
        assert_eq!(met(&results, "cpu"), Value::Unknown);
        assert_eq!(met(&results, "memory"), false.into());
        results.victoria_metrics = [("cpu", 20.0), ("flat_out", 0.4)].into();
        assert_eq!(met(&results, "cpu"), false.into());
        assert_eq!(met(&results, "flat_out"), true.into());
        results.other_size = true;
        assert_eq!(met(&results, "flat_out"), Value::Unknown);
    }
}
