//! A running agent, and waiting for what it reports.

use std::process::{Child, Command, Stdio};

use gpuinv_drivers::{Machine, wait_for, wait_until};
use gpuinv_model::{DeviceClass, Metric};
use gpuinv_proto::v1::{GpuState, Inventory, Source, SourceStatus};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};

use super::{Server, agent};

/// A running agent. Dropping it sends SIGKILL.
pub(crate) struct RunningAgent(Child);

/// A command that shares the running agent's state folder.
pub(crate) fn on_node(machine: &Machine, subcommand: &str) -> Command {
    let mut command = agent(machine);
    command.arg(subcommand).arg("--state-dir").arg(machine.path("state"));
    command
}

impl RunningAgent {
    pub(crate) fn start(machine: &Machine, server: &Server, flags: &[&str]) -> Self {
        Self::spawn(on_node(machine, "run").args(["--name", "n1"]).args(flags), server)
    }

    pub(crate) fn spawn(run: &mut Command, server: &Server) -> Self {
        run.env("GPUINV_INTERVAL", "100ms").args(["--server", &server.address()]);
        Self(run.stderr(Stdio::null()).spawn().unwrap())
    }

    /// Keeps the agent from opening any file while `work` runs.
    pub(crate) fn without_descriptors(&self, work: impl FnOnce()) {
        let (pid, usual) = (Some(Pid::from_child(&self.0)), getrlimit(Resource::Nofile));
        prlimit(pid, Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();
        work();
        prlimit(pid, Resource::Nofile, usual).unwrap();
    }

    pub(crate) fn stop(mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        assert!(wait_for("the agent to end", || self.0.try_wait().unwrap()).success());
    }
}

impl Drop for RunningAgent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The processes in which a stand-in has noted `text`, once for each time.
pub(crate) fn noted(machine: &Machine, text: &str) -> Vec<u32> {
    machine.journal().iter().filter(|note| note.text == text).map(|note| note.pid).collect()
}

impl Server {
    #[track_caller]
    pub(crate) fn wait_for_ticks(&self, more: usize) {
        let count = || self.inspect(|got| got.messages.len());
        let enough = count() + more;
        wait_until("more ticks", || count() >= enough);
    }

    #[track_caller]
    pub(crate) fn wait_for_inventory(&self, fits: impl Fn(&Inventory) -> bool) -> Inventory {
        let fitting = || self.inspect(|got| got.inventory().filter(|all| fits(all)).cloned());
        wait_for("a fitting inventory", fitting)
    }

    #[track_caller]
    pub(crate) fn wait_for_states(&self, states: &[GpuState]) -> Inventory {
        self.wait_for_inventory(|all| all.gpus.iter().map(|gpu| gpu.state()).eq(states.to_vec()))
    }

    /// Waits until the source has this status, and returns its reason.
    #[track_caller]
    pub(crate) fn wait_for_source(&self, source: Source, status: SourceStatus) -> String {
        let reason = |inventory: &Inventory| {
            let mut reports = inventory.node.iter().flat_map(|node| &node.sources);
            let report = reports.find(|each| (each.source(), each.status()) == (source, status));
            report.map(|report| report.reason().to_owned())
        };
        reason(&self.wait_for_inventory(|inventory| reason(inventory).is_some())).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for_samples(&self, metric: Metric, of_each_gpu: &[Option<i64>]) {
        self.wait_for_samples_in(DeviceClass::Gpu, metric, of_each_gpu);
    }

    #[track_caller]
    pub(crate) fn wait_for_samples_in(
        &self,
        class: DeviceClass,
        metric: Metric,
        of_each: &[Option<i64>],
    ) {
        wait_until(&format!("{metric:?} to be {of_each:?}"), || {
            self.inspect(|got| got.latest_in(class, metric).as_deref() == Some(of_each))
        });
    }
}
