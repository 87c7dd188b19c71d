//! Chooses the default state folder. Several nodes may share one home folder, as on NFS.
//!
//! The first node gets `agent`. Each other node gets `agent-NODE` next to it.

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
    state::{INSTALLATION_FILE, Installation, move_installation, set_aside_folder},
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

fn owner(folder: &Path) -> Option<String> {
    let bytes = fs::read(folder.join(INSTALLATION_FILE)).ok()?;
    Some(serde_json::from_slice::<Installation>(&bytes).ok()?.node)
}

/// Returns the folder that `node` owns or would get. `first` is the path of `agent`.
pub(crate) fn find(first: &Path, node: &str) -> PathBuf {
    let own = beside(first, node);
    if own.exists() || owner(first).is_some_and(|owner| owner != node) { own } else { first.into() }
}

/// Like [`find`], but also reserves the folder. If nodes start together, only one gets `first`.
pub(crate) fn reserve(first: &Path, node: &str) -> PathBuf {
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
            move_installation(&aside, &folder);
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
    let prefix = beside(first, "");
    let entries = first.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let folders = entries.map(|entry| entry.path()).filter(|path| {
        let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
        path == first || bytes(path).starts_with(&bytes(&prefix))
    });
    match &folders.filter(|folder| control::is_listening(folder)).collect::<Vec<_>>()[..] {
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
        let start = |node: &String| Some(reserve(&first, node)).filter(|it| create(it).is_ok());
        let folders: Vec<_> = thread::scope(|scope| {
            let starts: Vec<_> = nodes.iter().map(|node| scope.spawn(|| start(node))).collect();
            starts.into_iter().map(|start| start.join().unwrap().unwrap()).collect()
        });
        assert!(folders.contains(&first) && BTreeSet::from_iter(&folders).len() == 8);
        assert_eq!(Vec::from_iter(nodes.iter().map(|node| reserve(&first, node))), folders);
    }

    #[test]
    fn what_another_node_has_set_aside_is_found() {
        let home = tempfile::tempdir().unwrap();
        let first = reserve(&home.path().join("agent"), "a");
        install(&set_aside_folder(&first, "b"), "b").unwrap();
        assert_eq!(owner(&reserve(&first, "b")).as_deref(), Some("b"));
        assert_eq!(owner(&first).as_deref(), Some("a"));
    }
}
