//! Queries, history, health and reports.
