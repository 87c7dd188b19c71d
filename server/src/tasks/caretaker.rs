//! The background job that does what comes due as time passes, and assesses health.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::chores;
use crate::{
    health,
    policy::Policy,
    state::Draft,
    store::writer::{Unavailable, Urgency, Writer},
};

const ROUND: Duration = Duration::from_secs(1);
/// A change in the ledger, other than a job or a lease, is assessed in the next round. All else waits
/// for a sweep, the longer the more nodes there are.
const SWEEP_PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));
const SWEEP_PAUSE_PER_NODE: Duration = Duration::from_millis(15);

pub(crate) struct Caretaker {
    writer: Writer,
    policy: Arc<Policy>,
    assessed_commits: u64,
    next_assessment: Instant,
}

impl Caretaker {
    pub(crate) fn new(writer: Writer, policy: Arc<Policy>) -> Self {
        Self { writer, policy, assessed_commits: 0, next_assessment: Instant::now() }
    }

    /// With `is_shared`, it first lets the server learn the time that the others keep.
    pub(crate) async fn run(mut self, is_shared: bool) {
        if is_shared {
            sleep(3 * ROUND).await;
        }
        loop {
            // The writer tells of a failure, and the next round tries again.
            let _ = self.round().await;
            sleep(ROUND).await;
        }
    }

    async fn round(&mut self) -> Result<(), Unavailable> {
        let commits = self.writer.statistics.commits_affecting_health.load(Relaxed);
        let (fleet, policy) = (self.writer.fleet(), Arc::clone(&self.policy));
        let assess = commits != self.assessed_commits || Instant::now() >= self.next_assessment;
        let work = move |draft: &mut Draft| {
            chores::run(draft);
            if assess || draft.affects_health() {
                health::assess(draft, &policy);
            }
        };
        // A trial on the view spares the writer when nothing is due. Under the lock it is decided again.
        let is_due = self.writer.clock.moment().is_none_or(|moment| {
            let mut trial = Draft::new(&fleet, moment);
            work(&mut trial);
            trial.has_writes()
        });
        if is_due {
            self.writer.write(Urgency::Grouped, work).await?;
        }
        if assess {
            let pause = SWEEP_PAUSE_PER_NODE * fleet.ledger.nodes().len() as u32;
            self.next_assessment = Instant::now() + pause.clamp(SWEEP_PAUSES.0, SWEEP_PAUSES.1);
            self.assessed_commits = commits;
        }
        Ok(())
    }
}
