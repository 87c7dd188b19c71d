//! The fleet's state and rules. Nothing here does I/O or reads a clock.
//!
//! The state is the fold of two logs: the [`Ledger`] and the journal, whose fold is [`Live`]. A rule
//! changes it only through a [`Draft`], which notes what must be written.

pub(crate) mod availability;
pub(crate) mod derived;
mod draft;
pub(crate) mod events;
pub(crate) mod journal;
pub(crate) mod ledger;
mod moment;
pub(crate) mod record;
pub(crate) mod view;

pub(crate) use availability::{Availability, Make};
pub(crate) use draft::{Additions, Draft, Writes};
use imbl::shared_ptr::DefaultSharedPtr;
pub(crate) use journal::Live;
pub(crate) use ledger::Ledger;
pub(crate) use moment::{Deadline, Moment};

/// Copies share their parts. The hash is seeded, and much quicker than the standard one.
type Map<K, V> = imbl::GenericHashMap<K, V, foldhash::fast::RandomState, DefaultSharedPtr>;
type Set<T> = imbl::GenericHashSet<T, foldhash::fast::RandomState, DefaultSharedPtr>;

/// All that a server knows at one moment. Copies share their parts, so they are cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fleet {
    /// Names the store's line of revisions. A restore changes it.
    pub epoch: u64,
    pub ledger: Ledger,
    pub live: Live,
}
