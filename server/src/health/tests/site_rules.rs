//! The rules that administrators add.

use gpuinv_model::{Metric, time::MINUTE};
use gpuinv_proto::v1::*;

use super::NOTHING;
use crate::{
    ops::site_rules,
    testing::{Cluster, address, bare_gpu},
};

fn rule(name: &str, filter: &str, for_ms: i64) -> SiteRule {
    SiteRule { name: name.into(), filter: filter.into(), for_ms, ..SiteRule::default() }
}

fn add(cluster: &mut Cluster, rule: SiteRule) -> Result<u32, String> {
    let added =
        cluster.fixture.change(|draft| site_rules::add(draft, AddRuleRequest { rule: Some(rule) }));
    added.map(|added| added.match_count).map_err(|error| error.to_string())
}

fn remove(cluster: &mut Cluster, name: &str) -> Result<(), String> {
    let request = RemoveRuleRequest { name: name.into(), ..Default::default() };
    cluster
        .fixture
        .change(|draft| site_rules::remove(draft, request))
        .map(drop)
        .map_err(|error| error.to_string())
}

fn heat(cluster: &mut Cluster, temp: i64, length_ms: i64) -> Vec<String> {
    cluster.agents[0].set(&address(1), Metric::Temp, temp);
    cluster.run(length_ms)
}

#[test]
fn a_filter_must_match_without_a_break_and_writes_nothing_meanwhile() {
    let mut cluster = Cluster::joined(1, 2);
    assert_eq!(add(&mut cluster, rule(" Hot", "temp > 85", 10 * MINUTE)), Ok(0));
    let revision = cluster.fixture.fleet.ledger.revision;
    for (temp, minutes) in [(90, 9), (80, 1), (90, 9)] {
        assert_eq!(heat(&mut cluster, temp, minutes * MINUTE), NOTHING);
    }
    assert_eq!(cluster.fixture.fleet.ledger.revision, revision);
    assert_eq!(heat(&mut cluster, 90, 2 * MINUTE), ["n0 hot"]);
    let finding = cluster.findings()[0];
    assert_eq!((finding.pci(), &*finding.evidence), (&*address(1), "temp > 85, for 10m"));
    assert_eq!(cluster.fixture.now_ms - finding.since_ms, 11 * MINUTE - 10_000);
    assert_eq!(heat(&mut cluster, 80, MINUTE), NOTHING);
}

#[test]
fn a_finding_outlasts_a_restart_and_a_silent_driver() {
    let mut cluster = Cluster::joined(1, 2);
    add(&mut cluster, rule("hot", "temp > 85", MINUTE)).unwrap();
    heat(&mut cluster, 90, 2 * MINUTE);
    cluster.timers = Default::default();
    assert_eq!(cluster.tick(), ["n0 hot"]);
    cluster.agents[0].gpus[1] = bare_gpu(1);
    cluster.agents[0].readings = Default::default();
    assert_eq!(heat(&mut cluster, 511, 5 * MINUTE), ["n0 gpu_unresponsive", "n0 hot"]);
}

#[test]
fn a_critical_rule_on_nodes_takes_their_gpus_out_until_it_is_removed() {
    let mut cluster = Cluster::joined(2, 2);
    let critical =
        SiteRule { severity: Health::Critical.into(), ..rule("suspect", "node = n1", 0) };
    assert_eq!(add(&mut cluster, critical), Ok(1));
    assert_eq!(cluster.tick(), ["n1 suspect"]);
    assert_eq!([cluster.obstacles(0), cluster.obstacles(1)], [[""; 2], ["unhealthy"; 2]]);
    cluster.agents.pop();
    assert_eq!(cluster.run(MINUTE), ["n1 node_stale", "n1 suspect"]);
    cluster.fixture.events.clear();
    remove(&mut cluster, "suspect").unwrap();
    assert_eq!(cluster.fixture.drain_events(), ["rule_changed", "finding_closed"]);
    assert_eq!(cluster.tick(), ["n1 node_stale"]);
}

#[test]
fn a_bad_rule_is_refused_and_the_same_one_may_be_added_again() {
    let mut cluster = Cluster::joined(1, 1);
    assert_eq!(add(&mut cluster, rule("hot", "temp > 30", 0)), Ok(1));
    let revision = cluster.fixture.fleet.ledger.revision;
    assert_eq!(add(&mut cluster, rule("hot", "temp > 30", 0)), Ok(1));
    for (bad, cause) in [
        (rule("hot", "temp > 90", 0), "there is another rule hot"),
        (rule("xid", "temp > 90", 0), "built-in"),
        (rule("a/b", "temp > 90", 0), "a rule's name"),
        (rule("a", " ", 0), "needs a filter"),
        (rule("a", "tmep > 90", 0), "did you mean 'temp'"),
        (rule("a", "power < temp", 0), "differ in type or unit"),
        (rule("a", "not available", 0), "its own findings change"),
        (rule("a", "temp > 90", i64::MAX), "30d at most"),
        (
            SiteRule { severity: Health::Ok.into(), ..rule("a", "temp > 90", 0) },
            "warning or critical",
        ),
    ] {
        let error = add(&mut cluster, bad).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(remove(&mut cluster, "hott").unwrap_err().ends_with("did you mean 'hot'?"));
    assert!(remove(&mut cluster, "xid").unwrap_err().contains("is built in"));
    assert_eq!(cluster.fixture.fleet.ledger.revision, revision);
}

#[test]
fn a_finding_outlasts_the_failure_of_its_sensor() {
    let mut cluster = Cluster::joined(1, 1);
    add(&mut cluster, rule("hot", "temp > 90", 0)).unwrap();
    cluster.agents[0].readings[Metric::Temp] = Some(95);
    assert_eq!(cluster.tick(), ["n0 hot"]);
    let failing = (Metric::FailingSensors, Metric::Temp.sensor_bit());
    cluster.agents[0].readings = [failing].into_iter().collect();
    assert!(cluster.settle().contains(&"n0 hot".to_owned()));
}
