//! Queries on the fleet: fields by name, the filter language, tables and reports. Nothing here does I/O.

mod calendar;
mod cards;
mod catalogue;
mod diff;
mod field;
mod filter;
mod group;
pub(crate) mod jobs;
mod past;
mod reports;
mod selection;
mod sort;
mod source;
mod table;
mod targets;
#[cfg(test)]
mod tests;
mod timeline;
mod touched;
mod trouble;
mod watch;

pub(crate) use calendar::{Calendar, Piece};
pub(crate) use cards::cards;
pub(crate) use catalogue::Catalogue;
pub(crate) use diff::diff;
pub(crate) use field::{Field, Row};
pub(crate) use filter::Filter;
use group::groups;
pub(crate) use past::PastQuery;
pub(crate) use reports::{
    Arrangement, JobQuery, JobReport, ReliabilityReport, Replacement, Reporter, UsageReport,
    replacements,
};
pub(crate) use selection::Selected;
pub(crate) use table::table;
pub(crate) use targets::{LazyNames, Part};
pub(crate) use timeline::Timeline;
pub(crate) use watch::Watched;
