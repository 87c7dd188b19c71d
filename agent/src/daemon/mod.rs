//! The running agent: at each tick it collects, correlates and reports.

mod allocations;
pub(crate) mod control;
pub(crate) mod health;
mod options;
mod pause;
pub(crate) mod state;
pub(crate) mod tester;
mod timestamps;

use std::time::Duration;

use allocations::Allocations;
use anyhow::{anyhow, ensure};
use control::{Command, PendingCommand, Response};
use gpuinv_model::{limits, text::counted, time};
use gpuinv_program::hostname;
use gpuinv_proto::{Access, v1::DiagRun};
use gpuinv_terminal::escape;
pub use options::AgentOptions;
use pause::Pause;
use state::{Installation, StateDir, default_dir};
use tester::Tester;
use timestamps::Timestamps;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval_at, timeout},
};
use tracing::{info, warn};

use crate::{
    clock::since_boot_ms,
    collector::{Changes, Collector},
    correlate,
    observations::{Samples, test_result::TestResult},
    recording,
    report::{
        NodeConfig, Reporter,
        credential::{self, Credential},
        fault_dedup::FaultDedup,
    },
    sources::sysfs,
};

const FAULTS_FILE: &str = "faults.json";
/// The longest time that a tick waits for its samples, even if the interval is longer.
const MAX_SAMPLE_WAIT: Duration = Duration::from_secs(2);
/// How often a failed source is checked between ticks, so that a long interval does not delay
/// recovery.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long a recheck waits for the sources. No recheck starts within twice this time of the next
/// tick.
const RECHECK_TIMEOUT: Duration = Duration::from_millis(300);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// An agent that has read its machine and made its first report.
pub struct Agent {
    name: String,
    interval: Duration,
    state: StateDir,
    /// The installation, until it has been saved in the state folder.
    unsaved: Option<Installation>,
    collector: Collector,
    reporter: Reporter,
    dedup: FaultDedup,
    commands: mpsc::Receiver<PendingCommand>,
    pause: Option<Pause>,
    tester: Tester,
    allocations: Allocations,
    timestamps: Timestamps,
    /// The source failures that were logged last, so that each is logged once.
    failures: Vec<String>,
}

impl Agent {
    pub async fn start(access: Access, options: AgentOptions) -> anyhow::Result<Self> {
        let max = limits::LABELS_PER_NODE;
        ensure!(options.labels.len() <= max, "a node may have at most {max} labels");
        let recorded = options.machine.replay.as_deref().map(recording::load).transpose()?;
        let host = recorded.as_ref().map_or_else(hostname, |seen| seen.hostname.clone());
        let name = options.name.unwrap_or(host);
        limits::check_node_name(&name).map_err(|rule| {
            anyhow!("the host name '{name}' will not do, since {rule}; give --name")
        })?;
        // A recording is of some other machine.
        let machine =
            state::machine_id(&options.machine.live.sysroot).filter(|_| recorded.is_none());
        let folder =
            options.state.path(|default| Ok(default_dir::reserve(default, &name, machine)))?;
        let state = StateDir::claim(folder)?;
        let (sender, commands) = mpsc::channel(8);
        if let Err(error) = control::listen(state.path(), sender) {
            warn!(
                "`pause` will not work, for want of a socket in {}: {error}",
                state.path().display()
            );
        }
        // A driver upgrade may restart the agent during a pause. It must not open the GPUs again.
        let pause = Pause::load(&state);
        let collector = match recorded {
            Some(seen) => Collector::replay(seen),
            None => Collector::start_live(&options.machine.live, pause.is_some()).await?,
        };

        let labels = options.labels.into_iter().collect();
        let installation = state.installation(&name, machine);
        let boot_id = &collector.seen.sysfs.found.host.boot_id;
        // A recording has no GPUs to test.
        let allows_diag = options.allow_diag && options.machine.replay.is_none();
        let config = NodeConfig {
            instance: installation.instance(boot_id.as_deref()),
            installation: installation.id(&sysfs::hardware_id(&options.machine.live.sysroot)),
            former_names: installation.former_nodes.clone(),
            name: name.clone(),
            labels,
            interval: options.interval,
            simulated: options.machine.replay.is_some(),
            allows_diag,
        };
        let credential = Credential::load(
            access.spread(fastrand::usize(..)),
            state.path().join(credential::FILE),
        )?;
        let limit_bytes = u64::from(options.spool_limit) << 20;
        let reporter = Reporter::start(credential, config, Some(state.path()), limit_bytes);
        let dedup = state
            .load::<FaultDedup>(FAULTS_FILE)
            .reset_if_rebooted(boot_id)
            .shift_to_clock(reporter.clock);
        let (folder, sysroot) = (state.path().to_owned(), options.machine.live.sysroot);
        let mut agent = Self {
            name,
            allocations: Allocations::new(folder.clone(), &sysroot),
            interval: options.interval,
            timestamps: Timestamps::begin(reporter.clock.now_ms()),
            state,
            unsaved: Some(installation),
            collector,
            reporter,
            dedup,
            commands,
            pause,
            tester: Tester::new(allows_diag, sysroot, folder),
            failures: Vec::new(),
        };
        agent.save();
        let faults = agent.collector.faults(agent.reporter.clock);
        agent.reporter.observe(&agent.collector.seen, agent.pause.is_some());
        agent.read_allocations().await;
        agent.report(agent.timestamps.first.1, Changes { facts: true, faults });
        info!("found {}", counted(agent.reporter.gpus().len(), "GPU"));
        Ok(agent)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Resolves once the server has committed every report so far.
    pub async fn delivered(&self) {
        self.reporter.delivered().await;
    }

    /// Ticks until `stop` resolves, then waits up to `FLUSH_TIMEOUT` for the last reports to be
    /// sent.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let mut next_tick = self.timestamps.first.0 + self.interval;
        let mut ticks = interval_at(next_tick, self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut stop = std::pin::pin!(stop);
        let mut rechecks = interval_at(Instant::now() + RECHECK_INTERVAL / 2, RECHECK_INTERVAL);
        rechecks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut orders = self.reporter.diag_orders();
        loop {
            tokio::select! {
                () = &mut stop => break,
                due = ticks.tick() => {
                    next_tick = due + self.interval;
                    self.tick(due).await;
                }
                _ = rechecks.tick() => self.recheck(next_tick).await,
                Some((command, respond)) = self.commands.recv() => self.handle_command(command, respond).await,
                Ok(()) = orders.changed() => {
                    let order = orders.borrow_and_update().clone();
                    self.tester.follow(order, &self.reporter, self.pause.is_some());
                }
                runs = self.tester.finished() => self.report_runs(runs).await,
            }
        }
        self.stop_tests().await;
        // A successor under another name must see that this folder is its own, and soon free.
        self.commands.close();
        // What is not delivered stays in the spool for the next run.
        let _ = timeout(FLUSH_TIMEOUT, self.delivered()).await;
        self.save();
    }

    /// Retries the writes that failed because the disk was full or read-only.
    fn save(&mut self) {
        self.reporter.save();
        self.unsaved.take_if(|installation| {
            self.state.save_identity(installation, self.reporter.access().token.as_ref())
        });
    }

    /// Reports between ticks if a pause has ended, if a source has failed or recovered, and around
    /// tests.
    async fn recheck(&mut self, next_tick: Instant) {
        self.save();
        let deadline = Instant::now() + RECHECK_TIMEOUT;
        if self.interval <= RECHECK_INTERVAL || deadline + RECHECK_TIMEOUT >= next_tick {
            return;
        }
        match self.pause {
            Some(pause) if pause.is_over() => self.tick(Instant::now()).await,
            None if self.tester.wants_ticks() => self.tick(Instant::now()).await,
            None if self.collector.needs_recheck() => {
                let changes = self.collector.tick(deadline, self.reporter.clock).await;
                if changes.facts {
                    self.reporter.observe(&self.collector.seen, false);
                }
                if self.reporter.has_new_inventory() || !changes.faults.is_empty() {
                    self.report_between_ticks(changes);
                }
            }
            _ => {}
        }
    }

    async fn tick(&mut self, due: Instant) {
        let time_ms = self.timestamps.next_for_tick(due, self.reporter.clock.now_ms());
        let resumed = self.pause.take_if(|pause| pause.is_over()).is_some();
        if resumed {
            Pause::save(None, &self.state);
        }
        let mut changes = if self.pause.is_some() {
            Changes { facts: false, faults: self.collector.faults(self.reporter.clock) }
        } else {
            let deadline = Instant::now() + (self.interval * 4 / 5).min(MAX_SAMPLE_WAIT);
            self.collector.tick(deadline, self.reporter.clock).await
        };
        changes.facts |= resumed;
        self.read_allocations().await;
        self.report(time_ms, changes);
    }

    async fn read_allocations(&mut self) {
        let (gpus, deadline) = (self.reporter.gpus(), Instant::now() + RECHECK_TIMEOUT);
        let processes = || correlate::processes(gpus, &self.collector.seen.samples);
        self.allocations.refresh(gpus, processes, deadline).await;
    }

    fn report_between_ticks(&mut self, changes: Changes) {
        let time_ms = self.timestamps.next(self.reporter.clock.now_ms());
        self.report(time_ms, changes);
    }

    fn report(&mut self, time_ms: i64, changes: Changes) {
        let paused = self.pause.is_some();
        if changes.facts {
            self.reporter.observe(&self.collector.seen, paused);
            self.log_failures();
        }
        let before = self.dedup.clone();
        let seen = &self.collector.seen;
        let resolve =
            |event| correlate::resolve_fault(self.reporter.gpus(), &seen.sysfs.found, event);
        for event in changes.faults.into_iter().filter_map(resolve) {
            self.dedup.add(event);
        }
        let faults = self.dedup.drain_due(self.reporter.clock.now_ms());
        let nothing = Samples::default();
        let samples = if paused { &nothing } else { &seen.samples };
        self.reporter.allocations = self.allocations.list(self.reporter.clock);
        self.reporter.tick(
            time_ms,
            seen,
            |device| correlate::device_readings(device, samples),
            faults,
        );
        self.allocations.forget_ended();
        // Save the dedup state only after the faults are in the spool. A crash in between then
        // reports a fault again with the same id, and loses nothing.
        if self.dedup != before {
            self.state.save(FAULTS_FILE, &self.dedup);
        }
    }

    /// Reports with new samples, in which the tests no longer make the GPUs busy.
    async fn report_runs(&mut self, runs: Vec<DiagRun>) {
        self.tester.note_end();
        self.reporter.diag_runs = runs;
        self.tick(Instant::now()).await;
    }

    async fn stop_tests(&mut self) {
        if let Some(runs) = self.tester.stop().await {
            self.report_runs(runs).await;
        }
    }

    /// `start_ms` is by the boot clock.
    async fn take_results(&mut self, results: &[TestResult], start_ms: i64) -> Response {
        let end_ms = self.reporter.clock.now_ms();
        let length_ms = since_boot_ms().saturating_sub(start_ms).clamp(0, end_ms.max(0));
        let runs = correlate::diag_runs(self.reporter.gpus(), results, end_ms - length_ms..end_ms);
        if runs.is_empty() {
            return Err(format!("the agent of {} has none of these GPUs", self.name));
        }
        let gpus = counted(runs.len(), "GPU");
        self.report_runs(runs).await;
        Ok(format!("The agent of {} took the results of {gpus}.", self.name))
    }

    fn log_failures(&mut self) {
        let failures: Vec<_> = self.collector.seen.failures().map(str::to_owned).collect();
        for new in failures.iter().filter(|failure| !self.failures.contains(failure)) {
            warn!("{}; it will be tried again", escape(new));
        }
        if failures.is_empty() && !self.failures.is_empty() {
            info!("every source answers again");
        }
        self.failures = failures;
    }

    async fn handle_command(&mut self, command: Command, respond: oneshot::Sender<Response>) {
        // The command takes effect even if the client has already disconnected.
        match command {
            Command::Pause { until_ms } => {
                self.stop_tests().await;
                info!("paused until {}", time::local(until_ms, false));
                self.pause = Some(Pause::until(until_ms));
                Pause::save(self.pause, &self.state);
                self.report_between_ticks(Changes { facts: true, faults: Vec::new() });
                let released = self.collector.release();
                tokio::spawn(async move {
                    let stuck = "the agent is paused, but a probe is stuck in the driver and keeps a GPU open";
                    respond.send(if released.await {
                        Ok(String::new())
                    } else {
                        Err(stuck.to_owned())
                    })
                });
            }
            Command::Resume => {
                if let Some(pause) = &mut self.pause {
                    info!("resumed");
                    // The tick sees that the pause is over, and clears it.
                    pause.end();
                    self.tick(Instant::now()).await;
                }
                let _ = respond.send(Ok(String::new()));
            }
            Command::TakeResults { results, start_ms } => {
                let _ = respond.send(self.take_results(&results, start_ms).await);
            }
            Command::Health => {
                let asked = health::fetch(self.reporter.access(), self.name.clone());
                tokio::spawn(async move { respond.send(asked.await) });
            }
        }
    }
}

#[cfg(test)]
mod tests;
