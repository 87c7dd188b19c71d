//! Error counters that rise, and those that only look bad.

use gpuinv_model::{
    Metric::{self, *},
    time::{DAY, HOUR, MINUTE},
};
use gpuinv_proto::v1::{
    Health::{Critical, Warning},
    Resolution,
};

use super::NOTHING;
use crate::testing::Cluster;

fn with_count(metric: Metric, count: i64) -> Cluster {
    let mut cluster = Cluster::new(1, 1);
    cluster.agents[0].readings[metric] = Some(count);
    cluster
}

#[test]
fn a_counter_is_a_finding_once_it_rises_past_its_limit() {
    // The count at first sight, a rise that is harmless, and one that is not.
    for (metric, old, harmless, rise, rule, severity) in [
        (EccCorrected, 900_000, 12, 900_000, "ecc_corrected", Warning),
        (PcieReplays, 5000, 10, 40, "pcie_errors", Warning),
        (AerCorrected, 5000, 3, 40, "pcie_errors", Warning),
        (AerNonfatal, 2, 0, 1, "pcie_errors", Warning),
        (AerFatal, 0, 0, 1, "pcie_errors", Critical),
        (LinkErrors, 1 << 40, 100, 10_000, "link_errors", Warning),
        (LinkRecoveries, 4, 0, 1, "link_errors", Warning),
        (LinkFailures, 0, 0, 1, "link_errors", Critical),
    ] {
        let mut cluster = with_count(metric, old);
        assert_eq!(cluster.settle(), NOTHING, "{metric:?}");
        cluster.agents[0].readings[metric] = Some(old + harmless);
        assert_eq!(cluster.settle(), NOTHING, "{metric:?}");
        cluster.agents[0].readings[metric] = Some(old + harmless + rise);
        assert_eq!(cluster.tick(), [format!("n0 {rule}")]);
        let finding = cluster.findings()[0];
        assert!(
            finding.severity() == severity && finding.evidence.starts_with(metric.name()),
            "{finding:?}"
        );
        cluster.agents[0].readings[metric] = Some(0);
        assert_eq!(cluster.tick().is_empty(), severity == Critical, "{metric:?}");
        cluster.fixture.now_ms += gpuinv_model::time::DAY;
        assert_eq!(cluster.settle(), NOTHING, "{metric:?}");
    }
}

#[test]
fn a_cleared_error_stays_cleared_until_the_next() {
    let mut cluster = with_count(AerFatal, 1);
    assert_eq!(cluster.tick(), ["n0 pcie_errors"]);
    cluster.fixture.now_ms += 2 * DAY;
    assert_eq!(cluster.tick(), ["n0 pcie_errors"]);
    cluster.resolve("n0", Resolution::Clear);
    assert_eq!(cluster.settle(), NOTHING);
    cluster.agents[0].readings[AerFatal] = Some(2);
    assert_eq!(cluster.tick(), ["n0 pcie_errors"]);
}

#[test]
fn a_steady_flood_of_errors_is_written_once_an_hour() {
    let mut cluster = with_count(PcieReplays, 0);
    cluster.tick();
    let revision = cluster.fixture.fleet.ledger.revision;
    for minute in 1..=2 * HOUR / MINUTE {
        cluster.agents[0].readings[PcieReplays] = Some(minute * 100);
        assert_eq!(cluster.run(MINUTE), ["n0 pcie_errors"]);
    }
    assert_eq!(cluster.fixture.fleet.ledger.revision - revision, 2);
    assert_eq!(cluster.run(HOUR + MINUTE), NOTHING);
}

#[test]
fn a_bit_error_rate_counts_well_above_the_usual_target() {
    assert_eq!(with_count(LinkBer, LinkBer.from_unit(2e-11)).tick(), NOTHING);
    assert_eq!(with_count(LinkBer, LinkBer.from_unit(2e-8)).tick(), ["n0 link_errors"]);
}
