//! The background jobs, one in each file. A job that fails is tried again, and does not stop the others.

mod declarations;
mod expiry;
pub(crate) mod health;
pub(crate) mod retention;
mod runner;
mod sealing;
mod staleness;
pub(crate) mod webhook;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::{policy::Policy, state::Draft, store::writer::Writer};

/// On a shared store, a new server needs this long to learn the time that the other servers keep.
const SHARED_STORE_DELAY: Duration = Duration::from_secs(3);

type Job = fn(&mut Draft);

/// The jobs that need only a draft, with their names for the log. Each runs once a second.
const JOBS: [(&str, Job); 4] = [
    ("staleness", staleness::run),
    ("declarations", declarations::run),
    ("expiry", expiry::run),
    ("sealing", sealing::run),
];

/// Runs the jobs that change the fleet's state. Dropping the future stops all of them at once.
pub(crate) async fn run_rules(writer: &Writer, policy: &Arc<Policy>, is_shared: bool) {
    if is_shared {
        sleep(SHARED_STORE_DELAY).await;
    }
    let jobs = JOBS.map(|(name, job)| runner::repeat(writer, name, job));
    tokio::join!(join_all(jobs), health::run(writer, policy));
}

/// Runs each of the jobs that need only a draft, once.
#[cfg(test)]
pub(crate) fn run_once(draft: &mut Draft) {
    JOBS.iter().for_each(|(_, job)| job(draft));
}
