//! Who runs the processes that a driver lists, and which Slurm jobs have steps here.

use std::{collections::BTreeMap, path::Path};

use super::small_files::{entry, list, read};
use crate::observations::{ProcessOwner, cgroup};

/// A limit on the walk up from a process, whose parents can change meanwhile.
const MAX_ANCESTORS: usize = 64;

/// Looks up each process's name, user and cgroup. The name comes from `comm`, because `cmdline` can
/// hold secrets, and blocks if the process is stuck in the driver.
pub(crate) fn owners(root: &Path, pids: &[u32]) -> BTreeMap<u32, ProcessOwner> {
    let owner = |&pid: &u32| {
        let file = |name| read_file(root, pid, name);
        let uid = file("status").and_then(|status| first_number(&status, "Uid"));
        let user = uid.map(|uid| user_name(root, uid).unwrap_or(uid.to_string()));
        let cgroup = file("cgroup");
        let slurm_job_id = cgroup.as_deref().and_then(cgroup::sluid).and_then(|_| {
            job_of_step_daemon(root, pid).or_else(|| job_in_environment(&file("environ")?))
        });
        (pid, ProcessOwner { name: file("comm"), user, cgroup, slurm_job_id })
    };
    pids.iter().map(owner).collect()
}

fn read_file(root: &Path, pid: u32, name: &str) -> Option<String> {
    read(root.join(format!("proc/{pid}/{name}")))
}

fn first_number(status: &str, key: &str) -> Option<u32> {
    entry(status, key, ':')?.split_whitespace().next()?.parse().ok()
}

/// A step of a Slurm job that runs on this node.
pub(crate) struct SlurmStep {
    pub job: u32,
    /// It ends only with its job.
    pub is_lasting: bool,
}

/// Reads the titles of all slurmstepd processes.
pub(crate) fn slurm_steps(root: &Path) -> Vec<SlurmStep> {
    let step = |pid: u32| {
        read_file(root, pid, "comm").filter(|name| name == "slurmstepd")?;
        read_file(root, pid, "status").filter(|status| is_step_daemon(status))?;
        let title = read_file(root, pid, "cmdline")?;
        let is_lasting = [".batch", ".extern", ".interactive"].iter().any(|it| title.contains(it));
        Some(SlurmStep { job: job_in_title(&title)?, is_lasting })
    };
    list(root.join("proc")).iter().filter_map(|name| step(name.parse().ok()?)).collect()
}

/// Only one that root owns counts, because any program can take that name.
fn is_step_daemon(status: &str) -> bool {
    entry(status, "Name", ':') == Some("slurmstepd") && first_number(status, "Uid") == Some(0)
}

/// Finds the job in the title of the slurmstepd that started a process.
fn job_of_step_daemon(root: &Path, mut pid: u32) -> Option<u32> {
    for _ in 0..MAX_ANCESTORS {
        let status = read_file(root, pid, "status")?;
        if is_step_daemon(&status) {
            return job_in_title(&read_file(root, pid, "cmdline")?);
        }
        pid = first_number(&status, "PPid")?;
    }
    None
}

/// Reads a title such as `slurmstepd: [4711.batch]`.
fn job_in_title(title: &str) -> Option<u32> {
    title.strip_prefix("slurmstepd: [")?.split(['.', ']']).next()?.parse().ok()
}

fn job_in_environment(environment: &str) -> Option<u32> {
    environment
        .split('\0')
        .find_map(|variable| variable.strip_prefix("SLURM_JOB_ID="))?
        .parse()
        .ok()
}

/// Looks up a user's name. Under `--sysroot` it reads that root's `passwd`, because this system's
/// user database would give wrong names.
fn user_name(root: &Path, uid: u32) -> Option<String> {
    if root == Path::new("/") {
        return Some(uzers::get_user_by_uid(uid)?.name().to_string_lossy().into_owned());
    }
    read(root.join("etc/passwd"))?.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(uid)).then(|| name.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_job_id_is_found_whatever_surrounds_it(id: u32, noise in "[^\0]{0,20}") {
            prop_assert_eq!(job_in_title(&format!("slurmstepd: [{id}.{noise}]\0\0")), Some(id));
            let environment = format!("X={noise}\0OLD_SLURM_JOB_ID=1\0SLURM_JOB_ID={id}\0");
            prop_assert_eq!(job_in_environment(&environment), Some(id));
        }
    }
}
