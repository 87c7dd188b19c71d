//! How `gpuinv up` tells this user's other commands where it listens.

use std::{
    fs::{self, File, TryLockError},
    io::{Read, Write},
    path::PathBuf,
};

use gpuinv_proto::ServerUrl;
use gpuinv_terminal::program::data_home;

fn path() -> Option<PathBuf> {
    Some(data_home()?.join("up.address"))
}

/// The announcement holds while the file stays open, so it cannot outlive its server. `None` if it
/// cannot be written, or another `up` has made one.
pub(crate) fn announce(server: &ServerUrl) -> Option<File> {
    let path = path()?;
    fs::create_dir_all(path.parent()?).ok()?;
    let mut file = File::options().create(true).append(true).open(path).ok()?;
    file.try_lock().ok()?;
    file.set_len(0).ok()?;
    writeln!(file, "{server}").ok()?;
    Some(file)
}

pub(crate) fn announced() -> Option<ServerUrl> {
    let file = File::open(path()?).ok()?;
    let Err(TryLockError::WouldBlock) = file.try_lock_shared() else { return None };
    let mut address = String::new();
    file.take(1024).read_to_string(&mut address).ok()?;
    address.parse().ok()
}
