//! Whatever jobs run, the report on usage adds up to that on energy, and what is past stays.

use gpuinv_model::Value;
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

/// What a node with three GPUs does for some minutes.
#[derive(Clone, Debug)]
struct Phase {
    minutes: i64,
    /// The users on each GPU, one for each bit.
    users: [u8; 3],
    watts: [i64; 3],
    /// A job that Slurm runs on the first GPU, from and until these parts of the phase in percent.
    job: Option<(i64, i64)>,
    /// The agent sends nothing.
    is_gap: bool,
    driver: u8,
}

fn phase() -> impl Strategy<Value = Phase> {
    let (users, watts) = ([0..8u8, 0..8, 0..2], [50..700i64, 50..700, 50..700]);
    let job = prop::option::of((0..50i64, 50..100i64));
    (1..150i64, users, watts, job, prop::bool::weighted(0.15), 0..2u8).prop_map(
        |(minutes, users, watts, job, is_gap, driver)| Phase {
            minutes,
            users,
            watts,
            job,
            is_gap,
            driver,
        },
    )
}

/// Returns the end. The power sensors read 20% too high, and the counters are read every fifth tick.
async fn play(world: &World, phases: &[Phase]) -> i64 {
    let mut agent = world.join("n", 3).await;
    let (mut time_ms, mut counters) = (22 * HOUR, [0; 3]);
    for phase in phases {
        let at = |percent| time_ms + phase.minutes * MINUTE * percent / 100;
        let job = |(start, end)| allocation(&time_ms.to_string(), &[1], at(start), Some(at(end)));
        agent.status.allocations = Vec::from_iter(phase.job.map(job));
        let on_gpu = |(bus, users): (u8, u8)| {
            let own = (0..3).filter(move |bit| users >> bit & 1 == 1);
            own.map(move |bit| process(bus, &format!("user{bit}"), None))
        };
        agent.status.processes = (1..).zip(phase.users).flat_map(on_gpu).collect();
        agent.gpus[0].driver_version = Some(format!("550.{}", phase.driver));
        let mut batch = Batch { run: agent.run, ..Batch::default() };
        for _ in 0..phase.minutes {
            time_ms += MINUTE;
            for ((bus, watts), counter) in (1..).zip(phase.watts).zip(&mut counters) {
                *counter += watts * MINUTE;
                agent.set(&address(bus), Metric::Power, watts * 1200);
                agent.set(&address(bus), Metric::Energy, *counter);
                if time_ms % (5 * MINUTE) != 0 {
                    agent.unset(&address(bus), Metric::Energy);
                }
            }
            if !phase.is_gap {
                batch.messages.push(agent.message(START_MS + time_ms));
            }
        }
        world.send("n", batch).await;
    }
    time_ms
}

/// Each part is a start and a length, in percent of what was played. The last period has whole days.
fn periods_within(length_ms: i64, parts: &[(i64, i64)]) -> Vec<Range<i64>> {
    let period = |&(start, length): &(i64, i64)| {
        let start_ms = 22 * HOUR + length_ms * start / 100;
        start_ms..start_ms + length_ms * length / 100
    };
    parts.iter().map(period).chain(std::iter::once(0..3 * DAY)).collect()
}

fn sum(table: &Table, column: &str) -> f64 {
    let at = table.position(column).unwrap();
    table.rows.iter().filter_map(|row| Value::as_number(&row[at])).sum()
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn usage_adds_up_to_energy_in_any_period(
        phases in vec(phase(), 1..8),
        periods in vec((0..100i64, 1..100i64), 4),
        has_samples: bool,
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let world = World::new(None).await;
            let length_ms = play(&world, &phases).await - 22 * HOUR;
            if !has_samples {
                world.expire("n", 20 * DAY).await;
            }
            for period in periods_within(length_ms, &periods) {
                for by in ["user account", "driver job"] {
                    let usage = world.report(ReportKind::Usage, "", by, period.clone()).await;
                    let energy = world.report(ReportKind::Energy, "", "node", period.clone()).await;
                    let [of_jobs, of_cards] = [&usage, &energy].map(|it| sum(it, "energy_kwh"));
                    // Each row is rounded to a millionth.
                    let allowed = of_cards / 1000.0 + usage.rows.len() as f64 * 1e-6;
                    assert!((of_jobs - of_cards).abs() <= allowed, "{of_jobs} and {of_cards} in {period:?} by {by}");
                }
            }
            let (jobs, _) = world.list(matching("")).await.unwrap();
            let held = world.report(ReportKind::Usage, "user is known", "user", 0..3 * DAY).await;
            for column in ["gpu_hours", "energy_kwh"] {
                assert!((sum(&jobs, column) - sum(&held, column)).abs() < 0.002, "{column}");
            }
        });
    }

    #[test]
    fn later_ticks_change_nobodys_earlier_hours(
        earlier in vec(phase(), 1..4),
        later in vec(phase(), 1..4),
        periods in vec((50..90i64, 1..10i64), 4),
    ) {
        // A gap is only counted by the tick that ends it.
        prop_assume!(!earlier[earlier.len() - 1].is_gap);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let (before, after) = (World::new(None).await, World::new(None).await);
            let length_ms = play(&before, &earlier).await - 22 * HOUR;
            play(&after, &[earlier, later].concat()).await;
            for period in &periods_within(length_ms, &periods)[..periods.len()] {
                for user in ["alice", "user0", "user1", "user2"] {
                    let hours = async |world: &World| {
                        let filter = format!("user = {user}");
                        sum(&world.report(ReportKind::Usage, &filter, "user", period.clone()).await, "gpu_hours")
                    };
                    let (before, after) = (hours(&before).await, hours(&after).await);
                    // Intervals are kept to the second.
                    assert!((before - after).abs() < 0.001, "{user} had {before} and has {after} in {period:?}");
                }
            }
        });
    }

    #[test]
    fn a_seal_changes_no_report_and_no_job(
        phases in vec(phase(), 1..8),
        periods in vec((50..100i64, 1..50i64), 4),
    ) {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let world = World::new(None).await;
            let length_ms = play(&world, &phases).await - 22 * HOUR;
            let answers = async || {
                let mut answers = vec![world.jobs("job user start gpu_hours util energy_kwh").await];
                for period in periods_within(length_ms, &periods) {
                    let usage = world.report(ReportKind::Usage, "", "user job", period.clone()).await;
                    let energy = world.report(ReportKind::Energy, "", "driver", period).await;
                    answers.push(lines(&usage, "user job gpu_hours util idle_hours energy_kwh"));
                    answers.push(lines(&energy, "driver energy_kwh"));
                }
                answers
            };
            let before = answers().await;
            world.write(|draft| draft.seal("n")).await;
            for (before, after) in before.into_iter().zip(answers().await) {
                assert_eq!(before, after);
            }
        });
    }
}
