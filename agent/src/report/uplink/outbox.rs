//! What the reporter and the uplink share: the spool, and what the uplink has learnt of the server.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpuinv_proto::{
    Access,
    v1::{AgentMessage, DiagOrder},
};
use tokio::sync::{Notify, watch};

use crate::report::spool::Spool;

pub(crate) struct Outbox {
    spool: Mutex<Spool>,
    appended: Notify,
    /// The highest committed sequence number of this run.
    committed: watch::Sender<u64>,
    clock_skew_s: watch::Sender<Option<i64>>,
    access: watch::Sender<Access>,
    diag_order: watch::Sender<Option<DiagOrder>>,
}

impl Outbox {
    pub(crate) fn new(spool: Spool, access: Access) -> Self {
        Self {
            spool: spool.into(),
            access: watch::Sender::new(access),
            appended: Notify::new(),
            committed: watch::Sender::new(0),
            clock_skew_s: watch::Sender::new(None),
            diag_order: watch::Sender::new(None),
        }
    }

    pub(crate) fn spool(&self) -> MutexGuard<'_, Spool> {
        self.spool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn append(&self, message: AgentMessage) {
        self.spool().append(message);
        self.appended.notify_one();
    }

    /// Waits for a new message. Resolves at once if one was appended since the last wait.
    pub(super) async fn appended(&self) {
        self.appended.notified().await;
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

    pub(crate) async fn committed_up_to(&self, sequence: u64) {
        // `self` owns the sender, so the wait cannot fail.
        let _ = self.committed.subscribe().wait_for(|&committed| committed >= sequence).await;
    }
}
