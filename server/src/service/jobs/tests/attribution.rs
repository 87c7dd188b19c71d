//! Whose each tick is.

use super::*;
use crate::{ops::leases, testing::split};

on_both_databases![
    processes_make_jobs_and_a_shared_gpu_is_split_equally,
    an_allocation_counts_without_a_process_and_to_the_millisecond,
    a_mig_device_is_its_part_of_the_card_with_its_own_activity,
    a_lease_keeps_its_processes_and_yields_to_a_job,
    a_lease_within_a_backlog_of_plain_ticks_takes_only_its_own_time,
    a_full_spool_keeps_jobs_and_their_hours,
    a_reboot_ends_jobs_at_the_last_tick,
    a_job_counts_once_on_a_machine_that_changes_its_name_and_back,
    a_job_ends_though_its_machines_former_name_is_stale,
    a_declared_pod_has_its_name_and_its_gpus_until_it_lapses,
    the_energy_counter_corrects_each_job_by_what_it_drew,
    a_job_without_a_process_is_idle_even_where_work_is_not_measured,
];

async fn processes_make_jobs_and_a_shared_gpu_is_split_equally(world: World) {
    let mut agent = world.join("n", 2).await;
    let desktop = Process { name: Some("Xorg".into()), ..process(2, "gdm", None) };
    let pod = Process { pod: Some("uid".into()), ..process(2, "root", None) };
    agent.status.processes =
        vec![process(1, "root", Some("7")), process(1, "bob", Some("7")), desktop];
    world.run(&mut agent, 0..HOUR).await;
    agent.status.processes.extend([process(1, "eve", None), pod]);
    world.run(&mut agent, HOUR..2 * HOUR).await;
    agent.status.processes.clear();
    world.run(&mut agent, 2 * HOUR..4 * HOUR).await;

    let jobs = [
        "pod|uid|root|3600|1|0.6|50",
        "process||eve|3600|0.5|0.3|50",
        "slurm|7|bob|7200|1.5|0.9|50",
    ];
    assert_eq!(world.jobs("kind job user elapsed gpu_hours energy_kwh util").await, jobs);
    assert_eq!(
        world.usage("", "user", 0..DAY).await,
        ["bob|1.5|0.9", "eve|0.5|0.3", "root|1|0.6", "|5|3"]
    );
    assert_eq!(world.usage("kind = slurm and pci = 01:00.0", "node", 0..DAY).await, ["n|1.5|0.9"]);
    let by_model = world.report(ReportKind::Usage, "", "model", 0..DAY).await;
    assert_eq!(lines(&by_model, "held gpu_hours idle_hours"), ["false|5|", "true|3|0"]);
    let later = world.report(ReportKind::Usage, "", "user", 90 * MINUTE..DAY).await;
    assert_eq!(lines(&later, "user gpu_hours")[1], "eve|0.25");
    // An hour is divided to within one tick, which is a minute here.
    let energy_kwh = lines(&later, "energy_kwh")[1].parse::<f64>().unwrap();
    assert!((energy_kwh - 0.15).abs() < 0.005, "{energy_kwh}");
}

async fn an_allocation_counts_without_a_process_and_to_the_millisecond(world: World) {
    let mut agent = world.join("n", 2).await;
    agent.readings[Metric::Util] = Some(0);
    let brief = allocation("1", &[2], 6 * SECOND, Some(42 * SECOND));
    agent.status.allocations = vec![brief, allocation("2", &[1, 2], 45 * SECOND, None)];
    world.run(&mut agent, 0..MINUTE).await;
    agent.status.allocations.remove(0);
    world.run(&mut agent, MINUTE..HOUR).await;
    let fleet = world.service.writer.fleet();
    assert_eq!(fleet.ledger.node("n").unwrap().busy.len(), 2);

    agent.status.processes = vec![process(1, "1000", Some("2"))];
    agent.set(&address(1), Metric::Util, 100);
    world.run(&mut agent, HOUR..2 * HOUR).await;
    agent.status.processes.clear();
    agent.set(&address(1), Metric::Util, 0);
    agent.status.allocations[0].end_ms = Some(START_MS + 2 * HOUR + 45 * SECOND);
    // The end is repeated for longer than the job stays in memory.
    world.run(&mut agent, 2 * HOUR..5 * HOUR).await;

    let jobs = ["1|alice|physics|1|36|0.01|0.01|0", "2|alice|physics|2|7200|4|3|25"];
    assert_eq!(world.jobs("job user account gpus elapsed gpu_hours idle_hours util").await, jobs);
    assert!(world.service.writer.fleet().ledger.node("n").unwrap().busy.is_empty());
}

async fn a_mig_device_is_its_part_of_the_card_with_its_own_activity(world: World) {
    let mut agent = node("n", 1);
    split(&mut agent.gpus[0], &[1, 2]);
    agent.gpus[0].sm_count = Some(100);
    agent.gpus[0].partitions[0].sm_count = Some(60);
    agent.gpus[0].partitions[1].sm_count = Some(20);
    agent.readings[Metric::Util] = None;
    for (id, percent) in [(1, 90.0), (2, 0.0)] {
        agent.set(
            &format!("{}/{id}", address(1)),
            Metric::SmActive,
            Metric::SmActive.from_unit(percent),
        );
    }
    world.tick(&mut agent, 0).await;
    agent.status.processes = vec![Process { gpu_instance: Some(1), ..process(1, "bob", None) }];
    agent.status.allocations = vec![allocation("7", &[1], 0, None)];
    agent.status.allocations[0].devices[0].partition = Some(2);
    world.run(&mut agent, 0..HOUR).await;
    let jobs = ["alice|0.2|0|0.2|", "bob|0.6|90|0|"];
    assert_eq!(world.jobs("user gpu_hours sm_active idle_hours util").await, jobs);
    let usage = world.report(ReportKind::Usage, "", "user", 0..DAY).await;
    let kwh = Vec::from_iter(usage.rows.iter().map(|row| row[5].as_number().unwrap()));
    assert!(kwh.iter().zip([0.12, 0.36, 0.12]).all(|(a, b)| (a - b).abs() < 1e-4), "{kwh:?}");
}

async fn a_lease_keeps_its_processes_and_yields_to_a_job(world: World) {
    let mut agent = world.join("n", 1).await;
    let request = AcquireLeaseRequest {
        targets: words("n"),
        owner: "carol".into(),
        ttl_ms: DAY,
        ..AcquireLeaseRequest::default()
    };
    // The lease begins and ends while the node is cut off.
    let id = world.write_at(0, |draft| leases::acquire(draft, request)).await.unwrap().id;
    let release = ReleaseLeaseRequest { id, owner: "carol".into(), force: false };
    world.write_at(3 * HOUR, |draft| leases::release(draft, release)).await.unwrap();
    world.expire("n", 0).await;
    agent.status.processes = vec![process(1, "1000", None)];
    world.run(&mut agent, 0..2 * HOUR).await;
    agent.status.processes = vec![process(1, "bob", Some("7"))];
    world.run(&mut agent, 2 * HOUR..4 * HOUR).await;
    assert_eq!(
        world.jobs("kind user elapsed gpu_hours").await,
        ["lease|carol|10800|2", "slurm|bob|7200|2"]
    );
}

async fn a_lease_within_a_backlog_of_plain_ticks_takes_only_its_own_time(world: World) {
    let mut agent = world.join("n", 1).await;
    let (targets, owner) = (words("n"), "carol".to_owned());
    let request = AcquireLeaseRequest { targets, owner, ttl_ms: DAY, ..Default::default() };
    let id = world.write_at(0, |draft| leases::acquire(draft, request)).await.unwrap().id;
    let release = ReleaseLeaseRequest { id, owner: "carol".into(), force: false };
    world.write_at(HOUR, |draft| leases::release(draft, release)).await.unwrap();
    agent.status.processes = vec![process(1, "bob", None)];
    let mut backlog = agent.batch((1..=180).map(|minute| START_MS + minute * MINUTE));
    backlog.messages[1..].iter_mut().for_each(|message| message.status = None);
    world.send("n", backlog).await;
    assert_eq!(world.jobs("user gpu_hours").await, ["bob|2", "carol|1"]);
}

async fn a_full_spool_keeps_jobs_and_their_hours(world: World) {
    let mut agent = node("n", 1);
    agent.readings[Metric::Energy] = Some(0);
    world.tick(&mut agent, 0).await;
    let mut thinned = Batch { run: agent.run, ..Batch::default() };
    for (hour, job) in [(1, Some("7")), (2, None), (3, Some("7")), (5, Some("8")), (6, None)] {
        agent.status.processes = Vec::from_iter(job.map(|job| process(1, "bob", Some(job))));
        thinned.messages.push(AgentMessage { tick: None, ..agent.message(START_MS + hour * HOUR) });
    }
    world.send("n", thinned).await;
    agent.readings[Metric::Energy] = Some(600 * 8 * HOUR);
    world.tick(&mut agent, 8 * HOUR).await;
    assert_eq!(
        world.jobs("job elapsed gpu_hours energy_kwh util").await,
        ["7|14400|3|1.8|", "8|3600|1|0.6|"]
    );
    assert_eq!(world.usage("", "job", 4 * HOUR..7 * HOUR).await, ["7|1|0.6", "8|1|0.6", "|1|0.6"]);
}

async fn a_reboot_ends_jobs_at_the_last_tick(world: World) {
    let mut agent = world.join("n", 2).await;
    agent.status.allocations = vec![allocation("7", &[1], 0, None)];
    agent.status.processes = vec![process(2, "bob", None)];
    world.run(&mut agent, 0..HOUR).await;
    let while_silent = ["alice|3600|1||", "bob|3600|1||"];
    assert_eq!(world.jobs("user elapsed gpu_hours running end").await, while_silent);
    let recent = ListJobsRequest { since_ms: Some(START_MS + DAY), ..matching("end is unknown") };
    assert_eq!(world.list(recent).await.unwrap().0.rows.len(), 2);
    agent.status = NodeStatus::default();
    world.run(&mut agent, DAY..DAY + HOUR).await;
    let jobs = ["alice|3600|1|false", "bob|3600|1|false"];
    assert_eq!(world.jobs("user elapsed gpu_hours running").await, jobs);
}

/// The node `n` runs job 7 for an hour, and then the same machine does as `m`.
async fn rename_under_a_job(world: &World) -> (Agent, Agent) {
    let mut old = world.join("n", 1).await;
    old.status.allocations = vec![allocation("7", &[1], 0, None)];
    world.run(&mut old, 0..HOUR).await;
    let mut new = node("m", 1);
    (new.gpus, new.status) = (old.gpus.clone(), old.status.clone());
    world.run(&mut new, HOUR - MINUTE..2 * HOUR).await;
    (old, new)
}

async fn a_job_counts_once_on_a_machine_that_changes_its_name_and_back(world: World) {
    let (mut old, _) = rename_under_a_job(&world).await;
    old.node.kernel = Some("so that the batch has an inventory".into());
    world.run(&mut old, 2 * HOUR - MINUTE..3 * HOUR).await;
    assert_eq!(world.jobs("job gpu_hours energy_kwh").await, ["7|3|1.8"]);
}

async fn a_job_ends_though_its_machines_former_name_is_stale(world: World) {
    let (_, mut new) = rename_under_a_job(&world).await;
    new.status.allocations = vec![allocation("7", &[1], 0, Some(2 * HOUR))];
    world.run(&mut new, 2 * HOUR..3 * HOUR).await;
    assert_eq!(world.jobs("job running elapsed gpu_hours").await, ["7|false|7200|2"]);
}

async fn a_declared_pod_has_its_name_and_its_gpus_until_it_lapses(world: World) {
    let mut agent = world.join("n.example", 2).await;
    agent.status.processes = vec![Process { pod: Some("a".into()), ..process(1, "root", None) }];
    world.run(&mut agent, 0..6 * MINUTE).await;
    let pod = |job: &str, gpus| DeclaredPod {
        uid: job.to_owned(),
        name: Some(format!("trainer-{job}")),
        namespace: Some("team".into()),
        gpus: words(gpus),
        since_ms: None,
    };
    // The second time, the cluster can no longer say which GPUs `b` has.
    for (minutes, gpus) in [(6, "gpu-n.example2 GPU-elsewhere"), (14, "")] {
        let jobs = vec![pod("a", ""), pod("b", gpus)];
        let nodes =
            ["n", "stranger"].map(|node| NodePods { node: node.into(), pods: jobs.clone() });
        let request = DeclarePodsRequest { nodes: nodes.to_vec() };
        world.write_at(minutes * MINUTE, |draft| pods::declare(draft, request)).await.unwrap();
        world.run(&mut agent, minutes * MINUTE..(minutes + 8) * MINUTE).await;
    }
    world.run(&mut agent, 22 * MINUTE..HOUR).await;
    let jobs = ["a|trainer-a|team|root|1", "b|trainer-b|team||0.3"];
    assert_eq!(world.jobs("job name namespace user gpu_hours").await, jobs);
    assert_eq!(
        world.usage("namespace = team", "user", 0..DAY).await,
        ["root|1|0.6", "unknown|0.3|0.18"]
    );
}

async fn the_energy_counter_corrects_each_job_by_what_it_drew(world: World) {
    let mut agent = node("n", 1);
    agent.readings[Metric::Energy] = Some(0);
    world.tick(&mut agent, 0).await;
    agent.readings[Metric::Energy] = None;
    agent.status.processes = vec![process(1, "bob", None)];
    world.run(&mut agent, 0..3 * MINUTE).await;
    agent.status.processes.clear();
    agent.readings[Metric::Power] = Some(60_000);
    world.run(&mut agent, 3 * MINUTE..5 * MINUTE).await;
    agent.readings[Metric::Energy] = Some((600 + 60) * 3 * MINUTE / 2);
    world.tick(&mut agent, 6 * MINUTE).await;
    assert_eq!(world.usage("", "user", 0..DAY).await, ["bob|0.05|0.015", "|0.05|0.0015"]);
}

async fn a_job_without_a_process_is_idle_even_where_work_is_not_measured(world: World) {
    let mut agent = world.join("n", 1).await;
    agent.readings[Metric::Util] = None;
    agent.readings[Metric::ProcessCount] = Some(0);
    agent.status.allocations = vec![allocation("1", &[1], 0, None)];
    world.run(&mut agent, 0..HOUR).await;
    assert_eq!(world.jobs("job gpu_hours util idle_hours").await, ["1|1||1"]);
}
