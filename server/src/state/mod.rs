//! The fleet's state in memory. Nothing here does I/O or reads a clock.
//!
//! The state is built from two logs: the ledger of versioned records ([`Ledger`]), and the journal
//! of ticks ([`Live`]). It is changed only through a [`Draft`], which collects the rows to write.

pub(crate) mod availability;
pub(crate) mod derived;
mod diag;
mod draft;
pub(crate) mod events;
pub(crate) mod jobs;
pub(crate) mod journal;
pub(crate) mod ledger;
mod moment;
mod node;
pub(crate) mod record;
pub(crate) mod stored;
pub(crate) mod view;

pub(crate) use availability::{Availability, Make};
pub(crate) use draft::{Additions, Draft, Writes};
use imbl::shared_ptr::DefaultSharedPtr;
pub(crate) use journal::Live;
pub(crate) use ledger::Ledger;
pub(crate) use moment::{Deadline, MAX_CLOCK_SPREAD, Moment};

// The generated code in `stored` refers to `super::series`.
pub(crate) use node::NodeState;

use crate::series;

/// A persistent map, so clones are cheap. Its hasher is seeded, and faster than the standard one.
type Map<K, V> = imbl::GenericHashMap<K, V, foldhash::fast::RandomState, DefaultSharedPtr>;
type Set<T> = imbl::GenericHashSet<T, foldhash::fast::RandomState, DefaultSharedPtr>;

/// A snapshot of all that a server knows. Clones share their parts, so they are cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fleet {
    /// Identifies the store's sequence of revisions. Restoring a backup changes it.
    pub epoch: u64,
    pub ledger: Ledger,
    pub live: Live,
}
