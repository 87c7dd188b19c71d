//! Each report's arithmetic.

use std::collections::BTreeMap;

use gpuinv_model::{
    Metric, Table,
    time::{HOUR, MINUTE},
};
use gpuinv_proto::v1::{Process, Subject};

use super::{choose, lines, matching, unlike_nodes, words};
use crate::{
    query::{PastQuery, Reporter, Timeline, UsageReport},
    series::{NodeUsage, Sums},
    state::Draft,
    testing::{Cluster, address, deliver, gpu},
};

fn report(
    cluster: &Cluster,
    filter: &str,
    by: &str,
    make: impl Fn(Reporter) -> Table,
) -> Vec<String> {
    let (fixture, selected) = (&cluster.fixture, choose(cluster, matching(filter), Subject::Gpus));
    lines(make(Reporter::new(&fixture.fleet, &selected, &words(by), fixture.now_ms).unwrap()))
}

/// All usage is put under what the fleet is now.
fn usage_report(
    cluster: &Cluster,
    filter: &str,
    by: &str,
    usage: &BTreeMap<String, NodeUsage>,
    make: impl Fn(&UsageReport) -> Table,
) -> Vec<String> {
    let (fleet, all) = (&cluster.fixture.fleet, choose(cluster, None, Subject::Gpus));
    let query = PastQuery::new(&fleet.ledger, filter).unwrap().group_by(&fleet.ledger, &words(by));
    let mut report =
        UsageReport::new(fleet, &all, Timeline::new(query.unwrap(), &fleet.ledger), 0..HOUR);
    usage.iter().for_each(|(node, used)| report.add(node, 0..HOUR, used.clone()));
    lines(make(&report))
}

/// Ticks once a minute, and gives what was used since the last call.
fn usage_during(cluster: &mut Cluster, length_ms: i64) -> BTreeMap<String, NodeUsage> {
    let (from_ms, mut usage) = (cluster.fixture.now_ms, BTreeMap::<_, NodeUsage>::new());
    cluster.fixture.now_ms += length_ms;
    let mut draft = Draft::new(&cluster.fixture.fleet, cluster.fixture.now_ms);
    for agent in &mut cluster.agents {
        let batch = agent.batch((1..=length_ms / MINUTE).map(|minute| from_ms + minute * MINUTE));
        deliver(&mut draft, &agent.name, batch).unwrap();
        draft.seal(&agent.name);
    }
    let writes;
    (cluster.fixture.fleet, writes) = draft.finish();
    for ((node, ..), (sums, _)) in writes.usage.into_iter().filter(|(key, _)| key.1 == HOUR) {
        usage.entry(node).or_default().add(&sums);
    }
    usage
}

#[test]
fn the_summary_counts_by_model() {
    let mut cluster = unlike_nodes();
    cluster.agents[0].gpus.pop();
    cluster.agents[2].status.clock_skew_s = Some(99);
    cluster.cordon("n1/0", None);
    cluster.tick();
    assert_eq!(
        report(&cluster, "", "", |reporter| reporter.summary()),
        [
            "model|nodes|count|available|in_use|cordoned|unhealthy|critical|missing|stale",
            "H100|2|3|1|2|0|1|1|1|0",
            "NVIDIA A100 PCIe|1|2|1|0|1|0|0|0|0"
        ]
    );
}

#[test]
fn no_report_has_one_column_twice() {
    let heading =
        report(&unlike_nodes(), "", "stale stale", |reporter| reporter.summary()).remove(0);
    assert_eq!(heading.matches("stale").count(), 1, "{heading}");
}

#[test]
fn versions_name_their_hosts() {
    let mut cluster = Cluster::new(4, 2);
    cluster.agents[2].gpus.iter_mut().for_each(|gpu| gpu.driver_version = Some("550.127".into()));
    cluster.tick();
    assert_eq!(
        report(&cluster, "", "", |reporter| reporter.versions().unwrap())[1..],
        ["H100|550.90|||6|3|n[0-1,3]", "H100|550.127|||2|1|n2"]
    );
}

#[test]
fn use_and_energy_are_weighted_by_time_and_what_was_not_measured_is_unknown() {
    let mut cluster = unlike_nodes();
    let usage = usage_during(&mut cluster, 2 * HOUR);
    assert_eq!(
        usage_report(&cluster, "", "node", &usage, |report| report.utilization()),
        [
            "node|count|util|gpu_hours|busy_hours|sm_active",
            "n0|2|90|4|3.6|",
            "n1|2|0|4|0|",
            "n2|1||0||"
        ]
    );
    assert_eq!(
        usage_report(&cluster, "index = 0", "label.rack", &usage, |report| report.energy()),
        [
            "label.rack|count|energy_kwh|mean_power|gpu_hours",
            "r9|1|1.2|600|2",
            "r10|1|0.12|60|2",
            "|1|||0"
        ]
    );
}

#[test]
fn an_outage_is_not_counted_and_a_replaced_card_still_is() {
    let mut cluster = Cluster::new(1, 1);
    cluster.agents[0].readings[Metric::Util] = Some(100);
    let mut usage = usage_during(&mut cluster, HOUR + MINUTE);
    cluster.fixture.now_ms += 5 * HOUR;
    let later = usage_during(&mut cluster, HOUR + MINUTE);
    usage.entry("n0".into()).or_default().add(&later["n0"]);
    cluster.agents[0].gpus[0] = gpu(0, "spare");
    cluster.tick();
    assert_eq!(
        usage_report(&cluster, "", "serial", &usage, |report| report.utilization())[1..],
        ["S-0.0|1|100|2|2|"]
    );
}

#[test]
fn idle_lists_who_holds_memory_and_does_no_work() {
    let mut cluster = Cluster::new(3, 1);
    for (agent, (util, bytes)) in
        cluster.agents.iter_mut().zip([(0, 8 << 30), (80, 8 << 30), (0, 1 << 20)])
    {
        agent.readings = [(Metric::Util, util), (Metric::MemoryUsed, bytes)].into_iter().collect();
        let (user, slurm_job) = (Some("ann".into()), Some("42".into()));
        agent.status.processes =
            vec![Process { slot: address(0), user, slurm_job, ..Process::default() }];
    }
    cluster.tick();
    cluster.run(5 * MINUTE);
    let idle = |minutes| {
        let since_ms = cluster.fixture.now_ms - minutes * MINUTE;
        report(&cluster, "", "", |reporter| reporter.idle(since_ms)).split_off(1)
    };
    assert_eq!(idle(5), ["n0|0000:00:00.0|H100|300|8589934592|ann|42||||0|"]);
    assert_eq!(idle(6), [""; 0]);
}
