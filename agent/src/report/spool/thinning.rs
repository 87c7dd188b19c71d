//! Keeps the spool within its limits. *Thinning* a segment drops its samples, and keeps its
//! inventories, faults, test results and changes of jobs.

use std::collections::BTreeSet;

use gpuinv_program::replace_file;
use gpuinv_proto::v1::{AgentMessage, NodeStatus, Process};
use prost::Message;
use tracing::warn;
use xxhash_rust::xxh3::xxh3_64;

use super::{ClosedSegment, Delivery, ReadResult, Spool, segment};

/// The limit on segments held in memory while the disk fails.
const MAX_MEMORY_BYTES: u64 = 16 << 20;

impl Spool {
    /// Deletes delivered segments first, and then thins the oldest ones. Thinned and unreadable
    /// segments are deleted only when nothing else is left.
    pub(super) fn keep_within_limit(&mut self) {
        // While descriptors or memory are exhausted, nothing is written either. The disk limit can
        // wait until then.
        let mut can_read = true;
        loop {
            let in_memory = |segment: &&ClosedSegment| segment.in_memory.is_some();
            let total: u64 = self.closed.iter().map(|segment| segment.size).sum();
            let memory: u64 =
                self.closed.iter().filter(in_memory).map(|segment| segment.size).sum();
            let is_full = can_read && total > self.limit_bytes;
            if !is_full && memory <= MAX_MEMORY_BYTES {
                return;
            }
            // If only the memory limit is exceeded, segments on disk are left alone.
            let counts = |segment: &ClosedSegment| is_full || in_memory(&segment);
            let is_delivered =
                |segment: &ClosedSegment| matches!(segment.delivery, Delivery::Delivered(_));
            if let Some(at) = self.closed.iter().position(|it| counts(it) && is_delivered(it)) {
                self.delete(at);
                continue;
            }
            let can_thin =
                |segment: &ClosedSegment| !segment.thinned && segment.unreadable.is_none();
            match self.closed.iter().position(|segment| counts(segment) && can_thin(segment)) {
                Some(at) => match self.read(at) {
                    ReadResult::Read(run, content) => self.thin(at, run, &content),
                    ReadResult::Unreadable => {}
                    ReadResult::OutOfResources => can_read = false,
                },
                None => self.delete(self.closed.iter().position(counts).unwrap_or(0)),
            }
        }
    }

    fn thin(&mut self, at: usize, run: u64, content: &[u8]) {
        if at == 0 {
            warn!(
                "the spool is full, so its oldest samples are dropped; --spool-limit makes it larger"
            );
        }
        let mut kept = Vec::new();
        for mut message in segment::checked_frames(content).filter_map(|frame| frame.message()) {
            message
                .inventory
                .take_if(|new| self.thinned_inventory.replace(new.hash) == Some(new.hash));
            message.status.take_if(|new| {
                let jobs = hash_jobs(new);
                self.thinned_jobs.replace(jobs) == Some(jobs)
            });
            if message.is_history() || message.status.is_some() {
                kept.extend(segment::frame(&AgentMessage { tick: None, ..message }));
            }
        }
        if kept.is_empty() {
            return self.delete(at);
        }
        let bytes = [segment::header(run), kept].concat();
        let number = self.closed[at].number;
        let on_disk =
            self.path(number).is_some_and(|path| replace_file(&path, &bytes, None).is_ok());
        self.closed[at] = ClosedSegment {
            number,
            size: bytes.len() as u64,
            in_memory: (!on_disk).then_some(bytes),
            thinned: true,
            ..ClosedSegment::default()
        };
    }
}

/// Changes when a job or user takes or leaves a GPU, and not with each process or its memory.
fn hash_jobs(status: &NodeStatus) -> u64 {
    let holder =
        |it: &Process| Process { pid: 0, memory_bytes: None, ..it.clone() }.encode_to_vec();
    let holders = status.processes.iter().map(holder);
    let all =
        BTreeSet::from_iter(holders.chain(status.allocations.iter().map(Message::encode_to_vec)));
    xxh3_64(&Vec::from_iter(all).concat())
}
