//! What the reporter and the uplink share: the spool, and what the uplink has learnt of the server.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use gpuinv_proto::{Access, v1::DiagOrder};
use tokio::sync::{Notify, watch};

use crate::report::spool::Spool;

pub(crate) struct Outbox {
    spool: Mutex<Spool>,
    changed: Notify,
    /// The highest committed sequence number of this run.
    committed: watch::Sender<u64>,
    /// The highest one whose commit somebody waits for.
    awaited: AtomicU64,
    clock_skew_s: watch::Sender<Option<i64>>,
    access: watch::Sender<Access>,
    diag_order: watch::Sender<Option<DiagOrder>>,
}

impl Outbox {
    pub(crate) fn new(spool: Spool, access: Access) -> Self {
        Self {
            spool: spool.into(),
            access: watch::Sender::new(access),
            changed: Notify::new(),
            committed: watch::Sender::new(0),
            awaited: AtomicU64::new(0),
            clock_skew_s: watch::Sender::new(None),
            diag_order: watch::Sender::new(None),
        }
    }

    pub(crate) fn spool(&self) -> MutexGuard<'_, Spool> {
        self.spool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the uplink that the spool has new messages.
    pub(crate) fn wake_uplink(&self) {
        self.changed.notify_one();
    }

    /// Waits for a new message, or for somebody to await a commit. Resolves at once if that happened
    /// since the last wait.
    pub(super) async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(super) fn set_access(&self, access: Access) {
        self.access.send_replace(access);
    }

    pub(crate) fn access(&self) -> Access {
        self.access.borrow().clone()
    }

    pub(super) fn set_clock_skew_s(&self, seconds: i64) {
        self.clock_skew_s.send_replace(Some(seconds));
    }

    pub(crate) fn clock_skew_s(&self) -> Option<i64> {
        *self.clock_skew_s.borrow()
    }

    pub(super) fn set_diag_order(&self, order: Option<DiagOrder>) {
        self.diag_order
            .send_if_modified(|old| std::mem::replace(old, order).is_some() || old.is_some());
    }

    pub(crate) fn diag_orders(&self) -> watch::Receiver<Option<DiagOrder>> {
        self.diag_order.subscribe()
    }

    pub(super) fn set_committed(&self, sequence: u64) {
        self.committed.send_replace(sequence);
    }

    pub(super) fn is_commit_awaited(&self) -> bool {
        self.awaited.load(Relaxed) > *self.committed.borrow()
    }

    /// Has the uplink ask for an acknowledgement, even before the future is polled.
    pub(crate) fn committed_up_to(&self, sequence: u64) -> impl Future<Output = ()> + use<> {
        self.awaited.fetch_max(sequence, Relaxed);
        self.changed.notify_one();
        let mut committed = self.committed.subscribe();
        // The wait fails only once the outbox is gone.
        async move { _ = committed.wait_for(|&committed| committed >= sequence).await }
    }
}
