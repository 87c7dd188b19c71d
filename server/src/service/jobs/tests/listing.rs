//! Lists of jobs, and one job's details.

use super::*;
use crate::{health, policy::Policy};

on_both_databases![
    a_job_is_one_row_for_all_its_nodes_and_is_found_by_any,
    a_long_list_is_read_in_pages_and_cut_at_its_limit,
    an_id_that_is_used_again_is_another_job,
    a_job_has_its_laggard_and_the_faults_around_it,
    a_failure_that_is_not_logged_counts_once_for_the_job_that_it_struck,
    jobs_are_kept_as_long_as_rollups,
];

async fn a_job_is_one_row_for_all_its_nodes_and_is_found_by_any(world: World) {
    let (mut a, mut b) = (world.join("a", 2).await, world.join("b", 2).await);
    a.status.allocations = vec![allocation("4711", &[1, 2], 0, Some(HOUR))];
    b.status.allocations =
        vec![allocation("4711", &[1], 0, Some(HOUR)), allocation("14711", &[2], 2 * HOUR, None)];
    // The job is in the store for one node, and still in memory for the other.
    world.run(&mut a, 0..HOUR).await;
    world.run(&mut b, 0..5 * HOUR).await;
    let found =
        async |request| lines(&world.list(request).await.unwrap().0, "job nodes gpus gpu_hours");
    let (first, second) = ("4711|a,b|3|3", "14711|b|1|3");
    assert_eq!(found(matching("")).await, [first, second]);
    for filter in ["job = 4711", "job in (4711, 5)", "gpus > 1 and user = ALICE", "node = a"] {
        assert_eq!(found(matching(filter)).await, [first], "{filter}");
    }
    for (target, job) in [("a", first), ("b/1", first), ("S-b2", second)] {
        let selection = crate::testing::targets(&[target]);
        assert_eq!(found(ListJobsRequest { selection, ..matching("") }).await, [job], "{target}");
    }
    let middle_ms = Some(START_MS + 90 * MINUTE);
    assert_eq!(found(ListJobsRequest { since_ms: middle_ms, ..matching("") }).await, [second]);
    assert_eq!(found(ListJobsRequest { until_ms: middle_ms, ..matching("") }).await, [first]);
    let error = world.list(matching("acount = x")).await.unwrap_err().to_string();
    assert!(error.contains("a job has no field 'acount'; did you mean 'account'?"), "{error}");
}

async fn a_long_list_is_read_in_pages_and_cut_at_its_limit(world: World) {
    let mut agent = world.join("n", 1).await;
    // More end within an hour than a node keeps in memory.
    for round in 0..12 {
        let job = |at: i64| allocation(&at.to_string(), &[1], at * 100, Some(at * 100 + 50));
        agent.status.allocations = (round * 200..(round + 1) * 200).map(job).collect();
        world.tick(&mut agent, (round + 1) * 20 * SECOND).await;
    }
    agent.status.allocations.clear();
    world.run(&mut agent, 4 * MINUTE..3 * HOUR).await;
    let (all, truncated) = world.list(matching("")).await.unwrap();
    assert!(!truncated && lines(&all, "job") == Vec::from_iter((0..2400).map(|id| id.to_string())));
    for (sort, jobs) in [("", ["2398", "2399"]), ("start", ["0", "1"]), ("-job", ["2399", "2398"])]
    {
        let request = ListJobsRequest { sort: words(sort), limit: Some(2), ..matching("") };
        let (table, truncated) = world.list(request).await.unwrap();
        assert_eq!((lines(&table, "job"), truncated), (jobs.map(str::to_owned).into(), true));
    }
}

async fn an_id_that_is_used_again_is_another_job(world: World) {
    let mut agent = world.join("n", 1).await;
    // It is requeued once, and a month later the id comes round again.
    for start_ms in [0, DAY, 30 * DAY] {
        world.tick(&mut agent, start_ms).await;
        agent.status.allocations = vec![allocation("7", &[1], start_ms, Some(start_ms + HOUR))];
        world.run(&mut agent, start_ms..start_ms + HOUR).await;
        agent.status.allocations.clear();
    }
    assert_eq!(world.jobs("job gpu_hours").await, ["7|1", "7|2"]);
    assert_eq!(lines(&world.job(" 7").await.unwrap()[0], "gpu_hours"), ["1"]);
    assert!(matches!(world.job("77").await, Err(RequestError::NotFound(_))));
}

async fn a_job_has_its_laggard_and_the_faults_around_it(world: World) {
    let mut agent = world.join("n", 4).await;
    agent.readings[Metric::SmClock] = Some(1980);
    agent.readings[Metric::MemoryUsed] = Some(3 << 30);
    agent.set(&address(2), Metric::SmClock, 1400);
    for (bus, minutes) in [(1, 30), (1, 55), (4, 90), (3, 140)] {
        agent.log_xid(bus, 13, START_MS + minutes * MINUTE);
    }
    world.run(&mut agent, 0..HOUR).await;
    agent.status.processes = [1, 2, 3].map(|bus| process(bus, "bob", Some("7"))).into();
    world.run(&mut agent, HOUR..2 * HOUR).await;
    // The fault ends the job's processes before the tick that reports it.
    agent.status.processes.clear();
    agent.log_xid(3, 48, START_MS + 2 * HOUR + 30 * SECOND);
    world.tick(&mut agent, 2 * HOUR + MINUTE).await;
    let assess = |draft: &mut Draft| health::assess(draft, &Policy::default(), &Default::default());
    world.write_at(2 * HOUR + MINUTE, assess).await;

    let [job, cards, problems] = world.job("7").await.unwrap();
    let reason = "it ran at 1400 MHz, and the others at 1980";
    assert_eq!(
        lines(&job, "faults lagging_gpu lag_reason"),
        [format!("1|n/{}|{reason}", address(2))]
    );
    assert_eq!(
        lines(&cards, "serial gpu_hours sm_clock memory_peak")[1],
        format!("S-n2|1|1400|{}", 3u64 << 30)
    );
    let problems = lines(&problems, "kind rule summary");
    assert_eq!(problems[..2], ["fault||Xid 13", "fault||Xid 48 (job 7 of bob)"]);
    assert!(problems[2..].iter().any(|line| line.starts_with("finding|xid")), "{problems:?}");
    assert!(problems[2..].iter().all(|line| line.starts_with("finding")), "{problems:?}");
}

async fn a_failure_that_is_not_logged_counts_once_for_the_job_that_it_struck(world: World) {
    let mut agent = world.join("n", 4).await;
    agent.readings[Metric::EccUncorrected] = Some(0);
    agent.status.allocations =
        [1, 2, 3, 4].map(|bus| allocation(&bus.to_string(), &[bus], bus.into(), None)).into();
    world.run(&mut agent, 0..HOUR).await;
    agent.set(&address(2), Metric::EccUncorrected, 2);
    agent.set(&address(3), Metric::EccUncorrected, 2);
    agent.log_xid(3, 48, START_MS + HOUR + SECOND);
    agent.gpus.pop();
    for time_ms in [HOUR + MINUTE, HOUR + 2 * MINUTE] {
        world.tick(&mut agent, time_ms).await;
        let assess =
            |draft: &mut Draft| health::assess(draft, &Policy::default(), &Default::default());
        world.write_at(time_ms, assess).await;
        assert_eq!(world.jobs("job faults").await, ["1|0", "2|1", "3|1", "4|1"]);
    }
}

async fn jobs_are_kept_as_long_as_rollups(world: World) {
    let mut agent = world.join("n", 1).await;
    agent.status.allocations = vec![allocation("7", &[1], 0, Some(HOUR))];
    world.run(&mut agent, 0..3 * HOUR).await;
    world.expire("n", 399 * DAY).await;
    assert_eq!(world.jobs("job").await, ["7"]);
    assert_eq!(world.usage("job = 7", "job", 0..DAY).await, ["7|1|0.6"]);
    world.expire("n", 402 * DAY).await;
    assert_eq!((world.jobs("job").await, world.usage("", "job", 0..DAY).await), (vec![], vec![]));
}
