//! The fleet's state and rules. Nothing here does I/O or reads a clock.
//!
//! The state is the fold of two logs: the [`Ledger`] and the journal, whose fold is [`Live`]. A rule
//! changes it only through a [`Draft`], which notes what must be written.

mod admission;
mod changes;
pub(crate) mod chores;
mod draft;
mod faults;
mod identity;
pub(crate) mod intake;
mod inventory;
pub(crate) mod ledger;
pub(crate) mod live;
mod memory;
pub(crate) mod record;
pub(crate) mod select;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
pub(crate) mod view;

pub(crate) use draft::{Draft, Writes};
pub(crate) use ledger::Ledger;
pub(crate) use live::Live;

/// All that a server knows at one moment. Copies share their parts, so they are cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fleet {
    pub ledger: Ledger,
    pub live: Live,
}
