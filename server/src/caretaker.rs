//! Does the chores that time brings, and watches over the database.

use std::time::Duration;

use gpuinv_model::time::now_ms;
use tokio::time::{Instant, sleep, timeout};
use tonic_health::{ServingStatus, server::HealthReporter};
use tracing::{info, warn};

use crate::{
    fleet::{Draft, chores},
    store::Store,
    writer::{Pace, Writer},
};

const ROUND: Duration = Duration::from_secs(1);
const TIDY_EVERY: Duration = Duration::from_secs(60);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// After an outage, agents get this long to come back before their silence is held against them.
const GRACE: Duration = Duration::from_secs(15);

pub(crate) async fn run(store: &Store, writer: &Writer, health: HealthReporter) {
    let mut up_since = Some(Instant::now());
    let mut next_tidy = Instant::now();
    loop {
        let settled = up_since.is_some_and(|since| since.elapsed() >= GRACE);
        let tidy = Instant::now() >= next_tidy;
        if tidy {
            next_tidy = Instant::now() + TIDY_EVERY;
        }
        match (round(store, writer, settled, tidy).await, up_since) {
            (Ok(()), None) => {
                info!("the database answers again");
                up_since = Some(Instant::now());
                health.set_service_status("", ServingStatus::Serving).await;
            }
            (Err(error), Some(_)) => {
                warn!("the database fails: {error:#}; agents keep their data until it is back");
                up_since = None;
                health.set_service_status("", ServingStatus::NotServing).await;
            }
            _ => {}
        }
        sleep(ROUND).await;
    }
}

async fn round(store: &Store, writer: &Writer, settled: bool, tidy: bool) -> anyhow::Result<()> {
    let head = timeout(ANSWER_TIMEOUT, store.head()).await??;
    let fleet = writer.fleet();
    // A trial on the view spares the lock when nothing is due. Under the lock it is decided again.
    let mut trial = Draft::new(&fleet, now_ms());
    chores::run(&mut trial, settled);
    if trial.has_writes() || head.is_ahead_of(&fleet) {
        writer.write(Pace::Grouped(1), move |draft| chores::run(draft, settled)).await?;
    }
    if tidy {
        store.trim_journal(writer.fleet().live.oldest_needed_position()).await?;
    }
    Ok(())
}
