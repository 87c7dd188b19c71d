//! The running agent: at each tick it collects, correlates and reports.

pub(crate) mod control;
mod health;
mod options;
mod pause;
pub(crate) mod state;
mod timestamps;

use std::time::Duration;

use anyhow::{anyhow, ensure};
use control::{Order, Request, Verdict};
use gpuinv_model::{limits, text::counted, time};
use gpuinv_proto::Access;
use gpuinv_terminal::{escape, program::hostname};
pub use options::AgentOptions;
use pause::Pause;
use state::{Installation, StateDir, default_dir};
use timestamps::Stamps;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, MissedTickBehavior, interval_at, timeout},
};
use tracing::{info, warn};

use crate::{
    collector::{Collector, News},
    correlate,
    observations::Samples,
    recording,
    report::{
        Identity, Reporter,
        credential::{self, Credential},
        fault_dedup::Storms,
    },
    sources::sysfs,
};

const STORMS_FILE: &str = "faults.json";
/// However long the interval, a tick waits no longer than this for its samples.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Between ticks, a source in trouble is looked at this often, so that recovery does not wait on the interval.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How long such a look waits. None begins within twice that of the next tick.
const LOOK_TAKES: Duration = Duration::from_millis(300);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// An agent that has read its machine and made its first report.
pub struct Agent {
    name: String,
    interval: Duration,
    state: StateDir,
    /// Until the state folder has it.
    unsaved: Option<Installation>,
    collector: Collector,
    reporter: Reporter,
    storms: Storms,
    orders: mpsc::Receiver<Request>,
    pause: Option<Pause>,
    stamps: Stamps,
    /// The sources' trouble as it was last logged.
    troubles: Vec<String>,
}

impl Agent {
    pub async fn start(access: Access, options: AgentOptions) -> anyhow::Result<Self> {
        let most = limits::LABELS_PER_NODE;
        ensure!(options.labels.len() <= most, "a node may have at most {most} labels");
        let recorded = options.machine.replay.as_deref().map(recording::load).transpose()?;
        let host = recorded.as_ref().map_or_else(hostname, |seen| seen.hostname.clone());
        let name = options.name.unwrap_or(host);
        limits::check_node_name(&name).map_err(|rule| {
            anyhow!("the host name '{name}' will not do, since {rule}; give --name")
        })?;
        let folder = options.state.path(|default| Ok(default_dir::reserve(default, &name)))?;
        let state = StateDir::claim(folder)?;
        let (send_order, orders) = mpsc::channel(8);
        if let Err(error) = control::listen(state.path(), send_order) {
            warn!(
                "`pause` will not work, for want of a socket in {}: {error}",
                state.path().display()
            );
        }
        // A driver upgrade may restart the agent, which must not take hold of the GPUs again.
        let pause = Pause::load(&state);
        let collector = match recorded {
            Some(seen) => Collector::replay(seen),
            None => Collector::start_live(&options.machine.live, pause.is_some()).await?,
        };

        let labels = options.labels.into_iter().collect();
        let installation = state.installation(&name);
        let boot_id = &collector.seen.sysfs.found.host.boot_id;
        let identity = Identity {
            instance: installation.instance(boot_id.as_deref()),
            installation: installation.id(&sysfs::hardware_id(&options.machine.live.sysroot)),
            name: name.clone(),
            labels,
            interval: options.interval,
            simulated: options.machine.replay.is_some(),
        };
        let credential = Credential::load(
            access.spread(fastrand::usize(..)),
            state.path().join(credential::FILE),
        )?;
        let limit_bytes = u64::from(options.spool_limit) << 20;
        let reporter = Reporter::start(credential, identity, Some(state.path()), limit_bytes);
        let storms = state.load::<Storms>(STORMS_FILE).in_boot(boot_id).on_clock(reporter.clock);
        let mut agent = Self {
            name,
            interval: options.interval,
            stamps: Stamps::begin(reporter.clock.now_ms()),
            state,
            unsaved: Some(installation),
            collector,
            reporter,
            storms,
            orders,
            pause,
            troubles: Vec::new(),
        };
        agent.save();
        let faults = agent.collector.faults(agent.reporter.clock);
        agent.report(agent.stamps.first.1, News { facts: true, faults });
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

    /// Ticks until `stop` resolves, then gives the server a moment to take what is left.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let mut next_tick = self.stamps.first.0 + self.interval;
        let mut ticks = interval_at(next_tick, self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut stop = std::pin::pin!(stop);
        let mut looks = interval_at(Instant::now() + LOOK_EVERY / 2, LOOK_EVERY);
        looks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                () = &mut stop => break,
                due = ticks.tick() => {
                    next_tick = due + self.interval;
                    self.tick(due).await;
                }
                _ = looks.tick() => self.look(next_tick).await,
                Some((order, tell)) = self.orders.recv() => self.obey(order, tell).await,
            }
        }
        // What is not delivered stays in the spool for the next run.
        let _ = timeout(FLUSH_TIMEOUT, self.delivered()).await;
        self.save();
    }

    /// Tries again what a full or read-only disk has refused.
    fn save(&mut self) {
        self.reporter.save();
        self.unsaved.take_if(|installation| {
            self.state.keep(installation, self.reporter.access().token.as_ref())
        });
    }

    /// Reports out of turn if a pause has ended, or a source has failed or recovered.
    async fn look(&mut self, next_tick: Instant) {
        self.save();
        let deadline = Instant::now() + LOOK_TAKES;
        if self.interval <= LOOK_EVERY || deadline + LOOK_TAKES >= next_tick {
            return;
        }
        match self.pause {
            Some(pause) if pause.is_over() => self.tick(Instant::now()).await,
            None if self.collector.is_unsettled() => {
                let news = self.collector.tick(deadline, self.reporter.clock).await;
                if news.facts {
                    self.reporter.observe(&self.collector.seen, false);
                }
                if self.reporter.has_new_inventory() || !news.faults.is_empty() {
                    self.report_out_of_turn(news);
                }
            }
            _ => {}
        }
    }

    async fn tick(&mut self, due: Instant) {
        let time_ms = self.stamps.tick(due, self.reporter.clock.now_ms());
        let resumed = self.pause.take_if(|pause| pause.is_over()).is_some();
        if resumed {
            Pause::save(None, &self.state);
        }
        let mut news = if self.pause.is_some() {
            News { facts: false, faults: self.collector.faults(self.reporter.clock) }
        } else {
            let deadline = Instant::now() + (self.interval * 4 / 5).min(LONGEST_WAIT);
            self.collector.tick(deadline, self.reporter.clock).await
        };
        news.facts |= resumed;
        self.report(time_ms, news);
    }

    fn report_out_of_turn(&mut self, news: News) {
        let time_ms = self.stamps.at(self.reporter.clock.now_ms());
        self.report(time_ms, news);
    }

    fn report(&mut self, time_ms: i64, news: News) {
        let paused = self.pause.is_some();
        if news.facts {
            self.reporter.observe(&self.collector.seen, paused);
            self.log_troubles();
        }
        let before = self.storms.clone();
        for mut sighting in news.faults {
            sighting.pci = correlate::fault_address(self.reporter.gpus(), sighting.pci);
            self.storms.count(sighting);
        }
        let faults = self.storms.due(self.reporter.clock.now_ms());
        let seen = &self.collector.seen;
        let nothing = Samples::default();
        let samples = if paused { &nothing } else { &seen.samples };
        self.reporter.tick(time_ms, seen, |gpu| correlate::readings(gpu, samples), faults);
        // Saved after the spool has them: a crash between the two repeats a fault's id, and loses nothing.
        if self.storms != before {
            self.state.save(STORMS_FILE, &self.storms);
        }
    }

    fn log_troubles(&mut self) {
        let troubles: Vec<_> = self.collector.seen.troubles().map(str::to_owned).collect();
        for new in troubles.iter().filter(|trouble| !self.troubles.contains(trouble)) {
            warn!("{}; it will be tried again", escape(new));
        }
        if troubles.is_empty() && !self.troubles.is_empty() {
            info!("every source answers again");
        }
        self.troubles = troubles;
    }

    async fn obey(&mut self, order: Order, tell: oneshot::Sender<Verdict>) {
        // Whoever gave the order may have left; it holds even so.
        match order {
            Order::Pause { until_ms } => {
                info!("paused until {}", time::local(until_ms, false));
                self.pause = Some(Pause::until(until_ms));
                Pause::save(self.pause, &self.state);
                self.report_out_of_turn(News { facts: true, faults: Vec::new() });
                let released = self.collector.release();
                tokio::spawn(async move {
                    let stuck = "the agent is paused, but a probe is stuck in the driver and keeps a GPU open";
                    tell.send(if released.await {
                        Ok(String::new())
                    } else {
                        Err(stuck.to_owned())
                    })
                });
            }
            Order::Resume => {
                if let Some(pause) = &mut self.pause {
                    info!("resumed");
                    // The tick finds the pause over.
                    pause.end();
                    self.tick(Instant::now()).await;
                }
                let _ = tell.send(Ok(String::new()));
            }
            Order::Standing => {
                let asked = health::ask(self.reporter.access(), self.name.clone());
                tokio::spawn(async move { tell.send(asked.await) });
            }
        }
    }
}
