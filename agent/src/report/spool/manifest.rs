//! The manifest: a small file for each run, with the run's segments, last message and clock.
//!
//! Manifests have their own folder, so that they still show what is missing when segments are
//! truncated, deleted or unreadable. The parent module describes the format.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use crate::clock::{self, RunClock};

/// The stored value of a time that was never measured.
const UNKNOWN: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Manifest {
    pub run: u64,
    pub first_segment: u64,
    pub last_segment: u64,
    pub last_sequence: u64,
    pub last_time_ms: i64,
    pub boot: u64,
    /// When the machine booted, by the clock that stamped the run's messages.
    pub boot_time_ms: i64,
    /// When the machine booted, by the wall clock at the last message, and by the server's clock.
    pub wall_boot_time_ms: i64,
    pub server_boot_time_ms: Option<i64>,
}

impl Manifest {
    fn encode(&self) -> Vec<u8> {
        let numbers = [
            self.run,
            self.first_segment,
            self.last_segment,
            self.last_sequence,
            self.last_time_ms as u64,
            self.boot,
            self.boot_time_ms as u64,
            self.wall_boot_time_ms as u64,
            self.server_boot_time_ms.unwrap_or(UNKNOWN) as u64,
        ];
        let mut bytes = numbers.map(u64::to_le_bytes).concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (body, crc) = bytes.split_last_chunk()?;
        if crc32fast::hash(body) != u32::from_le_bytes(*crc) {
            return None;
        }
        let mut numbers = body.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        Some(Self {
            run: numbers.next()?,
            first_segment: numbers.next()?,
            last_segment: numbers.next()?,
            last_sequence: numbers.next()?,
            last_time_ms: numbers.next()? as i64,
            boot: numbers.next()?,
            boot_time_ms: numbers.next()? as i64,
            wall_boot_time_ms: numbers.next()? as i64,
            server_boot_time_ms: Some(numbers.next()? as i64).filter(|&time| time != UNKNOWN),
        })
    }
}

/// The offsets to add to this run's clock, and to the wall clock, to get the server's time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Offsets {
    pub run_ms: i64,
    pub wall_ms: i64,
}

pub(super) struct Manifests {
    folder: Option<PathBuf>,
    /// Oldest first.
    pub earlier: Vec<Manifest>,
    pub current: Manifest,
    file: Option<File>,
}

impl Manifests {
    /// Loads the earlier manifests, and starts the current one. Its segments are numbered from
    /// `first_segment`, or after those of all earlier runs if that is higher.
    pub(super) fn open(
        folder: Option<PathBuf>,
        run: u64,
        first_segment: u64,
        clock: RunClock,
    ) -> Self {
        let entries = folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut earlier: Vec<_> = entries.filter_map(|entry| load(&entry.path())).collect();
        earlier.sort_by_key(|manifest| manifest.first_segment);
        let free = earlier.iter().map(|manifest| manifest.last_segment.saturating_add(1));
        let first_segment = free.fold(first_segment, u64::max);
        let current = Manifest {
            run,
            first_segment,
            last_segment: first_segment,
            last_sequence: 0,
            last_time_ms: 0,
            boot: clock::boot(),
            boot_time_ms: clock.boot_time_ms,
            wall_boot_time_ms: clock.boot_time_ms,
            server_boot_time_ms: None,
        };
        Self { folder, earlier, current, file: None }
    }

    /// Oldest first.
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Manifest> {
        self.earlier.iter().chain([&self.current])
    }

    /// Saves the current manifest. It is overwritten in place, which works on a full disk too.
    pub(super) fn save(&mut self, sync: bool) -> io::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                fs::create_dir_all(folder)?;
                let file = File::create(manifest_path(folder, self.current.run))?;
                super::sync_folder(folder);
                none.insert(file)
            }
        };
        self.current.wall_boot_time_ms = RunClock::start().boot_time_ms;
        file.write_all_at(&self.current.encode(), 0)?;
        if sync { file.sync_data() } else { Ok(()) }
    }

    pub(super) fn delete(&mut self, run: u64) {
        self.earlier.retain(|manifest| manifest.run != run);
        if let Some(folder) = &self.folder {
            // If this fails, a later run deletes the file.
            let _ = fs::remove_file(manifest_path(folder, run));
        }
    }

    pub(super) fn find_by_segment(&self, number: u64) -> Option<&Manifest> {
        self.all().rfind(|it| (it.first_segment..=it.last_segment).contains(&number))
    }

    /// The offset to add to a run's timestamps to get the server's time.
    ///
    /// All runs of one boot share the boot clock. So the best estimate of that boot's time corrects
    /// all of them.
    pub(super) fn clock_offset_ms(&self, run: u64, offsets: Offsets) -> i64 {
        let Some(of_run) = self.all().find(|manifest| manifest.run == run) else {
            return offsets.wall_ms;
        };
        let same_boot = || self.all().rev().filter(|manifest| manifest.boot == of_run.boot);
        let boot_time_ms = if of_run.boot == self.current.boot {
            self.current.boot_time_ms.saturating_add(offsets.run_ms)
        } else if let Some(measured) = same_boot().find_map(|it| it.server_boot_time_ms) {
            measured
        } else {
            same_boot().next().unwrap_or(of_run).wall_boot_time_ms.saturating_add(offsets.wall_ms)
        };
        boot_time_ms.saturating_sub(of_run.boot_time_ms)
    }
}

fn manifest_path(folder: &Path, run: u64) -> PathBuf {
    folder.join(format!("{run:016x}"))
}

/// Reads a manifest, and deletes it if it is damaged. Its segments can be sent without it.
fn load(path: &Path) -> Option<Manifest> {
    let manifest = Manifest::decode(&fs::read(path).ok()?);
    if manifest.is_none() {
        let _ = fs::remove_file(path);
    }
    manifest
}

#[cfg(test)]
mod tests {
    use gpuinv_model::time::DAY;
    use proptest::prelude::*;

    use super::*;

    /// The current run is 9. By its clock the machine booted on day 100.
    fn after(earlier: &[(u64, i64, i64, Option<i64>)]) -> Manifests {
        let mut manifests = Manifests::open(None, 9, 1, RunClock { boot_time_ms: 100 * DAY });
        manifests.current.boot = 2;
        for (run, &(boot, stamped, wall, server)) in (1..).zip(earlier) {
            manifests.earlier.push(Manifest {
                run,
                boot,
                boot_time_ms: stamped * DAY,
                wall_boot_time_ms: wall * DAY,
                server_boot_time_ms: server.map(|days| days * DAY),
                ..manifests.current
            });
        }
        manifests
    }

    #[test]
    fn a_run_is_dated_by_the_best_knowledge_of_its_boot() {
        let offsets = Offsets { run_ms: 5, wall_ms: 7 };
        let first_offset = |earlier: &[_]| after(earlier).clock_offset_ms(1, offsets);
        assert_eq!(first_offset(&[(2, 70, 70, None)]), 30 * DAY + 5, "this boot");
        assert_eq!(first_offset(&[(1, 60, 90, None)]), 30 * DAY + 7, "put right while it ran");
        assert_eq!(first_offset(&[(1, 60, 60, None), (1, 90, 90, None)]), 30 * DAY + 7);
        assert_eq!(first_offset(&[(1, 60, 10, Some(90))]), 30 * DAY, "measured");
        assert_eq!(first_offset(&[]), 7, "no manifest");
        assert_eq!(after(&[]).clock_offset_ms(9, offsets), 5);
    }

    proptest! {
        #[test]
        fn a_damaged_manifest_is_no_manifest(at: prop::sample::Index, flip in 1..=255u8) {
            let manifest = after(&[(1, -3, 4, Some(5))]).earlier[0];
            let mut bytes = manifest.encode();
            prop_assert_eq!(Manifest::decode(&bytes), Some(manifest));
            prop_assert_eq!(Manifest::decode(&bytes[..at.index(bytes.len())]), None);
            *at.get_mut(&mut bytes) ^= flip;
            prop_assert_eq!(Manifest::decode(&bytes), None);
        }
    }
}
