//! Runs the tests of one device in a child process, while it watches the device's samples.

use std::{cell::RefCell, collections::BTreeSet, pin::pin, time::Duration};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    sync::{Mutex, mpsc::UnboundedReceiver, watch},
    time::Instant,
};

use super::{
    conditions::Tally,
    in_use,
    monitor::Sample,
    plan::{FreeMemory, Plan},
    protocol::{Answer, Problem, ROLE, Request},
    result::{Conditions, Level, Outcome, Test, TestResult},
    targets::{Route, Target},
};
use crate::probe::{Probe, ProbeError};

/// A GPU still looks busy for a moment after its last user has left.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
/// A GPU that hangs can silence NVML too. The test must time out first, and so fail.
const SILENCE_MARGIN: Duration = Duration::from_secs(2);
const NVML_IS_SILENT: &str = "NVML does not answer, so errors and other users would go unseen";
const WAS_KILLED: &str = "the test's process was killed, perhaps for lack of memory";

/// What the sessions of one run have in common.
pub(super) struct Shared<'a> {
    pub plan: &'a Plan,
    pub time_limit: Duration,
    /// For each device whose memory is the host's.
    pub host_bytes: u64,
    /// Becomes true when the tests must stop.
    pub stop: watch::Receiver<bool>,
    /// Held while a device copies to or from the host, because GPUs share links.
    pub host_link: Mutex<()>,
    pub children: RefCell<BTreeSet<u32>>,
    pub on_start: &'a dyn Fn(Test),
}

/// Returns one result for each of `tests`.
pub(super) async fn run(
    shared: &Shared<'_>,
    target: &Target,
    tests: &[Test],
    samples: UnboundedReceiver<Sample>,
) -> Vec<TestResult> {
    let mut results: Vec<_> = tests.iter().map(|&it| skipped(shared.plan, target, it)).collect();
    let opened = match &target.route {
        Ok(route) => Session::open(shared, target, route, samples).await,
        Err(reason) => Err(reason.clone()),
    };
    let mut end_reason = opened.as_ref().err().cloned();
    let mut session = opened.ok();
    for result in &mut results {
        match (&mut session, &end_reason) {
            (Some(session), None) => end_reason = session.run_test(result).await.err(),
            _ => result.detail = end_reason.clone(),
        }
    }
    if let Some(session) = &mut session {
        session.kill_child();
        session.probe.has_ended().await;
    }
    results
}

fn skipped(plan: &Plan, target: &Target, test: Test) -> TestResult {
    let gpu = target.gpu.as_ref();
    TestResult {
        pci: gpu.and_then(|gpu| gpu.pci.clone()),
        uuid: gpu.and_then(|gpu| gpu.uuid.clone()),
        device: target.name.clone(),
        test,
        result: Outcome::Skipped,
        value: None,
        unit: test.unit().to_owned(),
        detail: None,
        slow: false,
        supported: true,
        level: plan.level,
        seed: plan.seed,
        burn_duration: (plan.level == Level::Burn).then_some(plan.burn_duration.as_secs_f64()),
        duration: 0.0,
        power_limit: target.power_limit(),
        conditions: Conditions::default(),
    }
}

struct Session<'a> {
    shared: &'a Shared<'a>,
    target: &'a Target,
    route: &'a Route,
    probe: Probe,
    free_memory: FreeMemory,
    watcher: Watcher<'a>,
}

/// Why a test ends before the child has answered.
enum Interruption {
    /// Someone else wants the GPU, or it cannot be watched.
    Yield(String),
    /// The tally has a failure.
    Fault,
}

impl<'a> Session<'a> {
    async fn open(
        shared: &'a Shared<'a>,
        target: &'a Target,
        route: &'a Route,
        samples: UnboundedReceiver<Sample>,
    ) -> Result<Self, String> {
        let mut inbox = Inbox { shared, samples, heard_at: Instant::now() };
        let idle = inbox.wait_until_idle(route).await?;
        let used = in_use::memory_used(&idle);
        let free_memory = match route.shares_host_memory {
            true => FreeMemory::OnHost(shared.host_bytes.min(route.memory_bytes)),
            false => FreeMemory::OnDevice(route.memory_bytes.saturating_sub(used)),
        };
        let mut probe = route.driver.probe(ROLE, shared.time_limit);
        let child = probe.ask(&Request::ProcessId).await;
        let child = child.map_err(|error| format!("the test's process {error}"))?;
        shared.children.borrow_mut().insert(child);
        let expected_bytes = used.saturating_add(shared.plan.memory_bytes(free_memory));
        let watcher = Watcher { inbox, child, expected_bytes, tally: Tally::new(idle.readings) };
        Ok(Self { shared, target, route, probe, free_memory, watcher })
    }

    /// Fills in `result`. The error says why no more tests can follow.
    async fn run_test(&mut self, result: &mut TestResult) -> Result<(), String> {
        let test = result.test;
        let ended = self.ask_while_watching(result).await;
        let tally = self.watcher.take_tally();
        result.conditions = tally.conditions();

        let mut next = Ok(());
        let after_failure = Err(format!("not run after {} failed", test.name()));
        match ended {
            Ok(Ok(measurement)) => {
                result.result = Outcome::Passed;
                result.value = measurement.value.map(four_digits);
                result.detail = measurement.detail;
            }
            Ok(Err(Problem::WrongResult(detail))) => {
                result.result = Outcome::Failed;
                result.detail = Some(detail);
                // Minutes more of load would only keep the verdict back.
                if result.level == Level::Burn {
                    next = after_failure.clone();
                }
            }
            Ok(Err(Problem::DeviceError(detail))) => {
                result.result = Outcome::Failed;
                result.detail = Some(detail);
                next = after_failure.clone();
            }
            Ok(Err(Problem::NotRun(detail))) => result.detail = Some(detail),
            Ok(Err(Problem::Unsupported(detail))) => {
                result.supported = false;
                result.detail = Some(detail);
            }
            Err(Interruption::Yield(reason)) => {
                result.detail = Some(reason.clone());
                next = Err(reason);
            }
            Err(Interruption::Fault) => {}
        }
        if (test, result.result) == (Test::Memory, Outcome::Passed)
            && self.shared.plan.leaves_most_untested(self.free_memory, self.route.memory_bytes)
        {
            result.result = Outcome::Skipped;
            result.explain("over half of its memory is taken, and was not tested");
        }
        if let Some(failure) = tally.failure() {
            result.result = Outcome::Failed;
            result.supported = true;
            result.explain(&failure);
            next = after_failure;
        } else if let Some(warning) = tally.warning() {
            result.slow = result.result == Outcome::Passed;
            result.explain(&warning);
        }
        next
    }

    async fn ask_while_watching(
        &mut self,
        result: &mut TestResult,
    ) -> Result<Answer, Interruption> {
        let (shared, test) = (self.shared, result.test);
        let mut host_link = None;
        if matches!(test, Test::HostToDevice | Test::DeviceToHost) {
            host_link = Some(self.watcher.during(shared.host_link.lock()).await?);
        }
        (shared.on_start)(test);
        let task = shared.plan.task(test, self.free_memory, &self.target.near_cpus());
        let request = Request::Run(self.route.address, task);
        let start = Instant::now();
        let answer = self.watcher.during(self.probe.ask::<Answer>(&request)).await;
        result.duration = four_digits(start.elapsed().as_secs_f64());
        drop(host_link);
        let answer = match answer? {
            Ok(answer) => answer,
            // That is no fault of the GPU, and a failure would take the card out of service.
            Err(ProbeError::Killed(_)) => return Err(Interruption::Yield(WAS_KILLED.to_owned())),
            Err(error) => Err(Problem::DeviceError(format!("{} {error}", self.route.driver))),
        };

        // An error in the test's last moment shows only in a later sample.
        let is_failure = matches!(answer, Err(Problem::WrongResult(_) | Problem::DeviceError(_)));
        match self.watcher.wait_for_next_sample().await {
            // A failure stands, even if the tests had to stop just after it.
            Err(Interruption::Yield(reason)) if !is_failure => Err(Interruption::Yield(reason)),
            _ => Ok(answer),
        }
    }

    /// Frees the GPU at once. Closing the probe alone would let a running test go on for a second.
    fn kill_child(&mut self) {
        // While the probe runs, the child has not been waited for, so the id is still its own.
        let pid = i32::try_from(self.watcher.child).ok().and_then(Pid::from_raw);
        if let Some(pid) = pid.filter(|_| self.probe.is_running()) {
            let _ = kill_process(pid, Signal::KILL);
        }
        self.probe.close();
    }
}

/// More digits would only be noise.
fn four_digits(number: f64) -> f64 {
    format!("{number:.3e}").parse().unwrap_or(number)
}

/// The samples of one device.
struct Inbox<'a> {
    shared: &'a Shared<'a>,
    samples: UnboundedReceiver<Sample>,
    /// When NVML last answered.
    heard_at: Instant,
}

impl Inbox<'_> {
    /// The error says why the tests must stop.
    async fn next(&mut self) -> Result<Sample, String> {
        let mut stop = self.shared.stop.clone();
        let sample = tokio::select! {
            biased;
            _ = stop.wait_for(|&stop| stop) => None,
            sample = self.samples.recv() => sample,
        };
        let sample = sample.ok_or("interrupted")?;
        if !sample.is_silent {
            self.heard_at = sample.time;
        } else if sample.time > self.heard_at + self.shared.time_limit + SILENCE_MARGIN {
            return Err(NVML_IS_SILENT.to_owned());
        }
        Ok(sample)
    }

    async fn wait_until_idle(&mut self, route: &Route) -> Result<Sample, String> {
        let start = Instant::now();
        let own_memory = Some(route.memory_bytes).filter(|_| !route.shares_host_memory);
        loop {
            let sample = self.next().await?;
            if let Some(reason) = sample.lost {
                return Err(reason);
            }
            match in_use::before_tests(&sample, &self.shared.children.borrow(), own_memory) {
                None if !sample.is_silent => return Ok(sample),
                Some(user) if start.elapsed() >= SETTLE_TIMEOUT => return Err(user),
                _ => {}
            }
        }
    }
}

/// Tallies the samples of a device under test, and notices when the test must end.
struct Watcher<'a> {
    inbox: Inbox<'a>,
    child: u32,
    expected_bytes: u64,
    tally: Tally,
}

impl Watcher<'_> {
    /// Waits for `work`, unless a sample ends the test first.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Interruption> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Ok(done),
                sample = self.inbox.next() => self.add(&sample.map_err(Interruption::Yield)?)?,
            }
        }
    }

    async fn wait_for_next_sample(&mut self) -> Result<(), Interruption> {
        let start = Instant::now();
        loop {
            let sample = self.inbox.next().await.map_err(Interruption::Yield)?;
            self.add(&sample)?;
            if sample.time >= start && !sample.is_silent {
                return Ok(());
            }
        }
    }

    fn add(&mut self, sample: &Sample) -> Result<(), Interruption> {
        let children = self.inbox.shared.children.borrow();
        // This comes first, because an Xid may be the other process's own.
        if let Some(user) = in_use::during_tests(sample, &children, self.child, self.expected_bytes)
        {
            return Err(Interruption::Yield(user));
        }
        self.tally.add(sample);
        self.tally.failure().map_or(Ok(()), |_| Err(Interruption::Fault))
    }

    /// Returns the tally of the test that has ended, and begins that of the next.
    fn take_tally(&mut self) -> Tally {
        let latest = self.tally.latest();
        std::mem::replace(&mut self.tally, Tally::new(latest))
    }
}
