//! A period that begins or ends within an hour gets what was held in it, whatever happens later.

use super::*;
use crate::{
    ops::pods,
    state::jobs::{MAX_INTERVALS, NodeShares},
    testing::split,
};

on_both_databases![
    a_requeued_job_is_not_billed_for_its_wait,
    a_job_that_joins_a_gpu_changes_nothing_before,
    a_pod_that_is_declared_late_changes_nothing_before,
    each_mig_device_of_a_job_has_its_own_times,
    a_tick_that_began_in_the_hour_before_is_not_spread_over_this_one,
    a_job_that_keeps_coming_and_going_keeps_its_hours,
];

async fn hours(world: &World, period: Range<i64>) -> Vec<String> {
    lines(&world.report(ReportKind::Usage, "", "user", period).await, "user gpu_hours")
}

async fn a_requeued_job_is_not_billed_for_its_wait(world: World) {
    let mut agent = world.join("n", 1).await;
    agent.status.allocations = vec![allocation("7", &[1], 6 * MINUTE, Some(12 * MINUTE))];
    world.run(&mut agent, 0..20 * MINUTE).await;
    world.write(|draft| draft.seal("n")).await;
    agent.status.allocations = vec![allocation("7", &[1], 42 * MINUTE, Some(45 * MINUTE))];
    world.run(&mut agent, 20 * MINUTE..HOUR).await;
    for _ in ["unsealed", "sealed"] {
        assert_eq!(hours(&world, 0..18 * MINUTE).await, ["alice|0.1", "|0.2"]);
        assert_eq!(hours(&world, 18 * MINUTE..36 * MINUTE).await, ["|0.3"]);
        assert_eq!(hours(&world, 36 * MINUTE..48 * MINUTE).await, ["alice|0.05", "|0.15"]);
        world.write(|draft| draft.seal("n")).await;
    }
}

async fn a_job_that_joins_a_gpu_changes_nothing_before(world: World) {
    let mut agent = world.join("n", 1).await;
    let bob = process(1, "bob", None);
    for (minute, processes) in
        [(0, vec![bob.clone()]), (18, vec![bob.clone(), process(1, "eve", None)]), (36, vec![bob])]
    {
        agent.status.processes = processes;
        world.run(&mut agent, minute * MINUTE..(minute + 18) * MINUTE).await;
        assert_eq!(hours(&world, 0..18 * MINUTE).await, ["bob|0.3"]);
    }
    assert_eq!(hours(&world, 18 * MINUTE..36 * MINUTE).await, ["bob|0.15", "eve|0.15"]);
    assert_eq!(hours(&world, 36 * MINUTE..54 * MINUTE).await, ["bob|0.3"]);
}

async fn a_pod_that_is_declared_late_changes_nothing_before(world: World) {
    let mut agent = world.join("n", 1).await;
    agent.status.processes = vec![process(1, "bob", None)];
    world.run(&mut agent, 0..18 * MINUTE).await;
    let (gpus, since_ms) = (words("GPU-n1"), Some(START_MS + 15 * MINUTE));
    let pod = DeclaredPod { uid: "a".into(), gpus, since_ms, ..DeclaredPod::default() };
    let request =
        DeclarePodsRequest { nodes: vec![NodePods { node: "n".into(), pods: vec![pod] }] };
    world.write_at(18 * MINUTE, |draft| pods::declare(draft, request)).await.unwrap();
    world.run(&mut agent, 18 * MINUTE..24 * MINUTE).await;
    assert_eq!(hours(&world, 0..12 * MINUTE).await, ["bob|0.2"]);
    assert_eq!(hours(&world, 18 * MINUTE..24 * MINUTE).await, ["bob|0.05", "unknown|0.05"]);
}

async fn each_mig_device_of_a_job_has_its_own_times(world: World) {
    let mut agent = node("n", 1);
    split(&mut agent.gpus[0], &[1, 2]);
    agent.gpus[0].sm_count = Some(100);
    agent.gpus[0].partitions.iter_mut().for_each(|it| it.sm_count = Some(50));
    world.tick(&mut agent, 0).await;
    // The instances that bob uses, for six minutes each time.
    let uses: [&[u32]; 8] = [&[1], &[2], &[], &[1], &[1], &[1, 2], &[1, 2], &[2]];
    let period = |at: usize| at as i64 * 6 * MINUTE..(at as i64 + 1) * 6 * MINUTE;
    for (at, instances) in uses.into_iter().enumerate() {
        let on = |&id: &u32| Process { gpu_instance: Some(id), ..process(1, "bob", None) };
        agent.status.processes = instances.iter().map(on).collect();
        world.run(&mut agent, period(at)).await;
        if [3, 5].contains(&at) {
            world.write(|draft| draft.seal("n")).await;
        }
    }
    for (at, instances) in uses.into_iter().enumerate() {
        let table = world.report(ReportKind::Usage, "user = bob", "user", period(at)).await;
        assert_eq!(
            lines(&table, "gpu_hours").concat(),
            ["", "0.05", "0.1"][instances.len()],
            "{at}"
        );
    }
}

async fn a_tick_that_began_in_the_hour_before_is_not_spread_over_this_one(world: World) {
    let mut agent = world.join("n", 1).await;
    agent.status.processes = vec![process(1, "bob", None)];
    let mut time_ms = 15 * SECOND;
    for minutes in [101, 10, 60] {
        world.run(&mut agent, time_ms..time_ms + minutes * MINUTE).await;
        time_ms += minutes * MINUTE;
        assert_eq!(hours(&world, 70 * MINUTE..100 * MINUTE).await, ["bob|0.5"]);
    }
    // It counts where the card's own usage does: at the start of the hour.
    assert_eq!(hours(&world, HOUR..90 * MINUTE).await, ["bob|0.5125"]);
    assert_eq!(hours(&world, 90 * MINUTE..2 * HOUR).await, ["bob|0.4875"]);
}

async fn a_job_that_keeps_coming_and_going_keeps_its_hours(world: World) {
    let mut agent = world.join("n", 1).await;
    for minute in 0..48 {
        agent.status.processes = Vec::from_iter((minute % 2 == 0).then(|| process(1, "bob", None)));
        world.run(&mut agent, minute * MINUTE..(minute + 1) * MINUTE).await;
    }
    assert_eq!(hours(&world, 0..HOUR).await, ["bob|0.4", "|0.4"]);
    assert_eq!(hours(&world, MINUTE..2 * MINUTE).await, ["|0.0167"]);
    let shares = world.service.writer.fleet().live.node("n").unwrap().shares_by_hour();
    assert_eq!(shares[&START_MS].jobs[0].cards.len(), MAX_INTERVALS);

    world.write(|draft| draft.seal("n")).await;
    let (fleet, mut entries) = (world.service.writer.fleet(), Vec::new());
    let count = |_: &str, _, day: NodeShares| entries.push(day.jobs[0].cards.len());
    let (day, by_hour) = (START_MS..START_MS + DAY, Default::default());
    world.service.store.visit_usage(&fleet, &day, &by_hour, count).await.unwrap();
    assert_eq!(entries, [1], "a day keeps no intervals");
}
