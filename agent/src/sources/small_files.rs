//! Reads the kernel's small files, any of which may be absent, unreadable or not UTF-8.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

/// Only this much of a file is read. The values that we need come far earlier.
const MAX_BYTES: u64 = 64 << 10;

pub(super) fn try_read(path: impl AsRef<Path>) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(256);
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

pub(super) fn read(path: impl AsRef<Path>) -> Option<String> {
    try_read(path).ok().filter(|text| !text.is_empty())
}

/// The last part of a link's target, which need not exist.
pub(super) fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_string_lossy().into_owned())
}

/// Sorted names of a folder's entries.
pub(super) fn try_list(folder: impl AsRef<Path>) -> io::Result<Vec<String>> {
    let entries = fs::read_dir(folder)?.flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

pub(super) fn list(folder: impl AsRef<Path>) -> Vec<String> {
    try_list(folder).unwrap_or_default()
}

/// The value on the first line that reads `key`, `separator`, value.
pub(super) fn entry<'a>(text: &'a str, key: &str, separator: char) -> Option<&'a str> {
    let mut entries = text.lines().filter_map(|line| line.split_once(separator));
    entries.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}
