//! The imported rows whose card or node has not arrived yet.
//!
//! They are spread over a fixed number of compressed records, so that a huge import writes few
//! rows and takes little memory. A row is applied once, when its key is first reported. It is not
//! removed then, which would rewrite its record for each card, but by the next import of that key.

use std::collections::BTreeMap;

use gpuinv_model::names::NodeNames;
use gpuinv_proto::v1::{NodeFacts, WaitingAsset};
use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    labelling::{self, Change},
    matching::{Asset, Index, without_leading_zeros},
};
use crate::{
    error::RequestError,
    state::{
        Draft, Ledger, NodeState,
        record::Card,
        stored::{WaitingBucket, WaitingRow, WaitingRows},
    },
};

/// Stored rows are found by this number, so it must never change.
const BUCKETS: u64 = 1024;

/// By key in lower case.
pub(super) type Rows = BTreeMap<String, WaitingRow>;

/// A node's name is in the same bucket with and without its domain.
pub(super) fn bucket_number(key: &str) -> u32 {
    let short = key.split('.').next().unwrap_or(key).to_lowercase();
    (xxh3_64(short.as_bytes()) % BUCKETS) as u32
}

pub(super) fn unpack(ledger: &Ledger, number: u32) -> Result<Rows, RequestError> {
    let Some(bucket) = ledger.waiting_bucket(number) else { return Ok(Rows::new()) };
    let bytes = zstd::decode_all(&bucket.packed[..]).ok();
    let rows = bytes.and_then(|bytes| WaitingRows::decode(&bytes[..]).ok());
    let damaged = "the waiting rows are damaged; import with --replace-waiting";
    rows.map(|it| it.rows).ok_or_else(|| RequestError::Conflict(damaged.to_owned()))
}

pub(super) fn pack(number: u32, rows: Rows) -> Result<WaitingBucket, RequestError> {
    let row_count = rows.len() as u32;
    let packed = zstd::bulk::compress(&WaitingRows { rows }.encode_to_vec(), 1)
        .map_err(|error| RequestError::Internal(error.to_string()))?;
    Ok(WaitingBucket { number, row_count, packed })
}

/// The rows that still wait, by key.
pub(crate) fn list(ledger: &Ledger) -> Result<Vec<WaitingAsset>, RequestError> {
    let (index, mut waiting) = (Index::new(ledger), Vec::new());
    for bucket in ledger.waiting_buckets() {
        let rows = unpack(ledger, bucket.number)?.into_iter().filter(|(key, _)| !index.knows(key));
        waiting.extend(rows.map(|(key, WaitingRow { labels, author })| WaitingAsset {
            key,
            labels,
            author,
        }));
    }
    waiting.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(waiting)
}

/// Labels a card whose serial or UUID was not known `before`. Call it once the card is in its slot.
pub(crate) fn label_new_card(draft: &mut Draft, id: u64, before: Option<&Card>) {
    let Some(card) = draft.ledger().card(id).cloned() else { return };
    let (serial, uuid) = before.map_or((&None, &None), |old| (&old.serial, &old.uuid));
    // The UUID is last, so that a GPU's own row goes before its board's.
    for (old, new) in [(serial, &card.serial), (uuid, &card.uuid)] {
        if let Some(key) = new.as_deref().filter(|_| new != old) {
            let row = find_serial(draft.ledger(), key);
            apply(draft, Asset::Card(id), row);
        }
    }
}

/// Labels a node that has just joined, or whose chassis serial is new.
pub(crate) fn label_new_node(draft: &mut Draft, name: &str, before: &NodeState, now: &NodeFacts) {
    if now.chassis_serial != before.facts.chassis_serial {
        let row = find_serial(draft.ledger(), now.chassis_serial());
        apply(draft, Asset::Node(name), row);
    }
    if !before.joined {
        let rows = unpack(draft.ledger(), bucket_number(name)).unwrap_or_default();
        let keys = NodeNames::from_iter(rows.keys().map(String::as_str));
        let row = keys.resolve(name).ok().flatten().and_then(|key| rows.get(key));
        apply(draft, Asset::Node(name), row.cloned());
    }
}

/// A lost leading zero cannot be seen until the card arrives, and nobody can be asked then.
fn find_serial(ledger: &Ledger, serial: &str) -> Option<WaitingRow> {
    let find = |key: &str| unpack(ledger, bucket_number(key)).ok()?.remove(&key.to_lowercase());
    find(serial).or_else(|| find(without_leading_zeros(serial)?))
}

/// An agent's report cannot be refused for a row that would bring too many labels, so an event tells of that.
fn apply(draft: &mut Draft, asset: Asset, row: Option<WaitingRow>) {
    let Some(WaitingRow { labels, author }) = row else { return };
    match Change::new(draft.ledger(), asset, &labels) {
        Ok(Some(change)) => labelling::write(draft, change, &author),
        Ok(None) => {}
        Err(why) => labelling::report_skipped(draft, asset, &why, &author),
    }
}
