//! The agent on this machine's GPUs, beside NVIDIA's own tool.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use gpuinv_program::note;
use gpuinv_proto::v1::{QueryRequest, Selection, Subject};
use tokio::time::sleep;

use super::{
    Figures,
    feed::watch_cost,
    process::{Process, is_installed, own_program},
    questions,
    site::{Database, Site},
    timing::median_ms,
};

/// For the first scan to end, and its children with it.
const SETTLING: Duration = Duration::from_secs(10);
/// What a tick holds, as far as nvidia-smi can be asked for it.
const QUERY: &str = "--query-gpu=utilization.gpu,utilization.memory,memory.used,temperature.gpu,\
    temperature.memory,power.draw,clocks.sm,clocks.mem,fan.speed,pstate,clocks_throttle_reasons.active,\
    pcie.link.gen.current,pcie.link.width.current,ecc.errors.corrected.volatile.total,\
    ecc.errors.uncorrected.volatile.total";

pub(super) async fn measure(window: Duration) -> anyhow::Result<Figures> {
    note("The agent on this machine, then nvidia-smi");
    let site = Site::start(Database::Sqlite, &[]).await?;
    let (joining, mut agent) = (site.joining().await?, own_program("gpuinv-agent")?);
    agent.args(["run", "--interval", "1s", "--server", &joining.to_string(), "--state-dir"]);
    agent.arg(site.path("agent")).envs(joining.token.map(|token| ("GPUINV_TOKEN", token.reveal())));
    let mut agent = Process::start(&mut agent, &site.path("agent.log"))?;
    let (agent_cpu, agent_memory) = cost(&mut agent, window).await?;
    let selection = Some(Selection { filter: "util >= 0".to_owned(), ..Selection::default() });
    let request =
        QueryRequest { subject: Subject::Gpus.into(), selection, ..QueryRequest::default() };
    let sampled = questions::query(site.admin()?.connect().await?, request).await?;
    ensure!(sampled.rows > 0, "the agent reads no GPU here; `gpuinv-agent scan` says why");
    agent.stop().await?;

    let mut smi = Command::new("nvidia-smi");
    let mut smi =
        Process::start(smi.args([QUERY, "--format=csv", "-l", "1"]), &site.path("smi.log"))?;
    let (smi_cpu, smi_memory) = cost(&mut smi, window).await?;
    drop(smi);
    let (scan, ()) = median_ms(|| async { run(own_program("gpuinv-agent")?.arg("scan")) }).await?;
    let mut figures = Figures::from([
        ("agent_cpu", agent_cpu),
        ("agent_memory", agent_memory),
        ("agent_scan", scan),
        ("nvidia_smi_cpu", smi_cpu),
        ("nvidia_smi_memory", smi_memory),
    ]);
    if is_installed("clinfo") {
        let both = || async {
            run(Command::new("nvidia-smi").args(["-q", "-x"]))?;
            run(Command::new("clinfo").arg("--raw"))
        };
        figures.insert("nvidia_smi_and_clinfo", median_ms(both).await?.0);
    }
    Ok(figures)
}

/// Milliseconds of CPU for each second, and PSS.
async fn cost(process: &mut Process, window: Duration) -> anyhow::Result<(f64, f64)> {
    sleep(SETTLING).await;
    let (percent, memory) =
        watch_cost(window, || process.cpu_seconds(), || process.pss_mib()).await;
    process.check()?;
    Ok((percent * 10.0, memory))
}

fn run(command: &mut Command) -> anyhow::Result<()> {
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
    let name = command.get_program().display();
    ensure!(status.with_context(|| format!("cannot run {name}"))?.success(), "{name} failed");
    Ok(())
}
