//! Gives a fleet's ticks to a system: quickly for the past, and on time for the present.

use std::{convert::Infallible, time::Duration};

use gpuinv_model::time::{MINUTE, millis, now_ms};
use tokio::time::{Instant, sleep};

use super::{Figures, Load};

/// Of each node, in one go.
const TICKS_IN_BULK: i64 = 60;
/// So many rounds of single ticks are timed.
const TICKS_FLAT_OUT: i64 = 12;
/// What each agent has spooled when a server comes back.
pub(super) const BACKLOG_TICKS: i64 = 60;

/// A system's way in.
pub(super) trait Intake {
    /// Adds a node's next tick to those that are to be sent.
    fn tick(&mut self, node: usize, time_ms: i64) -> anyhow::Result<()>;
    /// Starts to send the ticks so far.
    fn send(&mut self) -> anyhow::Result<()>;
    /// Resolves once the system has taken them all.
    async fn deliver(&mut self) -> anyhow::Result<()>;
    /// In the ticks so far.
    fn values(&self) -> u64;
}

/// The nodes take turns, evenly spread over the interval.
pub(super) struct Feed<I> {
    pub intake: I,
    nodes: i64,
    pub interval_ms: i64,
    first_ms: i64,
    given: i64,
}

impl<I: Intake> Feed<I> {
    pub(super) fn new(intake: I, load: Load) -> Self {
        let interval_ms = millis(load.interval);
        let shortest_ms = (2 * TICKS_FLAT_OUT + BACKLOG_TICKS) * interval_ms;
        // Energy is read once a minute, so each system must begin at the same place in one.
        let first_ms = (now_ms() - millis(load.history).max(shortest_ms)) / MINUTE * MINUTE;
        Self { intake, nodes: load.nodes.into(), interval_ms, first_ms, given: 0 }
    }

    /// Without a past.
    pub(super) fn from_now(intake: I, load: Load) -> Self {
        Self { first_ms: now_ms(), ..Self::new(intake, load) }
    }

    pub(super) fn next_node(&self) -> usize {
        (self.given % self.nodes) as usize
    }

    pub(super) fn next_ms(&self) -> i64 {
        self.first_ms + self.given * self.interval_ms / self.nodes
    }

    pub(super) fn give_until(&mut self, until_ms: i64) -> anyhow::Result<()> {
        while self.next_ms() < until_ms {
            self.intake.tick(self.next_node(), self.next_ms())?;
            self.given += 1;
        }
        Ok(())
    }

    /// Delivers so many ticks of each node at a time.
    pub(super) async fn fill(&mut self, ticks: i64, at_once: i64) -> anyhow::Result<()> {
        let until_ms = self.next_ms() + ticks * self.interval_ms;
        while self.next_ms() < until_ms {
            self.give_until(until_ms.min(self.next_ms() + at_once * self.interval_ms))?;
            self.intake.deliver().await?;
        }
        Ok(())
    }

    pub(super) async fn fill_in_bulk(&mut self, ticks: i64) -> anyhow::Result<()> {
        self.fill(ticks, TICKS_IN_BULK).await
    }

    fn ticks_behind(&self) -> i64 {
        (now_ms() - self.next_ms()) / self.interval_ms
    }

    /// Stores all but a backlog's worth of the past, and tells how many values a CPU-second takes.
    pub(super) async fn store_the_past(
        &mut self,
        cpu_seconds: impl Fn() -> f64,
    ) -> anyhow::Result<Figures> {
        // The first tick makes the nodes known, which is another kind of work.
        self.fill(1, 1).await?;
        settle(&cpu_seconds).await;
        let bulk = self.ticks_behind() - TICKS_FLAT_OUT - BACKLOG_TICKS;
        let mut figures = Figures::new();
        for (name, ticks, at_once) in
            [("in_bulk", bulk, TICKS_IN_BULK), ("flat_out", TICKS_FLAT_OUT, 1)]
        {
            let (values, seconds) = (self.intake.values(), cpu_seconds());
            self.fill(ticks, at_once).await?;
            settle(&cpu_seconds).await;
            let millions = (self.intake.values() - values) as f64 / 1e6;
            figures.insert(name, millions / (cpu_seconds() - seconds));
        }
        self.fill_in_bulk(self.ticks_behind() - BACKLOG_TICKS).await?;
        Ok(figures)
    }

    pub(super) async fn catch_up(&mut self) -> anyhow::Result<()> {
        while self.ticks_behind() > 1 {
            self.fill_in_bulk(self.ticks_behind()).await?;
        }
        Ok(())
    }

    /// Keeps ticking on time until the work is done.
    pub(super) async fn during<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            failed = self.run() => match failed? {},
            done = work => done,
        }
    }

    async fn run(&mut self) -> anyhow::Result<Infallible> {
        loop {
            sleep(Duration::from_millis((self.next_ms() - now_ms()).max(0) as u64)).await;
            self.give_until(now_ms() + 1)?;
            self.intake.send()?;
        }
    }
}

/// Waits for the work that a system does after it has answered, such as merging and compacting.
pub(super) async fn settle(cpu_seconds: impl Fn() -> f64) {
    const LOOK: Duration = Duration::from_secs(2);
    for _ in 0..150 {
        let seconds = cpu_seconds();
        sleep(LOOK).await;
        if cpu_seconds() - seconds < 0.05 * LOOK.as_secs_f64() {
            return;
        }
    }
}

/// The share of a core that a system takes in a window, in percent, and its highest memory then.
pub(super) async fn watch_cost(
    window: Duration,
    cpu_seconds: impl Fn() -> f64,
    memory_mib: impl Fn() -> f64,
) -> (f64, f64) {
    const LOOKS: u32 = 10;
    let (start, seconds, mut memory) = (Instant::now(), cpu_seconds(), 0f64);
    for _ in 0..LOOKS {
        sleep(window / LOOKS).await;
        memory = memory.max(memory_mib());
    }
    ((cpu_seconds() - seconds) / start.elapsed().as_secs_f64() * 100.0, memory)
}
