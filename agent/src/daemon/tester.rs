//! Runs the tests that a server asks for, as `diag` in a child process.
//!
//! # Invariants
//!
//! - Nothing runs without `--allow-diag`, whatever the server says.
//! - No text from the server reaches the child. An order only picks a level, and GPUs of the
//!   agent's own inventory.
//! - An order runs at most once, and gives one run for each of its GPUs, even if nothing was tested.
//! - The child stops when the server no longer repeats the order, and dies with the agent.

use std::{
    collections::VecDeque, future::pending, path::PathBuf, pin::pin, process::Stdio, time::Duration,
};

use gpuinv_model::{diag::all_skipped, limits::GPUS_PER_NODE, text::counted};
use gpuinv_proto::v1::{DiagLevel, DiagOrder, DiagRun, GpuFacts};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Command,
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tracing::info;

use crate::{correlate, observations::test_result::TestResult, probe, report::Reporter};

pub(crate) const ROLE: &str = "diag-for-agent";
/// A server that is silent for this long may have given the GPUs to a job.
const MAX_UNCONFIRMED: Duration = Duration::from_secs(30);
/// Far longer than any level takes.
const MAX_DURATION: Duration = Duration::from_secs(3600);
/// How long the child gets to print its results after SIGTERM.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// A driver's utilisation is a mean over about a second, and would show the GPUs as busy.
const SETTLE_TIME: Duration = Duration::from_millis(1200);
/// For this long after any tests, the agent ticks more often.
const AFTERMATH: Duration = Duration::from_secs(5);
/// A store that is put back to an earlier state can repeat a recent order.
const MAX_REMEMBERED: usize = 256;

pub(super) struct Tester {
    is_allowed: bool,
    sysroot: PathBuf,
    /// The child reads there which GPUs jobs have.
    state_dir: PathBuf,
    /// The leases of the orders so far, oldest first.
    seen: VecDeque<String>,
    running: Option<Running>,
    ended_at: Option<Instant>,
}

struct Running {
    lease_id: String,
    /// Each value confirms the order. Dropping this stops the tests.
    confirmations: Option<watch::Sender<()>>,
    task: JoinHandle<Vec<DiagRun>>,
}

impl Tester {
    pub(super) fn new(is_allowed: bool, sysroot: PathBuf, state_dir: PathBuf) -> Self {
        Self {
            is_allowed,
            sysroot,
            state_dir,
            seen: VecDeque::new(),
            running: None,
            ended_at: None,
        }
    }

    /// Starts, keeps or stops the tests, by what the server's latest acknowledgement says.
    pub(super) fn follow(
        &mut self,
        order: Option<DiagOrder>,
        reporter: &Reporter,
        is_paused: bool,
    ) {
        if let Some(running) = &mut self.running {
            if order.is_none_or(|order| order.lease_id != running.lease_id) {
                running.confirmations = None;
            }
            if let Some(confirmations) = &running.confirmations {
                confirmations.send_replace(());
            }
        } else if let Some(order) = order.filter(|order| self.accept(order)) {
            self.start(order, reporter, is_paused);
        }
    }

    fn accept(&mut self, order: &DiagOrder) -> bool {
        let is_valid = order.level() != DiagLevel::Unspecified;
        if !self.is_allowed || !is_valid || self.seen.contains(&order.lease_id) {
            return false;
        }
        self.seen.push_back(order.lease_id.clone());
        if self.seen.len() > MAX_REMEMBERED {
            self.seen.pop_front();
        }
        true
    }

    fn start(&mut self, order: DiagOrder, reporter: &Reporter, is_paused: bool) {
        let asked = reporter.gpus().iter().filter(|gpu| order.slots.contains(&gpu.slot));
        let gpus: Vec<_> = asked.cloned().collect();
        info!(
            "the server asks for the {} tests of {}",
            order.level().name(),
            counted(gpus.len(), "GPU")
        );
        let command = match is_paused {
            true => Err("its agent is paused".to_owned()),
            false => self.command(order.level(), &gpus),
        };
        let (confirmations, confirmed) = watch::channel(());
        let (lease_id, clock) = (order.lease_id.clone(), reporter.clock);
        let task = tokio::spawn(async move {
            let start_ms = clock.now_ms();
            let results = async { run_child(command?, confirmed).await }.await;
            answer(&order, &gpus, results, start_ms, clock.now_ms())
        });
        self.running = Some(Running { lease_id, confirmations: Some(confirmations), task });
    }

    fn command(&self, level: DiagLevel, gpus: &[GpuFacts]) -> Result<Command, String> {
        let names = gpus.iter().filter_map(|gpu| gpu.pci.as_deref().or(gpu.uuid.as_deref()));
        let devices = Vec::from_iter(names).join(",");
        if devices.is_empty() {
            return Err("its agent does not see it, or knows no address or UUID for it".to_owned());
        }
        let mut command = probe::command(ROLE);
        command.args(["--level", &level.name(), "--device", &devices, "-o", "json"]);
        command.arg("--sysroot").arg(&self.sysroot).arg("--state-dir").arg(&self.state_dir);
        // The agent's own limit is too short for compiling, and would fail a good GPU.
        command.env_remove("GPUINV_PROBE_TIMEOUT");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        Ok(command)
    }

    /// Resolves when the tests have ended, and never while none run. It may be cancelled.
    pub(super) async fn finished(&mut self) -> Vec<DiagRun> {
        let Some(running) = &mut self.running else { return pending().await };
        let runs = (&mut running.task).await.unwrap_or_default();
        self.running = None;
        runs
    }

    /// `None` if no tests were running.
    pub(super) async fn stop(&mut self) -> Option<Vec<DiagRun>> {
        self.running.as_mut()?.confirmations = None;
        Some(self.finished().await)
    }

    /// Notes that tests have ended, whoever started them.
    pub(super) fn note_end(&mut self) {
        self.ended_at = Some(Instant::now());
    }

    /// Each tick confirms or stops the order, and afterwards shows that the GPUs are free again.
    pub(super) fn wants_ticks(&self) -> bool {
        self.running.is_some() || self.ended_at.is_some_and(|at| at.elapsed() < AFTERMATH)
    }
}

async fn run_child(
    mut command: Command,
    mut confirmed: watch::Receiver<()>,
) -> Result<Vec<TestResult>, String> {
    let child = command.spawn().map_err(|error| format!("diag could not start: {error}"))?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let mut output = pin!(child.wait_with_output());
    let withdrawn =
        async { while let Ok(Ok(())) = timeout(MAX_UNCONFIRMED, confirmed.changed()).await {} };
    let output = tokio::select! {
        output = &mut output => output,
        _ = timeout(MAX_DURATION, withdrawn) => {
            // Only the child holds its pipes, so it has not been waited for, and the id is its own.
            let _ = pid.map(|pid| kill_process(pid, Signal::TERM));
            timeout(STOP_TIMEOUT, output).await.map_err(|_| "diag did not stop, and was killed")?
        }
    };
    let output = output.map_err(|error| format!("diag's results cannot be read: {error}"))?;
    sleep(SETTLE_TIME).await;
    serde_json::from_slice(&output.stdout).map_err(|_| {
        match String::from_utf8_lossy(&output.stderr).lines().last() {
            Some(line) => format!("diag gave no results: {line}"),
            None => format!("diag gave no results ({})", output.status),
        }
    })
}

/// One run for each GPU of the order.
fn answer(
    order: &DiagOrder,
    gpus: &[GpuFacts],
    results: Result<Vec<TestResult>, String>,
    start_ms: i64,
    end_ms: i64,
) -> Vec<DiagRun> {
    let runs = correlate::diag_runs(gpus, results.as_deref().unwrap_or_default(), start_ms..end_ms);
    let reason = results.as_ref().err().map_or("diag did not find it", String::as_str);
    let run_of = |slot: &String| {
        let run = runs.iter().find(|run| run.slot == *slot).cloned().unwrap_or_else(|| DiagRun {
            slot: slot.clone(),
            uuid: gpus.iter().find(|gpu| gpu.slot == *slot).and_then(|gpu| gpu.uuid.clone()),
            level: order.level,
            start_ms,
            end_ms,
            results: all_skipped(reason),
            ..DiagRun::default()
        });
        DiagRun { lease_id: Some(order.lease_id.clone()), ..run }
    };
    order.slots.iter().take(GPUS_PER_NODE).map(run_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(lease_id: &str, level: DiagLevel) -> DiagOrder {
        DiagOrder { lease_id: lease_id.to_owned(), level: level.into(), slots: Vec::new() }
    }

    #[test]
    fn an_order_is_taken_once_and_only_if_the_agent_allows_it() {
        assert!(
            !Tester::new(false, PathBuf::new(), PathBuf::new())
                .accept(&order("a", DiagLevel::Quick))
        );
        let mut tester = Tester::new(true, PathBuf::new(), PathBuf::new());
        let taken = ["a", "a", "b", "a"].map(|id| tester.accept(&order(id, DiagLevel::Quick)));
        assert_eq!(taken, [true, false, true, false]);
        assert!(!tester.accept(&order("c", DiagLevel::Unspecified)));
    }

    #[tokio::test(start_paused = true)]
    async fn the_child_is_stopped_when_the_server_falls_silent() {
        let (_confirmations, confirmed) = watch::channel(());
        let mut command = Command::new("sleep");
        command.arg("infinity").kill_on_drop(true);
        let start = Instant::now();
        assert!(run_child(command, confirmed).await.is_err());
        let expected = MAX_UNCONFIRMED..=MAX_UNCONFIRMED + STOP_TIMEOUT + SETTLE_TIME;
        assert!(expected.contains(&start.elapsed()), "{:?}", start.elapsed());
    }
}
