//! The folder in which an agent keeps its spool and the little else that outlives it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use clap::Args;
use gpuinv_terminal::{escape, program::data_home};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tracing::{debug, warn};

use crate::credential;

#[derive(Args, Clone, Debug)]
pub(crate) struct StateOptions {
    /// Where the agent keeps unsent data [default: ~/.local/share/gpuinv/agent]
    #[arg(long, env = "GPUINV_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

impl StateOptions {
    pub(crate) fn path(&self) -> anyhow::Result<PathBuf> {
        let default = || Some(data_home()?.join("agent"));
        self.state_dir
            .clone()
            .or_else(default)
            .context("this user has no home folder; give --state-dir")
    }
}

const INSTALLATION_FILE: &str = "installation.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct Installation {
    node: String,
    pub instance: u64,
}

/// A state folder that no other agent is using.
pub(crate) struct StateDir {
    path: PathBuf,
    _lock: Option<File>,
}

impl StateDir {
    /// A full or read-only disk is the node's trouble and must not silence it. Any other failure is a
    /// mistake in the set-up, and stops the agent.
    pub(crate) fn claim(path: PathBuf) -> anyhow::Result<Self> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.join("spool"))?;
            File::create(path.join("lock"))
        };
        let shown = path.display();
        let lock = match create() {
            Ok(lock) if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) => {
                bail!(
                    "another agent is using {shown}; stop it, or give this one its own --state-dir"
                )
            }
            Ok(lock) => Some(lock),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::StorageFull | ErrorKind::ReadOnlyFilesystem
                ) =>
            {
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

    /// Who this folder belongs to. What another node left in it, as in a cloned image, is set aside.
    pub(crate) fn installation(&self, node: &str) -> Installation {
        match self.load::<Option<Installation>>(INSTALLATION_FILE) {
            Some(known) if known.node == node => return known,
            Some(other) => {
                // It speaks for that node alone, and is of no use here.
                let _ = fs::rename(
                    self.path.join(credential::FILE),
                    self.path.join(format!("credential-{:016x}", other.instance)),
                );
                let (spool, aside) = (
                    self.path.join("spool"),
                    self.path.join(format!("spool-{:016x}", other.instance)),
                );
                if fs::rename(&spool, &aside).and_then(|()| fs::create_dir(spool)).is_ok() {
                    warn!(
                        "this state folder was {}'s; its unsent data is set aside in {}",
                        escape(&other.node),
                        aside.display()
                    );
                }
            }
            None => {}
        }
        let new = Installation { node: node.to_owned(), instance: fastrand::u64(1..) };
        self.save(INSTALLATION_FILE, &new);
        new
    }

    /// The default if the file is absent or damaged.
    pub(crate) fn load<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let bytes = fs::read(self.path.join(name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    /// The agent goes on without what it cannot save; the spool has already warned of the disk.
    pub(crate) fn save(&self, name: &str, value: &impl Serialize) {
        let saved = serde_json::to_vec(value).map_err(io::Error::from);
        if let Err(error) = saved.and_then(|bytes| replace(&self.path.join(name), &bytes)) {
            debug!("cannot save {name}: {error}");
        }
    }
}

/// Leaves the old content or the new, never a part. A file that is there keeps its permissions.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let unfinished = path.with_added_extension("unfinished");
    // One that a crash left behind.
    let _ = fs::remove_file(&unfinished);
    let write = || {
        let mut file = File::create_new(&unfinished)?;
        if let Ok(old) = fs::metadata(path) {
            file.set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(&unfinished, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&unfinished)))
}
