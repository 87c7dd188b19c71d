//! Programs under measurement, and what they cost.

use std::{
    env,
    fs::{self, File},
    io,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use gpuinv_program::note;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

/// The unit of the times in /proc.
const TICKS_A_SECOND: f64 = 100.0;
const PATIENCE: Duration = Duration::from_secs(600);
const POLL_EVERY: Duration = Duration::from_millis(10);

/// It is killed when this is dropped.
pub(super) struct Process {
    child: Child,
    name: String,
    log: PathBuf,
}

impl Process {
    pub(super) fn start(command: &mut Command, log: &Path) -> anyhow::Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let file = File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {name}"))?;
        Ok(Self { child, name, log: log.to_owned() })
    }

    /// Fails, with the end of its log, if it exits first.
    pub(super) async fn wait_until(
        &mut self,
        mut ready: impl AsyncFnMut() -> bool,
    ) -> anyhow::Result<()> {
        let start = Instant::now();
        while !ready().await {
            self.check()?;
            ensure!(start.elapsed() < PATIENCE, "{} does not get ready", self.name);
            sleep(POLL_EVERY).await;
        }
        Ok(())
    }

    pub(super) fn check(&mut self) -> anyhow::Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        bail!("{} has ended ({status}): {}", self.name, log.lines().last().unwrap_or_default())
    }

    pub(super) fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub(super) async fn stop(&mut self) -> anyhow::Result<()> {
        self.signal(Signal::TERM)?;
        while self.child.try_wait()?.is_none() {
            sleep(POLL_EVERY).await;
        }
        Ok(())
    }

    /// Ends it at once with a signal of its choice, for a program that must take its children along.
    pub(super) fn end_with(&mut self, signal: Signal) {
        let _ = self.signal(signal).and_then(|()| self.child.wait());
    }

    /// Its own id and its children's.
    fn family(&self) -> Vec<u32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let own = self.child.id();
        ids.filter(|&id| id == own || stat(id).get(PARENT) == Some(&own.into())).collect()
    }

    /// With its children, living and dead.
    pub(super) fn cpu_seconds(&self) -> f64 {
        let ticks = |id| stat(id).get(CPU_TIMES).map_or(0, |times| times.iter().sum::<u64>());
        self.family().into_iter().map(ticks).sum::<u64>() as f64 / TICKS_A_SECOND
    }

    pub(super) fn rss_mib(&self) -> f64 {
        mebibytes(self.child.id(), "status", "VmRSS:")
    }

    pub(super) fn peak_rss_mib(&self) -> f64 {
        mebibytes(self.child.id(), "status", "VmHWM:")
    }

    /// What it has made the kernel write to disk, in whole pages.
    pub(super) fn written_bytes(&self) -> f64 {
        sum_of_key(self.child.id(), "io", "write_bytes:")
    }

    pub(super) fn reset_peak_rss(&self) -> io::Result<()> {
        fs::write(format!("/proc/{}/clear_refs", self.child.id()), "5")
    }

    /// With its children, and with shared pages counted once.
    pub(super) fn pss_mib(&self) -> f64 {
        self.family().into_iter().map(|id| mebibytes(id, "smaps", "Pss:")).sum()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

const PARENT: usize = 1;
const CPU_TIMES: std::ops::Range<usize> = 11..15;

/// The fields that follow the name.
fn stat(id: u32) -> Vec<u64> {
    let text = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    let fields = text.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.map(|field| field.parse().unwrap_or(0)).collect()
}

pub(super) fn mebibytes(id: u32, file: &str, key: &str) -> f64 {
    sum_of_key(id, file, key) / 1024.0
}

fn sum_of_key(id: u32, file: &str, key: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
    let number =
        |line: &str| line.strip_prefix(key)?.split_whitespace().next()?.parse::<f64>().ok();
    text.lines().filter_map(number).sum()
}

/// If it is not, this says that its part is left out.
pub(super) fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|folder| folder.join(program).is_file());
    if !found {
        note(&format!("{program} is not installed, so what needs it is not measured."));
    }
    found
}

/// One of gpuinv's programs, from the folder of this one, with none of the user's settings.
pub(super) fn own_program(name: &str) -> anyhow::Result<Command> {
    let path = env::current_exe()?.with_file_name(name);
    ensure!(
        path.is_file(),
        "{} is missing; run `cargo build --release --workspace`",
        path.display()
    );
    let mut command = Command::new(path);
    for (key, _) in env::vars_os().filter(|(key, _)| key.as_encoded_bytes().starts_with(b"GPUINV_"))
    {
        command.env_remove(key);
    }
    Ok(command)
}

pub(super) fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
