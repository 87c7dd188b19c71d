//! Chooses the next batch to send, and deletes delivered segments.
//!
//! The server's *mark* for a run is the highest sequence number that it has. Runs are sent in
//! order, from the mark on. Unreadable messages are skipped, and the server counts the gap as lost.
//! If they become readable, a *late* batch fills the gap.

use gpuinv_model::time::MINUTE;
use gpuinv_proto::v1::{AgentMessage, Batch, Welcome};

use super::{
    Delivery, ReadResult, SEGMENT_BYTES, Spool,
    segment::{self, Frame},
};
use crate::clock::since_boot_ms;

/// With whole ticks. The uplink sends as much of it as fits once they are deltas.
const MAX_BATCH_BYTES: usize = 24 << 10;
/// A database that fails over may forget its last commits, so delivered segments are kept this long.
const KEEP_DELIVERED_MS: i64 = 5 * MINUTE;
/// The number of delivered segments to keep. Each may be from a different run, and a server
/// remembers only 32 runs.
const MAX_DELIVERED: usize = 16;

impl Spool {
    /// Returns the oldest messages that the server lacks.
    ///
    /// Set `with_context` for the first batch of a connection, because this server may have less
    /// than the previous one. The first message then carries the inventory and status of its time.
    pub(crate) fn next_batch(&mut self, server: &Welcome, with_context: bool) -> Option<Batch> {
        if with_context {
            self.closed.iter_mut().for_each(|segment| segment.delivery = Delivery::Pending);
        }
        let batch = self.find_next_batch(server, with_context);
        self.delete_delivered(since_boot_ms());
        let mut batch = batch?;
        if server.inventory_hash.is_none()
            && !batch.late
            && let Some(first) = batch.messages.first_mut()
            && first.inventory.is_none()
            && !first.is_placeholder()
        {
            // The original inventory is lost, and the server accepts nothing without one.
            first.inventory = self.inventory.clone();
        }
        Some(batch)
    }

    /// Whether the next batch is sought in a closed segment, which may then count as delivered.
    pub(crate) fn has_pending_segment(&self) -> bool {
        self.closed.iter().any(|it| it.delivery == Delivery::Pending && it.unreadable.is_none())
    }

    fn find_next_batch(&mut self, server: &Welcome, with_context: bool) -> Option<Batch> {
        let run = self.manifests.current.run;
        // The server accepts late batches only after it has accepted a message from the current
        // run.
        let may_send_late = !with_context && server.mark(run) > 0;
        let mut at = 0;
        while let Some(segment) = self.closed.get(at) {
            let number = segment.number;
            if segment.unreadable.is_some() && self.is_delivered(number, server) {
                self.delete(at);
                continue;
            }
            let is_pending = segment.delivery == Delivery::Pending
                || segment.delivery == Delivery::Late && may_send_late;
            if !is_pending || segment.unreadable.is_some() {
                at += 1;
                continue;
            }
            let (segment_run, content) = match self.read(at) {
                ReadResult::Read(segment_run, content) => (segment_run, content),
                ReadResult::Unreadable => continue,
                ReadResult::OutOfResources => return None,
            };
            let frames = || segment::checked_frames(&content);
            if !self.is_superseded(segment_run, number, server) {
                let batch = self.lost_tail_batch(segment_run, number, server);
                let batch =
                    batch.or_else(|| in_order_batch(segment_run, frames(), server, with_context));
                if let Some(batch) = batch {
                    return Some(Batch { more_follows: true, ..batch });
                }
            }
            match late_batch(segment_run, frames(), server) {
                Some(batch) if may_send_late => return Some(batch),
                Some(_) => self.closed[at].delivery = Delivery::Late,
                None => self.closed[at].delivery = Delivery::Delivered(since_boot_ms()),
            }
        }
        self.delete_finished_manifests(server);
        let open = self.open.as_ref().map_or(&[][..], |open| &open.bytes);
        let batch = self.lost_tail_batch(run, u64::MAX, server);
        batch.or_else(|| in_order_batch(run, segment::frames(open), server, with_context))
    }

    pub(super) fn delete_delivered(&mut self, now_ms: i64) {
        // Keep only one without a disk: a simulated fleet has thousands of spools in memory.
        let mut room = if self.folder.is_some() { MAX_DELIVERED } else { 1 };
        for at in (0..self.closed.len()).rev() {
            let Delivery::Delivered(since_ms) = self.closed[at].delivery else { continue };
            if room > 0 && now_ms - since_ms < KEEP_DELIVERED_MS {
                room -= 1;
            } else {
                self.delete(at);
            }
        }
    }

    /// Whether the server has the whole of the earlier run that wrote this segment.
    fn is_delivered(&self, number: u64, server: &Welcome) -> bool {
        self.manifests.find_by_segment(number).is_some_and(|manifest| {
            // After a power cut a segment may hold more than its manifest says. So the manifest is
            // trusted only after the server has a later run.
            self.is_superseded(manifest.run, number, server)
                && server.mark(manifest.run) >= manifest.last_sequence
                && !server.has_gaps(manifest.run)
        })
    }

    /// Whether the server has a message from a run after `run`, which wrote segment `number`.
    fn is_superseded(&self, run: u64, number: u64, server: &Welcome) -> bool {
        let mut later =
            self.manifests.all().filter(|it| it.run != run && it.first_segment > number);
        later.any(|later| server.mark(later.run) > 0)
    }

    /// Builds a placeholder for the last message of an earlier run whose end is lost.
    ///
    /// The server detects a gap only when a later message of the same run arrives. Only runs that
    /// came before segment `number` of run `next` are considered.
    fn lost_tail_batch(&self, next: u64, number: u64, server: &Welcome) -> Option<Batch> {
        let unfinished = self.manifests.earlier.iter().find(|it| {
            it.run != next
                && it.first_segment < number
                && server.mark(it.run) < it.last_sequence
                && !self.is_superseded(it.run, it.last_segment, server)
        })?;
        let (sequence, time_ms) = (unfinished.last_sequence, unfinished.last_time_ms);
        let messages = vec![AgentMessage { sequence, time_ms, ..AgentMessage::default() }];
        Some(Batch { run: unfinished.run, messages, more_follows: true, ..Batch::default() })
    }

    fn delete_finished_manifests(&mut self, server: &Welcome) {
        if self.list_error.is_some() {
            return;
        }
        for manifest in self.manifests.earlier.clone() {
            let segments = manifest.first_segment..=manifest.last_segment;
            if self.is_superseded(manifest.run, manifest.last_segment, server)
                && !self.closed.iter().any(|segment| segments.contains(&segment.number))
            {
                self.manifests.delete(manifest.run);
            }
        }
    }
}

/// The next messages above the server's mark.
fn in_order_batch<'a>(
    run: u64,
    frames: impl Iterator<Item = Frame<'a>>,
    server: &Welcome,
    with_context: bool,
) -> Option<Batch> {
    let mark = server.mark(run);
    collect_batch(run, frames, |sequence| sequence > mark, MAX_BATCH_BYTES, with_context)
}

/// Builds a batch of messages that fill a gap. It may be as large as a segment, because the server
/// stores each late batch as a block of its own.
fn late_batch<'a>(
    run: u64,
    frames: impl Iterator<Item = Frame<'a>>,
    server: &Welcome,
) -> Option<Batch> {
    let batch =
        collect_batch(run, frames, |sequence| server.lacks(run, sequence), SEGMENT_BYTES, true)?;
    Some(Batch { late: true, more_follows: true, ..batch })
}

/// Collects the first consecutive messages that `is_wanted` accepts, up to `max_bytes`.
fn collect_batch<'a>(
    run: u64,
    frames: impl Iterator<Item = Frame<'a>>,
    is_wanted: impl Fn(u64) -> bool,
    max_bytes: usize,
    with_context: bool,
) -> Option<Batch> {
    let (mut inventory, mut status) = (None, None);
    let mut messages = Vec::new();
    let mut bytes = 0;
    let mut more_follows = false;
    for frame in frames {
        if is_wanted(frame.sequence) {
            bytes += frame.bytes();
            more_follows = bytes > max_bytes && !messages.is_empty();
            if more_follows {
                break;
            }
            messages.extend(frame.message());
        } else if !messages.is_empty() {
            break;
        } else if with_context && let Some(earlier) = frame.message() {
            inventory = earlier.inventory.or(inventory);
            status = earlier.status.or(status);
        }
    }
    let first = messages.first_mut()?;
    first.inventory = first.inventory.take().or(inventory);
    first.status = first.status.take().or(status);
    Some(Batch { run, messages, more_follows, ..Batch::default() })
}
