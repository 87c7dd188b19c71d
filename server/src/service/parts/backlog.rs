//! The parts that are made, and that their clients have not taken yet.
//!
//! All backlogs share three budgets. A part is kept as it is while the first has room, else compressed in
//! memory, else compressed in a temporary file. When none has room, the reader that has been behind the
//! longest is cut off.

use std::{
    any::Any,
    collections::VecDeque,
    fs::File,
    os::unix::fs::FileExt,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Instant,
};

use futures_util::{StreamExt, stream};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{Part, Parts};
use crate::{error::RequestError, series::Packed};

/// A decoded message takes up to about this many times its encoded size.
const DECODED_FACTOR: usize = 10;
/// What any part costs beside its content.
const PART_OVERHEAD: usize = 128;
/// This bounds the number of spilled parts, each of which has an entry in memory.
const MIN_SPILLED_BYTES: usize = 4096;

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Budgets {
    pub decoded: usize,
    pub packed: usize,
    pub spilled: usize,
    /// For what producers keep between their turns.
    pub retained: usize,
}

const BUDGETS: Budgets =
    Budgets { decoded: 16 << 20, packed: 16 << 20, spilled: 1 << 30, retained: 32 << 20 };

struct Budget(Arc<Semaphore>);

impl Budget {
    fn try_reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.0).try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }
}

pub(super) struct Backlogs {
    decoded: Budget,
    packed: Budget,
    spilled: Budget,
    retained: Budget,
    open: Mutex<Vec<Weak<watch::Sender<State>>>>,
}

#[derive(Clone)]
pub(super) struct Backlog {
    state: Arc<watch::Sender<State>>,
    all: Arc<Backlogs>,
}

#[derive(Default)]
struct State {
    parts: VecDeque<Held>,
    /// Since when `parts` has not been empty.
    behind_since: Option<Instant>,
    /// The file lasts while a part is in it.
    file: Weak<SpillFile>,
    retained: Option<OwnedSemaphorePermit>,
    /// What follows the last part.
    end: Option<Result<(), RequestError>>,
}

enum Held {
    Decoded { part: Box<dyn Any + Send + Sync>, _room: OwnedSemaphorePermit },
    Packed { bytes: Vec<u8>, _room: OwnedSemaphorePermit },
    Spilled { file: Arc<SpillFile>, offset: u64, length: usize },
}

struct SpillFile {
    file: File,
    /// One permit for each byte of the file.
    room: Mutex<OwnedSemaphorePermit>,
}

impl Default for Backlogs {
    fn default() -> Self {
        Self::new(BUDGETS)
    }
}

impl Backlogs {
    pub(super) fn new(budgets: Budgets) -> Self {
        let budget = |bytes| Budget(Semaphore::new(bytes).into());
        Self {
            decoded: budget(budgets.decoded),
            packed: budget(budgets.packed),
            spilled: budget(budgets.spilled),
            retained: budget(budgets.retained),
            open: Mutex::default(),
        }
    }

    pub(super) fn open(self: &Arc<Self>) -> Backlog {
        let state = Arc::new(watch::Sender::new(State::default()));
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(&state));
        Backlog { state, all: Arc::clone(self) }
    }

    /// Cuts off the reader that has been behind the longest, of those that `holds` accepts.
    fn cut_off_slowest(&self, holds: impl Fn(&State) -> bool) -> Result<(), RequestError> {
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let behind = open.iter().filter_map(Weak::upgrade).filter_map(|backlog| {
            let since = Some(backlog.borrow()).filter(|state| holds(state))?.behind_since?;
            Some((since, backlog))
        });
        let (_, slowest) = behind.min_by_key(|(since, _)| *since).ok_or_else(|| {
            RequestError::Unavailable(
                "the server has no room for another long answer; try again later".to_owned(),
            )
        })?;
        let why = "the answer was read too slowly, and the server needs its room for other readers; ask again";
        close(&slowest, RequestError::Unavailable(why.to_owned()));
        Ok(())
    }
}

/// Frees all that a backlog holds.
fn close(state: &watch::Sender<State>, why: RequestError) {
    drop(state.send_replace(State { end: Some(Err(why)), ..State::default() }));
}

fn gone() -> RequestError {
    RequestError::Cancelled("the client has gone".to_owned())
}

impl Backlog {
    pub(super) fn push<T: Part>(&self, part: T) -> Result<(), RequestError> {
        let held =
            match self.all.decoded.try_reserve(part.encoded_len() * DECODED_FACTOR + PART_OVERHEAD)
            {
                Some(room) => Held::Decoded { part: Box::new(part), _room: room },
                None => self.hold(Packed::compress(part.encode_to_vec()).encode_to_vec())?,
            };
        let pushed = self.state.send_if_modified(|state| {
            if state.end.is_none() {
                state.parts.push_back(held);
                state.behind_since.get_or_insert_with(Instant::now);
            }
            state.end.is_none()
        });
        pushed.then_some(()).ok_or_else(gone)
    }

    fn hold(&self, bytes: Vec<u8>) -> Result<Held, RequestError> {
        while self.state.borrow().end.is_none() {
            if let Some(room) = self.all.packed.try_reserve(bytes.len() + PART_OVERHEAD) {
                return Ok(Held::Packed { bytes, _room: room });
            }
            if let Some(spilled) = self.spill(&bytes) {
                return Ok(spilled);
            }
            self.all.cut_off_slowest(|state| {
                state.parts.iter().any(|part| !matches!(part, Held::Decoded { .. }))
            })?;
        }
        Err(gone())
    }

    /// `None` if the budget or the disk has no room, or there is no folder for temporary files.
    fn spill(&self, bytes: &[u8]) -> Option<Held> {
        let more = self.all.spilled.try_reserve(bytes.len().max(MIN_SPILLED_BYTES))?;
        let existing = self.state.borrow().file.upgrade();
        let file = existing.or_else(|| {
            let (file, room) =
                (tempfile::tempfile().ok()?, self.all.spilled.try_reserve(0)?.into());
            let file = Arc::new(SpillFile { file, room });
            self.state.send_modify(|state| state.file = Arc::downgrade(&file));
            Some(file)
        })?;
        let mut room = file.room.lock().ok()?;
        let offset = room.num_permits() as u64;
        file.file.write_all_at(bytes, offset).ok()?;
        room.merge(more);
        drop(room);
        Some(Held::Spilled { file, offset, length: bytes.len() })
    }

    pub(super) fn retain(&self, bytes: usize) -> Result<(), RequestError> {
        // Charge at most half the budget, so that no answer is too large to fit.
        let bytes = bytes.min(BUDGETS.retained / 2);
        loop {
            if let Some(room) = self.all.retained.try_reserve(bytes) {
                self.state.send_modify(|state| state.retained = Some(room));
                return Ok(());
            }
            self.all.cut_off_slowest(|state| state.retained.is_some())?;
        }
    }

    pub(super) fn end(&self, result: Result<(), RequestError>) {
        self.state.send_modify(|state| {
            state.end.get_or_insert(result);
            state.retained = None;
        });
    }

    pub(super) async fn ended(&self) {
        self.wait_until(|state| state.end.is_some()).await;
    }

    pub(super) async fn drained(&self) {
        self.wait_until(|state| state.parts.is_empty()).await;
    }

    async fn wait_until(&self, holds: fn(&State) -> bool) {
        // It cannot fail, since `self` is a sender.
        let _ = self.state.subscribe().wait_for(holds).await;
    }

    /// The client's end. Dropping it frees the backlog and stops the producer.
    pub(super) fn reader<T: Part>(&self) -> Parts<T> {
        let next = async |reader: Option<Reader>| {
            let part = reader.as_ref()?.next().await?;
            let more = reader.filter(|_| part.is_ok());
            Some((part, more))
        };
        stream::unfold(Some(Reader(self.clone())), next).fuse().boxed()
    }
}

struct Reader(Backlog);

impl Drop for Reader {
    fn drop(&mut self) {
        close(&self.0.state, gone());
    }
}

impl Reader {
    async fn next<T: Part>(&self) -> Option<Result<T, RequestError>> {
        self.0.wait_until(|state| !state.parts.is_empty() || state.end.is_some()).await;
        let mut held = None;
        self.0.state.send_modify(|state| {
            held = state.parts.pop_front();
            state.behind_since.take_if(|_| state.parts.is_empty());
        });
        let Some(held) = held else { return self.0.state.borrow().end.clone()?.err().map(Err) };
        // Encoding many parts in a row would keep this thread from the agents.
        tokio::task::yield_now().await;
        Some(held.restore().ok_or_else(|| {
            RequestError::Unavailable(
                "the server cannot read the answer back from its temporary file".to_owned(),
            )
        }))
    }
}

impl Held {
    fn restore<T: Part>(self) -> Option<T> {
        let bytes = match self {
            Self::Decoded { part, .. } => return part.downcast().ok().map(|part| *part),
            Self::Packed { bytes, .. } => bytes,
            Self::Spilled { file, offset, length } => {
                let mut bytes = vec![0; length];
                file.file.read_exact_at(&mut bytes, offset).ok()?;
                bytes
            }
        };
        T::decode(&Packed::decode(&bytes[..]).ok()?.unpack(usize::MAX)?[..]).ok()
    }
}
