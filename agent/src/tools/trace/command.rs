//! `gpuinv-agent trace`

use std::{
    ffi::OsString,
    fs::File,
    io::Write,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use gpuinv_program::{Workload, note};
use gpuinv_proto::v1::{GpuFacts, GpuState};
use gpuinv_terminal::json;
use tokio::{sync::Notify, time::sleep};

use crate::{
    collector::Collector,
    correlate,
    options::{LiveOptions, parse_bounded_duration},
    tools::{
        features::Driver,
        selection::{Candidate, Selection},
        trace::{
            Sample,
            log::Log,
            meter::{KernelMeter, Meter, NvmlMeter},
            output::{self, Run},
        },
    },
};

/// How long to wait for the last sample after the command has ended.
const LAST_SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Log one GPU's power and temperature while a command runs, and sum up its energy
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuinv-agent trace --device 0 -- python train.py\n  \
                        gpuinv-agent trace --device rusticl:0 --every 100ms --csv run.csv -- ./bench\n\n\
                        The summary goes to standard error. The exit status is the command's.")]
pub(crate) struct Trace {
    /// The GPU: an index, PCI address, UUID, nvidia_gpu=ID, amd_gpu=ID, or OpenCL's PLATFORM:INDEX
    #[arg(long, short, value_name = "GPU")]
    device: Selection,
    /// Time between samples
    #[arg(long, value_name = "DURATION", default_value = "20ms", value_parser = parse_bounded_duration)]
    every: Duration,
    /// Write the samples to this file, in place of what it holds
    #[arg(long, value_name = "FILE", default_value = "gpuinv-trace.csv")]
    csv: PathBuf,
    /// Also write the summary to this file, as JSON
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    #[command(flatten)]
    machine: LiveOptions,
    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Trace {
    pub(crate) async fn execute(self) -> anyhow::Result<ExitCode> {
        let (program, arguments) = self.command.split_first().context("name a command after --")?;
        let gpu = self.find_gpu().await?;
        let mut meter = self.open_meter(&gpu).await?;
        let first =
            meter.read(true).await.map_err(|why| anyhow!("cannot read {}: {why}", gpu.slot))?;
        ensure!(
            first != Sample::default() || gpu.state() == GpuState::Suspended,
            "{} tells neither power nor temperature; `gpuinv-agent scan --long` shows what it tells",
            gpu.slot
        );
        let unwritable = |flag, path: &PathBuf| format!("cannot write {flag} {}", path.display());
        let create = |path| File::create(path).with_context(|| unwritable("--summary", path));
        let summary_file = self.summary.as_ref().map(create).transpose()?;
        let mut log = Log::create(&self.csv).with_context(|| unwritable("--csv", &self.csv))?;
        log.add(first);

        let workload = match Workload::start(program, arguments, Vec::new()) {
            Ok(workload) => workload,
            Err(status) => return Ok(status.into()),
        };
        let run = self.follow(workload, &mut meter, &mut log).await?;
        output::print_summary(&gpu, &run, &log, &self.csv);
        let mut failure = log.write_error.take().map(|error| (error, "--csv", &self.csv));
        if let Some((mut file, path)) = summary_file.zip(self.summary.as_ref()) {
            let summary = json::pretty(&output::document(&gpu, &run, &log))?;
            let written = file.write_all(summary.as_bytes());
            failure = failure.or(written.err().map(|error| (error, "--summary", path)));
        }
        let Some((error, flag, path)) = failure else { return Ok(run.exit_status.into()) };
        note(&format!("error: {}: {error}", unwritable(flag, path)));
        Ok(if run.exit_status == 0 { 2 } else { run.exit_status }.into())
    }

    async fn find_gpu(&self) -> anyhow::Result<GpuFacts> {
        let mut collector = Collector::start_live(&self.machine, false).await?;
        collector.release().await;
        let mut gpus = correlate::inventory(&collector.seen).gpus;
        let found = self.device.find(&gpus.iter().map(Candidate::from).collect::<Vec<_>>());
        let found = match (found, collector.seen.nvml.failure()) {
            (Err(error), Some(reason)) => bail!("{error}; {reason}"),
            (found, _) => Vec::from_iter(found?),
        };
        match found[..] {
            [at] => Ok(gpus.swap_remove(at)),
            _ => bail!("--device names {} GPUs; run one trace for each", found.len()),
        }
    }

    async fn open_meter(&self, gpu: &GpuFacts) -> anyhow::Result<Meter> {
        let (pci, time_limit) = (correlate::address(gpu), self.machine.probe.time_limit);
        // A sleeping GPU has no index yet.
        if gpu.index.is_some() || gpu.kernel_driver.as_deref() == Some("nvidia") {
            let mut driver = Driver::new(time_limit);
            let index = match gpu.index {
                Some(index) => index,
                None => {
                    let listed = driver.gpus().await.map_err(|error| anyhow!("{error}"))?;
                    let found = listed.into_iter().find(|listed| listed.pci == pci);
                    let not_listed = || format!("NVML lacks {}; see `gpuinv-agent scan`", gpu.slot);
                    found.with_context(not_listed)?.index
                }
            };
            return Ok(Meter::Nvml(Box::new(NvmlMeter::new(driver, index).await)));
        }
        let pci =
            pci.with_context(|| format!("{} is known to neither NVML nor sysfs", gpu.slot))?;
        Ok(Meter::Kernel(KernelMeter::new(&self.machine.sysroot, pci, time_limit).into()))
    }

    async fn follow(
        &self,
        mut workload: Workload,
        meter: &mut Meter,
        log: &mut Log,
    ) -> anyhow::Result<Run> {
        let start = Instant::now();
        let ended = Notify::new();
        let mut run = None;
        let waiting = async {
            run = Some((workload.wait().await, start.elapsed().as_secs_f64()));
            ended.notify_one();
            sleep(LAST_SAMPLE_TIMEOUT).await;
        };
        let is_stuck = tokio::select! {
            () = log.follow(meter, self.every, ended.notified()) => false,
            () = waiting => true,
        };
        log.missed += u64::from(is_stuck);
        let (status, seconds) = run.context("the trace ended before the command")?;
        Ok(Run { seconds, exit_status: status.context("cannot wait for the command")? })
    }
}
