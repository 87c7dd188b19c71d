//! Imports a list as labels, in one revision.
//!
//! The work is in the [`Plan`], which is made on a snapshot. The writer only checks that the plan
//! still holds, and writes it.

use std::collections::BTreeMap;

use gpuinv_model::{
    assets::MAX_ROWS,
    limits::LABELS_PER_NODE,
    names::{Labels, merge_labels},
};
use gpuinv_proto::v1::{AssetList, AssetRow, ImportResponse};

use super::{
    labelling::{self, Change, Owner},
    matching::match_rows,
    refuse_row, waiting,
};
use crate::{
    error::RequestError,
    ops::check_texts,
    state::{Draft, Ledger, record::Record, stored::WaitingBucket},
};

/// How many changes, and how many waiting rows, an answer names.
const MAX_EXAMPLES: usize = 10;

pub(crate) struct Import {
    pub list: AssetList,
    pub replace_waiting: bool,
    pub author: String,
}

pub(crate) struct Plan {
    /// The ledger that it was made on.
    basis: Ledger,
    changes: Vec<Change>,
    buckets: Vec<WaitingBucket>,
    pub summary: ImportResponse,
}

/// The rows of each bucket, each with whether it waits.
type RowsByBucket<'a> = BTreeMap<u32, Vec<(&'a AssetRow, bool)>>;

impl Import {
    pub(crate) fn plan(&self, ledger: &Ledger) -> Result<Plan, RequestError> {
        check_texts([&self.author])?;
        let mut summary = ImportResponse { revision: ledger.revision, ..ImportResponse::default() };
        let (mut changes, mut by_bucket) = (Vec::new(), RowsByBucket::new());
        for (row, assets) in self.list.rows.iter().zip(match_rows(ledger, &self.list)?) {
            let waits = assets.is_empty();
            by_bucket.entry(waiting::bucket_number(&row.key)).or_default().push((row, waits));
            if waits {
                summary.waiting_count += 1;
                add_example(&mut summary.first_waiting, || row.key.clone());
                continue;
            }
            let (labels, earlier) = (self.labels(row), changes.len());
            for asset in assets {
                let change = Change::new(ledger, asset, &labels);
                changes.extend(change.map_err(|why| refuse_row(row, &why))?);
            }
            match changes.get(earlier) {
                Some(Change { event, .. }) => add_example(&mut summary.first_changes, || {
                    format!("{}: {}", row.key, event.summary)
                }),
                None => summary.unchanged_count += 1,
            }
        }
        for change in &changes {
            match change.owner {
                Owner::Card(_) => summary.changed_card_count += 1,
                Owner::Node(_) => summary.changed_node_count += 1,
            }
        }
        let buckets = self.changed_buckets(ledger, by_bucket)?;
        Ok(Plan { basis: ledger.clone(), changes, buckets, summary })
    }

    fn labels(&self, row: &AssetRow) -> Labels {
        let cells = self.list.columns.iter().zip(&row.values).filter(|(_, it)| !it.is_empty());
        cells.map(|(column, value)| (column.clone(), value.clone())).collect()
    }

    fn changed_buckets(
        &self,
        ledger: &Ledger,
        mut by_bucket: RowsByBucket,
    ) -> Result<Vec<WaitingBucket>, RequestError> {
        let mut total = 0;
        for bucket in ledger.waiting_buckets() {
            if self.replace_waiting {
                by_bucket.entry(bucket.number).or_default();
            } else if !by_bucket.contains_key(&bucket.number) {
                total += bucket.row_count as usize;
            }
        }
        let mut changed = Vec::new();
        for (number, rows) in by_bucket {
            let new = waiting::pack(number, self.merge_waiting(ledger, number, &rows)?)?;
            total += new.row_count as usize;
            if ledger.waiting_bucket(number).map_or(new.row_count > 0, |old| *old != new) {
                changed.push(new);
            }
        }
        if total > MAX_ROWS {
            return Err(RequestError::Conflict(format!(
                "more than {MAX_ROWS} rows would wait for their cards; \
                 --replace-waiting forgets those of earlier imports"
            )));
        }
        Ok(changed)
    }

    fn merge_waiting(
        &self,
        ledger: &Ledger,
        number: u32,
        rows: &[(&AssetRow, bool)],
    ) -> Result<waiting::Rows, RequestError> {
        let mut kept = match self.replace_waiting {
            true => waiting::Rows::new(),
            false => waiting::unpack(ledger, number)?,
        };
        for &(row, waits) in rows {
            let key = row.key.to_lowercase();
            if !waits {
                kept.remove(&key);
                continue;
            }
            let old = kept.entry(key).or_default();
            let labels = merge_labels(&old.labels, &self.labels(row));
            if labels.len() > LABELS_PER_NODE {
                let why = format!("would have more than {LABELS_PER_NODE} labels");
                return Err(refuse_row(row, &why));
            }
            if labels != old.labels {
                old.labels = labels;
                old.author.clone_from(&self.author);
            }
        }
        Ok(kept)
    }

    /// Writes the plan, or a new one if cards or labels have changed since it was made.
    pub(crate) fn commit(
        &self,
        draft: &mut Draft,
        mut plan: Plan,
    ) -> Result<ImportResponse, RequestError> {
        if !draft.ledger().has_same_assets(&plan.basis) {
            plan = self.plan(draft.ledger())?;
        }
        draft.revise(|draft| {
            for change in plan.changes {
                labelling::write(draft, change, &self.author);
            }
            for bucket in plan.buckets {
                match bucket.row_count {
                    0 => draft.remove(draft.now_ms, Record::WaitingBucket(bucket)),
                    _ => draft.put(draft.now_ms, Record::WaitingBucket(bucket)),
                }
            }
        });
        Ok(ImportResponse { revision: draft.ledger().revision, ..plan.summary })
    }
}

fn add_example(examples: &mut Vec<String>, example: impl FnOnce() -> String) {
    if examples.len() < MAX_EXAMPLES {
        examples.push(example());
    }
}
