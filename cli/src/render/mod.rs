//! Turns the server's answers into text and tables. Nothing here calls the server.

mod allotments;
mod changed;
mod details;
mod diag;
mod events;
mod findings;
mod jobs;
mod place;
mod sparklines;
mod tables;
mod ticket;
mod tokens;

pub(crate) use allotments::{print_lease, print_leases, print_placement, print_queue};
pub(crate) use changed::{output_changed, print_changed};
pub(crate) use details::Details;
pub(crate) use diag::{TestedGpu, print_tested};
pub(crate) use events::{EventFeed, print_differences, print_events};
pub(crate) use findings::{findings_table, findings_text, nagios, nagios_unknown, print_rules};
pub(crate) use jobs::{job_text, jobs_for_people, nodes_of_jobs};
pub(crate) use sparklines::sparklines;
pub(crate) use tables::{narrowed, table_of, table_or};
pub(crate) use ticket::{PastFacts, ticket};
pub(crate) use tokens::{print_new_token, print_revoked_token, print_tokens};
