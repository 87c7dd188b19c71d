//! Tests all targets at once, and measures again those that seem slow.

use futures_util::future::join_all;
use tokio::sync::mpsc::unbounded_channel;

use super::{
    monitor::Monitor,
    plan,
    result::{Outcome, Test, TestResult},
    session::{self, Shared},
    siblings,
    targets::Target,
};

pub(super) struct Tested {
    pub target: Target,
    /// One for each test.
    pub results: Vec<TestResult>,
    /// Whether there was a sibling to compare a speed with.
    pub is_compared: bool,
}

pub(super) async fn run(
    shared: &Shared<'_>,
    monitor: &mut Monitor,
    targets: Vec<Target>,
) -> Vec<Tested> {
    let everything: Vec<_> = targets.iter().map(|target| (target, plan::all_tests())).collect();
    let mut results = run_sessions(shared, monitor, &everything).await;
    let typical: Vec<_> =
        (0..targets.len()).map(|at| typical_speeds(at, &targets, &results)).collect();

    let mut retests = Vec::new();
    for ((target, results), typical) in targets.iter().zip(&results).zip(&typical) {
        let pairs = results.iter().zip(typical).filter(|(result, _)| !result.slow);
        let slow =
            pairs.filter_map(|(it, &typical)| siblings::shortfall(it, typical?).map(|_| it.test));
        retests.push((target, slow.collect()));
    }
    let again = run_sessions(shared, monitor, &retests).await;
    for ((results, typical), again) in results.iter_mut().zip(&typical).zip(again) {
        for (first, typical) in results.iter_mut().zip(typical) {
            if let Some((second, typical)) =
                again.iter().find(|it| it.test == first.test).zip(*typical)
            {
                *first = settle(first, second.clone(), typical);
            }
        }
    }

    let tested = targets.into_iter().zip(results).zip(typical);
    let tested = tested.map(|((target, mut results), typical)| {
        results.sort_by_key(|result| result.test);
        Tested { target, results, is_compared: typical.iter().any(Option::is_some) }
    });
    tested.collect()
}

async fn run_sessions(
    shared: &Shared<'_>,
    monitor: &mut Monitor,
    jobs: &[(&Target, Vec<Test>)],
) -> Vec<Vec<TestResult>> {
    let (mut watchers, mut sessions) = (Vec::new(), Vec::new());
    for (target, tests) in jobs {
        let (sender, samples) = unbounded_channel();
        let samples = Some(samples).filter(|_| !tests.is_empty());
        watchers.push((target.gpu.as_ref(), sender));
        sessions.push(async move {
            let Some(samples) = samples else { return Vec::new() };
            session::run(shared, target, tests, samples).await
        });
    }
    tokio::join!(monitor.follow(&watchers), join_all(sessions)).1
}

/// The siblings' speed for each result of the target at `at`. Devices that are no GPUs share the
/// host's processors, so they are not compared.
fn typical_speeds(at: usize, targets: &[Target], results: &[Vec<TestResult>]) -> Vec<Option<f64>> {
    let is_comparable = |&other: &usize| other != at && targets[other].gpu.is_some();
    let others = || (0..targets.len()).filter(is_comparable).flat_map(|other| &results[other]);
    results[at].iter().map(|result| siblings::typical_speed(result, others())).collect()
}

/// The result of a test that seemed slow, now that it has been run again.
fn settle(first: &TestResult, mut second: TestResult, typical: f64) -> TestResult {
    if let Some(shortfall) = siblings::shortfall(&second, typical) {
        second.slow = true;
        second.explain(&format!("{shortfall}, and slow in two runs"));
    } else if second.result == Outcome::Skipped {
        second.value = first.value;
        second.explain("seemed slow, and could not be measured again");
    }
    second
}
