//! What the command line costs the machine that it runs on.

use std::{
    io::Read,
    process::{Command, Stdio},
};

use anyhow::{Context, ensure};
use gpuinv_proto::Access;
use tokio::task::spawn_blocking;

use super::{
    Figures,
    process::{mebibytes, own_program},
    timing::median_ms,
};

const WHOLE_LIST: &[&str] = &["gpus", "-o", "json"];
const SMALL_CALL: &[&str] = &["lease", "list", "-o", "json"];

pub(super) async fn measure(admin: Access) -> anyhow::Result<Figures> {
    let gpuinv = |scheme: &str, arguments: &[&str]| {
        let server = admin.servers()[0].to_string().replace("https", scheme);
        let token = admin.token.as_ref().map(|token| token.reveal()).unwrap_or_default();
        let mut command = own_program("gpuinv")?;
        command.args(arguments).env("GPUINV_SERVER", server).env("GPUINV_TOKEN", token);
        anyhow::Ok(command)
    };
    let mut figures = Figures::new();
    for (name, scheme, arguments) in [
        ("cli_list", "https", WHOLE_LIST),
        ("cli_call", "https", SMALL_CALL),
        ("cli_call_plain", "http", SMALL_CALL),
    ] {
        figures.insert(name, median_ms(|| run(gpuinv(scheme, arguments))).await?.0);
    }
    let list = gpuinv("https", WHOLE_LIST)?;
    figures.insert("cli_list_memory", spawn_blocking(|| peak_rss_mib(list)).await??);
    Ok(figures)
}

async fn run(command: anyhow::Result<Command>) -> anyhow::Result<()> {
    let status = tokio::process::Command::from(command?).stdout(Stdio::null()).status().await?;
    ensure!(status.success(), "gpuinv has failed ({status})");
    Ok(())
}

/// A process that has ended tells nothing, so this looks whenever it has printed something.
fn peak_rss_mib(mut command: Command) -> anyhow::Result<f64> {
    let mut child = command.stdout(Stdio::piped()).spawn()?;
    let mut output = child.stdout.take().context("gpuinv has no output")?;
    let (mut buffer, mut peak) = (vec![0; 1 << 16], 0f64);
    while output.read(&mut buffer)? > 0 {
        peak = peak.max(mebibytes(child.id(), "status", "VmHWM:"));
    }
    ensure!(child.wait()?.success(), "gpuinv has failed");
    Ok(peak)
}
