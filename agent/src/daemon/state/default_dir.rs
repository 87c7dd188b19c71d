//! Chooses the default state folder. Several nodes may share one home folder, as on NFS.
//!
//! The first node gets `agent`. Each other node gets `agent-NODE` next to it. A machine that is
//! renamed keeps its folder.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::bail;
use gpuinv_model::text::truncate;
use gpuinv_terminal::escape;
use tracing::info;
use xxhash_rust::xxh3::xxh3_64;

use crate::daemon::{
    control,
    state::{IDENTITY_AND_SPOOL, INSTALLATION_FILE, Installation, move_entries, set_aside_folder},
};

/// A file name is limited to 255 bytes, so a longer node name is cut and gets a hash.
const MAX_NAME_BYTES: usize = 200;

fn beside(first: &Path, node: &str) -> PathBuf {
    let mut path = first.as_os_str().to_owned();
    path.push(format!("-{}", truncate(node, MAX_NAME_BYTES)));
    if node.len() > MAX_NAME_BYTES {
        path.push(format!("-{:016x}", xxh3_64(node.as_bytes())));
    }
    path.into()
}

fn installation(folder: &Path) -> Option<Installation> {
    serde_json::from_slice(&fs::read(folder.join(INSTALLATION_FILE)).ok()?).ok()
}

fn owner(folder: &Path) -> Option<String> {
    Some(installation(folder)?.node)
}

/// The folders of all nodes.
fn folders(first: &Path) -> impl Iterator<Item = PathBuf> {
    let prefix = beside(first, "");
    let entries = first.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    entries.map(|entry| entry.path()).filter(move |path| {
        let bytes = path.as_os_str().as_encoded_bytes();
        path == first || bytes.starts_with(prefix.as_os_str().as_encoded_bytes())
    })
}

/// Returns the folder that `node` owns or would get. `first` is the path of `agent`.
pub(crate) fn find(first: &Path, node: &str) -> PathBuf {
    let own = beside(first, node);
    match owner(first) {
        _ if own.exists() && owner(&own).is_none_or(|owner| owner == node) => own,
        Some(other) if other != node => {
            folders(first).find(|it| owner(it).is_some_and(|owner| owner == node)).unwrap_or(own)
        }
        _ => first.into(),
    }
}

/// Like [`find`], but also reserves the folder. If nodes start together, only one gets `first`.
pub(crate) fn reserve(first: &Path, node: &str, machine: Option<u64>) -> PathBuf {
    let was_this_machines = |folder: &PathBuf| {
        installation(folder).is_some_and(|it| it.is_on(machine)) && !control::is_listening(folder)
    };
    if !find(first, node).exists()
        && let Some(folder) = folders(first).find(was_this_machines)
    {
        return folder;
    }
    if find(first, node) == first && !first.join(INSTALLATION_FILE).exists() {
        // This fails if another node was faster, or if the folder cannot be written.
        // `StateDir::claim` reports the second case.
        let _ = install(first, node);
    }
    let folder = find(first, node);
    if folder != first && !folder.exists() {
        info!(
            "{}: this state folder was {}'s first, so this node uses {}",
            first.display(),
            escape(&owner(first).unwrap_or_default()),
            folder.display()
        );
        let aside = set_aside_folder(first, node);
        if aside.exists() && create(&folder).is_ok() {
            move_entries(&IDENTITY_AND_SPOOL, &aside, &folder);
        }
    }
    folder
}

fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Writes the installation file unless it exists. Creating a hard link is atomic and succeeds for
/// only one caller, also on NFS.
fn install(folder: &Path, node: &str) -> io::Result<()> {
    create(folder)?;
    let draft = folder.join(format!("{:016x}.unfinished", fastrand::u64(..)));
    let linked = fs::write(&draft, serde_json::to_vec(&Installation::new(node))?)
        .and_then(|()| fs::hard_link(&draft, folder.join(INSTALLATION_FILE)));
    fs::remove_file(draft).and(linked)
}

/// Finds the folder of the agent that runs on this machine, whatever its `--name` is. In a shared
/// folder, a socket accepts connections only on the machine that listens on it.
pub(crate) fn find_running_agent(first: &Path, hostname: &str) -> anyhow::Result<PathBuf> {
    let likely = find(first, hostname);
    if control::is_listening(&likely) {
        return Ok(likely);
    }
    match &Vec::from_iter(folders(first).filter(|folder| control::is_listening(folder)))[..] {
        [] => Ok(likely),
        [only] => Ok(only.clone()),
        [one, other, ..] => bail!(
            "agents run in {} and in {}; choose one with --state-dir",
            one.display(),
            other.display()
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, thread};

    use super::*;

    #[test]
    fn nodes_that_start_together_get_a_folder_each_and_keep_it() {
        let home = tempfile::tempdir().unwrap();
        let first = home.path().join("agent");
        let nodes: Vec<_> = (0..8).map(|n| format!("{}{n}", "n".repeat(n * 36))).collect();
        let start =
            |node: &String| Some(reserve(&first, node, None)).filter(|it| create(it).is_ok());
        let folders: Vec<_> = thread::scope(|scope| {
            let starts: Vec<_> = nodes.iter().map(|node| scope.spawn(|| start(node))).collect();
            starts.into_iter().map(|start| start.join().unwrap().unwrap()).collect()
        });
        assert!(folders.contains(&first) && BTreeSet::from_iter(&folders).len() == 8);
        assert_eq!(Vec::from_iter(nodes.iter().map(|node| reserve(&first, node, None))), folders);
    }

    #[test]
    fn what_another_node_has_set_aside_is_found() {
        let home = tempfile::tempdir().unwrap();
        let first = reserve(&home.path().join("agent"), "a", None);
        install(&set_aside_folder(&first, "b"), "b").unwrap();
        assert_eq!(owner(&reserve(&first, "b", None)).as_deref(), Some("b"));
        assert_eq!(owner(&first).as_deref(), Some("a"));
    }
}
