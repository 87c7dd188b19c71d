//! The addresses and token that `login` and a running `up` leave for this user's later commands.
//!
//! Each file has the servers on its first line, and the token, if any, on its second.

use std::{
    fs::{File, TryLockError},
    io::Read,
    path::PathBuf,
};

use anyhow::Context;
use gpuinv_program::{data_home, write_secret};
use gpuinv_proto::{Access, Token};

const UP_FILE: &str = "up.access";
const LOGIN_FILE: &str = "login";
const MAX_FILE: u64 = 64 << 10;

/// A running `up` comes before a login.
pub fn accesses() -> impl Iterator<Item = Access> {
    announced().into_iter().chain(open(LOGIN_FILE).and_then(read))
}

pub fn save_login(access: &Access) -> anyhow::Result<PathBuf> {
    save(LOGIN_FILE, access)
}

/// Saves the access to a running `gpuinv up`. It counts while the returned file stays open and locked.
/// `None` if the file cannot be written, or another `up` holds it.
pub fn announce(access: &Access) -> Option<File> {
    if announced().is_some() {
        return None;
    }
    let file = File::open(save(UP_FILE, access).ok()?).ok()?;
    file.lock().ok().map(|()| file)
}

fn announced() -> Option<Access> {
    let is_held = |file: &File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    open(UP_FILE).filter(is_held).and_then(read)
}

fn save(name: &str, access: &Access) -> anyhow::Result<PathBuf> {
    let path = data_home().context("this user has no home folder; set XDG_DATA_HOME")?.join(name);
    let text =
        format!("{access}\n{}\n", access.token.as_ref().map(Token::reveal).unwrap_or_default());
    write_secret(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn open(name: &str) -> Option<File> {
    File::open(data_home()?.join(name)).ok()
}

fn read(file: File) -> Option<Access> {
    let mut text = String::new();
    file.take(MAX_FILE).read_to_string(&mut text).ok()?;
    let (servers, token) = text.split_once('\n')?;
    let servers = servers.split(',').map(|server| server.parse().ok()).collect::<Option<_>>()?;
    Some(Access::new(servers, token.parse().ok()))
}
