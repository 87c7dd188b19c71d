//! The spool: a queue on disk that holds messages until the server has committed them.
//!
//! A *run* lasts from the agent's start to its exit, and has a random id. A message is identified
//! by its run and its sequence number, which starts at 1.
//!
//! # Invariants
//!
//! - Every message reaches the server, or the server counts it as lost. Runs are sent oldest first,
//!   and the manifests record how many messages each run had.
//! - The spool stores no record of what was sent. On each connection the server says what it has.
//! - A segment belongs to one run. Its first message carries the current inventory and status, so
//!   it can be sent without earlier segments.
//! - A message with an inventory, a fault or test results is synced to disk. One with only samples
//!   is not.
//! - Appending never fails. While the disk fails, segments are kept in memory.
//! - A segment that cannot be read is kept and retried, and does not block the others.
//! - A full spool drops delivered segments first, then the oldest samples, and inventories,
//!   faults and test results last.
//!
//! # Format on disk
//!
//! All numbers are little-endian. Released agents wrote this format, so it must stay readable.
//!
//! ```text
//! spool/NUMBER.spool   a segment. NUMBER has 12 decimal digits. It is closed at SEGMENT_BYTES.
//!   header             "gpuinv spool 1\n", run: u64
//!   frame, repeated    body length: u32, CRC-32 of the body: u32, sequence: u64,
//!                      body: an AgentMessage in protobuf
//!
//! runs/RUN             a manifest. RUN has 16 hex digits. It is overwritten at each append.
//!                      run, first_segment, last_segment, last_sequence, last_time_ms, boot,
//!                      boot_time_ms, wall_boot_time_ms, server_boot_time_ms: 8 bytes each,
//!                      then their CRC-32: u32
//! ```

mod batches;
mod manifest;
mod segment;
mod thinning;

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use gpuinv_model::time::{SECOND, now_ms};
use gpuinv_program::replace_file;
use gpuinv_proto::v1::{AgentMessage, Inventory, NodeStatus};
use manifest::Manifests;
pub(crate) use manifest::Offsets;
use rustix::io::Errno;
use tracing::{debug, warn};

use crate::clock::RunClock;

pub(crate) const SEGMENTS_FOLDER: &str = "spool";
pub(crate) const MANIFESTS_FOLDER: &str = "runs";
const SEGMENT_BYTES: usize = 256 << 10;
/// An unreadable segment is retried at every chance this many times, and then only once in this
/// many chances. Reading a bad sector can take seconds.
const QUICK_RETRIES: u32 = 16;

pub(crate) struct Spool {
    folder: Option<PathBuf>,
    limit_bytes: u64,
    manifests: Manifests,
    /// The closed segments, oldest first.
    closed: VecDeque<ClosedSegment>,
    open: Option<OpenSegment>,
    next_number: u64,
    inventory: Option<Box<Inventory>>,
    status: Option<Box<NodeStatus>>,
    /// Hash of the newest inventory that thinning has kept.
    thinned_inventory: Option<u64>,
    /// Likewise, of the jobs in the newest status.
    thinned_jobs: Option<u64>,
    /// Why messages are held in memory only.
    write_error: Option<String>,
    /// Why the folder could not be listed. The segments of earlier runs are then unknown.
    list_error: Option<String>,
}

struct OpenSegment {
    number: u64,
    bytes: Vec<u8>,
    /// `None` once a write has failed.
    file: Option<File>,
}

#[derive(Default)]
struct ClosedSegment {
    number: u64,
    size: u64,
    /// The content, unless it is safely on disk.
    in_memory: Option<Vec<u8>>,
    thinned: bool,
    /// Why the segment could not be read, and how many chances to retry there have been.
    unreadable: Option<(String, u32)>,
    delivery: Delivery,
}

/// A segment's delivery state on the current connection.
#[derive(Clone, Copy, Default, PartialEq)]
enum Delivery {
    #[default]
    Pending,
    /// The messages that the server lacks from this segment must go in a late batch.
    Late,
    /// The server has had the whole segment since this time, by the boot clock.
    Delivered(i64),
}

enum ReadResult {
    /// A segment's run and bytes.
    Read(u64, Vec<u8>),
    Unreadable,
    /// The process is out of memory or descriptors, which is temporary.
    OutOfResources,
}

impl Spool {
    /// Opens the spool, with the segments that earlier runs left. Without a state folder,
    /// everything is kept in memory.
    pub(crate) fn open(state: Option<&Path>, limit_bytes: u64, run: u64, clock: RunClock) -> Self {
        let folder = state.map(|state| state.join(SEGMENTS_FOLDER));
        let listed = folder.as_deref().map_or(Ok(Vec::new()), list);
        let first_number = match &listed {
            Ok(segments) => segments.last().map_or(1, |last| last.number.saturating_add(1)),
            Err(problem) => {
                warn!("{problem}; what it holds is sent once it can be listed");
                // Far fewer than one segment is made each second, so this is above every existing
                // number.
                (now_ms() / SECOND).unsigned_abs()
            }
        };
        let manifests = state.map(|state| state.join(MANIFESTS_FOLDER));
        let manifests = Manifests::open(manifests, run, first_number, clock);
        Self {
            folder,
            limit_bytes,
            next_number: manifests.current.first_segment,
            manifests,
            list_error: listed.as_ref().err().cloned(),
            closed: listed.unwrap_or_default().into(),
            open: None,
            inventory: None,
            status: None,
            thinned_inventory: None,
            thinned_jobs: None,
            write_error: None,
        }
    }

    /// Why messages are held in memory only, or cannot be read.
    pub(crate) fn disk_problem(&self) -> Option<String> {
        let unreadable = || self.closed.iter().find_map(|it| Some(&it.unreadable.as_ref()?.0));
        self.write_error.as_ref().or(self.list_error.as_ref()).or_else(unreadable).cloned()
    }

    /// Stores the measured offset in the manifest, in case this run's messages are sent after a
    /// reboot.
    pub(crate) fn record_clock_offset(&mut self, offsets: Offsets) {
        let current = &mut self.manifests.current;
        current.server_boot_time_ms = Some(current.boot_time_ms.saturating_add(offsets.run_ms));
    }

    /// The offset to add to a run's timestamps to get the server's time.
    pub(crate) fn clock_offset_ms(&self, run: u64, offsets: Offsets) -> i64 {
        self.manifests.clock_offset_ms(run, offsets)
    }

    /// Appends a message. History is synced, because the node may go down right after it.
    pub(crate) fn append(&mut self, mut message: AgentMessage) {
        let sync = message.is_history();
        self.inventory = message.inventory.clone().or(self.inventory.take());
        self.status = message.status.clone().or(self.status.take());
        let mut open = self.open.take().unwrap_or_else(|| {
            message.inventory = self.inventory.clone();
            message.status = self.status.clone();
            self.begin_segment()
        });
        let frame = segment::frame(&message);
        let write = |file: &mut File| {
            file.write_all(&frame)?;
            if sync { file.sync_data() } else { Ok(()) }
        };
        if let Some(Err(error)) = open.file.as_mut().map(write) {
            open.file = None;
            self.record_write_error(&error);
        }
        open.bytes.extend(frame);

        let current = &mut self.manifests.current;
        current.last_segment = open.number;
        current.last_sequence = message.sequence;
        current.last_time_ms = message.time_ms;
        if let Err(error) = self.manifests.save(sync) {
            debug!("cannot save the spool's manifest: {error}");
        }

        if open.bytes.len() < SEGMENT_BYTES {
            self.open = Some(open);
            return;
        }
        let size = open.bytes.len() as u64;
        let in_memory = open.file.is_none().then_some(open.bytes);
        self.closed.push_back(ClosedSegment {
            number: open.number,
            size,
            in_memory,
            ..ClosedSegment::default()
        });
        self.keep_within_limit();
    }

    /// Retries the listing, the reads and the writes that failed earlier.
    pub(crate) fn retry_disk(&mut self) {
        let Some(folder) = self.folder.clone() else { return };
        if self.list_error.is_some()
            && let Ok(mut found) = list(&folder)
        {
            let is_open = |number| self.open.as_ref().is_some_and(|open| open.number == number);
            found.retain(|new| {
                !is_open(new.number) && self.closed.iter().all(|known| known.number != new.number)
            });
            self.closed.extend(found);
            self.closed.make_contiguous().sort_by_key(|segment| segment.number);
            self.list_error = None;
        }
        for segment in &mut self.closed {
            segment.unreadable.take_if(|(_, retries)| {
                *retries = retries.wrapping_add(1);
                (*retries < QUICK_RETRIES || retries.is_multiple_of(QUICK_RETRIES))
                    && read(&folder, segment.number).is_ok()
            });
        }
        if self.write_error.is_some() && self.write_from_memory(&folder).is_ok() {
            self.write_error = None;
        }
    }

    fn write_from_memory(&mut self, folder: &Path) -> io::Result<()> {
        let write = |number, bytes: &[u8]| {
            let path = segment_path(folder, number);
            fs::create_dir_all(folder).and_then(|()| replace_file(&path, bytes, None))?;
            File::options().append(true).open(path)
        };
        for segment in &mut self.closed {
            if let Some(bytes) = &segment.in_memory {
                write(segment.number, bytes)?;
                segment.in_memory = None;
            }
        }
        if let Some(open) = self.open.as_mut().filter(|open| open.file.is_none()) {
            open.file = Some(write(open.number, &open.bytes)?);
        }
        Ok(())
    }

    fn path(&self, number: u64) -> Option<PathBuf> {
        Some(segment_path(self.folder.as_ref()?, number))
    }

    fn begin_segment(&mut self) -> OpenSegment {
        self.retry_disk();
        let is_free = |&number: &u64| self.path(number).is_none_or(|path| !path.exists());
        let number = (self.next_number..u64::MAX).find(is_free).unwrap_or(u64::MAX);
        self.next_number = number.saturating_add(1);
        let bytes = segment::header(self.manifests.current.run);
        let create = |folder: &Path| {
            let mut file = File::create_new(segment_path(folder, number))?;
            sync_folder(folder);
            file.write_all(&bytes).map(|()| file)
        };
        let created = self.folder.as_deref().map(create);
        let file =
            created.and_then(|file| file.inspect_err(|error| self.record_write_error(error)).ok());
        OpenSegment { number, bytes, file }
    }

    fn record_write_error(&mut self, error: &io::Error) {
        let folder = self.folder.as_deref().unwrap_or(Path::new("")).display();
        let problem = format!("cannot write to {folder}: {error}");
        if self.write_error.is_none() {
            warn!("{problem}; unsent data is held in memory until the folder can be written again");
        }
        self.write_error = Some(problem);
    }

    /// Reads a closed segment, or marks it as unreadable.
    fn read(&mut self, at: usize) -> ReadResult {
        let segment = &mut self.closed[at];
        let number = segment.number;
        let folder = self.folder.as_deref().unwrap_or(Path::new(""));
        let bytes = match segment.in_memory.clone().map_or_else(|| read(folder, number), Ok) {
            Ok(bytes) => bytes,
            Err(error) => {
                let problem =
                    format!("cannot read {}: {error}", segment_path(folder, number).display());
                warn!("{problem}; it is sent once it can be read");
                if is_out_of_resources(&error) {
                    return ReadResult::OutOfResources;
                }
                segment.unreadable = Some((problem, 0));
                return ReadResult::Unreadable;
            }
        };
        segment.size = bytes.len() as u64;
        // The header has no checksum. If no manifest has its run, the header may be damaged, so
        // prefer the manifest that covers this segment.
        let stated = segment::run(&bytes);
        let known = self.manifests.all().find(|manifest| manifest.run == stated);
        let manifest = known.or(self.manifests.find_by_segment(number));
        ReadResult::Read(manifest.map_or(stated, |manifest| manifest.run), bytes)
    }

    fn delete(&mut self, at: usize) {
        if let Some(path) = self.closed.remove(at).and_then(|segment| self.path(segment.number)) {
            // If this fails, the next run finds the file, and the server ignores the duplicates.
            let _ = fs::remove_file(path);
        }
    }
}

/// The folder's segments, oldest first.
fn list(folder: &Path) -> Result<Vec<ClosedSegment>, String> {
    let entries = match fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
        Err(error) if is_not_found(&error) => Vec::new(),
        entries => entries.map_err(|error| format!("cannot list {}: {error}", folder.display()))?,
    };
    let segment = |entry: &fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_suffix(".spool")?.parse().ok()?;
        let size = entry.metadata().map_or(0, |metadata| metadata.len());
        Some(ClosedSegment { number, size, ..ClosedSegment::default() })
    };
    let mut segments: Vec<_> = entries.iter().filter_map(segment).collect();
    segments.sort_by_key(|segment| segment.number);
    Ok(segments)
}

/// Reads a segment's file. A missing file counts as empty.
fn read(folder: &Path, number: u64) -> io::Result<Vec<u8>> {
    match fs::read(segment_path(folder, number)) {
        Err(error) if is_not_found(&error) => Ok(Vec::new()),
        read => read,
    }
}

/// Syncs a folder, so that a new file's name survives a power cut. Errors are ignored, because some
/// file systems do not support it.
fn sync_folder(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

fn is_not_found(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn is_out_of_resources(error: &io::Error) -> bool {
    error.kind() == ErrorKind::OutOfMemory
        || matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:012}.spool"))
}

#[cfg(test)]
mod tests;
