//! Sends the spool to the server, one batch at a time, and reconnects for as long as the agent runs.

mod outbox;
mod stream;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use gpuinv_model::{
    limits::MESSAGE_BYTES,
    time::{SECOND, now_ms},
};
use gpuinv_proto::{
    status_cause,
    v1::{
        AgentMessage, Batch, ClockQuery, Hello, report_request::Body as Ask,
        report_response::Body as Reply,
    },
};
use gpuinv_terminal::escape;
pub(crate) use outbox::Outbox;
use prost::Message;
use stream::{ANSWER_TIMEOUT, Stream};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;
use tracing::{info, warn};

use crate::{clock::RunClock, credential::Credential, spool::Marks};

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
/// The server's grace after its own outage is longer than this.
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
const MEASURE_CLOCK_EVERY: Duration = Duration::from_secs(600);
/// Clocks that agree this well are left alone, so that ticks keep their even spacing.
const CLOCK_TOLERANCE_MS: i64 = 100;

pub(crate) async fn run(
    credential: Credential,
    hello: Hello,
    clock: RunClock,
    outbox: Arc<Outbox>,
) {
    let mut uplink = Uplink {
        credential,
        hello,
        clock,
        outbox,
        run_offset_ms: 0,
        wall_offset_ms: 0,
        backoff: FIRST_BACKOFF,
        last_error: None,
    };
    loop {
        let Err(error) = uplink.converse().await;
        let error = format!("{error:#}");
        if uplink.last_error.as_ref() != Some(&error) {
            warn!("{}; data is kept until the server takes it", escape(&error));
        }
        uplink.last_error = Some(error);
        sleep(uplink.backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        uplink.backoff = (uplink.backoff * 2).min(LONGEST_BACKOFF);
    }
}

struct Uplink {
    credential: Credential,
    hello: Hello,
    clock: RunClock,
    outbox: Arc<Outbox>,
    /// The server's time less this run's clock.
    run_offset_ms: i64,
    /// The server's time less the wall clock, which is the best guess for earlier runs.
    wall_offset_ms: i64,
    backoff: Duration,
    last_error: Option<String>,
}

impl Uplink {
    async fn converse(&mut self) -> anyhow::Result<Infallible> {
        let mut stream = timeout(ANSWER_TIMEOUT, self.open())
            .await
            .ok()
            .context("the server does not answer")??;
        let Reply::Welcome(welcome) = stream.reply().await? else {
            bail!("the server sent no welcome")
        };
        let mut committed: Marks =
            welcome.committed.iter().map(|mark| (mark.run, mark.sequence)).collect();
        let mut inventory_hash = welcome.inventory_hash;
        let mut first = true;
        let mut next_measurement = Instant::now();
        loop {
            self.outbox.set_committed(committed.get(&self.hello.run).copied().unwrap_or(0));
            if Instant::now() >= next_measurement {
                self.measure_clock(&mut stream).await?;
                next_measurement = Instant::now() + MEASURE_CLOCK_EVERY;
            }
            let batch = self.outbox.spool().next_batch(&committed, first);
            let Some(mut batch) = batch else {
                tokio::select! {
                    () = self.outbox.appended() => continue,
                    unasked = stream.next() => unasked.and(Err(anyhow!("the server spoke out of turn")))?,
                }
            };
            for message in &mut batch.messages {
                empty_if_too_large(message);
                message.inventory.take_if(|new| inventory_hash.replace(new.hash) == Some(new.hash));
            }
            let mark = (batch.run, batch.messages.last().map_or(0, |last| last.sequence));
            self.send(&mut stream, batch).await?;
            committed.extend([mark]);
            if std::mem::take(&mut first) {
                info!("reporting to {} as {}", self.credential.own.last_reached(), self.hello.node);
                (self.backoff, self.last_error) = (FIRST_BACKOFF, None);
            }
        }
    }

    /// Joins first, if the server does not take the node's own secret.
    async fn open(&mut self) -> anyhow::Result<Stream> {
        let mut opened = match Stream::open(&self.credential.own, &self.hello).await {
            Ok(opened) => opened,
            Err(unreachable) => return self.open_in_the_clear().await.ok_or(unreachable),
        };
        self.outbox.set_access(self.credential.own.clone());
        if let Err(status) = &opened
            && let code @ (Code::Unauthenticated | Code::PermissionDenied) = status.code()
        {
            // A secret that was revoked is never offered again.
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

    async fn open_in_the_clear(&self) -> Option<Stream> {
        let access = self.credential.in_the_clear()?;
        let stream = Stream::open(&access, &self.hello).await.ok()?.ok()?;
        self.outbox.set_access(access);
        Some(stream)
    }

    async fn send(&self, stream: &mut Stream, batch: Batch) -> anyhow::Result<()> {
        let clock_offset_ms =
            if batch.run == self.hello.run { self.run_offset_ms } else { self.wall_offset_ms };
        let Reply::Ack(ack) = stream.ask(Ask::Batch(Batch { clock_offset_ms, ..batch })).await?
        else {
            bail!("the server sent no acknowledgement")
        };
        for refusal in ack.refusals {
            warn!("the server refused a message: {}", escape(&refusal));
        }
        Ok(())
    }

    async fn measure_clock(&mut self, stream: &mut Stream) -> anyhow::Result<()> {
        let asked = self.clock.now_ms();
        let query = ClockQuery { wall_time_ms: Some(now_ms()) };
        let Reply::ClockReading(server) = stream.ask(Ask::ClockQuery(query)).await? else {
            bail!("the server did not tell its time")
        };
        let answered = self.clock.now_ms();
        let doubt = (answered - asked) / 2;
        let adjust = |offset: &mut i64, our_time: i64| {
            let measured = server.time_ms.saturating_sub(our_time - doubt);
            if measured.abs_diff(*offset) > (doubt + CLOCK_TOLERANCE_MS).unsigned_abs() {
                *offset = measured;
            }
        };
        adjust(&mut self.run_offset_ms, answered);
        adjust(&mut self.wall_offset_ms, now_ms());
        self.outbox.set_clock_skew_s(self.wall_offset_ms / -SECOND);
        Ok(())
    }
}

/// The server could not even read such a message, and so not refuse it, and the spool would be stuck.
fn empty_if_too_large(message: &mut AgentMessage) {
    if message.encoded_len() > MESSAGE_BYTES {
        warn!("a message is over the limit of {MESSAGE_BYTES} bytes, and is dropped");
        let (sequence, time_ms) = (message.sequence, message.time_ms);
        *message = AgentMessage { sequence, time_ms, ..AgentMessage::default() };
    }
}
