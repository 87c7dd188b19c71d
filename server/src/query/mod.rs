//! Asking the fleet: fields by name, the filter language, tables and reports. Nothing here does I/O.

mod cards;
mod diff;
mod field;
mod filter;
mod group;
mod reports;
mod select;
mod table;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use cards::cards;
pub(crate) use diff::diff;
pub(crate) use field::{Catalogue, Field, Row};
pub(crate) use filter::Filter;
use group::groups;
pub(crate) use reports::Reporter;
pub(crate) use select::{Chosen, Part};
pub(crate) use table::table;
pub(crate) use watch::Watched;
