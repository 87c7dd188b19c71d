//! Runs the health rules: right after a commit that affects health, and otherwise in periodic sweeps.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::runner;
use crate::{health, policy::Policy, state::Draft, store::writer::Writer};

/// A sweep finds what only samples or the passing of time have changed. A larger fleet is swept less often.
const SWEEP_PAUSE_PER_NODE: Duration = Duration::from_millis(15);
const MIN_SWEEP_PAUSE: Duration = Duration::from_secs(5);
const MAX_SWEEP_PAUSE: Duration = Duration::from_secs(30);

/// One sweep, out of turn.
pub(crate) async fn sweep(writer: Writer, policy: Arc<Policy>) {
    let job = move |draft: &mut Draft| health::assess(draft, &policy, &health::Timers::default());
    runner::run_once(&writer, "health", job).await;
}

pub(super) async fn run(writer: &Writer, policy: &Arc<Policy>) {
    let timers = Arc::<health::Timers>::default();
    let mut assessed_commits = 0;
    let mut next_sweep = Instant::now();
    loop {
        let commits = writer.statistics.commits_affecting_health.load(Relaxed);
        if commits != assessed_commits || Instant::now() >= next_sweep {
            let (policy, timers) = (Arc::clone(policy), Arc::clone(&timers));
            if runner::run_once(writer, "health", move |draft| {
                health::assess(draft, &policy, &timers)
            })
            .await
            {
                let pause = SWEEP_PAUSE_PER_NODE * writer.fleet().ledger.nodes().len() as u32;
                next_sweep = Instant::now() + pause.clamp(MIN_SWEEP_PAUSE, MAX_SWEEP_PAUSE);
                assessed_commits = commits;
            }
        }
        sleep(runner::INTERVAL).await;
    }
}
