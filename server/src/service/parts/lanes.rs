//! The queues in which reads wait, and the threads on which they run.

use std::{
    io,
    sync::{Arc, LazyLock},
};

use tokio::{
    runtime::{Builder, Runtime},
    sync::{OwnedSemaphorePermit, Semaphore},
};

use crate::error::RequestError;

/// A class of reads of similar cost. Each lane has its own queue, so a flood of one kind delays no other.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// The present state of named nodes or cards.
    Targets,
    /// Whole messages for each GPU or node.
    Lists,
    /// Tables, reports on the present, findings and leases.
    Tables,
    /// Searches for free GPUs.
    Placement,
    Metrics,
    /// A few pages of events or samples.
    Pages,
    /// A watch's latest changes.
    Watches,
    /// Writing one part of another answer as JSON or CSV.
    Rows,
    /// Writing whole placements and leases as JSON. Its turns wait for other lanes.
    Allotments,
    /// Collecting and writing what `show` and `job` give. Its turns wait for other lanes.
    Details,
    /// Whatever takes much memory: a past ledger, a long period, or sums of very many fields.
    Past,
}

/// How many turns each lane runs at once.
const WIDTHS: [usize; Lane::Past as usize + 1] = [2, 1, 2, 2, 1, 2, 2, 2, 2, 1, 1];

pub(super) struct Lanes([Arc<Semaphore>; WIDTHS.len()]);

impl Default for Lanes {
    fn default() -> Self {
        Self(WIDTHS.map(|width| Semaphore::new(width).into()))
    }
}

impl Lanes {
    /// First come, first served.
    pub(super) async fn enter(&self, lane: Lane) -> OwnedSemaphorePermit {
        let places = Arc::clone(&self.0[lane as usize]);
        places.acquire_owned().await.expect("a lane is never closed")
    }
}

/// A pool of threads that have a lower priority than those that commit and serve agents. It is apart from
/// the server's own pool, because a thread cannot get its priority back.
static WORKERS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let lower_priority = || {
        // Elsewhere this would lower the whole process. Failing only leaves the usual priority.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(5);
    };
    Builder::new_current_thread().thread_name("read").on_thread_start(lower_priority).build()
});

pub(super) async fn on_worker<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, RequestError> {
    let workers = WORKERS.as_ref().map_err(|error| {
        RequestError::Unavailable(format!("the server cannot start its threads: {error}"))
    })?;
    workers.spawn_blocking(work).await.map_err(|_| {
        RequestError::Internal("the server failed while it made the answer".to_owned())
    })
}
