//! Who runs the processes that a driver lists.

use std::{collections::BTreeMap, path::Path};

use super::small_files::{entry, read};
use crate::observations::ProcessOwner;

/// Looks up each process's name, user and cgroup. The name comes from `comm`, because `cmdline` can
/// hold secrets, and blocks if the process is stuck in the driver.
pub(crate) fn owners(root: &Path, pids: &[u32]) -> BTreeMap<u32, ProcessOwner> {
    let owner = |&pid: &u32| {
        let file = |name: &str| read(root.join(format!("proc/{pid}/{name}")));
        let uid =
            |status: String| entry(&status, "Uid", ':')?.split_whitespace().next()?.parse().ok();
        let user =
            file("status").and_then(uid).map(|uid| user_name(root, uid).unwrap_or(uid.to_string()));
        (pid, ProcessOwner { name: file("comm"), user, cgroup: file("cgroup"), slurm_job_id: None })
    };
    pids.iter().map(owner).collect()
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
