//! Writing a file so that a crash cannot leave half of it.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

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
