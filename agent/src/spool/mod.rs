//! Holds messages until the server has committed them, through outages and restarts.
//!
//! Each segment opens with the inventory and status then in force, so it can be sent without the ones
//! before it. The spool keeps no record of what was sent: the server says what it has.

mod segment;

use std::{
    borrow::Cow,
    collections::{BTreeMap, VecDeque},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use gpuinv_proto::v1::{AgentMessage, Batch, Inventory, NodeStatus};
use rustix::io::Errno;
use tracing::warn;

use crate::whole_file;

const SEGMENT_BYTES: usize = 256 << 10;
/// A connection's buffers keep the size of its largest batch, and a server has thousands of them.
const BATCH_BYTES: usize = 4 << 10;
/// The most that is held in memory while the disk fails.
const MEMORY_BYTES: u64 = 16 << 20;

/// The highest committed sequence number of each run.
pub(crate) type Marks = BTreeMap<u64, u64>;

pub(crate) struct Spool {
    folder: Option<PathBuf>,
    limit_bytes: u64,
    run: u64,
    /// Oldest first.
    closed: VecDeque<Closed>,
    open: Option<Open>,
    next_number: u64,
    inventory: Option<Inventory>,
    status: Option<NodeStatus>,
    /// Hash of the newest inventory that thinning has kept.
    thinned_inventory: Option<u64>,
    disk_problem: Option<String>,
}

struct Open {
    number: u64,
    bytes: Vec<u8>,
    /// `None` once a write has failed.
    file: Option<File>,
}

struct Closed {
    number: u64,
    size: u64,
    /// The content, unless it is safely on disk.
    in_memory: Option<Vec<u8>>,
    thinned: bool,
}

impl Spool {
    /// Takes over what earlier runs left in `folder`. Without one it holds everything in memory.
    pub(crate) fn open(folder: Option<PathBuf>, limit_bytes: u64, run: u64) -> Self {
        let entries = folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let mut closed: Vec<_> = entries
            .filter_map(|entry| {
                let number = entry.file_name().to_str()?.strip_suffix(".spool")?.parse().ok()?;
                Some(Closed {
                    number,
                    size: entry.metadata().ok()?.len(),
                    in_memory: None,
                    thinned: false,
                })
            })
            .collect();
        closed.sort_by_key(|segment| segment.number);
        Self {
            folder,
            limit_bytes,
            run,
            next_number: closed.last().map_or(1, |last| last.number.saturating_add(1)),
            closed: closed.into(),
            open: None,
            inventory: None,
            status: None,
            thinned_inventory: None,
            disk_problem: None,
        }
    }

    /// Why messages are held in memory only.
    pub(crate) fn disk_problem(&self) -> Option<String> {
        self.disk_problem.clone()
    }

    pub(crate) fn append(&mut self, mut message: AgentMessage) {
        self.inventory = message.inventory.clone().or(self.inventory.take());
        self.status = message.status.clone().or(self.status.take());
        let mut open = self.open.take().unwrap_or_else(|| {
            (message.inventory, message.status) = (self.inventory.clone(), self.status.clone());
            self.begin_segment()
        });
        let frame = segment::frame(&message);
        if let Some(Err(error)) = open.file.as_mut().map(|file| file.write_all(&frame)) {
            open.file = None;
            self.note_disk_problem(&error);
        }
        open.bytes.extend(frame);
        if open.bytes.len() < SEGMENT_BYTES {
            self.open = Some(open);
            return;
        }
        let size = open.bytes.len() as u64;
        let in_memory = open.file.is_none().then_some(open.bytes);
        self.closed.push_back(Closed { number: open.number, size, in_memory, thinned: false });
        self.keep_within_limit();
    }

    /// The oldest messages that the server lacks. Segments that it has in full are deleted.
    ///
    /// With `with_context`, the first message carries the inventory and status in force, for a server
    /// that may not have them.
    pub(crate) fn next_batch(&mut self, committed: &Marks, with_context: bool) -> Option<Batch> {
        while let Some(oldest) = self.closed.front() {
            if let Some(batch) = uncommitted(&self.content(oldest)?, committed, with_context) {
                return Some(Batch { more_follows: true, ..batch });
            }
            self.delete(0);
        }
        uncommitted(&self.open.as_ref()?.bytes, committed, with_context)
    }

    /// Writes the segments that are held in memory only.
    pub(crate) fn try_disk_again(&mut self) {
        let Some(folder) = self.folder.clone().filter(|_| self.disk_problem.is_some()) else {
            return;
        };
        let write = |number, bytes: &[u8]| {
            let path = segment_path(&folder, number);
            fs::create_dir_all(&folder).and_then(|()| whole_file::replace(&path, bytes))?;
            File::options().append(true).open(path)
        };
        for segment in &mut self.closed {
            match &segment.in_memory {
                Some(bytes) if write(segment.number, bytes).is_err() => return,
                _ => segment.in_memory = None,
            }
        }
        if let Some(open) = self.open.as_mut().filter(|open| open.file.is_none()) {
            let Ok(file) = write(open.number, &open.bytes) else { return };
            open.file = Some(file);
        }
        self.disk_problem = None;
    }

    fn path(&self, number: u64) -> Option<PathBuf> {
        Some(segment_path(self.folder.as_ref()?, number))
    }

    fn begin_segment(&mut self) -> Open {
        self.try_disk_again();
        let (number, bytes) = (self.next_number, segment::header(self.run));
        self.next_number = number.saturating_add(1);
        let create = |path: PathBuf| {
            let mut file = File::create(path)?;
            file.write_all(&bytes).map(|()| file)
        };
        let file = self.path(number).map(create).and_then(|created| match created {
            Ok(file) => Some(file),
            Err(error) => {
                self.note_disk_problem(&error);
                None
            }
        });
        Open { number, bytes, file }
    }

    fn note_disk_problem(&mut self, error: &io::Error) {
        let folder = self.folder.as_deref().unwrap_or(Path::new("")).display();
        let problem = format!("cannot write to {folder}: {error}");
        if self.disk_problem.is_none() {
            warn!("{problem}; unsent data is held in memory until the folder can be written again");
        }
        self.disk_problem = Some(problem);
    }

    /// `None` while a shortage keeps it from being read. A broken file is empty, so that it holds nothing up.
    fn content<'a>(&self, segment: &'a Closed) -> Option<Cow<'a, [u8]>> {
        if let Some(bytes) = &segment.in_memory {
            return Some(bytes.into());
        }
        match self.path(segment.number).map(fs::read).unwrap_or(Ok(Vec::new())) {
            Ok(bytes) => Some(bytes.into()),
            Err(error) if is_shortage(&error) => {
                warn!("cannot read spool segment {} for now: {error}", segment.number);
                None
            }
            Err(error) => {
                warn!("spool segment {} is lost: {error}", segment.number);
                Some(Cow::default())
            }
        }
    }

    fn delete(&mut self, at: usize) {
        if let Some(path) = self.closed.remove(at).and_then(|segment| self.path(segment.number)) {
            // A file that stays is found again by the next run, and the server drops what it holds.
            let _ = fs::remove_file(path);
        }
    }

    /// The oldest samples go first. Changes and faults go only when nothing else is left.
    fn keep_within_limit(&mut self) {
        // During a shortage nothing is written either, so the disk can wait.
        let mut can_read = true;
        loop {
            let in_memory = |segment: &&Closed| segment.in_memory.is_some();
            let total: u64 = self.closed.iter().map(|segment| segment.size).sum();
            let memory: u64 =
                self.closed.iter().filter(in_memory).map(|segment| segment.size).sum();
            let is_full = can_read && total > self.limit_bytes;
            if !is_full && memory <= MEMORY_BYTES {
                return;
            }
            // When only memory is short, what is on disk is in nobody's way.
            let counts = |segment: &Closed| is_full || in_memory(&segment);
            match self.closed.iter().position(|segment| counts(segment) && !segment.thinned) {
                Some(at) => match self.content(&self.closed[at]).map(Cow::into_owned) {
                    Some(content) => self.thin(at, &content),
                    None => can_read = false,
                },
                None => self.delete(self.closed.iter().position(counts).unwrap_or(0)),
            }
        }
    }

    fn thin(&mut self, at: usize, content: &[u8]) {
        if at == 0 {
            warn!(
                "the spool is full, so its oldest samples are dropped; --spool-limit makes it larger"
            );
        }
        let Some((run, frames)) = segment::read(content) else { return self.delete(at) };
        let mut kept = Vec::new();
        for mut message in frames.filter_map(|frame| frame.message()) {
            message
                .inventory
                .take_if(|new| self.thinned_inventory.replace(new.hash) == Some(new.hash));
            if message.inventory.is_some() || !message.faults.is_empty() {
                kept.extend(segment::frame(&AgentMessage { tick: None, status: None, ..message }));
            }
        }
        if kept.is_empty() {
            return self.delete(at);
        }
        let bytes = [segment::header(run), kept].concat();
        let number = self.closed[at].number;
        let on_disk =
            self.path(number).is_some_and(|path| whole_file::replace(&path, &bytes).is_ok());
        self.closed[at] = Closed {
            number,
            size: bytes.len() as u64,
            in_memory: (!on_disk).then_some(bytes),
            thinned: true,
        };
    }
}

fn is_shortage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
        || matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

fn segment_path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{number:012}.spool"))
}

fn uncommitted(content: &[u8], committed: &Marks, with_context: bool) -> Option<Batch> {
    let (run, frames) = segment::read(content)?;
    let mark = committed.get(&run).copied().unwrap_or(0);
    let (mut inventory, mut status) = (None, None);
    let (mut messages, mut bytes, mut more) = (Vec::new(), 0, false);
    for frame in frames {
        if frame.sequence > mark {
            bytes += frame.bytes();
            more = bytes > BATCH_BYTES && !messages.is_empty();
            if more {
                break;
            }
            messages.extend(frame.message());
        } else if with_context && let Some(earlier) = frame.message() {
            (inventory, status) = (earlier.inventory.or(inventory), earlier.status.or(status));
        }
    }
    let first = messages.first_mut()?;
    first.inventory = first.inventory.take().or(inventory);
    first.status = first.status.take().or(status);
    Some(Batch { run, clock_offset_ms: 0, messages, more_follows: more })
}

#[cfg(test)]
mod tests;
