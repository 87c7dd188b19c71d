//! The fleet's state and rules. Nothing here does I/O or reads a clock.
//!
//! The state is the fold of two logs: the [`Ledger`] and the journal, whose fold is [`Live`]. A rule
//! changes it only through a [`Draft`], which notes what must be written.

mod admission;
pub(crate) mod backfill;
mod busy;
pub(crate) mod changes;
mod draft;
pub(crate) mod faults;
mod identity;
pub(crate) mod intake;
mod inventory;
pub(crate) mod ledger;
mod levels;
pub(crate) mod live;
mod memory;
mod moment;
pub(crate) mod presence;
pub(crate) mod record;
pub(crate) mod rivals;
mod standing;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
pub(crate) mod view;
pub(crate) mod vitals;
pub(crate) mod whereabouts;

pub(crate) use draft::{Additions, Draft, Writes};
use imbl::shared_ptr::DefaultSharedPtr;
pub(crate) use ledger::Ledger;
pub(crate) use live::Live;
pub(crate) use moment::{Deadline, Moment};
pub(crate) use standing::{Make, Standing};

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

/// Why a request is not met.
#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    Malformed(String),
    NotFound(String),
    /// Not as things stand.
    Conflict(String),
    NothingFits(String),
    Forbidden(String),
}
