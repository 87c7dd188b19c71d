//! `gpuinv-agent diag`

use std::{env, io, pin::pin, process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use clap::{Args, Parser};
use gpuinv_model::{diag::exit_status, text::counted};
use gpuinv_program::{hangup_signal, note, stop_signal};
use gpuinv_proto::v1::DiagOutcome;
use gpuinv_terminal::{Output, progress};
use rustix::process::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use super::{
    handover,
    monitor::Monitor,
    output,
    plan::{self, Plan},
    result::{Level, Test, verdict},
    runner,
    session::Shared,
    targets,
};
use crate::{
    clock::since_boot_ms,
    daemon::state::StateOptions,
    options::{LiveOptions, parse_bounded_duration},
    tools::selection::Selection,
};

const DEFAULT_BURN_DURATION: Duration = Duration::from_secs(600);

/// Test the GPUs' memory, arithmetic and speed
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv-agent diag\n  \
                        gpuinv-agent diag --level full --device 0-3 -o json\n  \
                        gpuinv-agent diag --level burn --for 30m\n\n\
                        The exit status is 0 for passed, 1 for slow, 2 for failed, and 3 if it \
                        could not tell or a flag is wrong.")]
// The limit must allow for compiling.
#[command(mut_arg("time_limit", |flag| flag.default_value("60s")))]
pub(crate) struct Diag {
    /// How thorough the tests are
    #[arg(long, short, value_enum, default_value = "quick", ignore_case = true)]
    level: Level,
    /// How long --level burn holds the load [default: 10m]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_bounded_duration)]
    burn_duration: Option<Duration>,
    /// The GPUs: indices, PCI addresses, UUIDs, or OpenCL's PLATFORM:INDEX [default: all]
    #[arg(long, short, value_name = "GPU")]
    device: Option<Selection>,
    /// Use the OpenCL platforms whose name contains this, and test their other devices too
    #[arg(long, short, value_name = "TEXT")]
    platform: Option<String>,
    /// Make the operands and patterns from this number [default: a random one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=i64::MAX as u64))]
    seed: Option<u64>,
    #[command(flatten)]
    machine: LiveOptions,
    #[command(flatten)]
    state: StateOptions,
    #[command(flatten)]
    output: Output,
    /// The running agent has started this process, and reads the results from its output.
    #[arg(skip)]
    is_agents_child: bool,
}

/// Runs `diag` for the running agent, whose program may be `gpuinv` too. The flags follow the role.
pub(crate) fn serve_agent() -> io::Result<()> {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        diag: Diag,
    }
    let diag = Diag { is_agents_child: true, ..Flags::parse_from(env::args_os().skip(2)).diag };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(diag.execute());
    runtime.shutdown_background();
    Ok(())
}

impl Diag {
    pub(crate) async fn execute(self) -> ExitCode {
        self.test().await.unwrap_or_else(|error| {
            // The usual status for errors would say that a GPU has failed.
            progress::end();
            note(&format!("error: {error:#}"));
            exit_status(DiagOutcome::Skipped).into()
        })
    }

    async fn test(self) -> anyhow::Result<ExitCode> {
        self.output.refuse_hostlist()?;
        ensure!(
            self.burn_duration.is_none() || self.level == Level::Burn,
            "--for is the time of a burn; add --level burn"
        );
        let plan = Plan {
            level: self.level,
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            burn_duration: self.burn_duration.unwrap_or(DEFAULT_BURN_DURATION),
        };
        let start_ms = since_boot_ms();
        let (stop, hangup) = (stop_signal()?, hangup_signal()?);
        // After Ctrl-Z the tests would go on unwatched, and the pause would look like a hang.
        let mut suspend = signal(SignalKind::from_raw(Signal::TSTP.as_raw()))?;
        let mut signal = pin!(async {
            tokio::select!(() = stop => {}, () = hangup => {}, _ = suspend.recv() => {})
        });
        let finding = targets::find(&self.machine, self.device.as_ref(), self.platform.as_deref());
        let (targets, collector) = tokio::select! {
            found = finding => found?,
            () = &mut signal => bail!("interrupted before any test"),
        };

        let routes = targets.iter().filter_map(|target| target.route.as_ref().ok());
        let on_host = routes.filter(|route| route.shares_host_memory).count() as u64;
        let devices = counted(targets.len(), "device");
        let show = |test: Test| {
            progress::show(&format!("Testing {devices} with seed {}: {}", plan.seed, test.name()));
        };
        let (stopper, stop) = watch::channel(false);
        let shared = Shared {
            plan: &plan,
            time_limit: self.machine.probe.time_limit,
            host_bytes: plan::spare_host_memory(&self.machine.sysroot) / on_host.max(1),
            stop,
            host_link: Default::default(),
            children: Default::default(),
            on_start: &show,
        };
        let mut monitor = Monitor::new(collector, self.state.find_running_agent().ok());
        let mut running = pin!(runner::run(&shared, &mut monitor, targets));
        let tested = tokio::select! {
            tested = &mut running => tested,
            () = signal => {
                stopper.send_replace(true);
                running.await
            }
        };
        let status = exit_status(verdict(tested.iter().flat_map(|tested| &tested.results)));
        // This comes first, so that a reader who is slow or gone cannot lose the results.
        let remark = match self.is_agents_child {
            true => None,
            false => Some(handover::offer(&self.state, &tested, start_ms).await),
        };
        let printed = output::print(self.output, &plan, &tested);
        remark.iter().for_each(|remark| note(remark));
        gpuinv_program::verdict(printed, status)
    }
}
