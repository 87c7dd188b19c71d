//! Where a program keeps its files, and how it writes them.

use std::{
    env,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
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
    replace_file(path, text, Some(0o600))
}

/// Replaces a file atomically: after a crash it has the old content or the new.
///
/// Without a `mode`, an existing file keeps its permissions, and a new one follows the umask.
/// A crash can leave a temporary file named `.gpuinv*.unfinished` in the same folder.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>, mode: Option<u32>) -> io::Result<()> {
    let folder = folder_of(path);
    let permissions =
        mode.map(Permissions::from_mode).or_else(|| Some(fs::metadata(path).ok()?.permissions()));
    let initial_mode = if permissions.is_some() { 0o600 } else { 0o666 };
    // Programs that read a whole folder skip a name that starts with a dot.
    let mut unfinished = tempfile::Builder::new()
        .prefix(".gpuinv")
        .suffix(".unfinished")
        .permissions(Permissions::from_mode(initial_mode))
        .tempfile_in(folder)?;
    unfinished.write_all(content.as_ref())?;
    if let Some(permissions) = permissions {
        unfinished.as_file().set_permissions(permissions)?;
    }
    unfinished.as_file().sync_all()?;
    unfinished.persist(path)?;
    sync_folder(folder)
}

/// Makes a rename survive a power cut, where the file system and this user's permissions allow it.
fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        result => result,
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_gets_the_given_mode_or_keeps_its_own_or_follows_the_umask() {
        let folder = tempfile::tempdir().unwrap();
        let [plain, path] = ["plain", "replaced"].map(|name| folder.path().join(name));
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        fs::write(&plain, "").unwrap();
        replace_file(&path, "first", None).unwrap();
        assert_eq!(mode(&path), mode(&plain));

        replace_file(&path, "second", Some(0o604)).unwrap();
        replace_file(&path, [0xff], None).unwrap();
        assert_eq!((mode(&path), fs::read(&path).unwrap()), (0o604, vec![0xff]));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
    }
}
