//! What the stand-ins leave for a test to see: a journal, and a device file that they hold open.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process,
    sync::{Mutex, PoisonError},
};

use crate::scenario;

pub(crate) const JOURNAL: &str = "journal";
pub(crate) const DEVICE: &str = "device";

static OPEN_DEVICE: Mutex<Option<File>> = Mutex::new(None);

/// Something that a stand-in did.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    /// The process that had loaded it.
    pub pid: u32,
    /// `nvml init`, `nvml open BUS_ID`, `opencl list LIBRARY`, `opencl context`, `hang` or `sigterm`.
    pub text: String,
}

pub(crate) fn note(text: &str) {
    let line = format!("{} {text}\n", process::id());
    // The test may have ended and taken the folder with it.
    let journal = File::options().append(true).open(scenario::folder().join(JOURNAL));
    let _ = journal.and_then(|mut journal| journal.write_all(line.as_bytes()));
}

pub(crate) fn notes(folder: &Path) -> Vec<Note> {
    let note = |line: &str| {
        let (pid, text) = line.strip_suffix('\n')?.split_once(' ')?;
        Some(Note { pid: pid.parse().ok()?, text: text.to_owned() })
    };
    let journal = fs::read_to_string(folder.join(JOURNAL)).unwrap_or_default();
    journal.split_inclusive('\n').filter_map(note).collect()
}

/// Opens and locks the device file. The lock lets a test see that the file is open.
pub(crate) fn open_device() {
    let device = File::open(scenario::folder().join(DEVICE)).ok();
    *OPEN_DEVICE.lock().unwrap_or_else(PoisonError::into_inner) =
        device.filter(|device| device.lock_shared().is_ok());
}

pub(crate) fn device_is_open(folder: &Path) -> bool {
    let probe = |device: File| device.try_lock().map(|()| device.unlock()).is_err();
    File::open(folder.join(DEVICE)).is_ok_and(probe)
}
