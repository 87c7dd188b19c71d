//! The fleet as it will be after a commit, with what that commit must write.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_proto::v1::Event;
use prost::Message;

use super::{
    Fleet, Ledger, Live,
    live::{JournalPlace, JournalRow, Step, StoredStep},
    record::{Record, Version},
};
use crate::series::SealedBlock;

pub(crate) struct Draft {
    fleet: Fleet,
    pub now_ms: i64,
    writes: Writes,
    journal: JournalRow,
    checkpointed: BTreeSet<String>,
    /// Something has been put under the next revision.
    revising: bool,
}

/// Rows for the store.
#[derive(Default)]
pub(crate) struct Writes {
    pub revision: u64,
    pub position: u64,
    /// By key and revision: when it was observed, and the version.
    pub records: BTreeMap<(String, u64), (i64, Vec<u8>)>,
    pub events: Vec<Event>,
    pub journal: Option<Vec<u8>>,
    pub checkpoints: Vec<(String, Vec<u8>)>,
    pub blocks: Vec<BlockRow>,
}

pub(crate) struct BlockRow {
    pub node: String,
    pub first_ms: i64,
    pub number: u64,
    pub data: Vec<u8>,
}

impl Draft {
    pub(crate) fn new(fleet: &Fleet, now_ms: i64) -> Self {
        Self {
            fleet: fleet.clone(),
            now_ms,
            writes: Writes::default(),
            journal: JournalRow { time_ms: now_ms, ..JournalRow::default() },
            checkpointed: BTreeSet::new(),
            revising: false,
        }
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.fleet.ledger
    }

    pub(crate) fn live(&self) -> &Live {
        &self.fleet.live
    }

    pub(crate) fn has_writes(&self) -> bool {
        !self.writes.records.is_empty() || !self.journal.nodes.is_empty()
    }

    /// Makes one change, whose records and events share a revision. Without any it takes none.
    pub(super) fn revise<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let result = change(self);
        self.revising = false;
        result
    }

    fn revision(&mut self) -> u64 {
        if !std::mem::replace(&mut self.revising, true) {
            self.fleet.ledger.revision += 1;
        }
        self.fleet.ledger.revision
    }

    pub(super) fn put(&mut self, observed_ms: i64, record: Record) {
        self.write_version(observed_ms, record, false);
    }

    pub(super) fn remove(&mut self, observed_ms: i64, record: Record) {
        self.write_version(observed_ms, record, true);
    }

    fn write_version(&mut self, observed_ms: i64, record: Record, removed: bool) {
        let key = (record.key(), self.revision());
        let version = Version { removed, record: Some(record) };
        self.writes.records.insert(key, (observed_ms, version.encode_to_vec()));
        self.fleet.ledger.apply(version);
    }

    pub(super) fn emit(&mut self, event: Event) {
        let revision = self.revision();
        self.writes.events.push(Event { revision, ..event });
    }

    pub(super) fn log(&mut self, node: &str, step: Step) {
        let place = JournalPlace { position: self.fleet.live.position + 1, time_ms: self.now_ms };
        // Only a row from elsewhere can fail to fit.
        let _ = self.fleet.live.node_mut(node).apply(place, &step);
        let steps = self.journal.nodes.entry(node.to_owned()).or_default();
        steps.steps.push(StoredStep { step: Some(step) });
    }

    /// Moves the node's open block to the store, so that the journal no longer has to hold it.
    pub(super) fn seal(&mut self, node: &str) {
        let Some(live) = self.fleet.live.node(node) else { return };
        let samples = live.open.samples();
        let mut number = live.sealed_blocks;
        if let Some(&first_ms) = samples.times_ms.iter().min()
            && !samples.series.is_empty()
        {
            let data = SealedBlock::of(&samples).encode_to_vec();
            self.writes.blocks.push(BlockRow { node: node.to_owned(), first_ms, number, data });
            number += 1;
        }
        self.log(node, Step::Sealed(number));
        self.checkpointed.insert(node.to_owned());
    }

    pub(crate) fn finish(mut self) -> (Fleet, Writes) {
        let live = &mut self.fleet.live;
        if !self.journal.nodes.is_empty() {
            live.position += 1;
            self.writes.journal = Some(self.journal.encode_to_vec());
        }
        let checkpoint = |node: String| live.node(&node).map(|state| (node, state.encode_to_vec()));
        self.writes.checkpoints = self.checkpointed.into_iter().filter_map(checkpoint).collect();
        (self.writes.revision, self.writes.position) = (self.fleet.ledger.revision, live.position);
        (self.fleet, self.writes)
    }
}
