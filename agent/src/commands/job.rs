//! `gpuinv-agent job start` and `job end`

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use gpuinv_model::{
    limits::{GPUS_PER_NODE, JOB_TEXT_BYTES},
    slurm::Numbering,
    text::truncate,
};
use gpuinv_program::{hostname, note};
use gpuinv_terminal::escape;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{clock, daemon::state::StateOptions, job_files::JobFile};

/// A folder on a file system that hangs must not hold up the job.
const TIMEOUT: Duration = Duration::from_secs(1);
/// Limits the files of ended jobs while no agent takes them.
const MAX_ENDED: usize = 1000;

/// Tell the agent, from Slurm's Prolog and Epilog, which job has which GPUs
#[derive(Args)]
#[command(after_help = "It reads Slurm's variables, and exits with 0 whatever happens.\n\n\
                        Examples:\n  gpuinv-agent job start\n  gpuinv-agent job end")]
pub(super) struct Job {
    /// What the job does
    #[arg(value_enum, ignore_case = true)]
    event: Event,
    #[command(flatten)]
    state: StateOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Event {
    /// In the Prolog. Tests that run on the job's GPUs stop
    Start,
    /// In the Epilog
    End,
}

impl Job {
    /// A Prolog that fails drains the node, so an error is only a warning.
    pub(super) async fn execute(self) {
        let result = match timeout(TIMEOUT, spawn_blocking(move || self.record())).await {
            Ok(joined) => joined.unwrap_or_else(|error| Err(error.into())),
            Err(_) => Err(anyhow!("its files did not answer within a second")),
        };
        if let Err(error) = result {
            note(&escape(&format!("warning: gpuinv did not record the job: {error:#}")));
        }
    }

    fn record(self) -> anyhow::Result<()> {
        let job = text("SLURM_JOB_ID")
            .context("SLURM_JOB_ID is not set; run this in Slurm's Prolog or Epilog")?;
        let folder = self.state.find_running_agent()?;
        let written = match self.event {
            Event::Start => start(job, &folder),
            Event::End => end(&job, &folder),
        };
        written.with_context(|| {
            format!("cannot write to {}; give the agent's --state-dir", folder.display())
        })
    }
}

fn start(job: String, folder: &Path) -> std::io::Result<()> {
    let gpus = gpus(&variable("SLURM_JOB_GPUS"), &variable("CUDA_VISIBLE_DEVICES"));
    let is_known = |file: &JobFile| file.job == job && file.gpus == gpus && file.is_running();
    if gpus.is_empty() || JobFile::read_all(folder).iter().any(is_known) {
        return Ok(());
    }
    let file = JobFile {
        id: fastrand::u64(1..),
        boot: clock::boot(),
        boot_time_ms: clock::RunClock::start().boot_time_ms,
        job,
        user: text("SLURM_JOB_USER").or_else(|| text("SLURM_JOB_UID")),
        account: text("SLURM_JOB_ACCOUNT"),
        name: text("SLURM_JOB_NAME"),
        gpus,
        numbering: numbering(),
        start_ms: clock::since_boot_ms(),
        end_ms: None,
    };
    file.write(folder)
}

fn end(job: &str, folder: &Path) -> std::io::Result<()> {
    let (running, ended): (Vec<_>, Vec<_>) =
        JobFile::read_all(folder).into_iter().partition(JobFile::is_running);
    ended.iter().rev().skip(MAX_ENDED).for_each(|file| file.delete(folder));
    let end_ms = Some(clock::since_boot_ms());
    let mut own = running.into_iter().filter(|file| file.job == job);
    own.try_for_each(|file| JobFile { end_ms, ..file }.write(folder))
}

fn variable(name: &str) -> String {
    env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned()
}

/// Slurm writes `(null)` for what a job does not have.
fn text(name: &str) -> Option<String> {
    let value = truncate(&variable(name), JOB_TEXT_BYTES).to_owned();
    Some(value).filter(|value| !["", "(null)"].contains(&value.as_str()))
}

/// Slurm's numbers are not defined where MIG devices and whole GPUs mix, so UUIDs go first.
fn gpus(numbers: &str, visible: &str) -> Vec<String> {
    let [numbers, visible] = [numbers, visible]
        .map(|list| Vec::from_iter(list.split(',').map(str::trim).filter(|item| !item.is_empty())));
    let is_uuid = |name: &&str| name.starts_with("MIG-") || name.starts_with("GPU-");
    let name = |(at, number): (usize, &&str)| {
        let uuid =
            visible.get(at).copied().filter(|it| visible.len() == numbers.len() && is_uuid(it));
        truncate(uuid.unwrap_or(number), JOB_TEXT_BYTES).to_owned()
    };
    numbers.iter().take(GPUS_PER_NODE).enumerate().map(name).collect()
}

fn numbering() -> Numbering {
    let slurm_conf =
        env::var_os("SLURM_CONF").map_or("/etc/slurm/slurm.conf".into(), PathBuf::from);
    let node = text("SLURMD_NODENAME").unwrap_or_else(hostname);
    let mut numbering = Numbering::read(&slurm_conf, &node).unwrap_or_else(|error| {
        note(&escape(&format!("warning: gpuinv numbers the GPUs by their addresses: {error:#}")));
        Numbering::default()
    });
    for file in numbering.listed.iter_mut().flatten() {
        if let Some(name) = usual_name(file) {
            *file = name;
        }
    }
    numbering
}

/// gres.conf may name a link to a device file, or a card in place of its render node.
fn usual_name(file: &str) -> Option<String> {
    let path = fs::canonicalize(file).ok()?;
    let name = path.file_name()?.to_str()?;
    if !name.starts_with("card") {
        return Some(name.to_owned());
    }
    let siblings = fs::read_dir(format!("/sys/class/drm/{name}/device/drm")).ok()?.flatten();
    siblings
        .filter_map(|entry| entry.file_name().into_string().ok())
        .find(|it| it.starts_with("render"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_uuid_takes_the_place_of_its_number() {
        assert_eq!(gpus("0,5", "0,MIG-a"), ["0", "MIG-a"]);
        assert_eq!(gpus("2, 3", "0,1"), ["2", "3"]);
        assert_eq!(gpus("2,3", "GPU-a"), ["2", "3"]);
        assert_eq!(gpus("", "NoDevFiles"), [""; 0]);
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_variables_give_a_bounded_list(numbers in "[0-9, MIGé-]{0,900}", visible: String) {
            let gpus = gpus(&numbers, &visible);
            prop_assert!(gpus.len() <= GPUS_PER_NODE);
            prop_assert!(gpus.iter().all(|gpu| (1..=JOB_TEXT_BYTES).contains(&gpu.len())));
        }
    }
}
