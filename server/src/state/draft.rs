//! A transaction on the fleet in memory: the state after the commit, and the rows to write.

use std::collections::{BTreeMap, BTreeSet};

use gpuinv_model::time::{DAY, HOUR};
use gpuinv_proto::v1::Event;
use prost::Message;

use super::{
    Fleet, Ledger, Live, Moment, derived,
    jobs::NodeShares,
    journal::{JournalPosition, JournalRow, Step, Steps, StoredStep},
    record::{Record, Version},
};
use crate::series::{NodeUsage, Rollup, Samples, SealedBlock, Sums};

pub(crate) struct Draft {
    fleet: Fleet,
    pub now_ms: i64,
    pub moment: Moment,
    writes: Writes,
    journal: JournalRow,
    checkpointed: BTreeSet<String>,
    /// The current change has already taken a revision.
    revising: bool,
}

/// The rows that one commit writes to the store.
#[derive(Default)]
pub(crate) struct Writes {
    pub revision: u64,
    pub position: u64,
    /// By key and revision.
    pub records: BTreeMap<(String, u64), RecordRow>,
    pub affects_health: bool,
    pub events: Vec<Event>,
    pub journal: Option<Vec<u8>>,
    pub checkpoints: Vec<(String, Vec<u8>)>,
    pub blocks: Vec<BlockRow>,
    pub rollups: Additions<Rollup>,
    pub usage: Additions<NodeUsage>,
    pub shares: Additions<NodeShares>,
    /// By node, start and key: the job's last time, and its row.
    pub jobs: BTreeMap<(String, i64, i64), (i64, Vec<u8>)>,
    /// Nodes whose credentials end, so that others may join under their names.
    pub freed_names: Vec<String>,
}

pub(crate) struct RecordRow {
    pub observed_ms: i64,
    pub removed: bool,
    pub fleeting: bool,
    pub data: Vec<u8>,
}

/// By node, span and start: the sums to add to that row, and how many blocks it then includes.
pub(crate) type Additions<T> = BTreeMap<(String, i64, i64), (T, u64)>;

pub(crate) struct BlockRow {
    pub node: String,
    pub first_ms: i64,
    pub number: u64,
    pub values: usize,
    pub data: Vec<u8>,
}

impl Draft {
    pub(crate) fn new(fleet: &Fleet, moment: impl Into<Moment>) -> Self {
        let moment = moment.into();
        let now_ms = moment.now_ms;
        Self {
            fleet: fleet.clone(),
            now_ms,
            moment,
            writes: Writes::default(),
            journal: JournalRow { time_ms: now_ms, ..JournalRow::default() },
            checkpointed: BTreeSet::new(),
            revising: false,
        }
    }

    pub(crate) fn clock_lead_ms(&self) -> i64 {
        self.moment.clock_lead_ms()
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

    /// Makes one change, whose records and events share a revision. An empty change takes no
    /// revision.
    pub(crate) fn revise<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let result = change(self);
        self.revising = false;
        result
    }

    /// The revision of the change that is being made.
    pub(crate) fn revision(&mut self) -> u64 {
        if !std::mem::replace(&mut self.revising, true) {
            self.fleet.ledger.revision += 1;
        }
        self.fleet.ledger.revision
    }

    pub(crate) fn put(&mut self, observed_ms: i64, record: Record) {
        self.write_version(observed_ms, record, false);
    }

    pub(crate) fn remove(&mut self, observed_ms: i64, record: Record) {
        self.write_version(observed_ms, record, true);
    }

    fn write_version(&mut self, observed_ms: i64, record: Record, removed: bool) {
        let key = (record.key(), self.revision());
        let fleeting = record.is_transient();
        self.writes.affects_health |= record.affects_health();
        let version = Version { removed, record: Some(record) };
        self.writes.records.insert(
            key,
            RecordRow { observed_ms, removed, fleeting, data: version.encode_to_vec() },
        );
        self.fleet.ledger.apply(version);
    }

    pub(crate) fn emit(&mut self, event: Event) {
        let revision = self.revision();
        self.writes.events.push(Event { revision, ..event });
    }

    pub(crate) fn free_name(&mut self, node: &str) {
        self.writes.freed_names.push(node.to_owned());
    }

    /// Applies a step to a node, and appends it to this commit's journal row.
    pub(crate) fn log(&mut self, node: &str, step: Step) {
        let at = JournalPosition { position: self.fleet.live.position + 1, time_ms: self.now_ms };
        // This fails only for a damaged row from the store, and this step was just made.
        let _ = self.fleet.live.node_mut(node).apply(at, &step);
        let step = StoredStep { step: Some(step) };
        match self.journal.nodes.get_mut(node) {
            Some(steps) => steps.steps.push(step),
            None => drop(self.journal.nodes.insert(node.to_owned(), Steps { steps: vec![step] })),
        }
    }

    /// Moves the node's open block to the store, so that the journal no longer has to hold it.
    pub(crate) fn seal(&mut self, node: &str) {
        let Some(live) = self.fleet.live.node(node) else { return };
        let (samples, usage) = (live.open.samples(), derived::usage_by_hour(&live.derived));
        for job in live.jobs.iter().filter(|job| !job.gpus.is_empty()) {
            let last_ms = job.end_ms.or(live.last_seen_ms).unwrap_or(0).max(job.start_ms);
            let key = (node.to_owned(), job.start_ms, job.key());
            self.writes.jobs.insert(key, (last_ms, job.to_row()));
        }
        if !samples.times_ms.is_empty() && !samples.series.is_empty() {
            add_sums(&mut self.writes.shares, node, live.sealed_blocks + 1, live.shares_by_hour());
        }
        self.write_block(node, &samples, usage);
    }

    /// Stores samples that are older than the open block. The open block is sealed first, because
    /// it has the next block number.
    pub(crate) fn seal_late(&mut self, node: &str, samples: &Samples) {
        self.seal(node);
        self.write_block(node, samples, BTreeMap::new());
    }

    fn write_block(&mut self, node: &str, samples: &Samples, usage: BTreeMap<i64, NodeUsage>) {
        let Some(live) = self.fleet.live.node(node) else { return };
        let mut number = live.sealed_blocks;
        if let Some(&first_ms) = samples.times_ms.iter().min()
            && !samples.series.is_empty()
        {
            let data = SealedBlock::seal(samples).encode_to_vec();
            let hours = Rollup::by_step(samples, HOUR, &(i64::MIN..i64::MAX));
            let values = hours.values().map(Rollup::count).sum::<u64>() as usize;
            let block = BlockRow { node: node.to_owned(), first_ms, number, values, data };
            self.writes.blocks.push(block);
            number += 1;
            add_sums(&mut self.writes.rollups, node, number, hours);
            add_sums(&mut self.writes.usage, node, number, usage);
        }
        self.log(node, Step::Sealed(number));
        self.checkpointed.insert(node.to_owned());
    }

    /// Frees the live state of a node that has left the ledger.
    pub(crate) fn release(&mut self, node: &str) {
        if self.fleet.live.node(node).is_some() {
            self.seal(node);
            self.log(node, Step::Release(()));
        }
    }

    pub(crate) fn finish(mut self) -> (Fleet, Writes) {
        let live = &mut self.fleet.live;
        if !self.journal.nodes.is_empty() {
            live.position += 1;
            self.writes.journal = Some(self.journal.encode_to_vec());
        }
        let checkpoint = |node: String| live.node(&node).map(|state| (node, state.encode_to_vec()));
        self.writes.checkpoints = self.checkpointed.into_iter().filter_map(checkpoint).collect();
        self.writes.revision = self.fleet.ledger.revision;
        self.writes.position = live.position;
        (self.fleet, self.writes)
    }
}

/// Adds each hour's sums to the row of that hour and to the row of its day.
fn add_sums<T: Sums>(
    additions: &mut Additions<T>,
    node: &str,
    blocks: u64,
    hours: BTreeMap<i64, T>,
) {
    for (hour_ms, sums) in hours {
        let mut add = |span_ms: i64, sums: &T| {
            let row = additions
                .entry((node.to_owned(), span_ms, hour_ms - hour_ms % span_ms))
                .or_default();
            row.0.add(sums);
            row.1 = blocks;
        };
        add(HOUR, &sums);
        add(DAY, &sums.for_day());
    }
}
