//! Does the chores that time brings, and watches over the database.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use gpuinv_model::time::now_ms;
use tokio::time::{Instant, sleep, timeout};
use tonic_health::{ServingStatus, server::HealthReporter};
use tracing::{info, warn};

use crate::{
    chores,
    fleet::Draft,
    health,
    policy::Policy,
    store::{Retention, Store},
    writer::{Pace, Writer},
};

const ROUND: Duration = Duration::from_secs(1);
/// A change in the ledger, other than a job or a lease, is assessed in the next round. All else waits
/// for a sweep, the longer the more nodes there are.
const SWEEP_PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));
const SWEEP_PAUSE_PER_NODE: Duration = Duration::from_millis(15);
const TIDY_EVERY: Duration = Duration::from_secs(60);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Caretaker {
    store: Store,
    writer: Writer,
    policy: Arc<Policy>,
    retention: Retention,
    assessed_commits: u64,
    next_assessment: Instant,
    next_tidy: Instant,
}

impl Caretaker {
    pub(crate) fn new(
        store: Store,
        writer: Writer,
        policy: Arc<Policy>,
        retention: Retention,
    ) -> Self {
        let now = Instant::now();
        Self {
            store,
            writer,
            policy,
            retention,
            assessed_commits: 0,
            next_assessment: now,
            next_tidy: now,
        }
    }

    pub(crate) async fn run(mut self, readiness: HealthReporter) {
        loop {
            let round = self.round().await;
            let was_down = self.writer.statistics.database_is_down.swap(round.is_err(), Relaxed);
            match (round, was_down) {
                (Ok(()), true) => {
                    info!("the database answers again");
                    readiness.set_service_status("", ServingStatus::Serving).await;
                }
                (Err(error), false) => {
                    warn!("the database fails: {error:#}; agents keep their data until it is back");
                    readiness.set_service_status("", ServingStatus::NotServing).await;
                }
                _ => {}
            }
            sleep(ROUND).await;
        }
    }

    async fn round(&mut self) -> anyhow::Result<()> {
        let head = timeout(ANSWER_TIMEOUT, self.store.head()).await??;
        let commits = self.writer.statistics.commits_bearing_on_health.load(Relaxed);
        let fleet = self.writer.fleet();
        let (policy, uptime) = (Arc::clone(&self.policy), Arc::clone(&self.writer.uptime));
        let was_down = self.writer.statistics.database_is_down.load(Relaxed);
        if was_down {
            uptime.note_outage(now_ms());
        }
        let assess = commits != self.assessed_commits || Instant::now() >= self.next_assessment;
        if assess {
            let pause = SWEEP_PAUSE_PER_NODE * fleet.ledger.nodes().len() as u32;
            self.next_assessment = Instant::now() + pause.clamp(SWEEP_PAUSES.0, SWEEP_PAUSES.1);
            self.assessed_commits = commits;
        }
        let work = move |draft: &mut Draft| {
            chores::run(draft, uptime.since_ms(draft.now_ms));
            if assess || draft.bears_on_health() {
                health::assess(draft, &policy);
            }
        };
        // A trial on the view spares the lock when nothing is due. Under the lock it is decided again.
        let mut trial = Draft::new(&fleet, now_ms());
        work(&mut trial);
        if trial.has_writes() {
            self.writer.write(Pace::Grouped, work).await?;
        } else if head.is_ahead_of(&fleet) || was_down {
            self.writer.write(Pace::Grouped, |_| ()).await?;
        }
        if Instant::now() >= self.next_tidy {
            self.store.trim_journal(self.writer.fleet().live.oldest_needed_position()).await?;
            let has_more = self.store.delete_expired(self.retention, now_ms()).await?;
            self.next_tidy = Instant::now() + if has_more { ROUND } else { TIDY_EVERY };
        }
        Ok(())
    }
}
