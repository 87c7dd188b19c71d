//! The uplink: sends the spool to the server, and reconnects for as long as the agent runs.
//!
//! # Invariants
//!
//! - Only routine ticks are sent without waiting for the answer, and only a few (`pacing`). That is
//!   the backpressure: a slow server makes the spool grow, and never delays a tick.
//! - An `Ack` means that the server has committed the batches that it covers. A message that it refuses
//!   is logged and not sent again on that connection.
//! - A segment counts as delivered only once all that was sent is acknowledged.
//! - Each connection resumes from the server's `Welcome`, and not from what the agent remembers.
//! - Any error ends the connection. The next one starts after an exponential backoff with jitter,
//!   which is reset by the first acknowledged batch.
//! - Timestamps are sent unchanged. Each batch carries the offset to the server's clock.
//!
//! # Protocol
//!
//! One `AgentService.Report` stream:
//!
//! ```text
//! Hello       -> Welcome        once: what the server has of each run
//! ClockQuery  -> ClockReading   before the first batch, and whenever `clock_sync` is due
//! Batch       -> Ack            whenever the spool has messages that the server lacks; one Ack may cover several
//! ```
//!
//! If the server rejects the node's secret, the agent calls `Join` and opens the stream again.

mod clock_sync;
mod outbox;
mod pacing;
mod stream;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use clock_sync::ClockSync;
use gpuinv_model::{
    limits::MESSAGE_BYTES,
    tick::Deltas,
    time::{SECOND, now_ms},
};
use gpuinv_proto::{
    status_cause,
    v1::{
        AckWanted, AgentMessage, Batch, ClockQuery, Hello, report_request::Body as Request,
        report_response::Body as Reply,
    },
};
use gpuinv_terminal::escape;
pub(crate) use outbox::Outbox;
use pacing::Pacing;
use prost::Message;
use stream::{ANSWER_TIMEOUT, Stream};
use tokio::time::{sleep, timeout};
use tonic::Code;
use tracing::{info, warn};

use crate::{clock::RunClock, report::credential::Credential};

/// The longest wait before a reconnection. It must stay below the grace period that the server
/// gives agents after its own outage.
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// Half of HTTP/2's read buffer. A larger batch can make that double for good, and a server has thousands.
const MAX_SENT_BYTES: usize = 4000;

/// The waits between connections. Jitter adds up to 100% to each one.
fn new_backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(MAX_BACKOFF / 2)
        .with_jitter()
        .without_max_times()
        .build()
}

pub(crate) async fn run(
    credential: Credential,
    hello: Hello,
    clock: RunClock,
    interval: Duration,
    outbox: Arc<Outbox>,
) {
    let mut uplink = Uplink {
        credential,
        hello,
        clock,
        interval,
        outbox,
        clock_sync: ClockSync::default(),
        backoff: new_backoff(),
        last_error: None,
    };
    loop {
        let Err(error) = uplink.run_connection().await;
        let error = format!("{error:#}");
        if uplink.last_error.as_ref() != Some(&error) {
            warn!("{}; data is kept until the server takes it", escape(&error));
        }
        uplink.last_error = Some(error);
        sleep(uplink.backoff.next().unwrap_or(MAX_BACKOFF)).await;
    }
}

struct Uplink {
    credential: Credential,
    hello: Hello,
    clock: RunClock,
    interval: Duration,
    outbox: Arc<Outbox>,
    clock_sync: ClockSync,
    backoff: ExponentialBackoff,
    last_error: Option<String>,
}

impl Uplink {
    async fn run_connection(&mut self) -> anyhow::Result<Infallible> {
        let mut stream = timeout(ANSWER_TIMEOUT, self.open())
            .await
            .ok()
            .context("the server does not answer")??;
        let Reply::Welcome(mut server) = stream.reply().await? else {
            bail!("the server sent no welcome")
        };
        if server.protocol < gpuinv_proto::AGENT_PROTOCOL {
            bail!("the server is older than this agent, and must be upgraded");
        }
        let (mut first, ping_interval) = (true, self.credential.own.ping_interval());
        let mut pacing = Pacing::new(self.interval, ping_interval);
        self.clock_sync.restart();
        loop {
            let is_clock_due =
                self.clock_sync.is_due(self.clock.now_ms(), self.clock.wall_step_ms());
            if pacing.is_all_acknowledged() {
                self.outbox.set_committed(server.mark(self.hello.run));
                if is_clock_due {
                    self.measure_clock(&mut stream).await?;
                    continue;
                }
            }
            let batch = {
                let mut spool = self.outbox.spool();
                let needs_ack = !pacing.is_all_acknowledged()
                    && (is_clock_due
                        || spool.has_pending_segment()
                        || self.outbox.is_commit_awaited());
                match needs_ack {
                    true => Some(Batch { run: self.hello.run, ..Batch::default() }),
                    false => spool.next_batch(&server, first),
                }
            };
            let Some(mut batch) = batch else {
                tokio::select! {
                    () = self.outbox.changed() => {}
                    reply = stream.next() => self.take_ack(reply?, &mut pacing)?,
                }
                continue;
            };
            batch.messages.iter_mut().for_each(empty_if_too_large);
            shrink(&mut batch);
            for message in &mut batch.messages {
                server.record(batch.run, message);
                if !batch.late {
                    let known = &mut server.inventory_hash;
                    message.inventory.take_if(|new| known.replace(new.hash) == Some(new.hash));
                }
            }
            self.send(&mut stream, batch, &mut pacing).await?;
            if std::mem::take(&mut first) {
                info!("reporting to {} as {}", self.credential.own.last_reached(), self.hello.node);
                self.backoff = new_backoff();
                self.last_error = None;
            }
        }
    }

    /// Opens the stream. If the server rejects the node's secret, joins and tries once more.
    async fn open(&mut self) -> anyhow::Result<Stream> {
        let mut opened = match Stream::open(&self.credential.own, &self.hello).await {
            Ok(opened) => opened,
            Err(unreachable) => return self.open_plaintext().await.ok_or(unreachable),
        };
        self.outbox.set_access(self.credential.own.clone());
        if let Err(status) = &opened
            && let code @ (Code::Unauthenticated | Code::PermissionDenied) = status.code()
        {
            // The secret was revoked, so join with a new one.
            if code == Code::PermissionDenied {
                self.credential.renew()?;
                self.outbox.set_access(self.credential.own.clone());
            }
            self.credential.join(&self.hello).await?;
            opened = Stream::open(&self.credential.own, &self.hello).await?;
        }
        opened.map_err(|status| {
            anyhow!("{} does not take this agent: {}", self.credential.own, status_cause(&status))
        })
    }

    async fn open_plaintext(&self) -> Option<Stream> {
        let access = self.credential.plaintext_access()?;
        let stream = Stream::open(&access, &self.hello).await.ok()?.ok()?;
        self.outbox.set_access(access);
        Some(stream)
    }

    async fn send(
        &self,
        stream: &mut Stream,
        mut batch: Batch,
        pacing: &mut Pacing,
    ) -> anyhow::Result<()> {
        batch.clock_offset_ms =
            self.outbox.spool().clock_offset_ms(batch.run, self.clock_sync.offsets);
        // Only an Ack without an order stops the tests.
        let must_wait =
            self.outbox.is_commit_awaited() || self.outbox.diag_orders().borrow().is_some();
        let wanted = if must_wait {
            AckWanted::Unspecified
        } else {
            pacing.choose(&batch, self.clock.now_ms())
        };
        batch.set_ack(wanted);
        stream.send(Request::Batch(batch)).await?;
        pacing.note_sent(wanted);
        while wanted == AckWanted::Unspecified && !pacing.is_all_acknowledged() {
            self.take_ack(stream.reply().await?, pacing)?;
        }
        Ok(())
    }

    fn take_ack(&self, reply: Reply, pacing: &mut Pacing) -> anyhow::Result<()> {
        let (Reply::Ack(ack), false) = (reply, pacing.is_all_acknowledged()) else {
            bail!("the server spoke out of turn")
        };
        pacing.note_ack(ack.earlier_batches);
        self.outbox.set_diag_order(ack.diag_order);
        for refusal in ack.refusals {
            warn!("the server refused a message: {}", escape(&refusal));
        }
        Ok(())
    }

    async fn measure_clock(&mut self, stream: &mut Stream) -> anyhow::Result<()> {
        let (asked_ms, wall_step_ms) = (self.clock.now_ms(), self.clock.wall_step_ms());
        let query = ClockQuery { wall_time_ms: Some(now_ms()) };
        stream.send(Request::ClockQuery(query)).await?;
        let Reply::ClockReading(server) = stream.reply().await? else {
            bail!("the server did not tell its time")
        };
        self.clock_sync.record(asked_ms, server.time_ms, self.clock.now_ms(), wall_step_ms);
        self.outbox.spool().record_clock_offset(self.clock_sync.offsets);
        self.outbox.set_clock_skew_s(self.clock_sync.offsets.wall_ms / -SECOND);
        Ok(())
    }
}

/// Makes the ticks deltas, and leaves what is then over the limit for the next batch.
fn shrink(batch: &mut Batch) {
    let (mut deltas, mut bytes) = (Deltas::default(), 0);
    for (at, message) in batch.messages.iter_mut().enumerate() {
        message.tick.iter_mut().for_each(|tick| deltas.encode(tick));
        bytes += message.encoded_len();
        // The server stores each late batch as a block of its own.
        if bytes > MAX_SENT_BYTES && at > 0 && !batch.late {
            batch.messages.truncate(at);
            batch.more_follows = true;
            return;
        }
    }
}

/// Replaces an oversized message with a placeholder. The server could not decode it, so it could
/// not refuse it either, and the spool would be stuck.
fn empty_if_too_large(message: &mut AgentMessage) {
    if message.encoded_len() > MESSAGE_BYTES {
        warn!("a message is over the limit of {MESSAGE_BYTES} bytes, and is dropped");
        let (sequence, time_ms) = (message.sequence, message.time_ms);
        *message = AgentMessage { sequence, time_ms, ..AgentMessage::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_holds_as_many_deltas_as_fit() {
        let tick = |sequence: i64| gpuinv_proto::v1::Tick {
            present: vec![0xff; 40],
            values: gpuinv_model::varint::write_all(
                (0..320).map(|cell| 1000 + cell + i64::from(cell < 80) * sequence),
            ),
            ..Default::default()
        };
        let message = |it: i64| AgentMessage { tick: Some(tick(it)), ..AgentMessage::default() };
        let mut batch = Batch { messages: (1..=40).map(message).collect(), ..Batch::default() };
        shrink(&mut batch);
        assert!(batch.more_follows && batch.messages.len() > 20, "{}", batch.messages.len());
        assert!(batch.messages.iter().map(Message::encoded_len).sum::<usize>() <= MAX_SENT_BYTES);
    }

    #[test]
    fn the_backoff_doubles_up_to_its_limit_and_never_ends() {
        let mut backoff = new_backoff();
        for min_ms in [100, 200, 400, 800, 1600, 3200].into_iter().chain([4000; 100]) {
            let wait_ms = backoff.next().unwrap().as_millis();
            assert!((min_ms..=2 * min_ms).contains(&wait_ms), "{wait_ms} ms for {min_ms}");
        }
    }
}
