//! Decides which batches wait for their acknowledgement.
//!
//! Answering is a third of what a tick costs a server. So a tick that is on time and has no news is
//! sent without waiting, and an `Ack` is asked for only when the connection would otherwise need a ping.

use std::time::Duration;

use gpuinv_model::time::SECOND;
use gpuinv_proto::v1::{AckWanted, Batch};
use tokio::time::Instant;

/// A server takes a node's next batch only after the commit of its last. Faster ticks must share batches.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// An older tick shows that the uplink is behind.
const MAX_AGE_MS: i64 = 3 * SECOND;
/// The longest that a server takes over an unhurried batch, and a little more.
const MAX_ACK_DELAY: Duration = Duration::from_secs(6);

/// The state of one connection.
pub(super) struct Pacing {
    interval: Duration,
    ping_interval: Duration,
    /// `None` before the first.
    last_ack: Option<Instant>,
    unacknowledged: u32,
    /// An `Ack` has been asked for, and has not come.
    is_owed: bool,
}

impl Pacing {
    pub(super) fn new(interval: Duration, ping_interval: Duration) -> Self {
        Self { interval, ping_interval, last_ack: None, unacknowledged: 0, is_owed: false }
    }

    pub(super) fn is_all_acknowledged(&self) -> bool {
        self.unacknowledged == 0
    }

    /// `now_ms` is by the clock of the batch's messages. While an `Ack` is owed the agent waits, and so a
    /// slow server gets few, large batches.
    pub(super) fn choose(&self, batch: &Batch, now_ms: i64) -> AckWanted {
        let is_routine = match &batch.messages[..] {
            [only] => !only.has_news() && now_ms.saturating_sub(only.time_ms) < MAX_AGE_MS,
            _ => false,
        };
        let may_go_on =
            is_routine && !batch.more_follows && !self.is_owed && self.interval >= MIN_INTERVAL;
        match self.last_ack.filter(|_| may_go_on) {
            None => AckWanted::Unspecified,
            Some(last) if last.elapsed() + self.interval + MAX_ACK_DELAY < self.ping_interval => {
                AckWanted::OnlyWithNews
            }
            Some(_) => AckWanted::Unhurried,
        }
    }

    pub(super) fn note_sent(&mut self, wanted: AckWanted) {
        self.unacknowledged += 1;
        self.is_owed |= wanted != AckWanted::OnlyWithNews;
    }

    pub(super) fn note_ack(&mut self, earlier_batches: u32) {
        self.unacknowledged = self.unacknowledged.saturating_sub(earlier_batches.saturating_add(1));
        self.is_owed &= self.unacknowledged > 0;
        self.last_ack = Some(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_proto::v1::{AgentMessage, Fault};

    use super::{AckWanted::*, *};

    const INTERVAL: Duration = Duration::from_secs(10);

    fn tick() -> Batch {
        Batch { messages: vec![AgentMessage::default()], ..Batch::default() }
    }

    fn connected(interval: Duration) -> Pacing {
        let mut pacing = Pacing::new(interval, Duration::from_secs(60));
        assert_eq!(pacing.choose(&tick(), 0), Unspecified);
        pacing.note_sent(Unspecified);
        pacing.note_ack(0);
        pacing
    }

    #[tokio::test(start_paused = true)]
    async fn an_ack_is_asked_for_before_a_ping_is_due_and_awaited_if_it_has_not_come() {
        let mut pacing = connected(INTERVAL);
        for wanted in
            [OnlyWithNews, OnlyWithNews, OnlyWithNews, OnlyWithNews, Unhurried, Unspecified]
        {
            tokio::time::advance(INTERVAL).await;
            assert_eq!(pacing.choose(&tick(), 0), wanted);
            pacing.note_sent(wanted);
        }
        pacing.note_ack(4);
        assert!(!pacing.is_all_acknowledged() && pacing.choose(&tick(), 0) == Unspecified);
        pacing.note_ack(0);
        assert!(pacing.is_all_acknowledged() && pacing.choose(&tick(), 0) == OnlyWithNews);
    }

    #[tokio::test(start_paused = true)]
    async fn news_backlogs_and_fast_ticks_are_awaited() {
        let mut with_fault = tick();
        with_fault.messages[0].faults.push(Fault::default());
        for batch in [with_fault, Batch { more_follows: true, ..tick() }, Batch::default()] {
            assert_eq!(connected(INTERVAL).choose(&batch, 0), Unspecified);
        }
        assert_eq!(connected(INTERVAL).choose(&tick(), MAX_AGE_MS), Unspecified);
        assert_eq!(connected(Duration::from_secs(1)).choose(&tick(), 0), Unspecified);
    }
}
