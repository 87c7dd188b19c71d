//! The state folder, which holds everything that survives a restart of the agent.
//!
//! | Entry | Content |
//! | --- | --- |
//! | `lock` | locked while an agent runs |
//! | `control.sock` | the control socket |
//! | `installation.json` | the node's names, its machine and a random number: see [`Installation`] |
//! | `credential` | the node's secret |
//! | `spool/`, `runs/` | the spool's segments and manifests |
//! | `faults.json` | the state of fault deduplication |
//! | `job-ID.json` | a Slurm job: see `job_files` |
//! | `gpus.binpb` | the GPUs that were seen in this boot: see `vanished_gpus` |
//! | `pause.json`, `paused-until.json` | the current pause |
//! | `set-aside-HASH/` | the installation and credential of an earlier node name, and its spool if that was another machine's |

pub(crate) mod default_dir;
mod options;

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::bail;
use gpuinv_model::limits;
use gpuinv_program::{replace_file, write_secret};
use gpuinv_proto::Token;
use gpuinv_terminal::escape;
pub(crate) use options::StateOptions;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tracing::{debug, info, warn};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    report::{
        credential,
        spool::{MANIFESTS_FOLDER, SEGMENTS_FOLDER},
    },
    sources::sysfs,
};

pub(crate) const INSTALLATION_FILE: &str = "installation.json";
/// What belongs to a node's name.
const IDENTITY: [&str; 2] = [credential::FILE, INSTALLATION_FILE];
const IDENTITY_AND_SPOOL: [&str; 4] =
    [INSTALLATION_FILE, credential::FILE, SEGMENTS_FOLDER, MANIFESTS_FOLDER];

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Installation {
    pub node: String,
    instance: u64,
    /// See [`machine_id`].
    #[serde(default)]
    machine: Option<u64>,
    /// The names under which the spool may have been written, oldest first.
    #[serde(default)]
    pub former_nodes: Vec<String>,
}

/// Tells a renamed machine from a copy of its disk. Without an id of the hardware it lasts for one boot.
pub(crate) fn machine_id(sysroot: &Path) -> Option<u64> {
    let of_hardware = Some(sysfs::hardware_id(sysroot)).filter(|id| !id.is_empty());
    Some(xxh3_64(of_hardware.or_else(|| sysfs::boot_id(sysroot))?.as_bytes()))
}

impl Installation {
    pub(crate) fn new(node: &str) -> Self {
        Self {
            node: node.to_owned(),
            instance: fastrand::u64(1..),
            machine: None,
            former_nodes: Vec::new(),
        }
    }

    fn is_on(&self, machine: Option<u64>) -> bool {
        machine.is_some() && self.machine == machine
    }

    /// Identifies this installation in this boot. A copy of the folder on another machine gets
    /// another value, because boot ids differ.
    pub(crate) fn instance(&self, boot_id: Option<&str>) -> u64 {
        self.instance ^ xxh3_64(boot_id.unwrap_or_default().as_bytes())
    }

    /// Identifies this installation on this machine, across reboots. It is never 0.
    pub(crate) fn id(&self, hardware_id: &str) -> u64 {
        (self.instance ^ xxh3_64(hardware_id.as_bytes())).max(1)
    }
}

pub(crate) fn set_aside_folder(state: &Path, node: &str) -> PathBuf {
    state.join(format!("set-aside-{:016x}", xxh3_64(node.as_bytes())))
}

fn move_entries(names: &[&str], from: &Path, to: &Path) {
    for name in names.iter().filter(|name| from.join(name).exists()) {
        if let Err(error) =
            fs::create_dir_all(to).and_then(|()| fs::rename(from.join(name), to.join(name)))
        {
            warn!("cannot move {name} to {}: {error}", to.display());
        }
    }
}

/// A state folder that no other agent is using.
pub(crate) struct StateDir {
    path: PathBuf,
    _lock: Option<File>,
}

impl StateDir {
    /// Creates and locks the folder.
    ///
    /// A full or read-only disk only causes a warning, so that the node still reports. Any other
    /// error is a configuration mistake, and stops the agent.
    pub(crate) fn claim(path: PathBuf) -> anyhow::Result<Self> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.join(SEGMENTS_FOLDER))?;
            File::create(path.join("lock"))
        };
        let shown = path.display();
        let lock = match create() {
            Ok(lock) if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) => {
                bail!(
                    "another agent is using {shown}; stop it, or give this one its own --state-dir"
                )
            }
            Ok(lock) => {
                remove_unfinished_files(&path);
                remove_unfinished_files(&path.join(SEGMENTS_FOLDER));
                Some(lock)
            }
            Err(error) if is_full_or_read_only(&error) => {
                warn!("cannot write to {shown}: {error}; name another folder with --state-dir");
                None
            }
            Err(error) => {
                bail!("cannot write to {shown}: {error}; name another folder with --state-dir")
            }
        };
        Ok(Self { path, _lock: lock })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the installation of `node`, or a new one.
    ///
    /// If the folder belongs to another node name, that node's files are set aside, and restored if the
    /// name is used again. A machine that was only renamed keeps its spool. A cloned image does not.
    pub(crate) fn installation(&self, node: &str, machine: Option<u64>) -> Installation {
        let known = || self.load::<Option<Installation>>(INSTALLATION_FILE);
        let aside = |node: &str| set_aside_folder(&self.path, node);
        let mut inherited = None;
        if let Some(mut other) = known().filter(|other| other.node != node) {
            let is_renamed = other.is_on(machine);
            let entries = if is_renamed { &IDENTITY[..] } else { &IDENTITY_AND_SPOOL };
            move_entries(entries, &self.path, &aside(&other.node));
            move_entries(entries, &aside(node), &self.path);
            // If this fails, the spool reports the error at the first tick.
            let _ = fs::create_dir(self.path.join(SEGMENTS_FOLDER));
            let old = escape(&other.node);
            if is_renamed {
                info!("this machine was {old}; what it has not sent is sent under its new name");
                other.former_nodes.retain(|name| name != node);
                other.former_nodes.push(other.node.clone());
                let extra = other.former_nodes.len().saturating_sub(limits::FORMER_NAMES);
                inherited = Some(other.former_nodes.split_off(extra));
            } else {
                let folder = aside(&other.node);
                warn!(
                    "this state folder was {old}'s; what it held is set aside in {}",
                    folder.display()
                );
            }
        }
        let own =
            known().filter(|known| known.node == node).unwrap_or_else(|| Installation::new(node));
        Installation { machine, former_nodes: inherited.unwrap_or(own.former_nodes), ..own }
    }

    /// Saves the installation and the secret, which a later run needs to be the same node. Returns
    /// whether both are on disk.
    pub(crate) fn save_identity(
        &self,
        installation: &Installation,
        secret: Option<&Token>,
    ) -> bool {
        let is_saved =
            || self.load::<Option<Installation>>(INSTALLATION_FILE).as_ref() == Some(installation);
        if !is_saved() {
            self.save(INSTALLATION_FILE, installation);
        }
        let file = self.path.join(credential::FILE);
        let is_kept = |secret: &Token| {
            Token::read(&file).as_ref() == Ok(secret)
                || write_secret(&file, &secret.reveal()).is_ok()
        };
        secret.is_none_or(is_kept) && is_saved()
    }

    /// Reads a JSON file. Returns the default value if the file is absent or damaged.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let bytes = fs::read(self.path.join(name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// Writes a JSON file. A failure is only logged: the spool already warns about a failing disk.
    pub(crate) fn save(&self, name: &str, value: &impl Serialize) {
        let saved = serde_json::to_vec(value).map_err(io::Error::from);
        if let Err(error) = saved.and_then(|bytes| replace_file(&self.path.join(name), bytes, None))
        {
            debug!("cannot save {name}: {error}");
        }
    }
}

/// Removes the temporary files that `replace_file` left when an earlier run crashed.
fn remove_unfinished_files(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(".gpuinv") && name.ends_with(".unfinished") {
            // If this fails, the next run tries again.
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn is_full_or_read_only(error: &io::Error) -> bool {
    use ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem)
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn temporary_files_from_a_crash_are_removed_and_others_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(SEGMENTS_FOLDER)).unwrap();
        let names = [
            ".gpuinvAb12Cd.unfinished",
            "spool/.gpuinvAb12Cd.unfinished",
            ".gpuinv",
            "a.unfinished",
        ];
        let paths = names.map(|name| folder.path().join(name));
        paths.iter().for_each(|path| fs::write(path, "").unwrap());
        StateDir::claim(folder.path().into()).unwrap();
        assert_eq!(paths.map(|path| path.exists()), [false, false, true, true]);
    }

    #[test]
    fn a_used_up_quota_is_a_full_disk_and_a_closed_folder_is_not() {
        let errors = [Errno::NOSPC, Errno::DQUOT, Errno::ROFS, Errno::ACCESS];
        assert_eq!(
            errors.map(|errno| is_full_or_read_only(&errno.into())),
            [true, true, true, false]
        );
    }
}
