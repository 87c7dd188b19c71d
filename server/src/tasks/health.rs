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
    runner::run_once(&writer, "health", job(policy, Arc::default())).await;
}

/// The writer, for which all wait, assesses only the nodes in which the trial found something to change.
fn job(policy: Arc<Policy>, timers: Arc<health::Timers>) -> impl FnMut(&mut Draft) {
    let mut changed = None;
    move |draft| changed = Some(health::assess_some(draft, &policy, &timers, changed.as_ref()))
}

pub(super) async fn run(writer: &Writer, policy: &Arc<Policy>) {
    let timers = Arc::<health::Timers>::default();
    let mut assessed_commits = 0;
    let mut next_sweep = Instant::now();
    loop {
        let commits = writer.statistics.commits_affecting_health.load(Relaxed);
        if commits != assessed_commits || Instant::now() >= next_sweep {
            let job = job(Arc::clone(policy), Arc::clone(&timers));
            if runner::run_once(writer, "health", job).await {
                let pause = SWEEP_PAUSE_PER_NODE * writer.fleet().ledger.nodes().len() as u32;
                next_sweep = Instant::now() + pause.clamp(MIN_SWEEP_PAUSE, MAX_SWEEP_PAUSE);
                assessed_commits = commits;
            }
        }
        sleep(runner::INTERVAL).await;
    }
}
