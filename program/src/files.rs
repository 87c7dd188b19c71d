//! Where a program keeps its files, and how it writes them.

use std::{
    env,
    fs::{DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// Where this user's gpuinv data goes unless a flag says otherwise.
pub fn data_home() -> Option<PathBuf> {
    let xdg = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(xdg.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("gpuinv"))
}

/// Writes a file that only this user can read, and makes its folder if need be.
pub fn write_secret(path: &Path, text: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder_of(path))?;
    replace_file(path, text, 0o600)
}

/// Writes a file whole or not at all.
pub fn replace_file(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let folder = folder_of(path);
    // Programs that read a whole folder pass over a name that starts with a dot.
    let mut unfinished = tempfile::Builder::new().prefix(".gpuinv").tempfile_in(folder)?;
    unfinished.write_all(text.as_bytes())?;
    unfinished.as_file().set_permissions(Permissions::from_mode(mode))?;
    unfinished.as_file().sync_all()?;
    unfinished.persist(path)?;
    File::open(folder)?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
